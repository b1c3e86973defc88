/* Depthwise 3x3 convolution with a stride of 1 or 2, in all three passes.
 *
 * A sweep takes one bundle of channels along a row, so the nine weights, or their gradients, stay
 * in registers, and each cell is loaded once for the three windows that hold it. That order would
 * defeat the processor's prefetching, so each step also fetches part of the next rows in order. */

/* A bundle is as many channels as there are registers for. */
#ifdef LARGE_TILES
enum { BUNDLE = 2 * LANES };
typedef struct {
    floats low, high;
} bundle;

INLINE bundle no_bundle(void) { return (bundle){splat(0), splat(0)}; }
INLINE bundle load_bundle(const float *from) { return (bundle){load(from), load(from + LANES)}; }
INLINE void store_bundle(float *to, bundle b) { store(to, b.low), store(to + LANES, b.high); }

INLINE void add_to_bundle(float *to, bundle b) {
    store_bundle(to, (bundle){load(to) + b.low, load(to + LANES) + b.high});
}

INLINE bundle add_product(bundle a, bundle b, bundle c) {
    return (bundle){multiply_add(a.low, b.low, c.low), multiply_add(a.high, b.high, c.high)};
}
#else
enum { BUNDLE = LANES };
typedef floats bundle;

#define no_bundle() splat(0)
#define load_bundle load
#define store_bundle store
#define add_to_bundle(to, b) store(to, load(to) + (b))
#define add_product multiply_add
#endif

/* Three rows of a large image, and one of a small image with a pixel for each window. A row of
 * padding is `no_cells` with a step of 0. Steps are in floats. */
struct sweep {
    const float *rows[3], *small;
    float *out;
    size_t steps[3], channels, cells, positions;
    bool padded; /* At the left. */
    /* Numbers, since they may pass the end of an array, which does a prefetch no harm. */
    uintptr_t next_large, next_small;
};

static const float no_cells[BUNDLE];

INLINE void load_cells(const struct sweep *s, size_t cell, bundle *cells) {
    UNROLL for (size_t i = 0; i < 3; i++) cells[i] = load_bundle(s->rows[i] + cell * s->steps[i]);
}

INLINE void load_cells_or_padding(const struct sweep *s, size_t cell, bundle *cells) {
    if (cell < s->cells)
        load_cells(s, cell, cells);
    else
        cells[0] = cells[1] = cells[2] = no_bundle();
}

INLINE void fetch_ahead(struct sweep *s, size_t stride) {
    UNROLL for (size_t i = 0; i < stride * stride * sizeof(bundle); i += LINE_BYTES)
        __builtin_prefetch((const void *)(s->next_large + i));
    __builtin_prefetch((const void *)s->next_small);
    s->next_large += stride * stride * sizeof(bundle);
    s->next_small += sizeof(bundle);
}

/* The loop of a sweep `s`, which takes `stride` cells a step from `cell` on. With large tiles it is
 * compiled twice, so that the steps before the right edge test for no padding. */
#ifdef LARGE_TILES
#define FOR_POSITIONS(p, first)                      \
    size_t p = first;                                \
    UNROLL for (size_t edge = 0; edge < 2; edge++)   \
        for (; p < s->positions && (edge || (cell < s->cells && cell + stride - 1 < s->cells)); p++)
#else
#define FOR_POSITIONS(p, first) for (size_t p = first; p < s->positions; p++)
#endif

/* sum + the cells times column `x` of the weights. */
INLINE bundle add_column(bundle sum, const bundle *cells, const bundle *weights, size_t x) {
    UNROLL for (size_t i = 0; i < 3; i++) sum = add_product(cells[i], weights[3 * i + x], sum);
    return sum;
}

INLINE void sweep_forward(struct sweep *s, const bundle *weights, bundle bias, size_t stride) {
    size_t cell = -(size_t)s->padded; /* It wraps around. */
    bundle cells[3], next = bias;
    load_cells_or_padding(s, cell++, cells);
    bundle sum = add_column(bias, cells, weights, 0);
    if (stride == 1) {
        load_cells_or_padding(s, cell++, cells);
        sum = add_column(sum, cells, weights, 1);
        next = add_column(bias, cells, weights, 0);
    }
    FOR_POSITIONS(p, 0) {
        fetch_ahead(s, stride);
        if (stride == 2) {
            load_cells_or_padding(s, cell++, cells);
            sum = add_column(sum, cells, weights, 1);
        }
        load_cells_or_padding(s, cell++, cells);
        store_bundle(s->out + p * s->channels, add_column(sum, cells, weights, 2));
        if (stride == 1) sum = add_column(next, cells, weights, 1);
        next = add_column(bias, cells, weights, 0);
        if (stride == 2) sum = next;
    }
}

