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

/* A recorded call. Unless `found` is NULL, the kernel reports there how many indices were valid. */
struct nnk_recorded {
    nnk_kernel kernel;
    const void *arguments;
    const size_t *found;
    size_t expected;
};

/* Runs the calls in turn. Returns `count`, or the index of the first whose report is unexpected. */
size_t nnk_replay(const struct nnk_recorded *calls, size_t count);

/* For tests, while no kernel runs. Unless `stride` is 0, the tasks of a walk (walks.h) run in
 * turn, backward if it is odd, and pass work on at every stride-th chance, however little it is.
 * Returns how many parts were passed on like that since the last call. */
size_t nnk_rehearse_walks(size_t stride);

/* Likewise for pieces (pieces.h). With an `order` of 1 or -1 the tasks run in turn, forward or
 * backward, so the first takes the others' pieces. Returns how many were taken like that. */
size_t nnk_rehearse_pieces(int order);

/* Offsets for buffers that are live over [start, end), with none reaching past `limit`. Sizes are
 * positive, and none is over the limit. A search takes what it spends off `work`. */
struct nnk_packing {
    size_t count;
    const int64_t *sizes, *starts, *ends;
    int64_t *offsets, *order;
    int64_t limit, work;
    uint64_t seed;
    void *scratch; /* aligned for int64_t, and zeroed */
};

enum nnk_packed { NNK_PACKED, NNK_OUT_OF_WORK, NNK_CANNOT_FIT };

/* Places the buffers in `order`, and changes that order until they fit. */
enum nnk_packed nnk_pack_first_fit(struct nnk_packing *packing);
/* The buffers are sorted by start, end and size, and no time is over `count`. */
enum nnk_packed nnk_pack_skyline(struct nnk_packing *packing);
size_t nnk_pack_first_fit_scratch_bytes(size_t count);
size_t nnk_pack_skyline_scratch_bytes(size_t count);

/* *out = the root mean square of x / divisor, or its largest magnitude. NaN counts as infinite, and
 * a divisor of NULL as ones. */
struct nnk_extent {
    size_t threads, count;
    const float *x, *divisor;
    float *out;
    int largest;
};

/* x and out are float and uint16_t to narrow, the reverse to widen, and both float to round. */
struct nnk_bfloat16 {
    size_t threads, count;
    const void *x;
    void *out;
};

/* Deals the start of record indices[i] out to row i of each of `outs`, part_bytes (at least 1) to
 * each. If it widens, each unsigned byte becomes a float, times scale. */
struct nnk_records {
    size_t threads, count, parts;
    int file, widens;
    float scale;
    uint64_t start_bytes, record_bytes;
    char *const *outs;
    const size_t *part_bytes;
};
/* Returns 0, or errno, or -1 if the file ends too soon. The indices are int64_t, aligned or not. */
int nnk_read_records(const struct nnk_records *records, const void *indices);
/* Whether low <= x[i] <= high for every i, which NaN is not. */
int nnk_all_within(const float *x, size_t count, float low, float high, size_t threads);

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

enum nnk_activation_kind {
    NNK_RELU, NNK_SIGMOID, NNK_TANH, NNK_RELU6, NNK_LEAKY_RELU, NNK_ELU, NNK_SELU, NNK_SOFTPLUS,
    NNK_HARD_SIGMOID, NNK_HARD_SWISH, NNK_SWISH, NNK_MISH, NNK_GELU, NNK_TANH_GELU,
    NNK_SIGMOID_GELU, NNK_NEGATIVE, NNK_SQRT, NNK_SIN, NNK_COS, NNK_TAN, NNK_POW, NNK_ROUND_TO_HALF
};

/* Forward, x is the input. For the derivative it is the output or the input, as the kind needs. */
struct nnk_activation {
    size_t threads, count;
    enum nnk_activation_kind kind;
    const float *x, *dy;
    float *out;
    float exponent;
};

