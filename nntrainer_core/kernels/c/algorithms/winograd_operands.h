/* Between images or filters and the matrices of a Winograd pass: see winograd.h for which. */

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

INLINE bool is_pair(const struct nnk_winograd *a) {
    return a->points == WINO_PAIR_SPAN * WINO_PAIR_SPAN;
}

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
                            size_t span, struct range tiles, struct range channels, float *to,
                            size_t pitch, size_t step) {
    struct tile_place at = place_of_tile(w, tiles.begin);
    for (size_t i = 0; i < size_of(tiles); i++, next_tile(w, &at)) {
        const float *cells[WINO_SPAN * WINO_SPAN];
        find_cells(t, t->data + channels.begin, at, side, blank_pixel, cells);
        if (span == WINO_PAIR_SPAN && t == &w->wide)
            memcpy(cells, (const float *[]){cells[3], cells[2], cells[1], cells[0]},
                   4 * sizeof *cells);
        to_points(cells, side, span, size_of(channels), to + i * pitch, step);
    }
}

static void spread_tiles(const void *operands, const struct part *part,
                         const struct point_products *p) {
    const struct winograd *w = operands;
    struct range tiles = p->a_pitch ? part->inner : part->rows;
    struct range channels = p->a_pitch ? part->rows : part->inner;
    size_t pitch = p->a_pitch ? p->a_pitch : WINO_DEPTH;
    if (is_pair(w->a))
        tiles_to_points(w, &w->wide, 2, WINO_PAIR_SPAN, tiles, channels, p->a, pitch, p->a_step);
    else
        tiles_to_points(w, &w->wide, WINO_SPAN, WINO_SPAN, tiles, channels, p->a, pitch, p->a_step);
}

static void evaluate_tiles(const void *operands, const struct part *part,
                           const struct point_products *p) {
    const struct winograd *w = operands;
    if (is_pair(w->a))
        tiles_to_points(w, &w->narrow, 2, WINO_PAIR_SPAN, part->inner, part->columns, p->b,
                        WINO_PANEL, p->b_step);
    else
        tiles_to_points(w, &w->narrow, WINO_SIDE, WINO_SPAN, part->inner, part->columns, p->b,
                        WINO_PANEL, p->b_step);
}

/* Rows [first, first + rows) of B, from nine matrices that are `tap_step` apart. */
OUTLINE void evaluate_taps(const struct nnk_winograd *a, const float *from, size_t tap_step,
                           size_t row_step, size_t first, size_t rows,
                           const struct point_products *p) {
    for (size_t i = 0; i < rows; i++, from += row_step) {
        const float *cells[9];
        UNROLL for (size_t tap = 0; tap < 9; tap++) cells[tap] = from + tap * tap_step;
        float *to = p->b + (first + i) * WINO_PANEL;
        if (is_pair(a))
            to_points(cells, 3, WINO_PAIR_SPAN, p->width, to, p->b_step);
        else
            to_points(cells, 3, WINO_SPAN, p->width, to, p->b_step);
    }
}

static void evaluate_filters(const void *operands, const struct part *part,
                             const struct point_products *p) {
    const struct nnk_winograd *a = ((const struct winograd *)operands)->a;
    size_t n = a->filter_count;
    evaluate_taps(a, a->filters + part->inner.begin * n + part->columns.begin,
                  a->shape.channels * n, n, 0, p->depth, p);
}

/* Transposing comes first, when there is a quarter as much to move. */
static void evaluate_reversed_filters(const void *operands, const struct part *part,
                                      const struct point_products *p) {
    const struct nnk_winograd *a = ((const struct winograd *)operands)->a;
    enum { TAP_FLOATS = LINE_FLOATS * WINO_PANEL };
    _Alignas(LINE_BYTES) float taps[9 * TAP_FLOATS];
    size_t n = a->filter_count;
    const float *from = a->filters + part->columns.begin * n + part->inner.begin;
    for (size_t first = 0; first < p->depth; first += LINE_FLOATS) {
        size_t rows = smaller(LINE_FLOATS, p->depth - first);
        for (size_t tap = 0; tap < 9; tap++)
            transpose_piece(from + tap * a->shape.channels * n + first, n,
                            taps + (8 - tap) * TAP_FLOATS, WINO_PANEL, p->width, rows);
        evaluate_taps(a, taps, TAP_FLOATS, WINO_PANEL, first, rows, p);
    }
}

