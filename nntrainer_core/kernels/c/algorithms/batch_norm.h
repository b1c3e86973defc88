/* Batch normalization of x shaped (outer, channels, inner).
 *
 * Every pass is one of two things: a pair of sums for each channel, or one of the maps
 *     forward   (x - mean) x_gain + offset
 *     backward  (x - mean) x_gain + (dy + offset) dy_gain
 *     frozen    dy dy_gain
 * Means are subtracted first. Folded into an offset, they would cancel badly when |mean| >> std.
 * With inner = 1 vectors run across the channels, and otherwise along the inner axis. */

struct normalization {
    const struct nnk_batch_norm *a;
    struct batch_norm_layout layout;
    float *x_gain, *dy_gain, *offset;
    double *sums; /* For each task, `pitch` first sums and then `pitch` second sums. */
};

static struct normalization normalization(const struct nnk_batch_norm *a) {
    struct batch_norm_layout layout =
        batch_norm_layout(a->outer * a->channels * a->inner, a->channels, a->threads);
    float *start = line_aligned(a->scratch);
    size_t pitch = layout.pitch;
    return (struct normalization){a, layout, start, start + pitch, start + 2 * pitch,
                                  (double *)(start + 3 * pitch)};
}

/* Without dy the sums are of d and d^2, where d is x less the channel's first value. A short run
 * of terms is summed in floats about a value of its own, so that no cancellation is worse than the
 * run is long; this moves such a run to the common origin, in doubles. */
INLINE void add_moved(double *first, double *second, struct moments run, double shift,
                      size_t count) {
    *first += run.first + count * shift;
    *second += run.second + shift * (2 * run.first + count * shift);
}

/* With dy the sums are of dy and dy (x - mean). */
INLINE void sum_across(const struct nnk_batch_norm *a, bool with_dy, struct range rows,
                       struct range channels, double *first, double *second) {
    float recent_first[COLUMN_CHUNK] = {0}, recent_second[COLUMN_CHUNK] = {0};
    size_t width = channels.end - channels.begin, step = a->channels;
    const float *x = a->x + channels.begin, *dy = with_dy ? a->dy + channels.begin : NULL;
    for (size_t row = rows.begin; row < rows.end; row += FLOAT_TERMS) {
        size_t last = smaller(rows.end, row + FLOAT_TERMS);
        const float *centre = with_dy ? a->mean + channels.begin : x + row * step;
        for (size_t i = row; i < last; i++) {
            for (size_t c = 0; c < width; c += LANES) {
                size_t at = i * step + c, left = width - c;
                floats d = load_up_to(x + at, left) - load_up_to(centre + c, left);
                floats u = with_dy ? load_up_to(dy + at, left) : d;
                store(recent_first + c, load(recent_first + c) + u);
                store(recent_second + c, multiply_add(u, d, load(recent_second + c)));
            }
        }
        for (size_t c = 0; c < width; c++) {
            add_moved(first + c, second + c, (struct moments){recent_first[c], recent_second[c]},
                      with_dy ? 0 : (double)centre[c] - x[c], last - row);
            recent_first[c] = recent_second[c] = 0;
        }
    }
}

/* The same sums, for one channel of one outer index. */
static void sum_along(const struct nnk_batch_norm *a, size_t line, double *first, double *second) {
    size_t channel = line % a->channels, end = (line + 1) * a->inner;
    for (size_t at = line * a->inner; at < end; at += FLOAT_TERMS * LANES) {
        size_t last = smaller(end, at + FLOAT_TERMS * LANES);
        if (a->dy) {
            floats plain = splat(0), weighted = splat(0);
            for (size_t i = at; i < last; i += LANES) {
                floats dy = load_up_to(a->dy + i, last - i);
                plain += dy;
                weighted += dy * (load_up_to(a->x + i, last - i) - a->mean[channel]);
            }
            first[channel] += sum_lanes(plain);
            second[channel] += sum_lanes(weighted);
        } else {
            /* This run is LANES times longer, so it is centred on its mean, not on one value. */
            size_t count = last - at;
            float centre = a->x[at];
            centre += (float)(moments_about(a->x + at, count, centre).first / count);
            add_moved(first + channel, second + channel, moments_about(a->x + at, count, centre),
                      (double)centre - a->x[channel * a->inner], count);
        }
    }
}

static void sum_task(const void *context, size_t index, size_t tasks) {
    const struct normalization *n = context;
    const struct nnk_batch_norm *a = n->a;
    double *first = n->sums + 2 * index * n->layout.pitch, *second = first + n->layout.pitch;
    memset(first, 0, 2 * n->layout.pitch * sizeof *first);
    if (a->inner != 1) {
        struct range lines = share(a->outer * a->channels, 1, index, tasks);
        for (size_t line = lines.begin; line < lines.end; line++) sum_along(a, line, first, second);
        return;
    }
    struct range rows = share(a->outer, 1, index, tasks);
    for (size_t c = 0; c < a->channels; c += COLUMN_CHUNK) {
        struct range channels = {c, smaller(a->channels, c + COLUMN_CHUNK)};
        if (a->dy)
            sum_across(a, true, rows, channels, first + c, second + c);
        else
            sum_across(a, false, rows, channels, first + c, second + c);
    }
}

