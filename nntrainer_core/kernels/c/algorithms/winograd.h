/* 3x3 convolutions with stride 1, in 36 multiplications for each tile of 4x4 instead of 144.
 *
 *              m          n          k          A          B                    result
 * forward      tiles      filters    channels   6x6 of x   3x3 filters          4x4 of out
 * derivative   tiles      channels   filters    6x6 of dy  the same, reversed   4x4 of dx
 * gradient     channels   filters    tiles      6x6 of x   4x4 of dy            3x3 filters */

/* Images in which the first tile starts `top` and `left` pixels outside. */
struct tiled {
    const float *data;
    size_t height, width, channels, top, left;
};

/* `wide` is read in overlapping squares of 6x6, and `narrow` is cut into the tiles. */
struct winograd {
    const struct nnk_winograd *a;
    struct tiled wide, narrow;
    size_t down, across;
};

static const float blank_pixel[WINO_DEPTH];
_Static_assert(WINO_DEPTH >= WINO_ROWS && WINO_DEPTH >= WINO_PANEL, "padding stands in for each");

struct tile_place {
    size_t image, y, x;
};

INLINE struct tile_place place_of_tile(const struct winograd *w, size_t tile) {
    size_t row = tile / w->across;
    return (struct tile_place){row / w->down, row % w->down, tile % w->across};
}

INLINE void next_tile(const struct winograd *w, struct tile_place *at) {
    if (++at->x < w->across) return;
    at->x = 0;
    if (++at->y < w->down) return;
    at->y = 0;
    at->image++;
}

/* Points at each pixel of a square in `data`, or at `outside` where the image has none. A
 * coordinate before the image wraps round, and so counts as past it. */
INLINE void find_cells(const struct tiled *t, const float *data, struct tile_place at, size_t side,
                       const float *outside, const float **cells) {
    size_t top = at.y * WINO_SIDE - t->top, left = at.x * WINO_SIDE - t->left;
    size_t channels = t->channels, height = t->height, width = t->width;
    size_t row = ((at.image * height + top) * width + left) * channels;
    for (size_t y = 0; y < side; y++, row += width * channels)
        UNROLL for (size_t x = 0; x < side; x++)
            cells[y * side + x] =
                top + y < height && left + x < width ? data + (row + x * channels) : outside;
}

/* Each tile's channels become a row of a matrix, `pitch` from the last. */
INLINE void tiles_to_points(const struct winograd *w, const struct tiled *t, size_t side,
                            struct range tiles, struct range channels, float *to, size_t pitch,
                            size_t step) {
    struct tile_place at = place_of_tile(w, tiles.begin);
    for (size_t i = 0; i < extent(tiles); i++, next_tile(w, &at)) {
        const float *cells[WINO_POINTS];
        find_cells(t, t->data + channels.begin, at, side, blank_pixel, cells);
        to_points(cells, side, extent(channels), to + i * pitch, step);
    }
}

static void spread_tiles(const void *operands, const struct piece *piece,
                         const struct point_products *p) {
    const struct winograd *w = operands;
    bool transposed = p->a_pitch;
    tiles_to_points(w, &w->wide, WINO_SPAN, transposed ? piece->inner : piece->rows,
                    transposed ? piece->rows : piece->inner, p->a,
                    transposed ? p->a_pitch : WINO_DEPTH, p->a_step);
}

static void evaluate_tiles(const void *operands, const struct piece *piece,
                           const struct point_products *p) {
    const struct winograd *w = operands;
    tiles_to_points(w, &w->narrow, WINO_SIDE, piece->inner, piece->columns, p->b, WINO_PANEL,
                    p->b_step);
}

/* Rows [first, first + rows) of B, from nine matrices that are `tap_step` apart. */
OUTLINE void evaluate_taps(const float *from, size_t tap_step, size_t row_step, size_t first,
                           size_t rows, const struct point_products *p) {
    for (size_t i = 0; i < rows; i++) {
        const float *cells[9];
        UNROLL for (size_t tap = 0; tap < 9; tap++) cells[tap] = from + tap * tap_step;
        to_points(cells, 3, p->width, p->b + (first + i) * WINO_PANEL, p->b_step);
        from += row_step;
    }
}

static void evaluate_filters(const void *operands, const struct piece *piece,
                             const struct point_products *p) {
    const struct nnk_winograd *a = ((const struct winograd *)operands)->a;
    size_t n = a->filter_count;
    evaluate_taps(a->filters + piece->inner.begin * n + piece->columns.begin, a->shape.channels * n,
                  n, 0, p->depth, p);
}

