/* Max pooling with the usual windows, 2x2 and 3x3, unrolled wherever they meet no padding.
 *
 * These windows move whole vectors even if the channels end in part of one. The excess falls on
 * pixels that are written later, so the last windows of a row are left to pooling.h. */

/* The positions of a row that are unrolled, leaving `spare` pixels of input and of output. */
static struct range unrolled_positions(const struct nnk_slide *x, size_t spare) {
    if (x->before + x->in < x->size + spare || x->out < spare) return (struct range){0, 0};
    size_t fitting = (x->before + x->in - x->size - spare) / x->stride + 1;
    size_t end = smaller(fitting, x->out - spare);
    return (struct range){smaller(divide_up(x->before, x->stride), end), end};
}

/* The pixels that the excess of a last vector reaches. */
static size_t excess_pixels(size_t channels) {
    return channels ? divide_up(round_up(channels, LANES) - channels, channels) : 0;
}

/* `cell` and `at` are the offsets of the window's first cell and of its result. */
INLINE void take_square_max(const struct nnk_pooling *a, size_t cell, size_t at, size_t size) {
    const struct nnk_geometry *g = &a->shape;
    floats best = load(a->x + cell);
    ints where = {0};
    UNROLL for (size_t i = 1; i < size * size; i++) {
        floats v = load(a->x + cell + (i / size * g->x.in + i % size) * g->channels);
        ints better = ~(v <= best) & (best == best);
        best = choose(better, v, best);
        where = (better & (int32_t)i) | (~better & where);
    }
    store(a->out + at, best);
    if (a->indices) store_bytes((uint8_t *)a->indices + at, where);
}

INLINE void give_square_max(const struct nnk_pooling *a, size_t cell, size_t at, size_t size,
                            bool add) {
    const struct nnk_geometry *g = &a->shape;
    floats dy = load(a->dy + at);
    ints where = load_bytes((const uint8_t *)a->indices + at);
    UNROLL for (size_t i = 0; i < size * size; i++) {
        float *to = a->out + cell + (i / size * g->x.in + i % size) * g->channels;
        floats part = keep(where == (int32_t)i, dy);
        store(to, add ? load(to) + part : part);
    }
}

OUTLINE void max_of_windows(const struct nnk_pooling *arguments, size_t row, struct range positions,
                            bool forward) {
    const struct nnk_pooling a = *arguments;
    struct window w = window_in_row(&a.shape, row);
    if (forward)
        for (size_t x = positions.begin; x < positions.end; x++)
            visit_window(&a, &w, row, x, take_max);
    else
        for (size_t x = positions.begin; x < positions.end; x++)
            visit_window(&a, &w, row, x, give_max);
}

INLINE void max_of_squares(const struct nnk_pooling *arguments, struct range rows, size_t size,
                           bool forward) {
    const struct nnk_pooling a = *arguments;
    const struct nnk_geometry *g = &a.shape;
    bool add = !tiles_exactly(&g->y) || !tiles_exactly(&g->x);
    size_t spare = excess_pixels(g->channels);
    struct range inner = unrolled_positions(&g->x, spare);
    /* A derivative's excess would fall on sums, or on a first vector that is written already. */
    if (!forward && spare && (add || g->channels > LANES)) inner = (struct range){0, 0};
    for (size_t row = rows.begin; row < rows.end; row++) {
        struct window w = window_in_row(g, row);
        struct range fast = w.y.end - w.y.begin == size ? inner : (struct range){0, 0};
        if (fast.begin) max_of_windows(arguments, row, (struct range){0, fast.begin}, forward);
        for (size_t x = fast.begin; x < fast.end; x++) {
            size_t cell = cell_offset(g, &w, w.y.begin, x * g->x.stride - g->x.before);
            size_t at = (row * g->x.out + x) * g->channels;
            for (size_t c = 0; c < g->channels; c += LANES) {
                if (forward) take_square_max(&a, cell + c, at + c, size);
                else give_square_max(&a, cell + c, at + c, size, add);
            }
        }
        if (fast.end < g->x.out)
            max_of_windows(arguments, row, (struct range){fast.end, g->x.out}, forward);
    }
}

INLINE void max_of_rows(const struct nnk_pooling *a, struct range rows, bool forward) {
    size_t size = a->shape.y.size == a->shape.x.size ? a->shape.x.size : 0;
    if (size == 2)
        max_of_squares(a, rows, 2, forward);
    else if (size == 3)
        max_of_squares(a, rows, 3, forward);
    else
        for (size_t row = rows.begin; row < rows.end; row++)
            max_of_windows(a, row, (struct range){0, a->shape.x.out}, forward);
}

static void max_rows(const void *a, size_t begin, size_t end) {
    max_of_rows(a, (struct range){begin, end}, true);
}

static void max_derivative_images(const void *arguments, size_t begin, size_t end) {
    const struct nnk_pooling *a = arguments;
    for (size_t image = begin; image < end; image++) {
        clear_image(a, image);
        max_of_rows(a, (struct range){image * a->shape.y.out, (image + 1) * a->shape.y.out}, false);
    }
}

static void max_pool_forward(const void *a) { pool_rows(max_rows, a); }
static void max_pool_derivative(const void *a) { pool_images(max_derivative_images, a); }