static struct moments channel_sums(const struct normalization *n, size_t channel) {
    struct moments sums = {0, 0};
    for (size_t task = 0; task < n->layout.tasks; task++) {
        sums.first += n->sums[2 * task * n->layout.pitch + channel];
        sums.second += n->sums[(2 * task + 1) * n->layout.pitch + channel];
    }
    return sums;
}

INLINE floats coefficient(const float *values, bool across, size_t channel, size_t left) {
    return across ? load_up_to(values + channel, left) : splat(values[channel]);
}

/* A line is all the channels of one outer index if `across`, and otherwise one of them. */
INLINE void map_lines(const struct normalization *context, size_t begin, size_t end, bool across,
                      bool with_x, bool with_dy) {
    const struct normalization n = *context;
    const struct nnk_batch_norm a = *n.a;
    size_t width = across ? a.channels : a.inner;
    for (size_t line = begin; line < end; line++) {
        size_t line_channel = across ? 0 : line % a.channels;
        for (size_t i = 0; i < width; i += LANES) {
            size_t at = line * width + i, left = width - i, c = across ? i : line_channel;
            floats out = with_dy ? load_up_to(a.dy + at, left) : splat(0);
            if (with_x) out += coefficient(n.offset, across, c, left);
            if (with_dy) out *= coefficient(n.dy_gain, across, c, left);
            if (with_x) {
                floats centred = load_up_to(a.x + at, left) - coefficient(a.mean, across, c, left);
                out = multiply_add(centred, coefficient(n.x_gain, across, c, left), out);
            }
            store_up_to(a.out + at, out, left);
        }
    }
}

static void map_some_lines(const void *context, size_t begin, size_t end) {
    const struct normalization *n = context;
    if (n->a->inner != 1)
        map_lines(n, begin, end, false, n->a->x != NULL, n->a->dy != NULL);
    else if (!n->a->dy)
        map_lines(n, begin, end, true, true, false);
    else if (!n->a->x)
        map_lines(n, begin, end, true, false, true);
    else
        map_lines(n, begin, end, true, true, true);
}

static void map_all_lines(const struct normalization *n) {
    const struct nnk_batch_norm *a = n->a;
    if (a->inner == 1)
        nnk_parallel_for(map_some_lines, n, a->outer, a->channels, a->threads);
    else
        nnk_parallel_for(map_some_lines, n, a->outer * a->channels, a->inner, a->threads);
}

static double inverse_std(const struct nnk_batch_norm *a, size_t channel) {
    return 1 / sqrt(a->variance[channel] + a->epsilon);
}

static void batch_norm_statistics(const void *arguments) {
    const struct nnk_batch_norm *a = arguments;
    struct normalization n = normalization(a);
    nnk_parallel(sum_task, &n, n.layout.tasks);
    double count = (double)a->outer * a->inner;
    for (size_t c = 0; c < a->channels; c++) {
        struct moments sums = channel_sums(&n, c);
        double shift = sums.first / count, variance = sums.second / count - shift * shift;
        a->batch_mean[c] = (float)(a->x[c * a->inner] + shift);
        a->batch_variance[c] = variance < 0 ? 0 : (float)variance;
    }
}

static void batch_norm_forward(const void *arguments) {
    const struct nnk_batch_norm *a = arguments;
    struct normalization n = normalization(a);
    for (size_t c = 0; c < a->channels; c++) {
        n.x_gain[c] = (float)(a->gamma[c] * inverse_std(a, c));
        n.offset[c] = a->beta[c];
    }
    map_all_lines(&n);
}

/* With z = (x - mean) / std:  dbeta = sum(dy),  dgamma = sum(dy z),
 * dx = gamma / std * (dy - dbeta / count - z dgamma / count). */
static void batch_norm_backward(const void *arguments) {
    const struct nnk_batch_norm *a = arguments;
    struct normalization n = normalization(a);
    nnk_parallel(sum_task, &n, n.layout.tasks);
    double count = (double)a->outer * a->inner;
    for (size_t c = 0; c < a->channels; c++) {
        struct moments sums = channel_sums(&n, c);
        double inverse = inverse_std(a, c), gain = a->gamma[c] * inverse;
        double dbeta = sums.first, dgamma = sums.second * inverse;
        if (a->dbeta) a->dbeta[c] = (float)dbeta;
        if (a->dgamma) a->dgamma[c] = (float)dgamma;
        n.dy_gain[c] = (float)gain;
        n.x_gain[c] = (float)(-gain * inverse * dgamma / count);
        n.offset[c] = (float)(-dbeta / count);
    }
    if (a->out) map_all_lines(&n);
}

static void batch_norm_frozen_derivative(const void *arguments) {
    const struct nnk_batch_norm *a = arguments;
    struct normalization n = normalization(a);
    for (size_t c = 0; c < a->channels; c++)
        n.dy_gain[c] = (float)(a->gamma[c] * inverse_std(a, c));
    map_all_lines(&n);
}
