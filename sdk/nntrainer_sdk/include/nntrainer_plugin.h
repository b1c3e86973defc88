/* Layers and losses for nntrainer-core, in C99 or C++. SPDX-License-Identifier: Apache-2.0
 *
 * Copy this file into your project. A plugin links against nothing: it describes its types in
 * `nn_type`s, lists them once with NN_PLUGINS, and is built with `cc -shared -fPIC`.
 *
 * Every function of a plugin returns NULL, or a message that says what went wrong. It never exits,
 * and no C++ exception may leave it. Several models may call it at once, so it keeps nothing in
 * globals, and no pointer that it was given outlives the call.
 *
 * Versions: a library runs on the core that it was built for and on every later one. Nothing here
 * is ever removed or reordered. Structs grow only at the end, their size travels with them, and a
 * new field means what it did before when it is zero. So zero whatever you do not set. */
#ifndef NNTRAINER_PLUGIN_H
#define NNTRAINER_PLUGIN_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define NN_ABI_VERSION 1

#ifdef __cplusplus
#define NN_EXTERN extern "C"
extern "C" {
#else
#define NN_EXTERN extern
#endif

#ifdef __GNUC__
#define NN_EXPORT NN_EXTERN __attribute__((visibility("default")))
#define NN_PRINTF(at) __attribute__((format(printf, at, at + 1)))
#else
#define NN_EXPORT NN_EXTERN
#define NN_PRINTF(at)
#endif

/* ---- Values. These two structs never grow. ---- */

/* Always the logical axes, whatever the layout in memory. */
typedef struct nn_shape {
    size_t batch, channel, height, width;
} nn_shape;

static inline size_t nn_sample_size(nn_shape s) { return s.channel * s.height * s.width; }
static inline size_t nn_size(nn_shape s) { return s.batch * nn_sample_size(s); }

/* A property's value. NN_INT and NN_BOOL set `integer`, NN_FLOAT `number`, the others `text`. */
typedef struct nn_value {
    int64_t integer;
    double number;
    const char *text;
} nn_value;

/* ---- Finalize: shapes, requests and declarations. No memory exists yet. ---- */

enum { NN_MAX_AXES = 6, NN_MESSAGE_BYTES = 512 };
enum { NN_FLOAT32, NN_FLOAT64, NN_INT8, NN_INT16, NN_INT32, NN_INT64, NN_UINT8, NN_UINT16,
       NN_UINT32, NN_UINT64 };

/* Lifespans of a tensor. */
enum {
    NN_SAVED,            /* written in forward, read-only in the backward phases */
    NN_SCRATCH,          /* in every phase, and undefined when each begins */
    NN_FORWARD_SCRATCH,  /* the same, in forward alone */
    NN_BACKWARD_SCRATCH  /* the same, in the backward phases alone */
};

/* Phases, to be combined with |. */
enum { NN_FORWARD = 1, NN_GRADIENT = 2, NN_DERIVATIVE = 4, NN_BACKWARD = 8, NN_ALL_PHASES = 15 };

/* Promises that let the core spend less, to be combined with |. It may use them or not. */
enum {
    NN_IN_PLACE = 1,             /* forward is right even if output i lies on input i */
    NN_DERIVATIVE_IN_PLACE = 2,  /* ... even if input_grad i lies on output_grad i */
    NN_VIEW = 4,                 /* output i holds input i's values, in their order */
    NN_PASSES_DERIVATIVE = 8,    /* each input_grad equals the output_grad */
    NN_INDEPENDENT_SAMPLES = 16, /* a sample's results do not depend on the rest of its batch */
    NN_NHWC = 32,                /* it takes arrays as batch, height, width, channel */
    NN_ANY_LAYOUT = 64           /* it takes whichever the inputs have: see nn_run.nhwc */
};

/* What a backward phase reads, to be combined with |. One input or output counts from 0 to 27. */
enum { NN_NOTHING = 0, NN_INPUTS = 1, NN_OUTPUTS = 2, NN_WEIGHTS = 4 };
#define NN_INPUT(i) ((uint64_t)1 << (8 + (i)))
#define NN_OUTPUT(i) ((uint64_t)1 << (36 + (i)))

/* A weight, a state, a tensor or a label. Each field says to which of them it applies. */
typedef struct nn_request {
    const char *name;          /* all but labels */
    size_t shape[NN_MAX_AXES]; /* all: the axes, then zeros. A label's are one sample's. */
    const char *init;          /* weights, states: an initializer, such as "xavier_uniform" ... */
    double value;              /* ... or, where `init` is NULL, this constant */
    int frozen;                /* weights: never trained */
    int order[NN_MAX_AXES];    /* weights: the axes as they lie in memory; all zeros for 0, 1, .. */
    double l2, decay;          /* weights: add l2 / 2 sum(w^2) to the loss; decay w to the grad */
    int dtype;                 /* tensors, labels */
    int lifespan;              /* tensors */
    int per_sample;            /* tensors: put a batch axis in front of `shape` */
    int bounded;               /* labels: the core refuses values outside [low, high] */
    double low, high;
} nn_request;

typedef struct nn_init nn_init;
struct nn_init {
    size_t size;
    const char *name;           /* the node's */
    const nn_value *properties; /* in the order of nn_type.properties */
    nn_shape input_shape;       /* the first input's, with the largest batch that will come */
    const nn_shape *input_shapes;
    size_t input_count;
    size_t outputs_used;  /* how many outputs other layers read, counting up to the highest */
    size_t threads;
    int training;         /* false in inference, and in a frozen layer with weights */
    int needs_derivative; /* whether the derivative will be asked for */

    /* For the functions below. */
    char *message;
    const char *key;
    void (*ask)(nn_init *, int what, const void *argument, size_t size);
    size_t (*gemm_scratch_bytes)(size_t m, size_t n, size_t k, size_t threads);
};

enum { NN_ASK_OUTPUT, NN_ASK_LABEL, NN_ASK_WEIGHT, NN_ASK_STATE, NN_ASK_TENSOR, NN_ASK_SCRATCH,
       NN_ASK_DECLARE, NN_ASK_GRADIENT_READS, NN_ASK_DERIVATIVE_READS, NN_ASK_KEEP };

/* A bad request is reported when finalize returns, so none of these has a result to check. The
 * arrays of nn_run hold outputs, labels, weights, states and tensors in the order requested. */
static inline void nn_add_output(nn_init *init, nn_shape shape) {
    init->ask(init, NN_ASK_OUTPUT, &shape, sizeof shape);
}
static inline void nn_request_label(nn_init *init, nn_request label) {
    init->ask(init, NN_ASK_LABEL, &label, sizeof label);
}
static inline void nn_request_weight(nn_init *init, nn_request weight) {
    init->ask(init, NN_ASK_WEIGHT, &weight, sizeof weight);
}
/* Running statistics: saved with the weights, and writable in forward while training. */
static inline void nn_request_state(nn_init *init, nn_request state) {
    init->ask(init, NN_ASK_STATE, &state, sizeof state);
}
static inline void nn_request_tensor(nn_init *init, nn_request tensor) {
    init->ask(init, NN_ASK_TENSOR, &tensor, sizeof tensor);
}
/* Makes nn_run.scratch at least this large in these phases. */
static inline void nn_request_scratch(nn_init *init, size_t bytes, int phases) {
    uint64_t both[2] = {bytes, (uint64_t)phases};
    init->ask(init, NN_ASK_SCRATCH, both, sizeof both);
}
/* Enough for an (m, k) by (k, n) product or any smaller one, however it is transposed. */
static inline size_t nn_gemm_scratch_bytes(const nn_init *init, size_t m, size_t n, size_t k) {
    return init->gemm_scratch_bytes(m, n, k, init->threads);
}
static inline void nn_declare(nn_init *init, uint64_t promises) {
    init->ask(init, NN_ASK_DECLARE, &promises, sizeof promises);
}
/* All that the phase reads; by default, everything. Incoming derivatives, labels, states and saved
 * tensors are always there. `backward` gets the reads of whichever of its halves are wanted. */
static inline void nn_gradient_reads(nn_init *init, uint64_t reads) {
    init->ask(init, NN_ASK_GRADIENT_READS, &reads, sizeof reads);
}
static inline void nn_derivative_reads(nn_init *init, uint64_t reads) {
    init->ask(init, NN_ASK_DERIVATIVE_READS, &reads, sizeof reads);
}
/* Copies what finalize has worked out, to be read as nn_run.kept. */
static inline void nn_keep(nn_init *init, const void *data, size_t bytes) {
    init->ask(init, NN_ASK_KEEP, data, bytes);
}
/* `return nn_refuse(init, "unit", "found %d, but ...", n);` `key` is the property at fault, as a
 * string literal, or NULL. */
NN_PRINTF(3) static inline const char *nn_refuse(nn_init *init, const char *key,
                                                 const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(init->message, NN_MESSAGE_BYTES, format, arguments);
    va_end(arguments);
    init->key = key;
    return init->message;
}

/* ---- Running. Arrays are contiguous. One that the phase may not read is NULL, and so is a
 * derivative or gradient that nobody needs. Results hold garbage, and must be overwritten. ---- */

/* out[m,n] = a[m,k] b[k,n] + bias[n], or out += that. Matrices are row-major. */
typedef struct nn_product {
    size_t m, n, k;
    const float *a, *b;
    float *out;                     /* contiguous; overlaps nothing else */
    const float *bias;              /* or NULL */
    int a_transposed, b_transposed; /* a is stored as [k,m]; b as [n,k] */
    int accumulate;
    size_t a_stride, b_stride;      /* floats from one stored row to the next; 0 if contiguous */
    void *scratch;                  /* NULL for nn_run.scratch and all threads. Inside a parallel */
    size_t scratch_bytes;           /* loop, give each task its own; it then uses one thread. */
} nn_product;

/* Does items [begin, end). `task` is below nn_run.threads, and differs between the calls of one
 * loop, so it can choose a thread's own part of the scratch. */
typedef void (*nn_loop_body)(const void *context, size_t begin, size_t end, size_t task);

typedef struct nn_run nn_run;
struct nn_run {
    size_t size;
    const nn_value *properties;
    const void *kept;
    size_t batch;        /* the samples at hand, which may be fewer than finalize saw */
    size_t first_sample; /* the row of the whole batch at which they start */
    size_t threads;
    uint64_t random_key; /* of this seed, iteration and node; the same in every phase of a step */
    int training, nhwc;

    /* The first of each. */
    nn_shape input_shape, output_shape;
    const float *input;
    float *output; /* only forward may write it */
    float *input_grad;
    const float *output_grad;
    const void *label;
    float *loss; /* one value for each sample; the core averages it and the derivative */

    size_t input_count, output_count;
    const nn_shape *input_shapes, *output_shapes;
    const float *const *inputs;
    float *const *outputs;
    float *const *input_grads;
    const float *const *output_grads;
    const void *const *labels;
    const float *const *weights;
    float *const *grads; /* summed over the batch */
    float *const *states;
    void *const *tensors;
    void *scratch; /* aligned for any of C's own types */
    size_t scratch_bytes;

    /* For the functions below. */
    char *message;
    void *host;
    const char *(*gemm)(const nn_run *, const nn_product *, size_t size);
    void (*parallel_for)(const nn_run *, nn_loop_body, const void *context, size_t count,
                         size_t cost);
    void (*random_uniform)(const nn_run *, float *out, size_t per_sample, uint64_t stream);
};

/* Returns NULL or a message. If it fails, so does the phase, whatever the phase returns. */
static inline const char *nn_gemm(const nn_run *run, nn_product product) {
    return run->gemm(run, &product, sizeof product);
}
/* Covers [0, count) on the core's threads. `cost` is roughly the arithmetic operations in one
 * item: a loop that is too cheap to share stays on this thread. Workers have 512 KiB of stack. */
static inline void nn_parallel_for(const nn_run *run, nn_loop_body body, const void *context,
                                   size_t count, size_t cost) {
    run->parallel_for(run, body, context, count, cost);
}
/* Fills out[batch * per_sample] from [0, 1), with the same values in every phase of a step. Each
 * `stream` gives other values. */
static inline void nn_random_uniform(const nn_run *run, float *out, size_t per_sample,
                                     uint64_t stream) {
    run->random_uniform(run, out, per_sample, stream);
}
/* `return nn_fail(run, "sample %zu has ...", i);` Not for use inside a parallel loop. */
NN_PRINTF(2) static inline const char *nn_fail(const nn_run *run, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(run->message, NN_MESSAGE_BYTES, format, arguments);
    va_end(arguments);
    return run->message;
}

/* ---- Describing types. ---- */

enum { NN_INT = 1, NN_FLOAT, NN_BOOL, NN_TEXT, NN_PATH };

/* The default and the bounds are text, as a model file would give them. */
typedef struct nn_property {
    const char *name; /* in lower case */
    int type;
    const char *default_text; /* NULL if it is required */
    const char *help;
    const char *at_least, *above, *at_most, *below; /* NULL for no bound */
} nn_property;

enum { NN_LAYER, NN_LOSS };

typedef struct nn_type {
    const char *name; /* what model files call it */
    const char *doc;
    int kind;
    const nn_property *properties; /* ends with {0}; or NULL */
    size_t max_inputs;             /* 0 means 1; SIZE_MAX for any number */
    const char *logits_of;         /* a loss: "softmax" or "sigmoid", to be given the logits */

    /* Runs again for each mode, batch size and thread count. If it is NULL, a layer's output is
     * like its input, and a loss has one label like its input. */
    const char *(*finalize)(nn_init *);
    const char *(*forward)(const nn_run *);    /* writes outputs, or loss */
    const char *(*gradient)(const nn_run *);   /* writes grads; runs before derivative */
    const char *(*derivative)(const nn_run *); /* writes input_grads */
    const char *(*backward)(const nn_run *);   /* instead of those two, where they share work */
} nn_type;

typedef struct nn_library {
    uint32_t abi_version;
    size_t size, type_size, property_size;
    const nn_type *const *types; /* ends with NULL */
} nn_library;

/* The one symbol that a library exports. Write `NN_PLUGINS(&scale, &hinge)` once, at file scope. */
NN_EXPORT const nn_library *nntrainer_plugin_library(void);

#define NN_PLUGINS(...)                                                                         \
    NN_EXPORT const nn_library *nntrainer_plugin_library(void) {                                \
        static const nn_type *const nn_types_[] = {__VA_ARGS__, NULL};                          \
        static const nn_library nn_library_ = {NN_ABI_VERSION, sizeof(nn_library),              \
                                               sizeof(nn_type), sizeof(nn_property), nn_types_}; \
        return &nn_library_;                                                                    \
    }

#ifdef __cplusplus
}
#endif
#endif
