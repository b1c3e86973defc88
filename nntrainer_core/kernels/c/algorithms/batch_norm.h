/* Batch normalization of x shaped (outer, channels, inner).
 *
 * Every pass is one of two things: a pair of sums for each channel, or one of the maps
 *     forward   (x - mean) gain + beta
 *     backward  (x - mean) x_gain + (dy + offset) gain
 *     frozen    dy gain
 * Means are subtracted first. Folded into an offset, they would cancel badly when |mean| >> std.
 * With inner = 1 vectors run across the channels, and the maps are those of channelwise.h, with its
 * residual and activation. Otherwise they run along the inner axis. */

struct normalization {
    const struct nnk_batch_norm *a;
    struct batch_norm_layout layout;
    float *x_gain, *gain, *offset; /* gain = gamma / std */
    double *sums; /* For each piece, `pitch` first sums and then `pitch` second sums. */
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

static struct channelwise_pass as_channelwise(const struct normalization *n) {
    const struct nnk_batch_norm *a = n->a;
    bool dz_is_in_place = a->dresidual == a->dy && !a->mask && !a->activated;
    struct nnk_channelwise rows = {
        .threads = a->threads, .rows = a->outer, .width = a->channels,
        .x = a->x, .dy = a->dy, .mean = a->mean, .scale = n->gain, .bias = a->beta,
        .residual = a->residual, .out = a->out, .dresidual = dz_is_in_place ? NULL : a->dresidual,
        .mask = a->mask, .activated = a->activated, .kind = a->kind,
    };
    return (struct channelwise_pass){.a = rows, .offset = n->offset, .x_gain = n->x_gain};
}

/* Of the activations, only this one costs more to evaluate again than its dz does to store. */
static bool stores_dz(const struct nnk_batch_norm *a) {
    return a->dy && a->out && !a->mask && !a->dresidual && a->activated && a->kind == NNK_SWISH;
}

/* With dy the sums are of dz and dz (x - mean). */
INLINE void sum_across(const struct normalization *n, bool with_dy, struct range rows,
                       struct range channels, double *first, double *second) {
    float recent_first[COLUMN_CHUNK] = {0}, recent_second[COLUMN_CHUNK] = {0};
    size_t width = channels.end - channels.begin, begin = channels.begin;
    struct channelwise_pass pass = as_channelwise(n);
    pass.first = recent_first, pass.second = recent_second, pass.first_column = begin;
    if (!stores_dz(n->a)) pass.a.out = NULL;
    for (size_t row = rows.begin; row < rows.end; row += FLOAT_TERMS) {
        size_t last = smaller(rows.end, row + FLOAT_TERMS);
        if (!with_dy) pass.a.mean = pass.a.x + row * pass.a.width;
        in_slices(&pass, with_dy ? SUM_DZ_SLICES : SUM_SLICES, (struct range){row, last}, channels);
        for (size_t c = 0; c < width; c++) {
            double shift = with_dy ? 0 : (double)pass.a.mean[begin + c] - pass.a.x[begin + c];
            add_moved(first + c, second + c, (struct moments){recent_first[c], recent_second[c]},
                      shift, last - row);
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

/* The items are rows if inner = 1, and otherwise lines. */
static void sum_piece(const struct normalization *n, struct range items, size_t piece) {
    const struct nnk_batch_norm *a = n->a;
    double *first = n->sums + 2 * piece * n->layout.pitch, *second = first + n->layout.pitch;
    memset(first, 0, 2 * n->layout.pitch * sizeof *first);
    if (a->inner != 1) {
        for (size_t line = items.begin; line < items.end; line++) sum_along(a, line, first, second);
        return;
    }
    for (size_t c = 0; c < a->channels; c += COLUMN_CHUNK) {
        struct range channels = {c, smaller(a->channels, c + COLUMN_CHUNK)};
        if (a->dy)
            sum_across(n, true, items, channels, first + c, second + c);
        else
            sum_across(n, false, items, channels, first + c, second + c);
    }
}

static void sum_pieces(const void *context, struct pieces *mine) {
    while (nnk_next_piece(mine)) sum_piece(context, mine->items, mine->number);
}

static void take_sums(const struct normalization *n) {
    size_t items = n->a->outer * (n->a->inner == 1 ? 1 : n->a->channels);
    nnk_parallel_pieces(sum_pieces, n, items, 1, n->layout.cutting);
}

static struct moments channel_sums(const struct normalization *n, size_t channel) {
    struct moments sums = {0, 0};
    for (size_t piece = 0; piece < piece_count(n->layout.cutting); piece++) {
        sums.first += n->sums[2 * piece * n->layout.pitch + channel];
        sums.second += n->sums[(2 * piece + 1) * n->layout.pitch + channel];
    }
    return sums;
}

/* A line is one channel of one outer index. */
static void map_along(const void *context, size_t begin, size_t end) {
    const struct normalization *n = context;
    const struct nnk_batch_norm a = *n->a;
    for (size_t line = begin; line < end; line++) {
        size_t c = line % a.channels, last = (line + 1) * a.inner;
        floats gain = splat(n->gain[c]);
        for (size_t at = line * a.inner; at < last; at += LANES) {
            floats d = a.x ? load_up_to(a.x + at, last - at) - a.mean[c] : splat(0);
            floats dy = a.dy ? load_up_to(a.dy + at, last - at) : splat(0);
            floats out = !a.dy  ? multiply_add(d, gain, splat(a.beta[c]))
                         : !a.x ? dy * gain
                                : multiply_add(d, splat(n->x_gain[c]), (dy + n->offset[c]) * gain);
            store_up_to(a.out + at, out, last - at);
        }
    }
}

static void map_all_lines(const struct normalization *n) {
    const struct nnk_batch_norm *a = n->a;
    struct channelwise_pass pass = as_channelwise(n);
    if (!a->out && !pass.a.dresidual) return;
    if (stores_dz(a)) pass.a.dy = a->out, pass.a.activated = false;
    if (a->inner == 1)
        map_channelwise(&pass);
    else
        nnk_parallel_for(map_along, n, a->outer * a->channels, a->inner, a->threads);
}

static double inverse_std(const struct nnk_batch_norm *a, size_t channel) {
    return 1 / sqrt(a->variance[channel] + a->epsilon);
}

static void batch_norm_statistics(const void *arguments) {
    const struct nnk_batch_norm *a = arguments;
    struct normalization n = normalization(a);
    take_sums(&n);
    double count = (double)a->outer * a->inner;
    for (size_t c = 0; c < a->channels; c++) {
        struct moments sums = channel_sums(&n, c);
        double shift = sums.first / count, variance = sums.second / count - shift * shift;
        a->batch_mean[c] = (float)(a->x[c * a->inner] + shift);
        a->batch_variance[c] = variance < 0 ? 0 : (float)variance;
    }
}

static struct normalization with_gains(const struct nnk_batch_norm *a) {
    struct normalization n = normalization(a);
    for (size_t c = 0; c < a->channels; c++) n.gain[c] = (float)(a->gamma[c] * inverse_std(a, c));
    return n;
}

static void batch_norm_forward(const void *arguments) {
    struct normalization n = with_gains(arguments);
    map_all_lines(&n);
}

/* With u = (x - mean) / std, and dz the derivative in front of any activation:
 * dbeta = sum(dz),  dgamma = sum(dz u),  dx = gain (dz - dbeta / count - u dgamma / count). */
static void batch_norm_backward(const void *arguments) {
    const struct nnk_batch_norm *a = arguments;
    struct normalization n = with_gains(a);
    take_sums(&n);
    double count = (double)a->outer * a->inner;
    for (size_t c = 0; c < a->channels; c++) {
        struct moments sums = channel_sums(&n, c);
        double inverse = inverse_std(a, c), dbeta = sums.first, dgamma = sums.second * inverse;
        if (a->dbeta) a->dbeta[c] = (float)dbeta;
        if (a->dgamma) a->dgamma[c] = (float)dgamma;
        n.x_gain[c] = (float)(-a->gamma[c] * inverse * inverse * dgamma / count);
        n.offset[c] = (float)(-dbeta / count);
    }
    map_all_lines(&n);
}

static void batch_norm_frozen_derivative(const void *arguments) { batch_norm_forward(arguments); }

static void batch_norm_fold(const void *arguments) {
    const struct nnk_batch_norm *a = arguments;
    for (size_t c = 0; c < a->channels; c++) {
        double gain = a->gamma[c] * inverse_std(a, c), bias = a->bias ? a->bias[c] : 0;
        a->scale[c] = (float)gain;
        a->shift[c] = (float)((bias - a->mean[c]) * gain + a->beta[c]);
    }
}
