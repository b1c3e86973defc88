/* Copies, arithmetic and sums over arrays with any steps, which is how layers slice, join, permute,
 * broadcast and reduce. The caller has put the axis with the smallest steps last. */

/* A place in a grid, and each array's offset there. */
struct grid_cursor {
    size_t index[NNK_AXES], a, b, out;
};

/* How many places the first `axes` axes have. */
INLINE size_t grid_places(const struct nnk_grid *grid, int axes) {
    size_t count = 1;
    for (int i = 0; i < axes; i++) count *= grid->size[i];
    return count;
}

INLINE void grid_move(const struct nnk_grid *grid, struct grid_cursor *at, int axis, size_t by) {
    at->index[axis] += by;
    at->a += by * grid->a[axis];
    at->b += by * grid->b[axis];
    at->out += by * grid->out[axis];
}

INLINE struct grid_cursor grid_seek(const struct nnk_grid *grid, int axes, size_t place) {
    struct grid_cursor at = {0};
    UNROLL for (int i = axes - 1; i >= 0; i--) {
        grid_move(grid, &at, i, place % grid->size[i]);
        place /= grid->size[i];
    }
    return at;
}

/* To the next place of the first `axes` axes, and from the last one to the first. */
INLINE void grid_advance(const struct nnk_grid *grid, int axes, struct grid_cursor *at) {
    UNROLL for (int i = axes - 1; i >= 0; i--) {
        grid_move(grid, at, i, 1);
        if (at->index[i] < grid->size[i]) return;
        grid_move(grid, at, i, -grid->size[i]);
    }
}

OUTLINE floats load_apart(const float *from, size_t step, size_t count) {
    floats v = {0};
    for (size_t i = 0; i < count; i++) v[i] = from[i * step];
    return v;
}

OUTLINE void store_apart(float *to, size_t step, floats v, size_t count) {
    for (size_t i = 0; i < count; i++) to[i * step] = v[i];
}

INLINE floats load_stepped(const float *from, size_t step, size_t left) {
    if (step == 1) return load_up_to(from, left);
    return step ? load_apart(from, step, smaller(left, LANES)) : splat(*from);
}

INLINE void store_stepped(float *to, size_t step, floats v, size_t left) {
    if (step == 1)
        store_up_to(to, v, left);
    else
        store_apart(to, step, v, smaller(left, LANES));
}

enum { LAST_AXIS = NNK_AXES - 1 };

/* a op b, from value i on of a row along the grid's last axis. */
INLINE floats operate(enum nnk_operation operation, const struct nnk_grid *grid, const float *a,
                      const float *b, size_t i, size_t left) {
    floats x = load_stepped(a + i * grid->a[LAST_AXIS], grid->a[LAST_AXIS], left);
    if (operation == NNK_FIRST) return x;
    floats y = load_stepped(b + i * grid->b[LAST_AXIS], grid->b[LAST_AXIS], left);
    if (operation == NNK_MULTIPLY) return x * y;
    if (operation == NNK_DIVIDE) return x / y;
    if (operation == NNK_MAXIMUM) return choose(y != y, y, at_least(x, y));
    if (operation == NNK_MINIMUM) return choose(y != y, y, at_most(x, y));
    if (operation == NNK_EXCEEDS) return choose(x > y, splat(1), keep(x == y, splat(0.5f)));
    return operation == NNK_ADD ? x + y : x - y;
}

INLINE void combine_places(enum nnk_operation operation, const void *arguments, size_t begin,
                           size_t end) {
    const struct nnk_strided s = *(const struct nnk_strided *)arguments;
    size_t width = s.kept.size[LAST_AXIS], step = s.kept.out[LAST_AXIS], first = begin % width;
    struct grid_cursor at = grid_seek(&s.kept, LAST_AXIS, begin / width);
    for (size_t start = begin - first; start < end; start += width, first = 0) {
        size_t last = smaller(width, end - start);
        for (size_t i = first; i < last; i += LANES) {
            floats v = operate(operation, &s.kept, s.a + at.a, s.b + at.b, i, last - i);
            store_stepped(s.out + at.out + i * step, step, s.factor * v, last - i);
        }
        grid_advance(&s.kept, LAST_AXIS, &at);
    }
}

static void strided_combine_range(const void *arguments, size_t begin, size_t end) {
    switch (((const struct nnk_strided *)arguments)->operation) {
    case NNK_FIRST: combine_places(NNK_FIRST, arguments, begin, end); break;
    case NNK_ADD: combine_places(NNK_ADD, arguments, begin, end); break;
    case NNK_SUBTRACT: combine_places(NNK_SUBTRACT, arguments, begin, end); break;
    case NNK_MULTIPLY: combine_places(NNK_MULTIPLY, arguments, begin, end); break;
    case NNK_DIVIDE: combine_places(NNK_DIVIDE, arguments, begin, end); break;
    case NNK_MAXIMUM: combine_places(NNK_MAXIMUM, arguments, begin, end); break;
    case NNK_MINIMUM: combine_places(NNK_MINIMUM, arguments, begin, end); break;
    case NNK_EXCEEDS: combine_places(NNK_EXCEEDS, arguments, begin, end); break;
    }
}

