/* The gradient of a convolution's filters: the transposed patches times dy.
 *
 * dfilters[tap, c, f] = sum over pixels of x[pixel + tap, c] dy[pixel, f]
 *
 * The sum runs over the patches' rows, so a block is some pixels of dy, and a strip is a few
 * columns of those pixels' patches. */

/* A stretch that skips padding is at least this long, but for the batch's last group. */
enum { GRADIENT_TOGETHER = 16 };

static void pack_pixels(const void *operands, const struct block *block) {
    const struct convolution *c = operands;
    const float *rows[STRIP_DEPTH];
    struct cursor cursor = cursor_at(&c->patches, block->first);
    for (size_t i = 0; i < block->depth; i++, advance(&c->patches, &cursor))
        rows[i] = c->a->dy + out_pixel(&c->patches, &cursor) * c->n + block->column;
    pack_rows(block, rows);
}

/* Sets the tile's stretches to cover every pixel at which some span is not padding. */
static void find_stretches(const struct patches *p, const struct spot *corners, size_t depth,
                           const struct span *spans, size_t span_count, struct tile *tile) {
    struct stretch *last = NULL;
    tile->stretch_count = 0;
    for (size_t k = 0; k < depth; k++) {
        bool any_real = false;
        for (size_t s = 0; s < span_count; s++) any_real |= is_real(p, &corners[k], &spans[s]);
        if (!any_real) continue;
        if (!last || (last->first + last->depth < k && tile->stretch_count < MAX_STRETCHES)) {
            last = &tile->stretches[tile->stretch_count++];
            last->first = k;
        }
        last->depth = k + 1 - last->first;
    }
}

static void fill_strip(const struct patches *patches, const struct spot *corners,
                       struct range pixels, const struct span *spans, size_t span_count,
                       float *strip) {
    const struct patches p = *patches;
    if (spans[0].count == STRIP_WIDTH) {
        const struct span span = spans[0];
        for (size_t k = pixels.begin; k < pixels.end; k++) {
            const float *from = span_values(&p, &corners[k], &span);
            UNROLL for (size_t i = 0; i < STRIP_WIDTH; i += LANES)
                store(strip + k * STRIP_WIDTH + i, load(from + i));
        }
        return;
    }
    /* Whole vectors are stored. Their excess falls on what is written next, or on spare room. */
    for (size_t k = pixels.begin; k < pixels.end; k++) {
        float *to = strip + k * STRIP_WIDTH;
        for (size_t s = 0; s < span_count; to += spans[s++].count) {
            const float *from = span_values(&p, &corners[k], &spans[s]);
            for (size_t i = 0; i < spans[s].count; i += LANES)
                store(to + i, load_up_to(from + i, spans[s].count - i));
        }
    }
}

static void gradient_sweep(const void *operands, const struct block *block, struct walk *walk,
                           float *strip) {
    const struct convolution *c = operands;
    const struct patches *p = &c->patches;
    struct spot corners[STRIP_DEPTH];
    if (block->depth) {
        struct cursor cursor = cursor_at(p, block->first);
        for (size_t k = 0; k < block->depth; k++, advance(p, &cursor))
            corners[k] = corner(p, &cursor);
    }
    struct tile tile;
    tile.stretch_count = 1;
    tile.stretches[0].first = 0;
    tile.stretches[0].depth = block->depth;

    struct range rows = walk->block.rows;
    for (size_t row = rows.begin; row < rows.end; row += STRIP_WIDTH) {
        rows = offer_rows(walk, row);
        struct span spans[STRIP_WIDTH];
        size_t count = smaller(STRIP_WIDTH, rows.end - row);
        size_t span_count = cut_spans(p, row, count, spans);
        if (p->together > 1) find_stretches(p, corners, block->depth, spans, span_count, &tile);
        for (size_t s = 0; s < tile.stretch_count; s++) {
            size_t first = tile.stretches[s].first;
            struct range pixels = {first, first + tile.stretches[s].depth};
            fill_strip(p, corners, pixels, spans, span_count, strip);
        }
        if (tile.stretch_count || !block->accumulate)
            multiply_strip(&tile, block, strip, row, count, c->n);
    }
}

static void conv2d_gradient(const void *arguments) {
    const struct nnk_conv *a = arguments;
    if (direct_gradient(a) || pointwise_gradient(a)) return;
    struct convolution c = {a, forward_patches(a), a->filter_count};
    size_t pixels = patch_rows(&c.patches);
    /* With short runs a strip holds several taps, and is hardly ever padding throughout. */
    if (c.patches.run >= STRIP_WIDTH && padding_is_worth_skipping(&c.patches))
        c.patches.together = GRADIENT_TOGETHER;
    struct product product = {
        .m = patch_columns(&c.patches), .n = c.n, .k = pixels,
        .depth = even_part(pixels, STRIP_DEPTH, 1),
        .row_unit = STRIP_WIDTH,
        .dense_result = true,
        .result = a->out,
        .operands = &c,
        .pack = pack_pixels,
        .sweep = gradient_sweep,
    };
    run_product(&product, a->scratch, a->threads);
    if (a->dbias)
        column_sums(&(struct nnk_rows){.threads = a->threads, .rows = pixels, .width = c.n,
                                       .x = a->dy, .out = a->dbias});
}
