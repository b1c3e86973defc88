/* How Winograd's convolutions lay out their scratch, on every instruction set. */
#ifndef NNK_WINOGRAD_LAYOUT_H
#define NNK_WINOGRAD_LAYOUT_H

#include "scratch.h"

enum {
    WINO_SIDE = 4, /* A tile is 4x4 pixels of the result... */
    WINO_SPAN = 6, /* ...and reads 6x6. */
    WINO_PAIR_SPAN = 3, /* Points along each axis when the whole image is 2x2. */
    WINO_DEPTH = 64,  /* Terms that are summed in registers. Nothing else decides a sum's order. */
    WINO_PANEL = 32,  /* Columns that are transformed at once. */
    WINO_ROWS = 64,   /* The most rows in a block. */
    WINO_PARTIAL = 4096, /* A gradient's tasks share out tiles rather than have fewer filters. */
};

/* The floats from one point's matrix to the next. The spare line spreads the 36 over the cache. */
INLINE size_t point_step(size_t rows, size_t columns) { return rows * columns + LINE_FLOATS; }

/* For each point, a task has `rows` of A, a panel of B, and `spare_floats` for panels of sums or
 * more panels of B. After the tasks' own come the results of all parts of k but the first. */
struct winograd_layout {
    size_t tasks, rows, spare_floats, task_floats, k_parts, partial_floats;
};

/* A is transformed again for each block of columns and B for each block of rows, so a smaller
 * block takes less room and more time. */
static inline struct winograd_layout winograd_layout(size_t points, size_t m, size_t n, size_t k,
                                                     size_t threads, bool gradient, bool lean) {
    size_t most_rows = lean ? WINO_ROWS / 4 : threads > 2 ? WINO_ROWS / 2 : WINO_ROWS;
    size_t area = most_rows * (lean ? 2 : 4) * WINO_PANEL;
    double work = (double)points * m * n * k / MULTIPLY_ADDS_PER_FLOAT;
    struct winograd_layout layout = {.tasks = task_count(work, threads),
                                     .rows = smaller(most_rows, round_up(larger(m, 1), MAX_LANES)),
                                     .k_parts = 1};
    size_t panels = smaller(divide_up(n, WINO_PANEL), area / layout.rows / WINO_PANEL);
    layout.spare_floats = panels * point_step(layout.rows, WINO_PANEL);
    layout.task_floats = points * (point_step(layout.rows, WINO_DEPTH) +
                                   point_step(WINO_DEPTH, WINO_PANEL) + layout.spare_floats);
    if (gradient && (double)m * n <= (double)WINO_PARTIAL * layout.tasks) {
        layout.k_parts = layout.tasks / larger(1, divide_up(m * n, WINO_PARTIAL));
        layout.partial_floats = round_up(9 * m * n, LINE_FLOATS);
    }
    return layout;
}

#endif
