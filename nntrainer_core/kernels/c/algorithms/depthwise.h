/* Depthwise convolution, in which each channel meets only its own filter, and its derivative.
 *
 * forward      out[pixel, c] = sum over taps of  x[pixel + tap, c] filters[tap, c]
 * derivative    dx[pixel, c] = sum over taps of dy[pixel - tap, c] filters[tap, c]
 *
 * A vector holds neighbouring channels of one pixel, so nothing is packed and padding is skipped.
 * Both passes are one stencil, applied to runs of pixels that meet the padding at the same taps. */

/* Along one axis, tap t at position p reads cell first + p * step + t * tap_step, if that is one of
 * `cells`, and meets cell filter_first + t * filter_step of the filter. */
struct comb {
    int64_t positions, taps, cells, first, step, tap_step, filter_first, filter_step;
};

static struct comb forward_comb(const struct nnk_slide *s) {
    return (struct comb){.positions = (int64_t)s->out, .taps = (int64_t)s->size,
                         .cells = (int64_t)s->in, .first = -(int64_t)s->before,
                         .step = (int64_t)s->stride, .tap_step = (int64_t)s->dilation,
                         .filter_step = 1};
}

/* The cells phase, phase + stride, ... of the input are reached by evenly spaced taps. Taken from
 * the last to the first, those read dy in rising order. */
static struct comb derivative_comb(const struct nnk_slide *s, size_t phase) {
    struct comb comb = {.positions = (int64_t)divide_up(s->in - phase, s->stride),
                        .cells = (int64_t)s->out, .step = 1, .tap_step = 1};
    for (int64_t t = (int64_t)s->size - 1; t >= 0; t--) {
        int64_t reach = (int64_t)(phase + s->before) - t * (int64_t)s->dilation;
        if (reach % (int64_t)s->stride != 0) continue;
        if (comb.taps == 0) {
            comb.first = reach / (int64_t)s->stride;
            comb.filter_first = t;
        } else if (comb.taps == 1) {
            comb.tap_step = reach / (int64_t)s->stride - comb.first;
            comb.filter_step = t - comb.filter_first;
        }
        comb.taps++;
    }
    return comb;
}

/* The i < count for which 0 <= first + i * step < cells. It is {0, 0} if there are none. */
INLINE struct range landing(int64_t first, int64_t step, int64_t count, int64_t cells) {
    int64_t begin = 0, end = count;
    if (first < 0) begin = step == 1 ? -first : (step - 1 - first) / step;
    if (first + (count - 1) * step >= cells)
        end = step == 1 ? cells - first : (cells - first + step - 1) / step;
    return begin < end ? (struct range){(size_t)begin, (size_t)end} : (struct range){0, 0};
}

INLINE struct range real_taps(const struct comb *c, int64_t position) {
    return landing(c->first + position * c->step, c->tap_step, c->taps, c->cells);
}

INLINE int64_t comb_cell(const struct comb *c, int64_t position, size_t tap) {
    return c->first + position * c->step + (int64_t)tap * c->tap_step;
}

/* A block of taps, none of them on padding. Steps are in floats. */
struct stencil {
    const float *x, *filters, *bias;
    float *out;
    size_t channels, rows, columns;
    ptrdiff_t x_pixel, x_row, x_column, filter_row, filter_column, out_pixel;
};

enum { STENCIL_PIXELS = 4, STENCIL_VECTORS = 4 };

