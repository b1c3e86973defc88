/* The whole interface of the kernel library.
 *
 * A kernel is a function of one const pointer to one of the structs below, so a training step can
 * be kept as a list of (kernel, arguments). Kernels trust their arguments, and never allocate,
 * print or exit. Arrays are row-major and contiguous unless a step is given.
 *
 * cffi reads this file with its preprocessor lines dropped, so it holds only plain declarations. */
#ifndef NNK_KERNELS_H
#define NNK_KERNELS_H

#include <stddef.h>
#include <stdint.h>

enum { NNK_MAX_THREADS = 64 };

typedef void (*nnk_kernel)(const void *arguments);

/* The instruction sets that this processor can run, best first and "plain" last; then NULL. */
const char *nnk_isa_name(size_t index);
/* NULL if there is no such kernel, or the processor cannot run that instruction set. */
nnk_kernel nnk_find(const char *isa, const char *kernel);
/* The C type of a kernel's argument, such as "struct nnk_gemm *". */
const char *nnk_argument_type(const char *kernel);
/* Runs a kernel with denormals flushed, and then restores the caller's floating-point state. */
void nnk_run(nnk_kernel kernel, const void *arguments);
/* The same for a native plugin's phase and its nn_run. Returns NULL, or why the phase failed. */
const char *nnk_plugin_run(uintptr_t phase, uintptr_t context, uint64_t key, const char *isa);

struct nnk_copy {
    size_t threads, bytes;
    const void *x;
    void *out;
};

/* fill: out = alpha. scale: out = alpha x. combine: out = alpha x + beta y.
 * sum_squares and normalize_range use only x and out. */
struct nnk_elementwise {
    size_t threads, count;
    const float *x, *y;
    float *out;
    float alpha, beta;
};

enum nnk_activation_kind { NNK_RELU, NNK_SIGMOID, NNK_TANH };

/* Forward, x is the input. For the derivative it is the forward pass's output. */
struct nnk_activation {
    size_t threads, count;
    enum nnk_activation_kind kind;
    const float *x, *dy;
    float *out;
};

/* softmax and its derivative (x is then the output), standardize and column_sums. */
struct nnk_rows {
    size_t threads, rows, width;
    const float *x, *dy;
    float *out;
    float factor;
};

struct nnk_transpose {
    size_t threads, batch, rows, columns;
    const float *x;
    float *out;
};

/* Element (i, j) is data[i * row_step + j * column_step]. At least one step is 1. */
struct nnk_matrix {
    const float *data;
    size_t row_step, column_step;
};

/* out[m,n] = a[m,k] b[k,n], plus bias[n] unless it is NULL, plus out if accumulating. */
struct nnk_gemm {
    size_t threads, m, n, k;
    struct nnk_matrix a, b;
    const float *bias;
    float *out;
    int accumulate;
    void *scratch;
};

/* A window sliding along one axis: `in` cells give `out` positions, after `before` of padding. */
struct nnk_slide {
    size_t in, out, size, stride, dilation, before;
};

struct nnk_geometry {
    size_t batch, channels;
    struct nnk_slide y, x;
};

/* Images are NHWC and filters (height, width, channels, filter_count).
 *
 *              reads              writes
 * forward      x, filters, bias   out
 * derivative   dy, filters        out (shaped as x)
 * gradient     x, dy              out (shaped as filters), dbias */
struct nnk_conv {
    size_t threads, filter_count;
    struct nnk_geometry shape;
    const float *x, *dy, *filters, *bias;
    float *out, *dbias;
    void *scratch;
};

/* An index counts the window's cells in row order, padding included, in 1, 2 or 4 bytes. */
struct nnk_pooling {
    size_t threads, index_bytes;
    struct nnk_geometry shape;
    const float *x, *y, *dy;
    float *out;
    void *indices;
};

/* x, dy and out are (outer, channels, inner); the rest have one value a channel. */
struct nnk_batch_norm {
    size_t threads, outer, channels, inner;
    const float *x, *dy, *mean, *variance, *gamma, *beta;
    float *out, *batch_mean, *batch_variance, *dgamma, *dbeta;
    double epsilon;
    void *scratch;
};

/* x and t are (samples, rows, width). out is (samples) forward, and shaped as x otherwise.
 * The cross entropies take smoothing, and class_weights (width) unless it is NULL. */
struct nnk_loss {
    size_t threads, samples, rows, width;
    const float *x, *t, *class_weights;
    float *out;
    float smoothing;
};

/* out = x - lowest, from floats or their bits. found: the cells before the first invalid one. */
struct nnk_row_numbers {
    size_t threads, count, rows;
    const float *x;
    int32_t *out;
    int lowest, bits;
    size_t *found;
};

/* take_rows: out[i] = x[numbers[i] - first]. put_rows: out[numbers[i] - first] = x[i], or +=. */
struct nnk_table {
    size_t threads, count, rows, width, first;
    const int32_t *numbers;
    const float *x;
    float *out;
    int accumulate;
};

/* The scratch holds 2 count int32 from its first cache line on. */
struct nnk_distinct {
    size_t threads, count;
    const int32_t *numbers;
    int32_t *distinct, *places;
    size_t *found;
    void *scratch;
};

struct nnk_momentum {
    size_t threads, count;
    const float *grad;
    float *weight, *velocity;
    float rate, momentum;
};

struct nnk_adam {
    size_t threads, count;
    const float *grad;
    float *weight, *m, *v;
    double step_size, beta1, beta2, epsilon;
};

struct nnk_dropout {
    size_t threads, samples, width;
    const float *x;
    float *out;
    double rate;
    uint64_t key, first_sample;
};

/* random_uniform uses low and high, random_normal std. */
struct nnk_random {
    size_t threads, count;
    float *out;
    float low, high, std;
    uint64_t key, offset;
};

struct nnk_shuffle {
    size_t threads, count;
    int64_t *out;
    uint64_t key, start, length;
};

/* Scratch may start at any address. Its size is the same on every instruction set, and never
 * shrinks when another argument grows. A convolution is sized as the product that it amounts to. */
size_t nnk_gemm_scratch_bytes(size_t m, size_t n, size_t k, size_t threads);
size_t nnk_conv_scratch_bytes(size_t m, size_t n, size_t k, size_t threads);
size_t nnk_batch_norm_scratch_bytes(size_t count, size_t channels, size_t threads);

#endif
