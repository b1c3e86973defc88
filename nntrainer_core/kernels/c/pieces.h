/* Work that is cut into pieces beforehand, so that a slow core holds nobody up.
 *
 * Each task has a share of the items, in pieces that halve: 1/2, 1/4, ... and the last size twice.
 * Whoever is done with its own takes those that others have not begun. The cuts depend on the
 * arguments alone, so a sum for each piece has the same bits whoever makes it. */
#ifndef NNK_PIECES_H
#define NNK_PIECES_H

#include "internal.h"

enum { MOST_PIECES = 5 };

struct cutting {
    size_t tasks, pieces; /* Each task has so many pieces. */
};

INLINE size_t piece_count(struct cutting cutting) { return cutting.tasks * cutting.pieces; }

/* For work of which each piece has `sum_floats` of sums to itself, and has to repay them. Less work
 * never has more pieces. */
INLINE struct cutting cutting_for(double work_floats, size_t threads, size_t sum_floats) {
    enum { WORK_PER_SUM = 64, TASK_SUM_FLOATS = 49152 };
    struct cutting cutting = {task_count(work_floats, threads), 1};
    double least = fmax(TASK_FLOATS, (double)WORK_PER_SUM * sum_floats);
    size_t most = threads == 1 ? 1 : smaller(MOST_PIECES, TASK_SUM_FLOATS / larger(sum_floats, 1));
    for (double last = work_floats / threads / 2; cutting.pieces < most && last >= least; last /= 2)
        cutting.pieces++;
    return cutting;
}

/* A task's view of the pieces. No other task that is running has the same `task`. */
struct pieces {
    struct range items; /* The piece in hand... */
    size_t number;      /* ...and which of all the pieces it is. */
    size_t task, owners_emptied;
    struct piece_list *list;
};

/* Takes another piece in hand, which may have no items. Returns false if none is left. */
bool nnk_next_piece(struct pieces *mine);

/* Cuts [0, count) at multiples of `unit`. Each call of `task` takes pieces until none is left. */
typedef void (*nnk_piece_task)(const void *context, struct pieces *mine);
void nnk_parallel_pieces(nnk_piece_task task, const void *context, size_t count, size_t unit,
                         struct cutting cutting);

/* Covers [0, count) with calls of body(context, begin, end). One item is worth `cost` floats. */
typedef void (*nnk_body)(const void *context, size_t begin, size_t end);
void nnk_parallel_for(nnk_body body, const void *context, size_t count, size_t cost,
                      size_t threads);

#endif
