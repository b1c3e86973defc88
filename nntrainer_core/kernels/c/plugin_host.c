/* What a native plugin can call while it runs. Unlike a kernel's, its arguments are checked here,
 * because no Python stands between the plugin and this code. */
#include <stdatomic.h>

#include "../../../sdk/nntrainer_sdk/include/nntrainer_plugin.h"
#include "internal.h"

/* One call of one phase. Tasks of a parallel loop may fail at the same time. */
struct host {
    const char *isa;
    _Atomic(const char *) failure;
};

static const char *failed(const nn_run *run, const char *message) {
    ((struct host *)run->host)->failure = message;
    return message;
}

static void run_kernel(const nn_run *run, const char *name, const void *arguments) {
    nnk_find(((const struct host *)run->host)->isa, name)(arguments);
}

static struct nnk_matrix matrix(const float *data, size_t rows, size_t columns, int transposed,
                                size_t stride) {
    if (transposed) return (struct nnk_matrix){data, 1, stride ? stride : rows};
    return (struct nnk_matrix){data, stride ? stride : columns, 1};
}

static const char *host_gemm(const nn_run *run, const nn_product *given, size_t size) {
    nn_product p = {0};
    memcpy(&p, given, smaller(size, sizeof p));
    if (!p.a || !p.b || !p.out)
        return failed(run, "nn_gemm was given NULL for a, b or out. An array is NULL where the "
                           "phase did not declare that it reads it, or where nobody needs it");
    size_t threads = p.scratch ? 1 : run->threads;
    size_t bytes = p.scratch ? p.scratch_bytes : run->scratch_bytes;
    if (bytes < nnk_gemm_scratch_bytes(p.m, p.n, p.k, threads))
        return failed(run, "nn_gemm has too little scratch. In finalize, pass "
                           "nn_gemm_scratch_bytes(init, m, n, k) to nn_request_scratch");
    struct nnk_gemm arguments = {
        .threads = threads, .m = p.m, .n = p.n, .k = p.k,
        .a = matrix(p.a, p.m, p.k, p.a_transposed, p.a_stride),
        .b = matrix(p.b, p.k, p.n, p.b_transposed, p.b_stride),
        .bias = p.bias,
        .out = p.out,
        .accumulate = p.accumulate,
        .scratch = p.scratch ? p.scratch : run->scratch,
    };
    run_kernel(run, "gemm", &arguments);
    return NULL;
}

struct plugin_loop {
    nn_loop_body body;
    const void *context;
    size_t count, unit;
};

static void run_part(const void *context, size_t index, size_t tasks) {
    const struct plugin_loop *loop = context;
    struct range mine = share(loop->count, loop->unit, index, tasks);
    if (mine.begin < mine.end) loop->body(loop->context, mine.begin, mine.end, index);
}

static void host_parallel_for(const nn_run *run, nn_loop_body body, const void *context,
                              size_t count, size_t cost) {
    /* Cheap items are single floats, and two tasks should not write to one cache line. */
    struct plugin_loop loop = {body, context, count, cost < LINE_FLOATS ? LINE_FLOATS : 1};
    nnk_parallel(run_part, &loop, task_count((double)count * cost, smaller(run->threads, count)));
}

static void host_random_uniform(const nn_run *run, float *out, size_t per_sample, uint64_t stream) {
    if (!out) {
        failed(run, "nn_random_uniform was given NULL for out");
        return;
    }
    struct nnk_random arguments = {
        .threads = run->threads,
        .count = run->batch * per_sample,
        .out = out,
        .high = 1,
        .key = run->random_key + stream * 0x9e3779b97f4a7c15u,
        .offset = (uint64_t)run->first_sample * per_sample,
    };
    run_kernel(run, "random_uniform", &arguments);
}

const char *nnk_plugin_run(uintptr_t phase, uintptr_t context, uint64_t key, const char *isa) {
    struct host host = {isa, NULL};
    nn_run run = *(const nn_run *)context;
    run.random_key = key;
    run.host = &host;
    run.gemm = host_gemm;
    run.parallel_for = host_parallel_for;
    run.random_uniform = host_random_uniform;
    /* The workers' floating-point state, so that a result does not depend on who computes it. */
    uint64_t saved = nnk_float_state_enter();
    const char *message = ((const char *(*)(const nn_run *))phase)(&run);
    nnk_float_state_restore(saved);
    return message ? message : host.failure;
}
