/* How kernels lay out their scratch. Nothing here depends on the instruction set. */
#ifndef NNK_SCRATCH_H
#define NNK_SCRATCH_H

#include "pieces.h"

enum {
    MAX_LANES = 16,
    BLOCK_FLOATS = 36864, /* The packed block of B, 144 KiB... */
    LARGE_BLOCK_FLOATS = 65536, /* ...or 256 KiB, where there is room. */
    LARGE_B_FLOATS = 262144,    /* A product with so much of B is given that room... */
    TALL_ROWS = 256,            /* ...and with so many rows too... */
    TALL_BLOCK_FLOATS = 98304,  /* ...384 KiB, which only 16 lanes use. */
    MAX_DEPTH = 576,      /* Rows of that block; a 3x3 filter over 64 channels just fits. */
    STRIP_DEPTH = 256,    /* Its rows when A has to be copied into a strip as well. */
    MAX_STRIP_WIDTH = 48,
    SPLIT_MIN_DEPTH = 512,  /* Tasks may share out k when it is this long... */
    SPLIT_MAX_FLOATS = 65536, /* ...and the result, of which each needs a copy, this small. */
    MULTIPLY_ADDS_PER_FLOAT = 16, /* What a product does while elementwise work does one float. */
    STREAMING_ROWS = 6, /* Fewer rows take no less time, because reading B is the limit. */
};

/* Each task of a matrix product has a strip, a block and a partial result, in that order. Unless
 * tasks share out k, the block may grow into the partial result's room. */
struct product_layout {
    size_t tasks, block_floats, strip_floats, partial_floats;
};

/* A product without `dense_result` has its rows of A read in place and its result scattered. */
static inline struct product_layout product_layout(size_t m, size_t n, size_t k, size_t threads,
                                                   bool dense_result) {
    size_t width = round_up(smaller(n, BLOCK_FLOATS), MAX_LANES);
    double rows = (double)larger(m, STREAMING_ROWS);
    double work = rows * round_up(n, 8) * ((double)k + 8) / MULTIPLY_ADDS_PER_FLOAT;
    struct product_layout layout = {
        .tasks = task_count(work, threads),
        .block_floats = smaller(BLOCK_FLOATS, width * smaller(k, MAX_DEPTH)),
    };
    if (!dense_result) return layout;
    layout.strip_floats = MAX_STRIP_WIDTH * smaller(k, STRIP_DEPTH) + MAX_LANES;
    if (layout.tasks > 1 && k >= SPLIT_MIN_DEPTH) {
        uint64_t floats = (uint64_t)smaller(m, SPLIT_MAX_FLOATS) * smaller(n, SPLIT_MAX_FLOATS);
        layout.partial_floats =
            round_up(floats < SPLIT_MAX_FLOATS ? (size_t)floats : SPLIT_MAX_FLOATS, LINE_FLOATS);
    }
    size_t large = m < TALL_ROWS ? LARGE_BLOCK_FLOATS : TALL_BLOCK_FLOATS;
    if ((double)k * n >= LARGE_B_FLOATS)
        layout.partial_floats = larger(layout.partial_floats, large - BLOCK_FLOATS);
    return layout;
}

static inline size_t task_floats(const struct product_layout *layout) {
    return layout->block_floats + layout->strip_floats + layout->partial_floats;
}

/* Batch normalization has three float coefficients a channel, then two double sums a channel for
 * each piece. Each of those arrays is `pitch` long. */
struct batch_norm_layout {
    struct cutting cutting;
    size_t pitch;
};

static inline struct batch_norm_layout batch_norm_layout(size_t count, size_t channels,
                                                         size_t threads) {
    size_t pitch = round_up(channels, LINE_FLOATS);
    return (struct batch_norm_layout){cutting_for((double)count, threads, 4 * pitch), pitch};
}

/* What a pixel of a depthwise convolution costs, in floats of elementwise work. */
static inline size_t depthwise_cost(const struct nnk_geometry *g) {
    return g->channels * (1 + g->y.size * g->x.size / 4);
}

static inline size_t depthwise_filter_floats(const struct nnk_geometry *g) {
    return g->y.size * g->x.size * g->channels;
}

/* Each piece of its gradient has a copy of the filters. */
static inline struct cutting depthwise_cutting(const struct nnk_geometry *g, size_t threads) {
    double work = (double)g->batch * g->y.out * g->x.out * depthwise_cost(g);
    return cutting_for(work, threads, depthwise_filter_floats(g));
}

#endif