INLINE void add_gradients(bundle *sums, const bundle *cells, bundle dy, size_t x) {
    UNROLL for (size_t i = 0; i < 3; i++)
        sums[3 * i + x] = add_product(cells[i], dy, sums[3 * i + x]);
}

INLINE void sweep_gradient(struct sweep *s, bundle *sums, size_t stride) {
    size_t cell = -(size_t)s->padded;
    bundle cells[3], earlier = no_bundle(), dy = load_bundle(s->small);
    load_cells_or_padding(s, cell++, cells);
    add_gradients(sums, cells, dy, 0);
    FOR_POSITIONS(p, 1) {
        fetch_ahead(s, stride);
        bundle later = load_bundle(s->small + p * s->channels);
        load_cells_or_padding(s, cell++, cells);
        add_gradients(sums, cells, dy, 1);
#ifdef LARGE_TILES
        keep_order(); /* The registers hold the cells of only one column. */
#endif
        if (stride == 2) load_cells_or_padding(s, cell++, cells);
        if (stride == 2 || p > 1) add_gradients(sums, cells, stride == 2 ? dy : earlier, 2);
        add_gradients(sums, cells, later, 0);
        earlier = dy;
        dy = later;
    }
    fetch_ahead(s, stride);
    load_cells_or_padding(s, cell++, cells);
    add_gradients(sums, cells, dy, 1);
    if (stride == 1 && s->positions > 1) add_gradients(sums, cells, earlier, 2);
    load_cells_or_padding(s, cell, cells);
    add_gradients(sums, cells, dy, 2);
}

/* The sweep for a row of the small image, which counts through the batch. */
INLINE struct sweep sweep_of_row(const struct nnk_geometry *g, const float *large,
                                 const float *small, size_t row) {
    size_t row_floats = g->x.in * g->channels, small_floats = g->x.out * g->channels;
    size_t top = row % g->y.out * g->y.stride - g->y.before, first = row / g->y.out * g->y.in;
    struct sweep s = {.small = small + row * small_floats, .channels = g->channels,
                      .cells = g->x.in, .positions = g->x.out, .padded = g->x.before};
    UNROLL for (size_t i = 0; i < 3; i++) {
        bool real = top + i < g->y.in;
        s.rows[i] = real ? large + (first + top + i) * row_floats : no_cells;
        s.steps[i] = real ? g->channels : 0;
    }
    s.next_large = (uintptr_t)large + (first + top + 3) * row_floats * sizeof(float);
    s.next_small = (uintptr_t)(s.small + small_floats);
    return s;
}

INLINE void next_channels(struct sweep *s) {
    UNROLL for (size_t i = 0; i < 3; i++) s->rows[i] += s->steps[i] ? BUNDLE : 0;
    s->small += BUNDLE;
}

/* If `mirrored`, the filter is turned by half a circle. */
INLINE void forward_rows_3x3(const struct nnk_conv *a, struct range rows, size_t stride,
                             bool mirrored) {
    const struct nnk_geometry g = a->shape;
    const float *bias = starting_bias(a);
    for (size_t row = rows.begin; row < rows.end; row++) {
        struct sweep s = sweep_of_row(&g, a->x, a->out, row);
        for (size_t c = 0; c < g.channels; c += BUNDLE, next_channels(&s)) {
            bundle weights[9];
            const float *tap = a->filters + c + (mirrored ? 8 * g.channels : 0);
            ptrdiff_t step = mirrored ? -(ptrdiff_t)g.channels : (ptrdiff_t)g.channels;
            UNROLL for (ptrdiff_t i = 0; i < 9; i++) weights[i] = load_bundle(tap + i * step);
            s.out = a->out + row * g.x.out * g.channels + c;
            sweep_forward(&s, weights, bias ? load_bundle(bias + c) : no_bundle(), stride);
        }
        finish_whole_pixels(a, row * g.x.out, (row + 1) * g.x.out);
    }
}

static void forward_3x3(const void *arguments, size_t begin, size_t end) {
    const struct nnk_conv *a = arguments;
    if (a->shape.x.stride == 1)
        forward_rows_3x3(a, (struct range){begin, end}, 1, false);
    else
        forward_rows_3x3(a, (struct range){begin, end}, 2, false);
}

static void mirrored_3x3(const void *a, size_t begin, size_t end) {
    forward_rows_3x3(a, (struct range){begin, end}, 1, true);
}

INLINE void gradient_rows_3x3(const struct nnk_conv *a, struct range rows, float *totals,
                              size_t stride) {
    const struct nnk_geometry g = a->shape;
    for (size_t row = rows.begin; row < rows.end; row++) {
        struct sweep s = sweep_of_row(&g, a->x, a->dy, row);
        for (size_t c = 0; c < g.channels; c += BUNDLE, next_channels(&s)) {
            bundle sums[9] = {0};
            sweep_gradient(&s, sums, stride);
            float *to = totals + c;
            UNROLL for (size_t i = 0; i < 9; i++, to += g.channels) add_to_bundle(to, sums[i]);
        }
    }
}

