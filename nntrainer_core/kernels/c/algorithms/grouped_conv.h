/* Convolution in groups, by way of the other two kinds.
 *
 * Groups of one channel are a depthwise convolution, of an image in which each channel is repeated
 * for each of its filters. Other groups are copied out a bundle at a time, and convolved densely.
 * A bundle is one wide group, or a few narrow ones with zeros between their filters. */

/* `rows` runs of `width` floats, from and to places that are a step apart. */
struct run_copy {
    const float *from;
    float *to;
    size_t rows, width, from_step, to_step;
};

static void run_copy_rows(const void *context, size_t begin, size_t end) {
    const struct run_copy c = *(const struct run_copy *)context;
    for (size_t row = begin; row < end; row++)
        for (size_t i = 0; i < c.width; i += LANES)
            store_up_to(c.to + row * c.to_step + i,
                        load_up_to(c.from + row * c.from_step + i, c.width - i), c.width - i);
}

/* Each bundle has `width` floats in each pixel of some images, and `copy` can hold them. */
struct bundle_images {
    size_t pixels, width, step;
    float *copy;
};

static float *take_images(struct bundle_images part, const float *all, size_t bundle,
                          size_t threads) {
    struct run_copy c = {all + bundle * part.width, part.copy, part.pixels, part.width,
                             part.step, part.width};
    nnk_parallel_for(run_copy_rows, &c, c.rows, c.width + LINE_FLOATS, threads);
    return part.copy;
}

static void put_images(struct bundle_images part, float *all, size_t bundle, size_t threads) {
    struct run_copy c = {part.copy, all + bundle * part.width, part.pixels, part.width,
                             part.width, part.step};
    nnk_parallel_for(run_copy_rows, &c, c.rows, c.width + LINE_FLOATS, threads);
}

/* The scratch holds one bundle's images, results and filters, then what `dense` needs itself. */
struct bundles {
    size_t count;
    struct bundle_images x, y;
    float *filters;
    struct nnk_conv dense;
};

static struct bundles bundles_of(const struct nnk_conv *a) {
    const struct nnk_geometry *g = &a->shape;
    size_t count = a->groups / a->bundled;
    struct bundles b = {
        .count = count,
        .x = {g->batch * g->y.in * g->x.in, g->channels / count, g->channels, NULL},
        .y = {g->batch * g->y.out * g->x.out, a->filter_count / count, a->filter_count, NULL},
        .dense = {.threads = a->threads, .filter_count = a->filter_count / count, .shape = *g},
    };
    size_t filter_floats = g->y.size * g->x.size * b.x.width * b.y.width;
    b.x.copy = line_aligned(a->scratch);
    b.y.copy = line_aligned(b.x.copy + b.x.pixels * b.x.width);
    b.filters = line_aligned(b.y.copy + b.y.pixels * b.y.width);
    b.dense.scratch = b.filters + filter_floats;
    b.dense.shape.channels = b.x.width;
    if (a->bundled > 1) memset(b.filters, 0, filter_floats * sizeof(float));
    return b;
}

/* Copies a bundle's filters into the scratch, or if `put` their gradient out of it. */
static float *move_filters(const struct nnk_conv *a, const struct bundles *b, size_t bundle,
                           bool put) {
    size_t channels = a->shape.channels / a->groups, count = a->filter_count / a->groups;
    size_t step = a->by_channel ? count : a->filter_count, dense_step = b->y.width;
    for (size_t tap = 0; tap < a->shape.y.size * a->shape.x.size; tap++) {
        for (size_t member = 0; member < a->bundled; member++) {
            size_t group = bundle * a->bundled + member;
            size_t at = tap * channels * a->filter_count;
            at += group * count * (a->by_channel ? channels : 1);
            float *dense = b->filters + (tap * b->x.width + member * channels) * dense_step;
            dense += member * count;
            struct run_copy c =
                put ? (struct run_copy){dense, a->out + at, channels, count, dense_step, step}
                    : (struct run_copy){a->filters + at, dense, channels, count, step,
                                            dense_step};
            run_copy_rows(&c, 0, channels);
        }
    }
    return b->filters;
}

/* One of the two arrays has `times` floats for each float of the other. */
struct repetition {
    const float *from;
    float *to;
    size_t times;
};

static void repeat_channels(const void *context, size_t begin, size_t end) {
    const struct repetition r = *(const struct repetition *)context;
    for (size_t i = begin; i < end; i++)
        for (size_t j = 0; j < r.times; j += LANES)
            store_up_to(r.to + i * r.times + j, splat(r.from[i]), r.times - j);
}

