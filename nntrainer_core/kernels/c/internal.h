/* What every file of the library shares: the list of kernels, the thread pool, small arithmetic. */
#ifndef NNK_INTERNAL_H
#define NNK_INTERNAL_H

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "kernels.h"

/* X(kernel, its argument struct). Every instruction set, "plain" too, defines all of them. */
#define NNK_KERNELS(X)                              \
    X(copy, nnk_copy)                               \
    X(fill, nnk_elementwise)                        \
    X(scale, nnk_elementwise)                       \
    X(combine, nnk_elementwise)                     \
    X(sum_squares, nnk_elementwise)                 \
    X(extent, nnk_extent)                           \
    X(bfloat16_narrow, nnk_bfloat16)                \
    X(bfloat16_widen, nnk_bfloat16)                 \
    X(bfloat16_round, nnk_bfloat16)                 \
    X(normalize_range, nnk_elementwise)             \
    X(standardize, nnk_rows)                        \
    X(column_sums, nnk_rows)                        \
    X(transpose, nnk_transpose)                     \
    X(matmul, nnk_matmul)                           \
    X(strided_combine, nnk_strided)                 \
    X(strided_sum, nnk_strided)                     \
    X(take_forward, nnk_take)                       \
    X(take_derivative, nnk_take)                    \
    X(gemm, nnk_gemm)                               \
    X(gemm_then, nnk_gemm_then)                     \
    X(conv2d_forward, nnk_conv)                     \
    X(conv2d_derivative, nnk_conv)                  \
    X(conv2d_gradient, nnk_conv)                    \
    X(grouped_conv2d_forward, nnk_conv)             \
    X(grouped_conv2d_derivative, nnk_conv)          \
    X(grouped_conv2d_gradient, nnk_conv)            \
    X(winograd_forward, nnk_winograd)               \
    X(winograd_derivative, nnk_winograd)            \
    X(winograd_gradient, nnk_winograd)              \
    X(add_channel_bias, nnk_rows)                   \
    X(upsample_forward, nnk_upsample)               \
    X(upsample_derivative, nnk_upsample)            \
    X(flip_images, nnk_augment)                     \
    X(translate_images, nnk_augment)                \
    X(l2_normalize, nnk_rows)                       \
    X(centroid_update, nnk_centroids)               \
    X(centroid_scores, nnk_centroids)               \
    X(max_pool_forward, nnk_pooling)                \
    X(max_pool_derivative, nnk_pooling)             \
    X(average_pool_forward, nnk_pooling)            \
    X(average_pool_derivative, nnk_pooling)         \
    X(global_max_derivative, nnk_pooling)           \
    X(batch_norm_statistics, nnk_batch_norm)        \
    X(batch_norm_forward, nnk_batch_norm)           \
    X(batch_norm_backward, nnk_batch_norm)          \
    X(batch_norm_frozen_derivative, nnk_batch_norm) \
    X(batch_norm_fold, nnk_batch_norm)              \
    X(channelwise, nnk_channelwise)                 \
    X(apply_mask, nnk_channelwise)                  \
    X(normalization_forward, nnk_normalization)     \
    X(normalization_backward, nnk_normalization)    \
    X(attention_forward, nnk_attention)             \
    X(attention_backward, nnk_attention)            \
    X(mixture_attention_forward, nnk_mixture)       \
    X(mixture_attention_backward, nnk_mixture)      \
    X(add_positions, nnk_positions)                 \
    X(activation_forward, nnk_activation)           \
    X(activation_derivative, nnk_activation)        \
    X(clamp_forward, nnk_clamp)                     \
    X(clamp_derivative, nnk_clamp)                  \
    X(softmax_forward, nnk_rows)                    \
    X(softmax_derivative, nnk_rows)                 \
    X(mse_forward, nnk_loss)                        \
    X(mse_derivative, nnk_loss)                     \
    X(cross_sigmoid_forward, nnk_loss)              \
    X(cross_sigmoid_derivative, nnk_loss)           \
    X(cross_softmax_forward, nnk_loss)              \
    X(cross_softmax_derivative, nnk_loss)           \
    X(kld_forward, nnk_loss)                        \
    X(kld_derivative, nnk_loss)                     \
    X(mark_equal, nnk_mark)                         \
    X(row_numbers, nnk_row_numbers)                 \
    X(take_rows, nnk_table)                         \
    X(put_rows, nnk_table)                          \
    X(distinct_rows, nnk_distinct)                  \
    X(momentum_update, nnk_momentum)                \
    X(adam_update, nnk_adam)                        \
    X(recurrent_forward, nnk_recurrent)             \
    X(recurrent_backward, nnk_recurrent)            \
    X(zoneout, nnk_zoneout)                         \
    X(dropout, nnk_dropout)                         \
    X(random_uniform, nnk_random)                   \
    X(random_normal, nnk_random)                    \
    X(shuffled_indices, nnk_shuffle)

