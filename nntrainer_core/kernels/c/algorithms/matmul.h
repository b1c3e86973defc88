/* A stack of matrix products. With enough of them, each thread takes whole ones. */

static void multiply_stretch(const struct nnk_matmul *s, struct range stretch, size_t threads,
                             void *scratch) {
    for (size_t i = stretch.begin; i < stretch.end; i++) {
        struct nnk_gemm g = s->first;
        g.threads = threads;
        g.scratch = scratch;
        g.a.data += i * g.m * g.k;
        g.b.data += i * g.k * g.n;
        g.out += i * g.m * g.n;
        gemm(&g);
    }
}

static void matmul_task(const void *arguments, size_t index, size_t tasks) {
    const struct nnk_matmul *s = arguments;
    multiply_stretch(s, share(s->count, 1, index, tasks), 1,
                     (char *)s->first.scratch + index * s->task_scratch_bytes);
}

static void matmul(const void *arguments) {
    const struct nnk_matmul *s = arguments;
    double work = (double)s->count * s->first.m * s->first.n * s->first.k / LINE_FLOATS;
    if (s->count >= s->threads)
        nnk_parallel(matmul_task, s, task_count(work, s->threads));
    else
        multiply_stretch(s, (struct range){0, s->count}, s->threads, s->first.scratch);
}