/* Eight sums hide the latency of a multiply-add. Only a lone vector may have under LANES `left`. */
INLINE void stencil_tile(const struct stencil *s, size_t pixel, size_t channel, size_t pixels,
                         size_t vectors, size_t left) {
    floats sums[STENCIL_PIXELS][STENCIL_VECTORS];
    UNROLL for (size_t v = 0; v < vectors; v++) {
        floats start = s->bias ? load_up_to(s->bias + channel + v * LANES, left) : splat(0);
        UNROLL for (size_t p = 0; p < pixels; p++) sums[p][v] = start;
    }
    for (ptrdiff_t row = 0; row < (ptrdiff_t)s->rows; row++) {
        const float *x = s->x + pixel * s->x_pixel + row * s->x_row + channel;
        const float *filters = s->filters + row * s->filter_row + channel;
        for (size_t left_in_row = s->columns; left_in_row; left_in_row--) {
#ifdef LARGE_TILES
            /* A pixel at a time, or each load would get an offset and a register of its own. */
            floats w[STENCIL_VECTORS];
            UNROLL for (size_t v = 0; v < vectors; v++)
                w[v] = load_up_to(filters + v * LANES, left);
            const float *cell = x;
            UNROLL for (size_t p = 0; p < pixels; p++, cell += s->x_pixel) {
                __asm__ volatile("" : "+r"(cell) : : "memory");
                UNROLL for (size_t v = 0; v < vectors; v++)
                    sums[p][v] = multiply_add(load_up_to(cell + v * LANES, left), w[v], sums[p][v]);
            }
#else
            UNROLL for (size_t v = 0; v < vectors; v++) {
                floats w = load_up_to(filters + v * LANES, left);
                UNROLL for (size_t p = 0; p < pixels; p++) {
                    floats value = load_up_to(x + p * s->x_pixel + v * LANES, left);
                    sums[p][v] = multiply_add(value, w, sums[p][v]);
                }
            }
#endif
            x += s->x_column;
            filters += s->filter_column;
        }
    }
    float *out = s->out + pixel * s->out_pixel + channel;
    UNROLL for (size_t p = 0; p < pixels; p++)
        UNROLL for (size_t v = 0; v < vectors; v++)
            store_up_to(out + p * s->out_pixel + v * LANES, sums[p][v], left);
}

INLINE void stencil_pixels(const struct stencil *s, size_t pixel, size_t pixels, size_t vectors) {
    size_t c = 0;
#ifdef LARGE_TILES
    for (; vectors < STENCIL_VECTORS && c + STENCIL_VECTORS * LANES <= s->channels;
         c += STENCIL_VECTORS * LANES)
        stencil_tile(s, pixel, c, pixels, STENCIL_VECTORS, LANES);
#endif
    for (; c + vectors * LANES <= s->channels; c += vectors * LANES)
        stencil_tile(s, pixel, c, pixels, vectors, LANES);
    for (; c < s->channels; c += LANES) stencil_tile(s, pixel, c, pixels, 1, s->channels - c);
}

OUTLINE void stencil_run(const struct stencil *stencil, size_t count) {
    const struct stencil s = *stencil;
    size_t p = 0;
    for (; p + STENCIL_PIXELS <= count; p += STENCIL_PIXELS)
        stencil_pixels(&s, p, STENCIL_PIXELS, 2);
    if (count & 2) stencil_pixels(&s, p, 2, STENCIL_VECTORS);
    if (count & 1) stencil_pixels(&s, count - 1, 1, STENCIL_VECTORS);
}

/* Some positions of one row. Position 0 belongs at `out`, and they lie `out_pixel` apart. */
static void stencil_row(const struct nnk_conv *a, const float *image, const struct comb *y,
                        int64_t row, const struct comb *x, struct range positions, float *out,
                        ptrdiff_t out_pixel) {
    int64_t channels = (int64_t)a->shape.channels, filter_width = (int64_t)a->shape.x.size;
    struct range rows = real_taps(y, row);
    struct stencil s = {.bias = starting_bias(a), .channels = a->shape.channels,
                        .out_pixel = out_pixel,
                        .x_pixel = x->step * channels, .x_column = x->tap_step * channels,
                        .x_row = y->tap_step * x->cells * channels,
                        .filter_column = x->filter_step * channels,
                        .filter_row = y->filter_step * filter_width * channels};
    size_t inner_end = landing(comb_cell(x, 0, 0) + (x->taps - 1) * x->tap_step, x->step,
                               x->positions, x->cells).end;
    for (size_t p = positions.begin, count; p < positions.end; p += count) {
        struct range columns = real_taps(x, (int64_t)p);
        s.columns = columns.end - columns.begin;
        s.rows = s.columns ? rows.end - rows.begin : 0;
        count = 1;
        if (!x->taps || !y->taps) count = positions.end - p;
        else if (s.columns == (size_t)x->taps) count = smaller(inner_end, positions.end) - p;
        if (s.rows) {
            int64_t cell = comb_cell(y, row, rows.begin) * x->cells +
                           comb_cell(x, (int64_t)p, columns.begin);
            int64_t tap = (y->filter_first + (int64_t)rows.begin * y->filter_step) * filter_width +
                          x->filter_first + (int64_t)columns.begin * x->filter_step;
            s.x = image + cell * channels;
            s.filters = a->filters + tap * channels;
        }
        s.out = out + p * out_pixel;
        stencil_run(&s, count);
    }
}

