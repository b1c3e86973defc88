/* Plain twins: convolution and pooling. Pixels are numbered through the whole batch, and taps
 * through the window in row order. */

static size_t in_pixels(const struct nnk_geometry *g) { return g->batch * g->y.in * g->x.in; }
static size_t out_pixels(const struct nnk_geometry *g) { return g->batch * g->y.out * g->x.out; }
static size_t taps(const struct nnk_geometry *g) { return g->y.size * g->x.size; }

static const size_t NOWHERE = SIZE_MAX;

static size_t cell_read(const struct nnk_slide *s, size_t position, size_t tap) {
    size_t padded = position * s->stride + tap * s->dilation;
    return padded >= s->before && padded - s->before < s->in ? padded - s->before : NOWHERE;
}

static size_t position_reading(const struct nnk_slide *s, size_t cell, size_t tap) {
    if (cell + s->before < tap * s->dilation) return NOWHERE;
    size_t start = cell + s->before - tap * s->dilation;
    return start % s->stride == 0 && start / s->stride < s->out ? start / s->stride : NOWHERE;
}

/* The input pixel that an output pixel reads at a tap. */
static size_t source(const struct nnk_geometry *g, size_t pixel, size_t tap) {
    size_t y = cell_read(&g->y, pixel / g->x.out % g->y.out, tap / g->x.size);
    size_t x = cell_read(&g->x, pixel % g->x.out, tap % g->x.size);
    if (y == NOWHERE || x == NOWHERE) return NOWHERE;
    return (pixel / g->x.out / g->y.out * g->y.in + y) * g->x.in + x;
}

/* The output pixel that reads an input pixel at a tap. */
static size_t reader(const struct nnk_geometry *g, size_t pixel, size_t tap) {
    size_t y = position_reading(&g->y, pixel / g->x.in % g->y.in, tap / g->x.size);
    size_t x = position_reading(&g->x, pixel % g->x.in, tap % g->x.size);
    if (y == NOWHERE || x == NOWHERE) return NOWHERE;
    return (pixel / g->x.in / g->y.in * g->y.out + y) * g->x.out + x;
}

/* Output i of a convolution, from its sum of products. */
static float finished(const struct nnk_conv *a, size_t i, double sum) {
    if (a->scale) sum *= a->scale[i % a->filter_count];
    if (a->bias) sum += a->bias[i % a->filter_count];
    if (a->residual) sum += a->residual[i];
    return a->relu && sum <= 0 ? 0 : (float)sum;
}

static void conv2d_forward(const void *arguments) {
    const struct nnk_conv *a = arguments;
    size_t channels = a->shape.channels, n = a->filter_count;
    for (size_t i = 0; i < out_pixels(&a->shape) * n; i++) {
        size_t f = i % n;
        double sum = 0;
        for (size_t tap = 0; tap < taps(&a->shape); tap++) {
            size_t from = source(&a->shape, i / n, tap);
            for (size_t c = 0; from != NOWHERE && c < channels; c++)
                sum += (double)a->x[from * channels + c] * a->filters[(tap * channels + c) * n + f];
        }
        a->out[i] = finished(a, i, sum);
    }
}

static void conv2d_derivative(const void *arguments) {
    const struct nnk_conv *a = arguments;
    size_t channels = a->shape.channels, n = a->filter_count;
    for (size_t i = 0; i < in_pixels(&a->shape) * channels; i++) {
        size_t c = i % channels;
        double sum = 0;
        for (size_t tap = 0; tap < taps(&a->shape); tap++) {
            size_t to = reader(&a->shape, i / channels, tap);
            for (size_t f = 0; to != NOWHERE && f < n; f++)
                sum += (double)a->dy[to * n + f] * a->filters[(tap * channels + c) * n + f];
        }
        a->out[i] = (float)sum;
    }
}

static void conv2d_gradient(const void *arguments) {
    const struct nnk_conv *a = arguments;
    size_t channels = a->shape.channels, n = a->filter_count, pixels = out_pixels(&a->shape);
    for (size_t i = 0; i < taps(&a->shape) * channels * n; i++) {
        size_t tap = i / n / channels, c = i / n % channels, f = i % n;
        double sum = 0;
        for (size_t pixel = 0; pixel < pixels; pixel++) {
            size_t from = source(&a->shape, pixel, tap);
            if (from != NOWHERE) sum += (double)a->x[from * channels + c] * a->dy[pixel * n + f];
        }
        a->out[i] = (float)sum;
    }
    if (a->dbias)
        column_sums(&(struct nnk_rows){.rows = pixels, .width = n, .x = a->dy, .out = a->dbias});
}

