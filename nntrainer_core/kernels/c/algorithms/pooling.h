/* Max and average pooling of NHWC images, with vectors running across the channels. */

/* The cells of the image that a window covers along one axis, and how many of its own cells lie
 * in the padding before them. No window is padding throughout. */
struct cover {
    size_t begin, end, skipped;
};

INLINE struct cover cover(const struct nnk_slide *s, size_t position) {
    size_t start = position * s->stride, skipped = start < s->before ? s->before - start : 0;
    return (struct cover){start + skipped - s->before, smaller(s->in, start + s->size - s->before),
                          skipped};
}

/* A window, the offset of its image in the input, and that of its pixel in the output. */
struct window {
    struct cover y, x;
    size_t image, out;
};

INLINE size_t cell_offset(const struct nnk_geometry *g, const struct window *w, size_t y,
                          size_t x) {
    return w->image + (y * g->x.in + x) * g->channels;
}

INLINE int32_t cell_number(const struct nnk_geometry *g, const struct window *w, size_t y,
                           size_t x) {
    return (int32_t)((y - w->y.begin + w->y.skipped) * g->x.size + x - w->x.begin + w->x.skipped);
}

INLINE size_t cell_count(const struct window *w) {
    return (w->y.end - w->y.begin) * (w->x.end - w->x.begin);
}

/* It gets the first channel of a vector, and how many are left. */
typedef void window_visitor(const struct nnk_pooling *, const struct window *, size_t, size_t);

/* Rows of the output are counted through the batch. */
INLINE struct window window_in_row(const struct nnk_geometry *g, size_t row) {
    return (struct window){.y = cover(&g->y, row % g->y.out),
                           .image = row / g->y.out * g->y.in * g->x.in * g->channels};
}

INLINE void visit_window(const struct nnk_pooling *a, struct window *w, size_t row, size_t x,
                         window_visitor *visit) {
    const struct nnk_geometry *g = &a->shape;
    w->x = cover(&g->x, x);
    w->out = (row * g->x.out + x) * g->channels;
    size_t c = 0;
    for (; c + LANES <= g->channels; c += LANES) visit(a, w, c, LANES);
    if (c < g->channels) visit(a, w, c, g->channels % LANES);
}

INLINE void for_windows(const struct nnk_pooling *arguments, size_t begin, size_t end,
                        window_visitor *visit) {
    const struct nnk_pooling a = *arguments;
    for (size_t row = begin; row < end; row++) {
        struct window w = window_in_row(&a.shape, row);
        for (size_t x = 0; x < a.shape.x.out; x++) visit_window(&a, &w, row, x, visit);
    }
}

INLINE void store_indices(const struct nnk_pooling *a, size_t at, ints v, size_t count) {
    if (a->index_bytes == 1 && count == LANES) {
        store_bytes((uint8_t *)a->indices + at, v);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        if (a->index_bytes == 1) ((uint8_t *)a->indices)[at + i] = (uint8_t)v[i];
        else if (a->index_bytes == 2) ((uint16_t *)a->indices)[at + i] = (uint16_t)v[i];
        else ((int32_t *)a->indices)[at + i] = v[i];
    }
}

/* Lanes past `count` may hold the indices of the next pixel. */
INLINE ints load_indices(const struct nnk_pooling *a, size_t at, size_t count) {
    const struct nnk_geometry *g = &a->shape;
    if (a->index_bytes == 1 && at + LANES <= g->batch * g->y.out * g->x.out * g->channels)
        return load_bytes((const uint8_t *)a->indices + at);
    ints v = {0};
    for (size_t i = 0; i < count; i++) {
        if (a->index_bytes == 1) v[i] = ((const uint8_t *)a->indices)[at + i];
        else if (a->index_bytes == 2) v[i] = ((const uint16_t *)a->indices)[at + i];
        else v[i] = ((const int32_t *)a->indices)[at + i];
    }
    return v;
}

INLINE void take_max(const struct nnk_pooling *a, const struct window *w, size_t c, size_t count) {
    const struct nnk_geometry *g = &a->shape;
    floats best = splat(-INFINITY);
    ints where = (ints){0} + cell_number(g, w, w->y.begin, w->x.begin);
    for (size_t y = w->y.begin; y < w->y.end; y++) {
        for (size_t x = w->x.begin; x < w->x.end; x++) {
            floats v = load_up_to(a->x + cell_offset(g, w, y, x) + c, count);
            ints better = ~(v <= best) & (best == best); /* The first NaN wins, and stays. */
            best = choose(better, v, best);
            where = (better & cell_number(g, w, y, x)) | (~better & where);
        }
    }
    store_up_to(a->out + w->out + c, best, count);
    if (a->indices) store_indices(a, w->out + c, where, count);
}