static void sum_repeated_channels(const void *context, size_t begin, size_t end) {
    const struct repetition r = *(const struct repetition *)context;
    for (size_t i = begin; i < end; i++) {
        float sum = 0;
        for (size_t j = 0; j < r.times; j++) sum += r.from[i * r.times + j];
        r.to[i] = sum;
    }
}

/* Runs a depthwise pass. The repeated image, if it differs, lies at the start of the scratch. */
static void as_depthwise(const struct nnk_conv *a, void (*pass)(const struct nnk_conv *)) {
    const struct nnk_geometry *g = &a->shape;
    if (a->filter_count == g->channels) {
        pass(a);
        return;
    }
    float *repeated = line_aligned(a->scratch);
    size_t count = g->batch * g->y.in * g->x.in * g->channels;
    size_t times = a->filter_count / g->channels;
    struct nnk_conv wide = *a;
    wide.shape.channels = a->filter_count;
    wide.scratch = repeated + count * times;
    if (pass == depthwise_derivative) {
        wide.out = repeated;
        pass(&wide);
        nnk_parallel_for(sum_repeated_channels, &(struct repetition){repeated, a->out, times},
                         count, 4 * times, a->threads);
    } else {
        nnk_parallel_for(repeat_channels, &(struct repetition){a->x, repeated, times}, count,
                         4 * times, a->threads);
        wide.x = repeated;
        pass(&wide);
    }
}

static void grouped_conv2d_forward(const void *arguments) {
    const struct nnk_conv *a = arguments;
    if (a->groups == a->shape.channels) {
        as_depthwise(a, depthwise_forward);
        return;
    }
    struct bundles b = bundles_of(a);
    for (size_t i = 0; i < b.count; i++) {
        b.dense.x = take_images(b.x, a->x, i, a->threads);
        b.dense.filters = move_filters(a, &b, i, false);
        b.dense.bias = starting_bias(a) ? a->bias + i * b.y.width : NULL;
        b.dense.out = b.y.copy;
        conv2d_forward(&b.dense);
        put_images(b.y, a->out, i, a->threads);
    }
    if (has_epilogue(a))
        nnk_parallel_for(finish_whole_pixels, a, b.y.pixels, a->filter_count, a->threads);
}

static void grouped_conv2d_derivative(const void *arguments) {
    const struct nnk_conv *a = arguments;
    if (a->groups == a->shape.channels) {
        as_depthwise(a, depthwise_derivative);
        return;
    }
    struct bundles b = bundles_of(a);
    for (size_t i = 0; i < b.count; i++) {
        b.dense.dy = take_images(b.y, a->dy, i, a->threads);
        b.dense.filters = move_filters(a, &b, i, false);
        b.dense.out = b.x.copy;
        conv2d_derivative(&b.dense);
        put_images(b.x, a->out, i, a->threads);
    }
}

static void grouped_conv2d_gradient(const void *arguments) {
    const struct nnk_conv *a = arguments;
    const struct nnk_geometry *g = &a->shape;
    if (a->dbias)
        column_sums(&(struct nnk_rows){.threads = a->threads, .width = a->filter_count,
                                       .rows = g->batch * g->y.out * g->x.out,
                                       .x = a->dy, .out = a->dbias});
    if (a->groups == g->channels) {
        as_depthwise(a, depthwise_gradient);
        return;
    }
    struct bundles b = bundles_of(a);
    for (size_t i = 0; i < b.count; i++) {
        b.dense.x = take_images(b.x, a->x, i, a->threads);
        b.dense.dy = take_images(b.y, a->dy, i, a->threads);
        b.dense.out = b.filters;
        conv2d_gradient(&b.dense);
        move_filters(a, &b, i, true);
    }
}

static void channel_bias_pixels(const void *arguments, size_t begin, size_t end) {
    const struct nnk_rows a = *(const struct nnk_rows *)arguments;
    for (float *pixel = a.out + begin * a.width; pixel < a.out + end * a.width; pixel += a.width) {
        for (size_t i = 0; i < a.width; i += LANES) {
            floats sum = load_up_to(pixel + i, a.width - i) + load_up_to(a.x + i, a.width - i);
            store_up_to(pixel + i, sum, a.width - i);
        }
    }
}

static void add_channel_bias(const void *arguments) {
    const struct nnk_rows *a = arguments;
    nnk_parallel_for(channel_bias_pixels, a, a->rows, a->width, a->threads);
}
