/* Going backward, each piece of a normalization has its own sums for dgamma and then for dbeta. */
#ifndef NNK_NORMALIZATION_SCRATCH_H
#define NNK_NORMALIZATION_SCRATCH_H

#include "pieces.h"

struct normalization_layout {
    struct cutting cutting;
    size_t pitch;
};

static inline struct normalization_layout normalization_layout(size_t count, size_t weights,
                                                               size_t threads) {
    size_t pitch = round_up(weights, LINE_FLOATS);
    return (struct normalization_layout){cutting_for(4.0 * count, threads, 2 * pitch), pitch};
}

#endif