INLINE void take_mean(const struct nnk_pooling *a, const struct window *w, size_t c, size_t count) {
    /* A global window may have a million cells, so the sum is compensated (Kahan). */
    floats sum = splat(0), lost = splat(0);
    for (size_t y = w->y.begin; y < w->y.end; y++) {
        for (size_t first = w->x.begin; first < w->x.end; first += FLOAT_TERMS) {
            floats part = lost;
            for (size_t x = first; x < smaller(w->x.end, first + FLOAT_TERMS); x++)
                part += load_up_to(a->x + cell_offset(&a->shape, w, y, x) + c, count);
            floats next = sum + part;
            lost = keep(magnitude(next) < INFINITY, part - (next - sum));
            sum = next;
        }
    }
    store_up_to(a->out + w->out + c, sum / (float)cell_count(w), count);
}

/* If the windows cover each cell exactly once, a derivative need not be cleared and summed. */
INLINE bool tiles_exactly(const struct nnk_slide *s) {
    return (s->stride == s->size || s->out == 1) && s->out * s->size >= s->in + s->before;
}

INLINE void deposit(const struct nnk_pooling *a, size_t at, floats v, size_t count) {
    if (!tiles_exactly(&a->shape.y) || !tiles_exactly(&a->shape.x))
        v += load_up_to(a->out + at, count);
    store_up_to(a->out + at, v, count);
}

/* Indices are compared, never followed, so wrong ones cannot lead outside the image. */
INLINE void give_max(const struct nnk_pooling *a, const struct window *w, size_t c, size_t count) {
    floats dy = load_up_to(a->dy + w->out + c, count);
    ints where = load_indices(a, w->out + c, count);
    for (size_t y = w->y.begin; y < w->y.end; y++)
        for (size_t x = w->x.begin; x < w->x.end; x++)
            deposit(a, cell_offset(&a->shape, w, y, x) + c,
                    keep(where == cell_number(&a->shape, w, y, x), dy), count);
}

INLINE void give_mean(const struct nnk_pooling *a, const struct window *w, size_t c, size_t count) {
    floats part = load_up_to(a->dy + w->out + c, count) / (float)cell_count(w);
    for (size_t y = w->y.begin; y < w->y.end; y++)
        for (size_t x = w->x.begin; x < w->x.end; x++)
            deposit(a, cell_offset(&a->shape, w, y, x) + c, part, count);
}

INLINE void give_ties(const struct nnk_pooling *a, const struct window *w, size_t c, size_t count) {
    size_t first = w->image + c, step = a->shape.channels, end = first + cell_count(w) * step;
    floats top = load_up_to(a->y + w->out + c, count);
    ints ties = {0};
    for (size_t at = first; at < end; at += step) ties -= load_up_to(a->x + at, count) == top;
    floats part = load_up_to(a->dy + w->out + c, count) / to_floats(ties);
    for (size_t at = first; at < end; at += step)
        store_up_to(a->out + at, keep(load_up_to(a->x + at, count) == top, part), count);
}

static void clear_image(const struct nnk_pooling *a, size_t image) {
    size_t size = a->shape.y.in * a->shape.x.in * a->shape.channels;
    if (!tiles_exactly(&a->shape.y) || !tiles_exactly(&a->shape.x))
        memset(a->out + image * size, 0, size * sizeof *a->out);
}

static void mean_rows(const void *a, size_t begin, size_t end) {
    for_windows(a, begin, end, take_mean);
}

static void mean_derivative_images(const void *arguments, size_t begin, size_t end) {
    const struct nnk_pooling *a = arguments;
    for (size_t image = begin; image < end; image++) {
        clear_image(a, image);
        for_windows(a, image * a->shape.y.out, (image + 1) * a->shape.y.out, give_mean);
    }
}

static void tie_images(const void *a, size_t begin, size_t end) {
    for_windows(a, begin, end, give_ties);
}

static size_t row_cost(const struct nnk_geometry *g) {
    size_t cells = smaller(g->y.size, g->y.in) * smaller(g->x.size, g->x.in);
    return 2 * g->x.out * cells * round_up(g->channels, LANES);
}

static void pool_rows(nnk_body body, const struct nnk_pooling *a) {
    nnk_parallel_for(body, a, a->shape.batch * a->shape.y.out, row_cost(&a->shape), a->threads);
}

/* Windows may overlap, so a derivative is shared out by whole images. */
static void pool_images(nnk_body body, const struct nnk_pooling *a) {
    nnk_parallel_for(body, a, a->shape.batch, a->shape.y.out * row_cost(&a->shape), a->threads);
}

static void average_pool_forward(const void *a) { pool_rows(mean_rows, a); }
static void average_pool_derivative(const void *a) { pool_images(mean_derivative_images, a); }
static void global_max_derivative(const void *a) { pool_images(tie_images, a); }
