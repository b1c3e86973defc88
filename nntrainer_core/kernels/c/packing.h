/* What the searches for a layout share. */
#ifndef NNK_PACKING_H
#define NNK_PACKING_H

#include "kernels.h"

/* In [0, 1), from Knuth's 64-bit linear congruential generator. */
static inline double next_uniform(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (double)(*state >> 11) * 0x1p-53;
}

#endif
