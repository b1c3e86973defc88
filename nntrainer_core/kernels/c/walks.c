#include "walks.h"

/* A seat is a task's place, and so its scratch. Once idle, it may be given another part. */
enum { WAITING, TAKEN, IDLE };

struct crew {
    struct walk_plan plan;
    bool pooled;
    size_t stride, chances; /* Of a rehearsal. */
    /* `idle_seats` never counts more than there are, so whoever takes one off it finds one. */
    _Alignas(LINE_BYTES) atomic_size_t idle_seats;
    size_t waiting; /* Without the pool: parts that were passed on, and have not been run. */
    struct {
        _Alignas(LINE_BYTES) atomic_int state;
        struct part part;
    } seats[NNK_MAX_THREADS];
};

static size_t rehearsal_stride, rehearsed_parts;

size_t nnk_rehearse_walks(size_t stride) {
    size_t parts = rehearsed_parts;
    rehearsal_stride = stride, rehearsed_parts = 0;
    return parts;
}

/* There must be a seat in that state that nobody else is owed. */
static size_t take_seat(struct crew *crew, int state, size_t likeliest) {
    for (size_t i = likeliest;; i = (i + 1) % crew->plan.tasks) {
        int expected = state;
        if (crew->seats[i].state == state &&
            atomic_compare_exchange_strong(&crew->seats[i].state, &expected, TAKEN))
            return i;
    }
}

static void run_seat(const void *context, size_t index, size_t tasks) {
    struct crew *crew = (struct crew *)context;
    size_t seat = index ? take_seat(crew, WAITING, index % tasks) : 0;
    crew->plan.walk(crew->plan.context, &(struct walk){.whole = crew->seats[seat].part,
                                                       .seat = seat, .crew = crew,
                                                       .idle_seats = &crew->idle_seats});
    crew->seats[seat].state = IDLE;
    if (crew->pooled || crew->stride) crew->idle_seats++;
}

void nnk_parallel_walks(const struct walk_plan *plan) {
    struct crew crew; /* An initializer would clear all the seats. */
    crew.plan = *plan;
    crew.stride = rehearsal_stride, crew.chances = 0, crew.waiting = plan->tasks;
    atomic_init(&crew.idle_seats, 0);
    for (size_t i = 0; i < plan->tasks; i++) {
        size_t task = crew.stride % 2 ? plan->tasks - 1 - i : i;
        crew.seats[i].part = plan->first_part(plan->context, task);
        atomic_init(&crew.seats[i].state, i ? WAITING : TAKEN);
    }
    crew.pooled = !crew.stride;
    if (crew.pooled && nnk_try_parallel(run_seat, &crew, plan->tasks)) return;
    crew.pooled = false;
    for (size_t i = 0; i < crew.waiting; i++) run_seat(&crew, i, plan->tasks);
}

bool nnk_next_block(const struct walk *w, struct part *block) {
    if (step_range(&block->inner, w->whole.inner, w->depth)) return true;
    if (w->crew->plan.downward && step_range(&block->rows, w->whole.rows, w->height)) return true;
    if (step_range(&block->columns, w->whole.columns, w->width)) return true;
    return !w->crew->plan.downward && step_range(&block->rows, w->whole.rows, w->height);
}

/* `given` takes the rows, or the columns, from `at` on. */
struct cut {
    struct part given;
    bool of_rows;
    size_t at;
};

static struct range *axis(struct part *part, bool rows) {
    return rows ? &part->rows : &part->columns;
}

/* Finds a cut between blocks, if any come later. `left` is the unfinished share of this one. */
static bool cut_between(struct walk *w, double left, struct cut *cut) {
    bool outer = !w->crew->plan.downward;
    cut->given = w->whole;
    cut->of_rows = outer;
    if (axis(&w->block, outer)->end == axis(&w->whole, outer)->end) {
        *axis(&cut->given, outer) = *axis(&w->block, outer);
        cut->of_rows = !outer;
    }
    size_t size = cut->of_rows ? w->height : w->width, end = axis(&w->block, cut->of_rows)->end;
    size_t later = divide_up(axis(&w->whole, cut->of_rows)->end - end, size);
    cut->at = end + (size_t)(fmax(later - left, 0) / 2) * size;
    return later > 0;
}

/* Finds a cut through the block, along the axis that has more to give. `rounds` is how many times
 * as many terms follow the block's own. */
static bool cut_within(struct walk *w, size_t row, size_t column, double rounds, struct cut *cut) {
    const struct walk_plan *plan = &w->crew->plan;
    cut->given = w->block;
    cut->given.inner.end = w->whole.inner.end;
    cut->of_rows = w->block.rows.end - row > w->block.columns.end - column;
    struct range all = *axis(&w->block, cut->of_rows);
    size_t from = cut->of_rows ? row : column;
    size_t unit = cut->of_rows ? plan->row_unit : plan->column_unit;
    double half = (all.end - from + rounds * size_of(all)) / (1 + rounds) / 2;
    cut->at = from + unit * (size_t)fmax(1, (all.end - from - half) / unit + 0.5);
    return cut->at < all.end;
}

static bool choose_cut(struct walk *w, size_t row, size_t column, struct cut *cut) {
    /* Less does not repay a cold cache, nor packing an operand again. */
    enum { LEAST_FLOATS = 2 * TASK_FLOATS };
    const struct part b = w->block;
    if (!size_of(b.inner)) return false;
    double untouched = fmax((double)(b.rows.end - row) / size_of(b.rows),
                            (double)(b.columns.end - column) / size_of(b.columns));
    double rounds = (double)(w->whole.inner.end - b.inner.end) / size_of(b.inner);
    double left = (untouched + rounds) * size_of(b.inner) / size_of(w->whole.inner);
    if (!cut_between(w, left, cut) && !cut_within(w, row, column, rounds, cut)) return false;
    struct part *given = &cut->given;
    axis(given, cut->of_rows)->begin = cut->at;
    double terms = (double)size_of(given->rows) * size_of(given->columns) * size_of(given->inner);
    return w->crew->stride || terms * w->crew->plan.term_floats >= LEAST_FLOATS;
}

void nnk_pass_on(struct walk *w, size_t row, size_t column) {
    struct crew *crew = w->crew;
    struct cut cut;
    if (!choose_cut(w, row, column, &cut)) return;
    if (crew->stride && ++crew->chances % crew->stride) return;
    size_t idle = crew->idle_seats;
    if (!idle || !atomic_compare_exchange_strong(&crew->idle_seats, &idle, idle - 1)) return;

    struct range *whole = axis(&w->whole, cut.of_rows), *block = axis(&w->block, cut.of_rows);
    whole->end = cut.at;
    block->end = smaller(block->end, cut.at);
    size_t seat = take_seat(crew, IDLE, 0);
    if (crew->plan.hand_over) crew->plan.hand_over(crew->plan.context, &cut.given, w->seat, seat);
    crew->seats[seat].part = cut.given;
    crew->seats[seat].state = WAITING;
    if (crew->pooled)
        nnk_add_task();
    else
        crew->waiting++, rehearsed_parts++;
}
