/* Going backward, each task of a normalization has its own sums for dgamma and then for dbeta. */
#ifndef NNK_NORMALIZATION_SCRATCH_H
#define NNK_NORMALIZATION_SCRATCH_H

#include "internal.h"

struct normalization_layout {
    size_t tasks, pitch;
};

static inline struct normalization_layout normalization_layout(size_t count, size_t weights,
                                                               size_t threads) {
    return (struct normalization_layout){task_count(4.0 * count, threads),
                                         round_up(weights, LINE_FLOATS)};
}

#endif
