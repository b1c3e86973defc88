#include "pieces.h"

#include <stdatomic.h>

struct piece_list {
    nnk_piece_task task;
    const void *context;
    size_t count, unit;
    struct cutting cutting;
    struct {
        _Alignas(LINE_BYTES) atomic_size_t value;
    } begun[NNK_MAX_THREADS]; /* Pieces, by task. */
};

static int rehearsal_order;
static size_t rehearsed_pieces;

size_t nnk_rehearse_pieces(int order) {
    size_t pieces = rehearsed_pieces;
    rehearsal_order = order, rehearsed_pieces = 0;
    return pieces;
}

/* Where a piece of a share begins. One past the last piece begins where the share ends. */
static size_t piece_begin(const struct piece_list *list, struct range whole, size_t piece) {
    size_t units = divide_up(size_of(whole), list->unit);
    size_t left = piece < list->cutting.pieces ? units >> piece : 0;
    return smaller(whole.end, whole.begin + (units - left) * list->unit);
}

bool nnk_next_piece(struct pieces *mine) {
    /* A few neighbours are enough to even things out, and asking all would be quadratic. */
    enum { MOST_OWNERS = 4 };
    struct piece_list *list = mine->list;
    const struct cutting cutting = list->cutting;
    size_t owners = cutting.pieces > 1 ? smaller(cutting.tasks, MOST_OWNERS) : 1;
    for (; mine->owners_emptied < owners; mine->owners_emptied++) {
        size_t owner = (mine->task + mine->owners_emptied) % cutting.tasks;
        size_t piece = list->begun[owner].value++;
        if (piece >= cutting.pieces) continue;
        struct range whole = share(list->count, list->unit, owner, cutting.tasks);
        mine->items =
            (struct range){piece_begin(list, whole, piece), piece_begin(list, whole, piece + 1)};
        mine->number = owner * cutting.pieces + piece;
        if (rehearsal_order) rehearsed_pieces += owner != mine->task;
        return true;
    }
    return false;
}

static void take_pieces(const void *context, size_t index, size_t tasks) {
    (void)tasks;
    struct piece_list *list = (struct piece_list *)context;
    list->task(list->context, &(struct pieces){.task = index, .list = list});
}

void nnk_parallel_pieces(nnk_piece_task task, const void *context, size_t count, size_t unit,
                         struct cutting cutting) {
    struct piece_list list; /* An initializer would clear all of `begun`. */
    list.task = task, list.context = context;
    list.count = count, list.unit = unit, list.cutting = cutting;
    for (size_t i = 0; i < cutting.tasks; i++) atomic_init(&list.begun[i].value, 0);
    if (!rehearsal_order) nnk_parallel(take_pieces, &list, cutting.tasks);
    for (size_t i = 0; rehearsal_order && i < cutting.tasks; i++)
        take_pieces(&list, rehearsal_order > 0 ? i : cutting.tasks - 1 - i, cutting.tasks);
}

struct loop {
    nnk_body body;
    const void *context;
};

static void run_bodies(const void *context, struct pieces *mine) {
    const struct loop *loop = context;
    while (nnk_next_piece(mine))
        if (size_of(mine->items)) loop->body(loop->context, mine->items.begin, mine->items.end);
}

void nnk_parallel_for(nnk_body body, const void *context, size_t count, size_t cost,
                      size_t threads) {
    if (count == 0) return;
    struct cutting cutting = cutting_for((double)count * cost, smaller(threads, count), 0);
    /* Cheap items are single floats, and two tasks should not write to one cache line. */
    size_t unit = cost < LINE_FLOATS ? LINE_FLOATS : 1;
    if (cutting.tasks == 1)
        body(context, 0, count);
    else
        nnk_parallel_pieces(run_bodies, &(struct loop){body, context}, count, unit, cutting);
}