#define NNK_TABLE_ENTRY(kernel, arguments) kernel,

#define NNK_INDEX(kernel, arguments) NNK_INDEX_##kernel,
enum { NNK_KERNELS(NNK_INDEX) };

/* The table of kernels whose gemm this is, or NULL if it is another kernel. */
const nnk_kernel *nnk_table_of_gemm(nnk_kernel kernel);

/* If the first call is a gemm and the second updates a weight with its result, runs them as one,
 * with the same bits, and returns true. Otherwise it runs nothing. */
bool nnk_run_joined(nnk_kernel first, const void *first_arguments, nnk_kernel second,
                    const void *second_arguments);

#if defined(__aarch64__) && defined(__ARM_NEON) && !defined(__ARM_BIG_ENDIAN)
#define NNK_NEON
#endif

#ifdef NNK_WIDE
/* The build for tests. A sanitizer's checks in every specialized copy take many minutes to compile,
 * as do comparisons of 16 generic lanes, which GCC spells out one by one. */
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__ /* Given a count, it unrolls before inlining, and leaves the sums in memory. */
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif
#endif
#define OUTLINE static __attribute__((noinline))

enum { LINE_BYTES = 64, LINE_FLOATS = 16 };

INLINE size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
INLINE size_t larger(size_t a, size_t b) { return a > b ? a : b; }
INLINE size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }
INLINE size_t round_up(size_t a, size_t b) { return divide_up(a, b) * b; }

INLINE void *line_aligned(void *scratch) {
    return (char *)scratch + (-(uintptr_t)scratch & (LINE_BYTES - 1));
}

struct range {
    size_t begin, end;
};

INLINE size_t size_of(struct range r) { return r.end - r.begin; }

INLINE struct range range_from(struct range whole, size_t begin, size_t most) {
    return (struct range){begin, smaller(whole.end, begin + most)};
}

/* Part `part` of [0, count), cut into `parts` nearly equal ones at multiples of `unit`. */
INLINE struct range share(size_t count, size_t unit, size_t part, size_t parts) {
    uint64_t units = divide_up(count, unit);
    return (struct range){smaller(count, (size_t)(units * part / parts) * unit),
                          smaller(count, (size_t)(units * (part + 1) / parts) * unit)};
}

/* Handing a task over costs about a microsecond and moves its data to another core's cache, so a
 * task should be worth at least this many floats of the cheapest elementwise work. */
enum { TASK_FLOATS = 16384 };

INLINE size_t task_count(double work_floats, size_t threads) {
    double worthwhile = work_floats / TASK_FLOATS;
    return worthwhile >= (double)threads ? threads : larger(1, (size_t)worthwhile);
}

/* Between these two, the pool's threads expect more tasks, and stay awake. They may be nested. */
void nnk_work_begins(void);
void nnk_work_ends(void);

/* Calls task(context, 0) ... task(context, tasks - 1), in any order and on any threads. */
typedef void (*nnk_task)(const void *context, size_t index, size_t tasks);
void nnk_parallel(nnk_task task, const void *context, size_t tasks);

/* The same, but if there is one task or the pool is busy, it runs nothing and returns false. */
bool nnk_try_parallel(nnk_task task, const void *context, size_t tasks);

/* For a task that the pool runs: has the same function called once more, with some index but 0.
 * Fewer calls than there are tasks may then be waiting to begin. */
void nnk_add_task(void);

/* Selects round-to-nearest with denormals flushed, and returns the state to restore. */
uint64_t nnk_float_state_enter(void);
void nnk_float_state_restore(uint64_t saved);

#endif
