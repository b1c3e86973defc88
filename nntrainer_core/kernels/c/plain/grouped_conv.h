/* Plain twins: convolution in groups, with the numbering of images.h. */

/* Where the weight between channel c and filter f is, if they are of one group. */
static size_t grouped_weight(const struct nnk_conv *a, size_t tap, size_t c, size_t f) {
    size_t channels = a->shape.channels, n = a->filter_count;
    size_t own_channels = channels / a->groups, own_filters = n / a->groups;
    if (a->by_channel) return (tap * channels + c) * own_filters + f % own_filters;
    return (tap * own_channels + c % own_channels) * n + f;
}

/* The members, out of `count`, of the group that has member i out of `of`. */
static struct range same_group(size_t i, size_t of, size_t count, size_t groups) {
    size_t group = i / (of / groups);
    return (struct range){group * (count / groups), (group + 1) * (count / groups)};
}

static void grouped_conv2d_forward(const void *arguments) {
    const struct nnk_conv *a = arguments;
    size_t channels = a->shape.channels, n = a->filter_count;
    for (size_t i = 0; i < out_pixels(&a->shape) * n; i++) {
        struct range own = same_group(i % n, n, channels, a->groups);
        double sum = 0;
        for (size_t tap = 0; tap < taps(&a->shape); tap++) {
            size_t from = source(&a->shape, i / n, tap);
            for (size_t c = own.begin; from != NOWHERE && c < own.end; c++)
                sum += (double)a->x[from * channels + c] *
                       a->filters[grouped_weight(a, tap, c, i % n)];
        }
        a->out[i] = finished(a, i, sum);
    }
}

static void grouped_conv2d_derivative(const void *arguments) {
    const struct nnk_conv *a = arguments;
    size_t channels = a->shape.channels, n = a->filter_count;
    for (size_t i = 0; i < in_pixels(&a->shape) * channels; i++) {
        struct range own = same_group(i % channels, channels, n, a->groups);
        double sum = 0;
        for (size_t tap = 0; tap < taps(&a->shape); tap++) {
            size_t to = reader(&a->shape, i / channels, tap);
            for (size_t f = own.begin; to != NOWHERE && f < own.end; f++)
                sum += (double)a->dy[to * n + f] *
                       a->filters[grouped_weight(a, tap, i % channels, f)];
        }
        a->out[i] = (float)sum;
    }
}

static void grouped_conv2d_gradient(const void *arguments) {
    const struct nnk_conv *a = arguments;
    size_t channels = a->shape.channels, n = a->filter_count, pixels = out_pixels(&a->shape);
    for (size_t i = 0; i < taps(&a->shape) * channels; i++) {
        size_t tap = i / channels, c = i % channels;
        struct range own = same_group(c, channels, n, a->groups);
        for (size_t f = own.begin; f < own.end; f++) {
            double sum = 0;
            for (size_t pixel = 0; pixel < pixels; pixel++) {
                size_t from = source(&a->shape, pixel, tap);
                if (from == NOWHERE) continue;
                sum += (double)a->x[from * channels + c] * a->dy[pixel * n + f];
            }
            a->out[grouped_weight(a, tap, c, f)] = (float)sum;
        }
    }
    if (a->dbias)
        column_sums(&(struct nnk_rows){.rows = pixels, .width = n, .x = a->dy, .out = a->dbias});
}

static void add_channel_bias(const void *arguments) {
    const struct nnk_rows *a = arguments;
    for (size_t i = 0; i < a->rows * a->width; i++) a->out[i] += a->x[i % a->width];
}