static void strided_combine(const void *arguments) {
    const struct nnk_strided *s = arguments;
    size_t count = grid_places(&s->kept, NNK_AXES);
    if (count) nnk_parallel_for(strided_combine_range, s, count, 1, s->threads);
}

/* One result at a time, with the lanes along its terms. */
static void sum_along_rows(const void *arguments, size_t begin, size_t end) {
    const struct nnk_strided s = *(const struct nnk_strided *)arguments;
    size_t rows = grid_places(&s.summed, LAST_AXIS), width = s.summed.size[LAST_AXIS];
    struct grid_cursor at = grid_seek(&s.kept, NNK_AXES, begin), term = {0};
    for (size_t place = begin; place < end; place++, grid_advance(&s.kept, NNK_AXES, &at)) {
        struct total sum = {0};
        for (size_t row = 0; row < rows; row++, grid_advance(&s.summed, LAST_AXIS, &term)) {
            const float *a = s.a + at.a + term.a, *b = s.b + at.b + term.b;
            for (size_t i = 0; i < width; i += LANES) {
                floats v = operate(s.operation, &s.summed, a, b, i, width - i);
                total_add(&sum, pad(v, width - i, 0));
            }
        }
        s.out[at.out] = (float)(s.factor * total_value(&sum));
    }
}

enum { NEIGHBOURING_SUMS = 256 };

/* A stretch of neighbouring results at a time, one to a lane. */
static void sum_across_rows(const void *arguments, size_t begin, size_t end) {
    const struct nnk_strided s = *(const struct nnk_strided *)arguments;
    size_t terms = grid_places(&s.summed, NNK_AXES), width = s.kept.size[LAST_AXIS];
    for (size_t place = begin, count; place < end; place += count) {
        count = smaller(NEIGHBOURING_SUMS, smaller(end - place, width - place % width));
        struct grid_cursor at = grid_seek(&s.kept, NNK_AXES, place), term = {0};
        float recent[NEIGHBOURING_SUMS];
        double sums[NEIGHBOURING_SUMS];
        memset(sums, 0, count * sizeof *sums);
        for (size_t first = 0; first < terms; first += FLOAT_TERMS) {
            memset(recent, 0, round_up(count, LANES) * sizeof *recent);
            for (size_t t = first; t < smaller(terms, first + FLOAT_TERMS); t++) {
                const float *a = s.a + at.a + term.a, *b = s.b + at.b + term.b;
                for (size_t i = 0; i < count; i += LANES)
                    store(recent + i,
                          load(recent + i) + operate(s.operation, &s.kept, a, b, i, count - i));
                grid_advance(&s.summed, NNK_AXES, &term);
            }
            for (size_t i = 0; i < count; i++) sums[i] += recent[i];
        }
        for (size_t i = 0; i < count; i++)
            s.out[at.out + i * s.kept.out[LAST_AXIS]] = (float)(s.factor * sums[i]);
    }
}

static void strided_sum(const void *arguments) {
    const struct nnk_strided *s = arguments;
    size_t count = grid_places(&s->kept, NNK_AXES);
    bool along = s->summed.a[LAST_AXIS] == 1 || s->kept.size[LAST_AXIS] == 1;
    if (count)
        nnk_parallel_for(along ? sum_along_rows : sum_across_rows, s, count,
                         grid_places(&s->summed, NNK_AXES), s->threads);
}

/* Tasks take whole samples, since two indices of one sample may name the same value. */
INLINE void visit_indexed(const void *arguments, size_t begin, size_t end, bool adding) {
    const struct nnk_take t = *(const struct nnk_take *)arguments;
    const struct nnk_grid *grid = &t.grid;
    size_t rows = grid->size[1] * grid->size[2];
    if (adding) memset(t.out + begin * grid->a[0], 0, (end - begin) * grid->a[0] * sizeof *t.out);
    struct grid_cursor at = grid_seek(grid, LAST_AXIS, begin * rows);
    for (size_t row = begin * rows; row < end * rows; row++, grid_advance(grid, LAST_AXIS, &at)) {
        for (size_t i = 0; i < grid->size[LAST_AXIS]; i++) {
            size_t chosen = (size_t)(int64_t)t.index[at.b + i * grid->b[LAST_AXIS]];
            size_t source = at.a + i * grid->a[LAST_AXIS] + chosen * t.axis_step;
            if (adding)
                t.out[source] += t.x[at.out + i];
            else
                t.out[at.out + i] = t.x[source];
        }
    }
}

static void take_samples(const void *arguments, size_t begin, size_t end) {
    visit_indexed(arguments, begin, end, false);
}

static void add_back_samples(const void *arguments, size_t begin, size_t end) {
    visit_indexed(arguments, begin, end, true);
}

static void run_indexed(const struct nnk_take *t, nnk_body body) {
    size_t i = 0;
    while (i < t->index_count && t->index[i] >= 0 && (double)t->index[i] < (double)t->length) i++;
    *t->valid_count = i;
    if (i == t->index_count)
        nnk_parallel_for(body, t, t->grid.size[0], 8 * t->grid.out[0], t->threads);
}

static void take_forward(const void *arguments) { run_indexed(arguments, take_samples); }
static void take_derivative(const void *arguments) { run_indexed(arguments, add_back_samples); }