enum { TILE_PIXELS = WINO_SIDE * WINO_SIDE };

/* `residual` is set only if there is one. */
struct tile_cells {
    const float *out[TILE_PIXELS], *residual[TILE_PIXELS];
};

INLINE void finish_tile_vector(const struct nnk_winograd *a, size_t side, size_t span,
                               const float *sums, size_t step, const struct tile_cells *cells,
                               size_t column, size_t at, size_t left) {
    floats y[TILE_PIXELS];
    from_points(sums + at, step, side, span, y);
    floats factor = a->scale ? load_up_to(a->scale + column + at, left) : splat(1);
    floats bias = a->bias ? load_up_to(a->bias + column + at, left) : splat(0);
    bool residual = a->residual, relu = a->relu;
    UNROLL for (size_t i = 0; i < side * side; i++) {
        floats v = multiply_add(y[i], factor, bias);
        if (residual) v += load_up_to(cells->residual[i] + at, left);
        store_up_to((float *)cells->out[i] + at, relu ? at_least(v, splat(0)) : v, left);
    }
}

INLINE void finish_tiles_of(const struct winograd *w, size_t side, size_t span,
                            const struct part *part, const struct point_products *p,
                            float *result) {
    const struct nnk_winograd *a = w->a;
    size_t column = part->columns.begin, width = p->width, step = p->sums_step;
    float unwanted[WINO_PANEL];
    struct tile_cells cells = {0};
    struct tile_place place = place_of_tile(w, part->rows.begin);
    for (size_t i = 0; i < p->rows; i++, next_tile(w, &place)) {
        find_cells(&w->narrow, result + column, place, side, unwanted, cells.out);
        if (a->residual)
            find_cells(&w->narrow, a->residual + column, place, side, blank_pixel, cells.residual);
        const float *sums = p->sums + i * WINO_PANEL;
        size_t at = 0;
        for (; at + LANES <= width; at += LANES)
            finish_tile_vector(a, side, span, sums, step, &cells, column, at, LANES);
        if (at < width)
            finish_tile_vector(a, side, span, sums, step, &cells, column, at, width % LANES);
    }
}

static void finish_tiles(const void *operands, const struct part *part,
                         const struct point_products *p, float *result) {
    const struct winograd *w = operands;
    if (is_pair(w->a))
        finish_tiles_of(w, 2, WINO_PAIR_SPAN, part, p, result);
    else
        finish_tiles_of(w, WINO_SIDE, WINO_SPAN, part, p, result);
}

static void finish_filters(const void *operands, const struct part *part,
                           const struct point_products *p, float *result) {
    const struct nnk_winograd *a = ((const struct winograd *)operands)->a;
    size_t n = a->filter_count, tap_step = a->shape.channels * n, width = p->width;
    for (size_t i = 0; i < p->rows; i++) {
        float *row = result + (part->rows.begin + i) * n + part->columns.begin;
        for (size_t at = 0; at < width; at += LANES) {
            const float *sums = p->sums + i * WINO_PANEL + at;
            floats taps[9];
            if (is_pair(a))
                from_points(sums, p->sums_step, 3, WINO_PAIR_SPAN, taps);
            else
                from_points(sums, p->sums_step, 3, WINO_SPAN, taps);
            UNROLL for (size_t tap = 0; tap < 9; tap++)
                store_up_to(row + tap * tap_step + at, taps[tap], width - at);
        }
    }
}
