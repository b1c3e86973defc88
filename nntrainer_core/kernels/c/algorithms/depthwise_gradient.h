/* The gradient of a depthwise convolution's filters.
 *
 * dfilters[tap, c] = sum over pixels of x[pixel + tap, c] dy[pixel, c]
 *
 * Each piece of the pixels is summed into a copy of the filters in the scratch. */

/* Taps one above another meet the padding at the same pixels of a row, and share the loads of dy.
 * Steps are in floats. */
struct tap_column {
    const float *x, *dy;
    float *sums;
    size_t channels, pixels, x_pixel, x_tap, sums_tap;
};

enum { COLUMN_TAPS = 3, COLUMN_VECTORS = 4 };

INLINE void tap_column_tile(const struct tap_column *t, size_t channel, size_t taps, size_t vectors,
                            size_t left) {
    floats sums[COLUMN_TAPS][COLUMN_VECTORS];
    UNROLL for (size_t i = 0; i < taps; i++)
        UNROLL for (size_t v = 0; v < vectors; v++) sums[i][v] = splat(0);
    const float *x = t->x + channel, *dy = t->dy + channel;
    for (size_t p = 0; p < t->pixels; p++, x += t->x_pixel, dy += t->channels) {
        UNROLL for (size_t v = 0; v < vectors; v++) {
            floats incoming = load_up_to(dy + v * LANES, left);
            UNROLL for (size_t i = 0; i < taps; i++) {
                floats value = load_up_to(x + i * t->x_tap + v * LANES, left);
                sums[i][v] = multiply_add(value, incoming, sums[i][v]);
            }
        }
    }
    UNROLL for (size_t i = 0; i < taps; i++) {
        UNROLL for (size_t v = 0; v < vectors; v++) {
            float *to = t->sums + i * t->sums_tap + channel + v * LANES;
            store_up_to(to, load_up_to(to, left) + sums[i][v], left);
        }
    }
}

INLINE void tap_column_channels(const struct tap_column *t, size_t taps) {
    size_t c = 0;
    for (; c + COLUMN_VECTORS * LANES <= t->channels; c += COLUMN_VECTORS * LANES)
        tap_column_tile(t, c, taps, COLUMN_VECTORS, LANES);
    for (; c + 2 * LANES <= t->channels; c += 2 * LANES) tap_column_tile(t, c, taps, 2, LANES);
    for (; c < t->channels; c += LANES) tap_column_tile(t, c, taps, 1, t->channels - c);
}

OUTLINE void sum_tap_column(const struct tap_column *column, size_t taps) {
    const struct tap_column t = *column;
    if (taps == 1) tap_column_channels(&t, 1);
    else if (taps == 2) tap_column_channels(&t, 2);
    else tap_column_channels(&t, COLUMN_TAPS);
}

static void depthwise_gradient_row(const struct nnk_conv *a, size_t row, struct range positions,
                                   float *sums) {
    const struct nnk_geometry *g = &a->shape;
    const struct comb y = forward_comb(&g->y), x = forward_comb(&g->x);
    size_t image = row / g->y.out, channels = g->channels;
    int64_t row_in_image = (int64_t)(row % g->y.out);
    struct range rows = real_taps(&y, row_in_image);
    struct tap_column t = {.channels = channels, .x_pixel = g->x.stride * channels,
                           .x_tap = g->y.dilation * g->x.in * channels,
                           .sums_tap = g->x.size * channels};
    for (size_t tap_y = rows.begin; tap_y < rows.end; tap_y += COLUMN_TAPS) {
        size_t x_row = image * g->y.in + (size_t)comb_cell(&y, row_in_image, tap_y);
        for (size_t tap_x = 0; tap_x < g->x.size; tap_x++) {
            int64_t first = comb_cell(&x, (int64_t)positions.begin, tap_x);
            struct range real =
                landing(first, x.step, (int64_t)(positions.end - positions.begin), x.cells);
            if (!(t.pixels = real.end - real.begin)) continue;
            size_t cell = (size_t)(first + (int64_t)real.begin * x.step);
            t.x = a->x + (x_row * g->x.in + cell) * channels;
            t.dy = a->dy + (row * g->x.out + positions.begin + real.begin) * channels;
            t.sums = sums + (tap_y * g->x.size + tap_x) * channels;
            sum_tap_column(&t, smaller(COLUMN_TAPS, rows.end - tap_y));
        }
    }
}

static float *depthwise_sums(const struct nnk_conv *a, size_t piece) {
    size_t pitch = round_up(depthwise_filter_floats(&a->shape), LINE_FLOATS);
    return (float *)line_aligned(a->scratch) + piece * pitch;
}

static void depthwise_gradient_pixels(const struct nnk_conv *a, struct range pixels, float *sums) {
    const struct nnk_geometry *g = &a->shape;
    /* Every tap reads a stretch of a row again, so that should stay in the first-level cache. */
    size_t most = larger(16, 1024 / g->channels);
    for (size_t row = pixels.begin / g->x.out; row * g->x.out < pixels.end; row++) {
        struct range part = part_of_row(row, g->x.out, pixels.begin, pixels.end);
        for (size_t p = part.begin; p < part.end; p += most)
            depthwise_gradient_row(a, row, range_from(part, p, most), sums);
    }
}

/* The items are rows for a 3x3 filter, and otherwise pixels. */
static void depthwise_gradient_task(const void *arguments, struct pieces *mine) {
    const struct nnk_conv *a = arguments;
    while (nnk_next_piece(mine)) {
        float *sums = depthwise_sums(a, mine->number);
        memset(sums, 0, depthwise_filter_floats(&a->shape) * sizeof *sums);
        (is_3x3(&a->shape) ? gradient_3x3 : depthwise_gradient_pixels)(a, mine->items, sums);
    }
}

/* Leaves dbias alone. */
static void depthwise_gradient(const struct nnk_conv *a) {
    const struct nnk_geometry *g = &a->shape;
    size_t rows = g->batch * g->y.out, count = depthwise_filter_floats(g);
    struct cutting cutting = depthwise_cutting(g, a->threads);
    nnk_parallel_pieces(depthwise_gradient_task, a, is_3x3(g) ? rows : rows * g->x.out, 1, cutting);
    for (size_t i = 0; i < count; i += LANES) {
        floats sum = splat(0);
        for (size_t piece = 0; piece < piece_count(cutting); piece++)
            sum += load_up_to(depthwise_sums(a, piece) + i, count - i);
        store_up_to(a->out + i, sum, count - i);
    }
}