/* Transposing comes first, when there is a quarter as much to move. */
static void evaluate_reversed_filters(const void *operands, const struct piece *piece,
                                      const struct point_products *p) {
    const struct nnk_winograd *a = ((const struct winograd *)operands)->a;
    enum { TAP_FLOATS = LINE_FLOATS * WINO_PANEL };
    _Alignas(LINE_BYTES) float taps[9 * TAP_FLOATS];
    size_t n = a->filter_count;
    const float *from = a->filters + piece->columns.begin * n + piece->inner.begin;
    for (size_t first = 0; first < p->depth; first += LINE_FLOATS) {
        size_t rows = smaller(LINE_FLOATS, p->depth - first);
        for (size_t tap = 0; tap < 9; tap++)
            transpose_piece(from + tap * a->shape.channels * n + first, n,
                            taps + (8 - tap) * TAP_FLOATS, WINO_PANEL, p->width, rows);
        evaluate_taps(taps, TAP_FLOATS, WINO_PANEL, first, rows, p);
    }
}

enum { TILE_PIXELS = WINO_SIDE * WINO_SIDE };

struct tile_cells {
    const float *out[TILE_PIXELS], *residual[TILE_PIXELS];
};

INLINE void finish_tile_vector(const struct nnk_winograd *a, const float *sums, size_t step,
                               const struct tile_cells *cells, size_t column, size_t at,
                               size_t left) {
    floats y[TILE_PIXELS];
    from_points(sums + at, step, WINO_SIDE, y);
    floats factor = a->scale ? load_up_to(a->scale + column + at, left) : splat(1);
    floats bias = a->bias ? load_up_to(a->bias + column + at, left) : splat(0);
    bool residual = a->residual, relu = a->relu;
    UNROLL for (size_t i = 0; i < TILE_PIXELS; i++) {
        floats v = multiply_add(y[i], factor, bias);
        if (residual) v += load_up_to(cells->residual[i] + at, left);
        store_up_to((float *)cells->out[i] + at, relu ? at_least(v, splat(0)) : v, left);
    }
}

static void finish_tiles(const void *operands, const struct piece *piece,
                         const struct point_products *p, float *result) {
    const struct winograd *w = operands;
    const struct nnk_winograd *a = w->a;
    size_t column = piece->columns.begin, width = p->width, step = p->sums_step;
    struct tile_place place = place_of_tile(w, piece->rows.begin);
    for (size_t i = 0; i < p->rows; i++, next_tile(w, &place)) {
        float unwanted[WINO_PANEL];
        struct tile_cells cells;
        find_cells(&w->narrow, result + column, place, WINO_SIDE, unwanted, cells.out);
        if (a->residual)
            find_cells(&w->narrow, a->residual + column, place, WINO_SIDE, blank_pixel,
                       cells.residual);
        const float *sums = p->sums + i * WINO_PANEL;
        size_t at = 0;
        for (; at + LANES <= width; at += LANES)
            finish_tile_vector(a, sums, step, &cells, column, at, LANES);
        if (at < width) finish_tile_vector(a, sums, step, &cells, column, at, width % LANES);
    }
}

static void finish_filters(const void *operands, const struct piece *piece,
                           const struct point_products *p, float *result) {
    const struct nnk_winograd *a = ((const struct winograd *)operands)->a;
    size_t n = a->filter_count, tap_step = a->shape.channels * n, width = p->width;
    for (size_t i = 0; i < p->rows; i++) {
        float *row = result + (piece->rows.begin + i) * n + piece->columns.begin;
        for (size_t at = 0; at < width; at += LANES) {
            floats taps[9];
            from_points(p->sums + i * WINO_PANEL + at, p->sums_step, 3, taps);
            UNROLL for (size_t tap = 0; tap < 9; tap++)
                store_up_to(row + tap * tap_step + at, taps[tap], width - at);
        }
    }
}

/* The pixels along one axis that tiles [first, end) have and those before them do not. */
INLINE struct range fresh_pixels(size_t first, size_t end, size_t side, size_t before, size_t size) {
    size_t overlap = side - WINO_SIDE, last = smaller(size, end * WINO_SIDE + overlap - before);
    return (struct range){first ? smaller(last, first * WINO_SIDE + overlap - before) : 0, last};
}

static void wish_for_tiles(const struct winograd *w, const struct tiled *t, const float *data,
                           struct range tiles, struct range channels, struct wishes *wishes) {
    size_t side = t == &w->wide ? WINO_SPAN : WINO_SIDE;
    struct tile_place at = place_of_tile(w, tiles.begin);
    for (size_t left = extent(tiles), run; left; left -= run) {
        run = smaller(left, w->across - at.x);
        struct range ys = fresh_pixels(at.y, at.y + 1, side, t->top, t->height);
        struct range xs = fresh_pixels(at.x, at.x + run, side, t->left, t->width);
        for (size_t y = ys.begin; y < ys.end && extent(xs); y++) {
            size_t pixel = (at.image * t->height + y) * t->width + xs.begin;
            wish_for(wishes, data + pixel * t->channels + channels.begin, extent(xs),
                     extent(channels), t->channels);
        }
        at.x += run - 1;
        next_tile(w, &at);
    }
}

