/* 3x3 convolutions with stride 1, in 36 multiplications for each tile of 4x4 instead of 144.
 *
 *              m          n          k          A          B                    result
 * forward      tiles      filters    channels   6x6 of x   3x3 filters          4x4 of out
 * derivative   tiles      channels   filters    6x6 of dy  the same, reversed   4x4 of dx
 * gradient     channels   filters    tiles      6x6 of x   4x4 of dy            3x3 filters
 *
 * A 2x2 image is one tile of 2x2, which reads nothing else and takes 9 instead of 16. */

/* The pixels along one axis that tiles [first, end) have and those before them do not. */
INLINE struct range fresh_pixels(size_t first, size_t end, size_t side, size_t before,
                                 size_t size) {
    size_t overlap = side - WINO_SIDE, last = smaller(size, end * WINO_SIDE + overlap - before);
    return (struct range){first ? smaller(last, first * WINO_SIDE + overlap - before) : 0, last};
}

static void wish_for_tiles(const struct winograd *w, const struct tiled *t, const float *data,
                           struct range tiles, struct range channels, struct wishes *wishes) {
    size_t side = t == &w->wide ? WINO_SPAN : WINO_SIDE;
    struct tile_place at = place_of_tile(w, tiles.begin);
    for (size_t left = size_of(tiles), run; left; left -= run) {
        run = smaller(left, w->across - at.x);
        struct range ys = fresh_pixels(at.y, at.y + 1, side, t->top, t->height);
        struct range xs = fresh_pixels(at.x, at.x + run, side, t->left, t->width);
        for (size_t y = ys.begin; y < ys.end && size_of(xs); y++) {
            size_t pixel = (at.image * t->height + y) * t->width + xs.begin;
            wish_for(wishes, data + pixel * t->channels + channels.begin, size_of(xs),
                     size_of(channels), t->channels);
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
                 size_of(channels), size_of(filters), n);
}

static void convolution_wishes(const void *operands, const struct part *a, const struct part *b,
                               const struct part *finished, struct wishes *wishes) {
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

static void gradient_wishes(const void *operands, const struct part *a, const struct part *b,
                            const struct part *finished, struct wishes *wishes) {
    const struct winograd *w = operands;
    if (a) wish_for_tiles(w, &w->wide, w->wide.data, a->inner, a->rows, wishes);
    if (b) wish_for_tiles(w, &w->narrow, w->narrow.data, b->inner, b->columns, wishes);
    if (finished) wish_for_taps(w->a, w->a->out, finished->rows, finished->columns, wishes);
}

static struct winograd tiling(const struct nnk_winograd *a, struct tiled wide,
                              struct tiled narrow) {
    if (is_pair(a)) wide.top = wide.left = 0;
    return (struct winograd){a, wide, narrow, divide_up(narrow.height, WINO_SIDE),
                             divide_up(narrow.width, WINO_SIDE)};
}

static struct winograd forward_tiling(const struct nnk_winograd *a) {
    const struct nnk_slide *y = &a->shape.y, *x = &a->shape.x;
    return tiling(a, (struct tiled){a->x, y->in, x->in, a->shape.channels, y->before, x->before},
                  (struct tiled){a->dy, y->out, x->out, a->filter_count, 0, 0});
}

static void convolve_tiles(const struct winograd *w,
                           void (*make_b)(const void *, const struct part *,
                                          const struct point_products *)) {
    struct winograd_product product = {
        .points = w->a->points,
        .m = w->a->shape.batch * w->down * w->across,
        .n = w->narrow.channels, .k = w->wide.channels,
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
        .points = a->points,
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
