/* Work that is cut only when a thread has run out of it, because each cut costs something.
 *
 * The results form a grid, and each is reached through a sequence of terms: the sums of a product,
 * or the steps of a recurrence. A task walks through its part a block at a time. When it sees that
 * another is done, it passes on about half of what it has left. The terms of a result still come in
 * their order, and in the same blocks, so the bits do not depend on whether that happens. */
#ifndef NNK_WALKS_H
#define NNK_WALKS_H

#include <stdatomic.h>

#include "internal.h"

/* A part whose `inner` begins later than its owner's did has the rows and columns of a block. */
struct part {
    struct range rows, columns, inner;
    size_t owner; /* The task whose work it was at first. */
};

struct walk {
    struct part whole, block;
    size_t height, width, depth; /* Of a block. */
    size_t seat; /* Below the number of tasks. No other walk that is going on has the same. */
    struct crew *crew;
    const atomic_size_t *idle_seats;
};

struct walk_plan {
    const void *context;
    size_t tasks, row_unit, column_unit; /* Cuts are at multiples of these units. */
    double term_floats;                  /* What one term of one result is worth. */
    bool downward; /* After a block's terms comes the block below it, not the one beside it. */
    struct part (*first_part)(const void *context, size_t task);
    void (*walk)(const void *context, struct walk *walk);
    /* If not NULL, gives seat `to` what seat `from` has in its scratch for a part. */
    void (*hand_over)(const void *context, const struct part *part, size_t from, size_t to);
};

void nnk_parallel_walks(const struct walk_plan *plan);

INLINE void begin_walk(struct walk *w, size_t height, size_t width, size_t depth) {
    const struct part whole = w->whole;
    w->height = height, w->width = width, w->depth = depth;
    w->block = (struct part){range_from(whole.rows, whole.rows.begin, height),
                             range_from(whole.columns, whole.columns.begin, width),
                             range_from(whole.inner, whole.inner.begin, depth), whole.owner};
}

/* Moves to the next stretch of `whole`, or back to the first and returns false. */
INLINE bool step_range(struct range *stretch, struct range whole, size_t most) {
    bool more = stretch->end < whole.end;
    *stretch = range_from(whole, more ? stretch->end : whole.begin, most);
    return more;
}

/* Moves `block` on to the next of the walk. Returns false if there is none. */
bool nnk_next_block(const struct walk *walk, struct part *block);

void nnk_pass_on(struct walk *walk, size_t row, size_t column);

/* If a thread is idle, this may shorten the walk and its block. The block's terms must not have
 * been used for its rows from `row` on, nor for its columns from `column` on. Those two stay. */
INLINE void offer_work(struct walk *walk, size_t row, size_t column) {
    if (atomic_load_explicit(walk->idle_seats, memory_order_relaxed))
        nnk_pass_on(walk, row, column);
}

#endif