/* The part of a row of `width` pixels that lies in [begin, end), which count through all rows. */
INLINE struct range part_of_row(size_t row, size_t width, size_t begin, size_t end) {
    size_t first = row * width;
    return (struct range){larger(begin, first) - first, smaller(end - first, width)};
}

static void depthwise_forward_pixels(const void *arguments, size_t begin, size_t end) {
    const struct nnk_conv *a = arguments;
    const struct nnk_geometry g = a->shape;
    const struct comb y = forward_comb(&g.y), x = forward_comb(&g.x);
    for (size_t row = begin / g.x.out; row * g.x.out < end; row++) {
        stencil_row(a, a->x + row / g.y.out * g.y.in * g.x.in * g.channels, &y,
                    (int64_t)(row % g.y.out), &x, part_of_row(row, g.x.out, begin, end),
                    a->out + row * g.x.out * g.channels, (ptrdiff_t)g.channels);
        struct range done = {larger(begin, row * g.x.out), smaller(end, (row + 1) * g.x.out)};
        finish_pixels(a, done, (struct range){0, g.channels});
    }
}

static void depthwise_forward(const struct nnk_conv *a) {
    const struct nnk_geometry *g = &a->shape;
    if (depthwise_3x3_forward(a)) return;
    nnk_parallel_for(depthwise_forward_pixels, a, g->batch * g->y.out * g->x.out, depthwise_cost(g),
                     a->threads);
}

static void depthwise_derivative_pixels(const void *arguments, size_t begin, size_t end) {
    enum { KEPT = 4 };
    const struct nnk_conv *a = arguments;
    const struct nnk_geometry g = a->shape;
    /* Finding a comb takes divisions, which would show on small images. */
    struct comb down[KEPT], across[KEPT];
    for (size_t phase = 0; phase < KEPT; phase++) {
        if (phase < smaller(g.y.stride, g.y.in)) down[phase] = derivative_comb(&g.y, phase);
        if (phase < smaller(g.x.stride, g.x.in)) across[phase] = derivative_comb(&g.x, phase);
    }
    for (size_t row = begin / g.x.in; row * g.x.in < end; row++) {
        const float *image = a->dy + row / g.y.in * g.y.out * g.x.out * g.channels;
        size_t cell = row % g.y.in, row_phase = cell % g.y.stride;
        struct comb y = row_phase < KEPT ? down[row_phase] : derivative_comb(&g.y, row_phase);
        struct range cells = part_of_row(row, g.x.in, begin, end);
        for (size_t phase = 0; phase < smaller(g.x.stride, cells.end); phase++) {
            struct comb x = phase < KEPT ? across[phase] : derivative_comb(&g.x, phase);
            struct range positions = {divide_up(larger(cells.begin, phase) - phase, g.x.stride),
                                      divide_up(cells.end - phase, g.x.stride)};
            stencil_row(a, image, &y, (int64_t)(cell / g.y.stride), &x, positions,
                        a->out + (row * g.x.in + phase) * g.channels,
                        (ptrdiff_t)(g.x.stride * g.channels));
        }
    }
}

static void depthwise_derivative(const struct nnk_conv *a) {
    const struct nnk_geometry *g = &a->shape;
    if (depthwise_3x3_derivative(a)) return;
    nnk_parallel_for(depthwise_derivative_pixels, a, g->batch * g->y.in * g->x.in,
                     depthwise_cost(g), a->threads);
}
