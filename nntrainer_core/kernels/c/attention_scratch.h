/* How the attention kernels lay out their scratch, on every instruction set. */
#ifndef NNK_ATTENTION_SCRATCH_H
#define NNK_ATTENTION_SCRATCH_H

#include "scratch.h"

enum {
    QUERY_BLOCK = 144,      /* Queries scored at once. Each block packs the keys and values anew. */
    HEAD_BLOCK_WIDTH = 128, /* A head's products pack this many columns, of STRIP_DEPTH rows. */
};

/* Each task has a packed block, a row of dropout factors, a block of attention weights and, going
 * backward, a block of their derivatives. Rows are `pitch` floats apart. */
struct attention_layout {
    struct cutting cutting;
    size_t pitch, packed_floats;
    uint64_t block_floats, task_floats;
};

static inline struct attention_layout attention_layout(const struct nnk_attention_shape *s,
                                                       size_t threads, bool backward) {
    size_t widest = larger(s->key_width, s->value_width), longest = larger(s->keys, widest);
    size_t rows = smaller(s->queries, QUERY_BLOCK), pairs = s->samples * s->heads;
    double work = (double)pairs * s->queries * s->keys * (6 + widest / 8.0);
    struct attention_layout layout = {
        .cutting = cutting_for(work, smaller(threads, larger(pairs, 1)), 0),
        /* An odd number of lines, so that the values of a column fall in different cache sets. */
        .pitch = round_up(s->keys, LINE_FLOATS) | LINE_FLOATS,
        .packed_floats = smaller(larger(longest, rows), STRIP_DEPTH) *
                         smaller(round_up(longest, MAX_LANES), HEAD_BLOCK_WIDTH),
    };
    layout.block_floats = (uint64_t)rows * layout.pitch;
    layout.task_floats = layout.packed_floats + layout.pitch + (1 + backward) * layout.block_floats;
    return layout;
}

/* Each sample of a mixture has its scores, their derivatives, and its components' shares. */
static inline uint64_t mixture_sample_floats(uint64_t steps, size_t components) {
    return 2 * steps + components;
}

/* A length is a float, or the bits of a uint32. As a float the latter is denormal, which no real
 * length is, so the two cannot be confused. */
static inline double mixture_length(const struct nnk_mixture *a, size_t sample) {
    if (!a->length) return (double)a->steps;
    uint32_t bits;
    memcpy(&bits, a->length + sample, sizeof bits);
    return bits < 1u << 23 ? (double)bits : (double)a->length[sample];
}

#endif