static void wish_for_taps(const struct nnk_winograd *a, const float *data, struct range channels,
                          struct range filters, struct wishes *wishes) {
    size_t n = a->filter_count;
    for (size_t tap = 0; tap < 9; tap++)
        wish_for(wishes, data + (tap * a->shape.channels + channels.begin) * n + filters.begin,
                 extent(channels), extent(filters), n);
}

static void convolution_wishes(const void *operands, const struct piece *a, const struct piece *b,
                               const struct piece *finished, struct wishes *wishes) {
    const struct winograd *w = operands;
    bool reversed = w->a->dy;
    if (a) wish_for_tiles(w, &w->wide, w->wide.data, a->rows, a->inner, wishes);
    if (b)
        wish_for_taps(w->a, w->a->filters, reversed ? b->columns : b->inner,
                      reversed ? b->inner : b->columns, wishes);
    if (!finished) return;
    wish_for_tiles(w, &w->narrow, w->a->out, finished->rows, finished->columns, wishes);
    if (w->a->residual && w->a->residual != w->a->out)
        wish_for_tiles(w, &w->narrow, w->a->residual, finished->rows, finished->columns, wishes);
}

static void gradient_wishes(const void *operands, const struct piece *a, const struct piece *b,
                            const struct piece *finished, struct wishes *wishes) {
    const struct winograd *w = operands;
    if (a) wish_for_tiles(w, &w->wide, w->wide.data, a->inner, a->rows, wishes);
    if (b) wish_for_tiles(w, &w->narrow, w->narrow.data, b->inner, b->columns, wishes);
    if (finished) wish_for_taps(w->a, w->a->out, finished->rows, finished->columns, wishes);
}

static struct winograd tiling(const struct nnk_winograd *a, struct tiled wide, struct tiled narrow) {
    return (struct winograd){a, wide, narrow, divide_up(narrow.height, WINO_SIDE),
                             divide_up(narrow.width, WINO_SIDE)};
}

static struct winograd forward_tiling(const struct nnk_winograd *a) {
    const struct nnk_slide *y = &a->shape.y, *x = &a->shape.x;
    return tiling(a, (struct tiled){a->x, y->in, x->in, a->shape.channels, y->before, x->before},
                  (struct tiled){a->dy, y->out, x->out, a->filter_count, 0, 0});
}

static void convolve_tiles(const struct winograd *w,
                           void (*make_b)(const void *, const struct piece *,
                                          const struct point_products *)) {
    struct winograd_product product = {
        .m = w->a->shape.batch * w->down * w->across, .n = w->narrow.channels, .k = w->wide.channels,
        .result = w->a->out,
        .operands = w,
        .make_a = spread_tiles,
        .make_b = make_b,
        .finish = finish_tiles,
        .wish = convolution_wishes,
    };
    if (product.m) run_winograd(&product, w->a);
}

static void winograd_forward(const void *arguments) {
    struct winograd w = forward_tiling(arguments);
    convolve_tiles(&w, evaluate_filters);
}

static void winograd_derivative(const void *arguments) {
    const struct nnk_winograd *a = arguments;
    const struct nnk_slide *y = &a->shape.y, *x = &a->shape.x;
    struct winograd w = tiling(
        a, (struct tiled){a->dy, y->out, x->out, a->filter_count, 2 - y->before, 2 - x->before},
        (struct tiled){NULL, y->in, x->in, a->shape.channels, 0, 0});
    convolve_tiles(&w, evaluate_reversed_filters);
}

static void winograd_gradient(const void *arguments) {
    const struct nnk_winograd *a = arguments;
    struct winograd w = forward_tiling(a);
    struct winograd_product product = {
        .m = a->shape.channels, .n = a->filter_count, .k = a->shape.batch * w.down * w.across,
        .gradient = true,
        .result = a->out,
        .operands = &w,
        .make_a = spread_tiles,
        .make_b = evaluate_tiles,
        .finish = finish_filters,
        .wish = gradient_wishes,
    };
    if (product.k)
        run_winograd(&product, a);
    else
        memset(a->out, 0, 9 * product.m * product.n * sizeof *a->out);
    size_t pixels = a->shape.batch * w.narrow.height * w.narrow.width;
    if (a->dbias)
        column_sums(&(struct nnk_rows){.threads = a->threads, .rows = pixels, .width = product.n,
                                       .x = a->dy, .out = a->dbias});
}
