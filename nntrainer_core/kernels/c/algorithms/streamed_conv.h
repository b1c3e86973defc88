/* Convolution of a few pixels with large filters, as in the late layers of a prediction.
 *
 * The time goes into fetching the filters, so they are read once, in place and in order, and the
 * next slab of them is fetched while this one is multiplied. Tasks share out the filters' rows, and
 * each sums into a result of its own. A tap meets only the pixels for which it is not padding. */

enum { SLAB_FLOATS = 24576, LEAST_SLAB_DEPTH = 32 };

/* Some rows of the filters, all of one tap, and the pixels that they meet. */
struct slab {
    const float *filters, *x[STREAMED_PIXELS];
    float *sums[STREAMED_PIXELS];
    size_t depth, width;
};

/* Each step also fetches the address `ahead`, and moves it on by `pace` bytes. */
INLINE void slab_tile(const struct slab *s, size_t pixel, size_t column, uintptr_t ahead,
                      size_t pace, size_t rows) {
    floats sums[WIDE_ROWS][TILE_VECTORS];
    UNROLL for (size_t i = 0; i < rows; i++)
        UNROLL for (size_t v = 0; v < TILE_VECTORS; v++) sums[i][v] = splat(0);
    const float *b = s->filters + column, *x[WIDE_ROWS];
    UNROLL for (size_t i = 0; i < rows; i++) x[i] = s->x[pixel + i];
    size_t k = 0;
#ifdef BY_LANE
    for (; k + LANES < s->depth; k += LANES) { /* The loop below takes at least one step. */
        UNROLL for (size_t i = 0; i < LANES; i++)
            fetch_early((const void *)(ahead + (k + i) * pace));
        add_steps_by_lane(TILE_VECTORS, sums, x, k, b + k * s->width, s->width, rows, TILE_VECTORS);
    }
#endif
    do {
        floats values[TILE_VECTORS];
        UNROLL for (size_t v = 0; v < TILE_VECTORS; v++)
            values[v] = load(b + k * s->width + v * LANES);
        fetch_early((const void *)(ahead + k * pace));
        UNROLL for (size_t i = 0; i < rows; i++)
            add_row(sums[i], x[i] + k, values, TILE_VECTORS);
    } while (++k < s->depth);
    UNROLL for (size_t i = 0; i < rows; i++) {
        float *to = s->sums[pixel + i] + column;
        UNROLL for (size_t v = 0; v < TILE_VECTORS; v++)
            store(to + v * LANES, load(to + v * LANES) + sums[i][v]);
    }
}

OUTLINE void multiply_slab(const struct slab *s, size_t pixels) {
    size_t tiles = divide_up(pixels, WIDE_ROWS), fewest = pixels / tiles, fuller = pixels % tiles;
    size_t pace = divide_up(WIDE_PANEL * sizeof(float), tiles);
    /* A number, since it may pass the end of the filters, which does a prefetch no harm. */
    uintptr_t ahead = (uintptr_t)(s->filters + s->depth * s->width);
    for (size_t column = 0; column < s->width; column += WIDE_PANEL) {
        for (size_t tile = 0, pixel = 0; tile < tiles; tile++, ahead += s->depth * pace) {
            size_t rows = fewest + (tile < fuller);
            switch (rows) {
            case 1: slab_tile(s, pixel, column, ahead, pace, 1); break;
            case 2: slab_tile(s, pixel, column, ahead, pace, 2); break;
            case 3: slab_tile(s, pixel, column, ahead, pace, 3); break;
            case 4: slab_tile(s, pixel, column, ahead, pace, 4); break;
            case 5: slab_tile(s, pixel, column, ahead, pace, 5); break;
            default: slab_tile(s, pixel, column, ahead, pace, WIDE_ROWS);
            }
            pixel += rows;
        }
    }
}

/* Finds the pixels that have a real cell at a tap, and returns how many there are. */
static size_t aim_slab(struct slab *s, const struct nnk_conv *a, size_t tap, size_t channel,
                       float *sums) {
    const struct nnk_geometry *g = &a->shape;
    size_t top = tap / g->x.size * g->y.dilation - g->y.before, count = 0;
    size_t left = tap % g->x.size * g->x.dilation - g->x.before;
    for (size_t image = 0; image < g->batch; image++) {
        for (size_t i = 0, y = top; i < g->y.out; i++, y += g->y.stride) {
            for (size_t j = 0, x = left; j < g->x.out; j++, x += g->x.stride, sums += s->width) {
                if (y >= g->y.in || x >= g->x.in) continue;
                s->x[count] = a->x + ((image * g->y.in + y) * g->x.in + x) * g->channels + channel;
                s->sums[count++] = sums;
            }
        }
    }
    return count;
}

static void streamed_task(const void *context, size_t index, size_t tasks) {
    const struct direct *d = context;
    const struct nnk_conv *a = d->a;
    size_t channels = a->shape.channels;
    float *sums = direct_scratch(d, index);
    memset(sums, 0, direct_task_floats(&d->layout) * sizeof *sums);
    struct slab s = {.width = a->filter_count};
    size_t deepest = larger(LEAST_SLAB_DEPTH, SLAB_FLOATS / s.width);
    struct range mine = share(filter_rows(&a->shape), LINE_FLOATS, index, tasks);
    for (size_t row = mine.begin; row < mine.end; row += s.depth) {
        size_t left = smaller(channels - row % channels, mine.end - row);
        s.depth = divide_up(left, divide_up(left, deepest));
        s.filters = a->filters + row * s.width;
        size_t pixels = aim_slab(&s, a, row / channels, row % channels, sums);
        if (pixels) multiply_slab(&s, pixels);
    }
}

static void sum_streamed_pixels(const void *context, size_t begin, size_t end) {
    const struct direct d = *(const struct direct *)context;
    const struct nnk_conv a = *d.a;
    const float *sums = direct_scratch(&d, 0), *bias = starting_bias(&a);
    for (size_t pixel = begin; pixel < end; pixel++) {
        for (size_t f = 0, at = pixel * a.filter_count; f < a.filter_count; f += LANES) {
            floats sum = bias ? load(bias + f) : splat(0);
            for (size_t task = 0; task < d.layout.cutting.tasks; task++)
                sum += load(sums + task * direct_task_floats(&d.layout) + at + f);
            store(a.out + at + f, finished(&a, sum, at + f, f, LANES));
        }
    }
}

static bool streamed_forward(const struct nnk_conv *a) {
    struct direct d = {a, nnk_streamed_layout(&a->shape, a->filter_count, a->threads)};
    size_t pixels = output_pixels(&a->shape), tasks = d.layout.cutting.tasks;
    d.layout.filter_floats = pixels * a->filter_count;
    if (!tasks || pixels > STREAMED_PIXELS || d.layout.filter_floats > DIRECT_FLOATS ||
        a->filter_count % WIDE_PANEL)
        return false;
    nnk_parallel(streamed_task, &d, tasks);
    nnk_parallel_for(sum_streamed_pixels, &d, pixels, tasks * a->filter_count, a->threads);
    return true;
}