/* Adds some rows' gradient to `totals`. */
OUTLINE void gradient_3x3(const struct nnk_conv *a, struct range rows, float *totals) {
    if (a->shape.x.stride == 1)
        gradient_rows_3x3(a, rows, totals, 1);
    else
        gradient_rows_3x3(a, rows, totals, 2);
}

/* With a stride of 2, an even row of the padded dx meets the filter's first row in one row of dy
 * and its last in the row above. An odd one meets only its middle. The same holds for columns. */
INLINE void spread_row_3x3(const struct nnk_conv *a, size_t row, size_t taps) {
    const struct nnk_geometry g = a->shape;
    size_t below = row / g.y.in * g.y.out, position = (row % g.y.in + g.y.before) / 2;
    size_t channels = g.channels, dy_floats = g.x.out * channels;
    float *out = a->out + row * g.x.in * channels;
    uintptr_t next_dx = (uintptr_t)(out + g.x.in * channels);
    uintptr_t next_dy = (uintptr_t)a->dy + (below + position + 1) * dy_floats * sizeof(float);
    for (size_t c = 0; c < channels; c += BUNDLE) {
        bundle weights[2][3], carried = no_bundle();
        const float *dy[2];
        size_t steps[2], cell = -g.x.before; /* It wraps around. */
        UNROLL for (size_t i = 0; i < taps; i++) {
            bool real = position - i < g.y.out;
            dy[i] = real ? a->dy + (below + position - i) * dy_floats + c : no_cells;
            steps[i] = real ? channels : 0;
            UNROLL for (size_t x = 0; x < 3; x++)
                weights[i][x] =
                    load_bundle(a->filters + ((taps == 1 ? 3 : 6 * i) + x) * channels + c);
        }
        for (size_t p = 0; p < g.x.out; p++, cell += 2) {
            UNROLL for (size_t i = 0; i < 2 * sizeof(bundle); i += LINE_BYTES)
                __builtin_prefetch((const void *)(next_dx + i));
            __builtin_prefetch((const void *)next_dy);
            next_dx += 2 * sizeof(bundle);
            next_dy += sizeof(bundle);
            bundle sums[3] = {carried};
            UNROLL for (size_t i = 0; i < taps; i++)
                UNROLL for (size_t x = 0; x < 3; x++)
                    sums[x] =
                        add_product(load_bundle(dy[i] + p * steps[i]), weights[i][x], sums[x]);
            UNROLL for (size_t x = 0; x < 2; x++)
                if (cell + x < g.x.in) store_bundle(out + (cell + x) * channels + c, sums[x]);
            carried = sums[2];
        }
        for (; cell < g.x.in; cell++, carried = no_bundle())
            store_bundle(out + cell * channels + c, carried);
    }
}

static void spread_3x3(const void *arguments, size_t begin, size_t end) {
    const struct nnk_conv *a = arguments;
    for (size_t row = begin; row < end; row++) {
        if ((row % a->shape.y.in + a->shape.y.before) % 2)
            spread_row_3x3(a, row, 1);
        else
            spread_row_3x3(a, row, 2);
    }
}

static bool is_3x3(const struct nnk_geometry *g) {
    const struct nnk_slide *y = &g->y, *x = &g->x;
    return y->size == 3 && x->size == 3 && y->dilation == 1 && x->dilation == 1 &&
           y->stride == x->stride && x->stride <= 2 && y->before <= 1 && x->before <= 1 &&
           g->channels % BUNDLE == 0;
}

/* These return false, having done nothing, if the convolution is not theirs. */

static bool depthwise_3x3_forward(const struct nnk_conv *a) {
    const struct nnk_geometry *g = &a->shape;
    if (!is_3x3(g)) return false;
    nnk_parallel_for(forward_3x3, a, g->batch * g->y.out, 3 * g->x.out * g->channels, a->threads);
    return true;
}

static bool depthwise_3x3_derivative(const struct nnk_conv *a) {
    const struct nnk_geometry *g = &a->shape;
    if (!is_3x3(g) || (g->x.stride == 1 && !(g->y.before && g->x.before))) return false;
    size_t rows = g->batch * g->y.in, cost = 3 * g->x.out * g->channels;
    if (g->x.stride == 2) {
        nnk_parallel_for(spread_3x3, a, rows, cost, a->threads);
        return true;
    }
    struct nnk_conv back = {.filter_count = g->channels, .shape = *g, .x = a->dy,
                            .filters = a->filters, .out = a->out};
    back.shape.y.in = g->y.out, back.shape.y.out = g->y.in;
    back.shape.x.in = g->x.out, back.shape.x.out = g->x.in;
    nnk_parallel_for(mirrored_3x3, &back, rows, cost, a->threads);
    return true;
}
