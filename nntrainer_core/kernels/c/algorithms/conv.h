/* Convolution and its derivative, as patches times filters with the patches read in place.
 *
 * forward      out[pixel, f] = sum over tap, c of  x[pixel + tap, c] filters[tap, c, f]
 * derivative    dx[pixel, c] = sum over tap, f of dy[pixel - tap, f] filters[tap, c, f] */

struct convolution {
    const struct nnk_conv *a;
    struct patches patches;
    size_t n;
};

static void conv_sweep(const void *operands, const struct block *block, struct walk *walk,
                       float *strip) {
    (void)strip;
    const struct convolution *c = operands;
    const struct patches p = c->patches;
    struct span spans[MAX_STRETCHES];
    size_t span_count = cut_spans(&p, block->first, block->depth, spans);
    struct range rows = walk->block.rows;
    struct cursor cursor = cursor_at(&p, rows.begin);
    struct tile tile;
    tile.step = 1;
    bool finish = has_epilogue(c->a) && block->first + block->depth == patch_columns(&p);
    struct range filters = {block->column, block->column + block->width};

    for (size_t row = rows.begin; row < rows.end; row += TILE_ROWS) {
        rows = offer_rows(walk, row);
        struct spot corners[TILE_ROWS];
        tile.rows = smaller(TILE_ROWS, rows.end - row);
        for (size_t i = 0; i < TILE_ROWS; i++) {
            corners[i] = corner(&p, &cursor);
            tile.result_offset[i] = out_pixel(&p, &cursor) * c->n;
            if (row + i + 1 < rows.end) advance(&p, &cursor);
        }
        size_t count = 0;
        for (size_t s = 0, first = 0; s < span_count; first += spans[s++].count) {
            struct stretch *stretch = &tile.stretches[count];
            bool any_real = false;
            UNROLL for (size_t i = 0; i < TILE_ROWS; i++) {
                stretch->a[i] = span_values(&p, &corners[i], &spans[s]);
                any_real |= stretch->a[i] != zeros;
            }
            stretch->first = first;
            stretch->depth = spans[s].count;
            count += any_real;
        }
        tile.stretch_count = count;
        if (count || !block->accumulate) multiply_tile(&tile, block);
        for (size_t i = 0; finish && i < tile.rows; i++) {
            size_t pixel = tile.result_offset[i] / c->n;
            finish_pixels(c->a, (struct range){pixel, pixel + 1}, filters);
        }
    }
}

/* Whole runs if they fit in a block, and never more of them than a tile has stretches. */
static size_t conv_depth(const struct patches *p) {
    size_t run = larger(1, p->run);
    if (run > MAX_DEPTH) return even_part(patch_columns(p), MAX_DEPTH, 1);
    return run * even_part(p->y.taps * p->x.taps, smaller(MAX_STRETCHES, MAX_DEPTH / run), 1);
}

static void convolve(struct convolution *c, void (*pack)(const void *, const struct block *)) {
    if (padding_is_worth_skipping(&c->patches)) c->patches.together = TILE_ROWS;
    struct product product = {
        .m = patch_rows(&c->patches), .n = c->n, .k = patch_columns(&c->patches),
        .depth = conv_depth(&c->patches),
        .row_unit = TILE_ROWS,
        .bias = starting_bias(c->a),
        .result = c->a->out,
        .operands = c,
        .pack = pack,
        .sweep = conv_sweep,
    };
    run_product(&product, c->a->scratch, c->a->threads);
}

static void pack_filters(const void *operands, const struct block *block) {
    const struct convolution *c = operands;
    pack_matrix(block, c->a->filters, c->n);
}

static void conv2d_forward(const void *arguments) {
    const struct nnk_conv *a = arguments;
    if (streamed_forward(a) || direct_forward(a) || pointwise_forward(a)) return;
    convolve(&(struct convolution){a, forward_patches(a), a->filter_count}, pack_filters);
}

static void pack_transposed_filters(const void *operands, const struct block *block) {
    const struct nnk_conv *a = ((const struct convolution *)operands)->a;
    const struct patches *p = &((const struct convolution *)operands)->patches;
    struct span spans[MAX_STRETCHES];
    size_t span_count = cut_spans(p, block->first, block->depth, spans);
    for (size_t s = 0, first = 0; s < span_count; first += spans[s++].count) {
        size_t tap = spans[s].filter_y * a->shape.x.size + spans[s].filter_x;
        size_t row = tap * a->shape.channels + block->column;
        pack_columns(block, first, spans[s].count,
                     a->filters + row * a->filter_count + spans[s].within, a->filter_count);
    }
}

/* The cells phase, phase + stride, ... of the input are reached only by the taps t for which
 * phase + before - t * dilation is a multiple of the stride. Those taps are evenly spaced, so each
 * phase is a convolution of dy with stride 1 and a part of the filter, with no inserted zeros. */
static struct axis derivative_axis(const struct nnk_slide *s, size_t phase) {
    struct axis axis = {.positions = divide_up(s->in - phase, s->stride),
                        .size = s->out, .step = 1,
                        .out_size = s->in, .out_first = phase, .out_step = s->stride};
    for (size_t t = 0; t < s->size; t++) {
        int64_t reach = (int64_t)(phase + s->before) - (int64_t)t * (int64_t)s->dilation;
        if (reach % (int64_t)s->stride != 0) continue;
        size_t cell = (size_t)(reach / (int64_t)s->stride);
        if (axis.taps == 0) {
            axis.first = cell;
            axis.filter_first = t;
        } else if (axis.taps == 1) {
            axis.tap_step = cell - axis.first;
            axis.filter_step = t - axis.filter_first;
        }
        axis.taps++;
    }
    return axis;
}

static void conv2d_derivative(const void *arguments) {
    const struct nnk_conv *a = arguments;
    if (direct_derivative(a) || pointwise_derivative(a)) return;
    const struct nnk_slide *y = &a->shape.y, *x = &a->shape.x;
    for (size_t phase_y = 0; phase_y < smaller(y->stride, y->in); phase_y++) {
        for (size_t phase_x = 0; phase_x < smaller(x->stride, x->in); phase_x++) {
            struct patches p = {.images = a->dy, .batch = a->shape.batch,
                                .channels = a->filter_count, .run = a->filter_count, .together = 1,
                                .y = derivative_axis(y, phase_y), .x = derivative_axis(x, phase_x)};
            convolve(&(struct convolution){a, p, a->shape.channels}, pack_transposed_filters);
        }
    }
}