static void max_pool_forward(const void *arguments) {
    const struct nnk_pooling *a = arguments;
    size_t channels = a->shape.channels;
    for (size_t i = 0; i < out_pixels(&a->shape) * channels; i++) {
        size_t where = NOWHERE;
        float best = 0;
        for (size_t tap = 0; tap < taps(&a->shape); tap++) {
            size_t from = source(&a->shape, i / channels, tap);
            if (from == NOWHERE) continue;
            float v = a->x[from * channels + i % channels];
            if (where == NOWHERE || v > best || (isnan(v) && !isnan(best))) best = v, where = tap;
        }
        a->out[i] = best;
        if (!a->indices) continue;
        if (a->index_bytes == 1) ((uint8_t *)a->indices)[i] = (uint8_t)where;
        if (a->index_bytes == 2) ((uint16_t *)a->indices)[i] = (uint16_t)where;
        if (a->index_bytes == 4) ((uint32_t *)a->indices)[i] = (uint32_t)where;
    }
}

static double max_weight(const struct nnk_pooling *a, size_t i, size_t tap) {
    if (a->index_bytes == 1) return ((const uint8_t *)a->indices)[i] == tap;
    if (a->index_bytes == 2) return ((const uint16_t *)a->indices)[i] == tap;
    return ((const uint32_t *)a->indices)[i] == tap;
}

static size_t real_cells(const struct nnk_slide *s, size_t position) {
    size_t count = 0;
    for (size_t tap = 0; tap < s->size; tap++) count += cell_read(s, position, tap) != NOWHERE;
    return count;
}

static double mean_weight(const struct nnk_pooling *a, size_t i, size_t tap) {
    (void)tap;
    const struct nnk_geometry *g = &a->shape;
    size_t pixel = i / g->channels;
    return 1.0 / real_cells(&g->y, pixel / g->x.out % g->y.out) /
           real_cells(&g->x, pixel % g->x.out);
}

static void average_pool_forward(const void *arguments) {
    const struct nnk_pooling *a = arguments;
    size_t channels = a->shape.channels;
    for (size_t i = 0; i < out_pixels(&a->shape) * channels; i++) {
        double sum = 0;
        for (size_t tap = 0; tap < taps(&a->shape); tap++) {
            size_t from = source(&a->shape, i / channels, tap);
            if (from != NOWHERE) sum += a->x[from * channels + i % channels];
        }
        a->out[i] = (float)(sum * mean_weight(a, i, 0));
    }
}

/* `weight` is the derivative of output i by the cell at a tap of its window. */
static void pool_derivative(const struct nnk_pooling *a,
                            double (*weight)(const struct nnk_pooling *, size_t i, size_t tap)) {
    size_t channels = a->shape.channels;
    memset(a->out, 0, in_pixels(&a->shape) * channels * sizeof *a->out);
    for (size_t i = 0; i < out_pixels(&a->shape) * channels; i++) {
        for (size_t tap = 0; tap < taps(&a->shape); tap++) {
            size_t from = source(&a->shape, i / channels, tap);
            double part = from == NOWHERE ? 0 : weight(a, i, tap);
            if (part != 0) a->out[from * channels + i % channels] += (float)(part * a->dy[i]);
        }
    }
}

static void max_pool_derivative(const void *a) { pool_derivative(a, max_weight); }
static void average_pool_derivative(const void *a) { pool_derivative(a, mean_weight); }

static void global_max_derivative(const void *arguments) {
    const struct nnk_pooling *a = arguments;
    size_t channels = a->shape.channels, cells = taps(&a->shape);
    for (size_t i = 0; i < a->shape.batch * channels; i++) {
        size_t first = i / channels * cells * channels + i % channels, ties = 0;
        for (size_t cell = 0; cell < cells; cell++)
            ties += a->x[first + cell * channels] == a->y[i];
        for (size_t cell = 0, at = first; cell < cells; cell++, at += channels)
            a->out[at] = a->x[at] == a->y[i] ? a->dy[i] / (float)ties : 0;
    }
}