/* Forward, x is the input, and for the derivative the output. */
struct nnk_clamp {
    size_t threads, count;
    const float *x, *dy;
    float *out;
    float low, high;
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

/* out[m,n] = a[m,k] b[k,n], plus bias[n] unless it is NULL, plus out if accumulating.
 * b_sums[n], unless it is NULL, gets the sums of b's columns; b is then contiguous. */
struct nnk_gemm {
    size_t threads, m, n, k;
    struct nnk_matrix a, b;
    const float *bias;
    float *out;
    int accumulate;
    void *scratch;
    float *b_sums;
};

/* `count` products like the first, of dense matrices that follow each other in memory. */
struct nnk_matmul {
    size_t threads, count, task_scratch_bytes;
    struct nnk_gemm first;
};

enum { NNK_AXES = 4 };

/* Each axis's length, and its step in floats in three arrays. A step of 0 repeats a value. */
struct nnk_grid {
    size_t size[NNK_AXES], a[NNK_AXES], b[NNK_AXES], out[NNK_AXES];
};

/* NNK_EXCEEDS is 1 where a > b, 1/2 where they are equal, and otherwise 0. */
enum nnk_operation {
    NNK_FIRST, NNK_ADD, NNK_SUBTRACT, NNK_MULTIPLY, NNK_DIVIDE, NNK_MAXIMUM, NNK_MINIMUM,
    NNK_EXCEEDS
};

/* At each place of `kept`, out = factor (a op b). strided_sum adds that up over `summed`. */
struct nnk_strided {
    size_t threads;
    enum nnk_operation operation;
    struct nnk_grid kept, summed;
    const float *a, *b;
    float *out;
    float factor;
};

/* The grid is that of the values taken, with the steps of the whole array (0 on the indexed axis)
 * in `a` and of the index in `b`. Forward, x is the whole array; for the derivative, out is.
 * valid_count gets the number of indices before the first that is not in [0, length), and nothing
 * else is written if there is such a one. */
struct nnk_take {
    size_t threads, length, axis_step, index_count;
    struct nnk_grid grid;
    const float *x, *index;
    float *out;
    size_t *valid_count;
};

/* A window sliding along one axis: `in` cells give `out` positions, after `before` of padding. */
struct nnk_slide {
    size_t in, out, size, stride, dilation, before;
};

struct nnk_geometry {
    size_t batch, channels;
    struct nnk_slide y, x;
};

enum nnk_pass { NNK_FORWARD, NNK_DERIVATIVE, NNK_GRADIENT };

/* What a convolution needs if it is direct or streamed. */
size_t nnk_direct_scratch_bytes(enum nnk_pass pass, const struct nnk_geometry *shape,
                                size_t filter_count, size_t threads);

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
    /* For grouped_conv2d alone. Its filters have channels / groups on their third axis, or if
     * `by_channel`, filter_count / groups on their last. `bundled` divides `groups`. */
    size_t groups, bundled;
    int by_channel;
    /* Forward alone: out = relu(sum scale + bias + residual). Each part may be NULL or 0. */
    const float *scale, *residual;
    int relu;
};

/* The three passes of nnk_conv for a 3x3 window with stride 1. Forward gives
 * out = convolution * scale[f] + bias[f] + residual, then its relu if asked; each of the three
 * arrays may be NULL, and the residual may be out. `lean` takes less scratch for the same bits.
 * `points` is 9 if both images are 2x2 with padding all round, and otherwise 36. */
struct nnk_winograd {
    size_t threads, filter_count, points;
    struct nnk_geometry shape;
    const float *x, *dy, *filters, *scale, *bias, *residual;
    float *out, *dbias;
    void *scratch;
    int relu, lean;
};

/* Sized as the product that the pass has at each point: see algorithms/winograd.h. */
size_t nnk_winograd_scratch_bytes(size_t points, size_t m, size_t n, size_t k, size_t threads,
                                  int gradient, int lean);

/* The small images are (batch, height, width, channels). For the derivative, x is dy. */
struct nnk_upsample {
    size_t threads, batch, height, width, channels, down, across;
    int bilinear;
    const float *x;
    float *out;
};

/* Images are NCHW, and each has a pair: a value for its height, and one for its width. */
struct nnk_augment {
    size_t threads, batch, channels, height, width;
    int vertical, horizontal;
    const float *x, *pairs;
    float *out;
};

/* x is (samples, width), means (classes, width), and labels and out (samples, classes). */
struct nnk_centroids {
    size_t threads, samples, classes, width;
    const float *x, *labels;
    float *means, *counts, *out;
};

/* An index counts the window's cells in row order, padding included, in 1, 2 or 4 bytes. */
struct nnk_pooling {
    size_t threads, index_bytes;
    struct nnk_geometry shape;
    const float *x, *y, *dy;
    float *out;
    void *indices;
};

/* Arrays are (rows, width), and mean, scale and bias have a value a column. A mask has a bit a
 * value, lowest first, and each of its rows starts a byte. `kind` counts only if `activated`. */
struct nnk_channelwise {
    size_t threads, rows, width;
    const float *x, *dy, *mean, *scale, *bias, *residual;
    float *out, *dresidual;
    uint8_t *mask;
    int activated;
    enum nnk_activation_kind kind;
};

/* x, dy, out and the residuals are (outer, channels, inner); the rest have one value a channel.
 * A residual, a mask or an activation, all as above, needs inner = 1. */
struct nnk_batch_norm {
    size_t threads, outer, channels, inner;
    const float *x, *dy, *mean, *variance, *gamma, *beta, *residual, *bias;
    float *out, *batch_mean, *batch_variance, *dgamma, *dbeta, *dresidual, *scale, *shift;
    uint8_t *mask;
    int activated;
    enum nnk_activation_kind kind;
    double epsilon;
    void *scratch;
};

/* x, dy and out are (outer, runs, middle, width), with statistics over the runs and the width.
 * Weights are (groups, runs, weight_width), where weight_width is the width or 1, and outer index i
 * has those of group i % groups. beta, and any result of the backward pass, may be NULL. */
struct nnk_normalization {
    size_t threads, outer, runs, middle, width, groups, weight_width;
    const float *x, *dy, *gamma, *beta;
    float *out, *dgamma, *dbeta;
    float epsilon;
    int centred;
    void *scratch;
};

uint64_t nnk_normalization_scratch_bytes(size_t count, size_t weights, size_t threads);

struct nnk_attention_shape {
    size_t samples, heads, queries, keys, key_width, value_width;
};

/* query, key, value and out are (samples, tokens, heads, width). mask and weights are (samples,
 * heads, queries, keys), with one head for weights that are averaged. Those two, their derivatives,
 * and any result of the backward pass may be NULL. `causal` needs as many queries as keys.
 * With `key_mask`, mask and dmask are (samples, keys). */
struct nnk_attention {
    size_t threads;
    struct nnk_attention_shape shape;
    const float *query, *key, *value, *mask, *dy, *dweights;
    float *out, *weights, *dquery, *dkey, *dvalue, *dmask;
    float scale;
    int causal, averaged, after_dropout, key_mask;
    double rate;
    uint64_t random_key, first_sample;
    void *scratch;
};

uint64_t nnk_attention_scratch_bytes(const struct nnk_attention_shape *shape, size_t threads,
                                     int backward);

/* out = fill where x is `match`, and 0 elsewhere. */
struct nnk_mark {
    size_t threads, count;
    const float *x;
    float *out;
    float match, fill;
};

/* A sample has parameters (3, components), state and means (components), value (steps, width), out
 * (width) and one length. length, means, dmeans, dstate and dvalue may be NULL. */
struct nnk_mixture {
    size_t threads, samples, components, steps, width;
    const float *parameters, *state, *value, *length, *dy, *dmeans;
    float *out, *means, *dparameters, *dstate, *dvalue;
    void *scratch;
};

uint64_t nnk_mixture_scratch_bytes(size_t samples, size_t steps, size_t components);

struct nnk_positions {
    size_t threads, samples, rows, width;
    const float *x;
    float *out;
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

enum nnk_follower { NNK_ACTIVATE, NNK_CHAIN, NNK_COMBINE, NNK_MOMENTUM, NNK_ADAM };

/* gemm, and then activation_forward, activation_derivative, combine, momentum_update or adam_update
 * over all of its result, a piece at a time while that is in cache. The bits are those of the two
 * calls. What the second writes may not overlap a or b. */
struct nnk_gemm_then {
    size_t threads; /* Unused: the product has its own. */
    struct nnk_gemm product;
    enum nnk_follower follower;
    struct nnk_activation activation;
    struct nnk_elementwise combination;
    struct nnk_momentum momentum;
    struct nnk_adam adam;
};

enum nnk_cell { NNK_RNN, NNK_LSTM, NNK_LSTM_FGIO, NNK_GRU, NNK_GRU_RESET_BEFORE };
enum { NNK_NO_ACTIVATION = -1 };

/* _recurrent.py gives the arrays' shapes and meanings. Rows of out and dy are out_width apart, and
 * out_steps is steps or 1. The backward pass only reads gates and recalled. */
struct nnk_recurrent {
    size_t threads, batch, steps, units, out_steps, out_width;
    enum nnk_cell cell;
    int activation, gate_activation; /* An nnk_activation_kind, or NNK_NO_ACTIVATION. */
    int reverse;
    const float *weight, *bias, *first_h, *first_c, *dy, *dlast_c;
    float *gates, *recalled, *out, *last_c;
    float *dgates, *previous, *extra, *dfirst_h, *dfirst_c;
    double rate;
    uint64_t key, first_sample;
    void *scratch;
};

uint64_t nnk_recurrent_scratch_bytes(enum nnk_cell cell, size_t batch, size_t units,
                                     size_t threads);

/* out = levels < rate ? old : fresh, where NULL stands for zeros. */
struct nnk_zoneout {
    size_t threads, count;
    const float *levels, *fresh, *old;
    float *out;
    float rate;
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

/* The copies of the filters that the gradient of a depthwise convolution sums into. */
size_t nnk_depthwise_pieces(const struct nnk_geometry *g, size_t filter_count, size_t threads);

/* Scratch may start at any address. Its size is the same on every instruction set, and never
 * shrinks when the batch grows. It may with more threads, which can have fewer pieces in all.
 * A convolution is sized as the product that it amounts to. */
size_t nnk_gemm_scratch_bytes(size_t m, size_t n, size_t k, size_t threads);
size_t nnk_conv_scratch_bytes(size_t m, size_t n, size_t k, size_t threads);
uint64_t nnk_batch_norm_scratch_bytes(size_t count, size_t channels, size_t threads);

#endif
