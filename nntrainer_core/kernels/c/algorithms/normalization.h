/* Layer, group and RMS normalization: statistics of values within one sample.
 *
 * The backward pass takes the statistics again, which brings into the cache values that it must
 * read anyway, so the forward pass saves nothing. */
#include "../normalization_scratch.h"

/* Values that share their statistics: `runs` runs of `count` floats, `step` apart. Where the width
 * is 1 a run would fill one lane, so there each lane holds a set of its own: they lie `abreast`. */
struct norm_set {
    size_t first, runs, step, count, first_weight;
    bool abreast;
    floats mean, gain;
};

INLINE size_t norm_set_count(const struct nnk_normalization *a) {
    return a->outer * (a->width == 1 ? divide_up(a->middle, LANES) : a->middle);
}

/* Like `struct total`, but the lanes stay apart. */
struct lane_total {
    floats recent, earlier;
    size_t terms;
};

INLINE void lane_total_add(struct lane_total *total, floats v) {
    total->recent += v;
    if (++total->terms % FLOAT_TERMS == 0) {
        total->earlier += total->recent;
        total->recent = splat(0);
    }
}

INLINE floats norm_mean(const struct norm_set *s, const struct lane_total *total) {
    floats sums = total->earlier + total->recent;
    if (s->abreast) return sums / (float)s->runs;
    return splat((float)(sum_lanes(sums) / (double)(s->runs * s->count)));
}

INLINE floats mean_power_about(const struct norm_set *s, const float *x, floats shift, int power) {
    struct lane_total total = {0};
    for (size_t run = 0; run < s->runs; run++, x += s->step) {
        for (size_t j = 0; j < s->count; j += LANES) {
            floats d = pad(load_up_to(x + j, s->count - j) - shift, s->count - j, 0);
            lane_total_add(&total, power == 2 ? d * d : d);
        }
    }
    return norm_mean(s, &total);
}

INLINE struct norm_set measured_set(const struct nnk_normalization *a, size_t index) {
    struct norm_set s = {.runs = a->runs, .step = a->middle * a->width, .abreast = a->width == 1};
    size_t span = s.abreast ? LANES : a->width, across = divide_up(s.step, span);
    size_t outer = index / across, offset = index % across * span;
    s.first = outer * s.runs * s.step + offset;
    s.count = smaller(span, s.step - offset);
    s.first_weight = outer % a->groups * s.runs * a->weight_width;
    const float *x = a->x + s.first;
    if (a->centred) {
        /* Summing about the first value makes the mean of a constant set exact. */
        floats shift = s.abreast ? load_up_to(x, s.count) : splat(*x);
        s.mean = shift + mean_power_about(&s, x, shift, 1);
    }
    s.gain = 1.0f / square_root(mean_power_about(&s, x, s.mean, 2) + a->epsilon);
    return s;
}

/* The weights of the values from j on, in a run whose first weight is `at`. */
INLINE floats norm_weights(const struct nnk_normalization *a, const float *weights, size_t at,
                           size_t j) {
    return a->weight_width == 1 ? splat(weights[at]) : load_up_to(weights + at + j, a->width - j);
}

INLINE floats normalized(const struct norm_set *s, const float *x, size_t left) {
    return pad((load_up_to(x, left) - s->mean) * s->gain, left, 0);
}

static void normalize_sets(const void *arguments, size_t begin, size_t end) {
    const struct nnk_normalization a = *(const struct nnk_normalization *)arguments;
    for (size_t index = begin; index < end; index++) {
        const struct norm_set s = measured_set(&a, index);
        for (size_t run = 0; run < s.runs; run++) {
            size_t at = s.first + run * s.step, weight = s.first_weight + run * a.weight_width;
            for (size_t j = 0; j < s.count; j += LANES) {
                floats y = normalized(&s, a.x + at + j, s.count - j);
                y *= norm_weights(&a, a.gamma, weight, j);
                if (a.beta) y += norm_weights(&a, a.beta, weight, j);
                store_up_to(a.out + at + j, y, s.count - j);
            }
        }
    }
}

static void normalization_forward(const void *arguments) {
    const struct nnk_normalization *a = arguments;
    size_t cost = 3 * a->runs * (a->width == 1 ? LANES : a->width);
    nnk_body body = normalizes_rows(a) ? normalize_rows : normalize_sets;
    nnk_parallel_for(body, a, norm_set_count(a), cost, a->threads);
}

/* Adds a set's terms of the two gradients to these sums. */
INLINE void norm_set_gradients(const struct nnk_normalization *a, const struct norm_set *s,
                               float *dgamma, float *dbeta) {
    for (size_t run = 0; run < s->runs; run++) {
        size_t at = s->first + run * s->step, weight = s->first_weight + run * a->weight_width;
        struct total products = {0}, sum = {0};
        for (size_t j = 0; j < s->count; j += LANES) {
            size_t left = s->count - j, i = weight + j;
            floats dy = load_up_to(a->dy + at + j, left);
            floats product = dy * normalized(s, a->x + at + j, left);
            if (a->weight_width == 1) {
                total_add(&products, product);
                total_add(&sum, dy);
            } else {
                store_up_to(dgamma + i, load_up_to(dgamma + i, left) + product, left);
                store_up_to(dbeta + i, load_up_to(dbeta + i, left) + dy, left);
            }
        }
        if (a->weight_width == 1) {
            dgamma[weight] += (float)total_value(&products);
            dbeta[weight] += (float)total_value(&sum);
        }
    }
}

/* dx = gain (g - mean(g) - n mean(g n)), where g = gamma dy and n is x normalized. */
INLINE void norm_set_derivative(const struct nnk_normalization *a, const struct norm_set *s) {
    struct lane_total sum = {0}, products = {0};
    for (size_t run = 0; run < s->runs; run++) {
        size_t at = s->first + run * s->step, weight = s->first_weight + run * a->weight_width;
        for (size_t j = 0; j < s->count; j += LANES) {
            size_t left = s->count - j;
            floats g = load_up_to(a->dy + at + j, left) * norm_weights(a, a->gamma, weight, j);
            lane_total_add(&sum, g);
            lane_total_add(&products, g * normalized(s, a->x + at + j, left));
        }
    }
    floats mean = a->centred ? norm_mean(s, &sum) : splat(0), along = norm_mean(s, &products);
    for (size_t run = 0; run < s->runs; run++) {
        size_t at = s->first + run * s->step, weight = s->first_weight + run * a->weight_width;
        for (size_t j = 0; j < s->count; j += LANES) {
            size_t left = s->count - j;
            floats g = load_up_to(a->dy + at + j, left) * norm_weights(a, a->gamma, weight, j);
            floats n = normalized(s, a->x + at + j, left);
            store_up_to(a->out + at + j, (g - mean - n * along) * s->gain, left);
        }
    }
}

struct normalization_pass {
    const struct nnk_normalization *a;
    float *sums;
    size_t pitch;
};

static void normalize_piece_backward(const struct normalization_pass *pass, struct range mine,
                                     size_t piece) {
    const struct nnk_normalization a = *pass->a;
    float *sums = pass->sums + piece * 2 * pass->pitch;
    memset(sums, 0, 2 * pass->pitch * sizeof *sums);
    if (normalizes_rows(&a)) {
        normalize_rows_backward(a, mine, sums, sums + pass->pitch);
        return;
    }
    for (size_t index = mine.begin; index < mine.end; index++) {
        const struct norm_set s = measured_set(&a, index);
        if (a.dgamma || a.dbeta) norm_set_gradients(&a, &s, sums, sums + pass->pitch);
        if (a.out) norm_set_derivative(&a, &s);
    }
}

static void normalization_backward_task(const void *pass, struct pieces *mine) {
    while (nnk_next_piece(mine)) normalize_piece_backward(pass, mine->items, mine->number);
}

static void normalization_backward(const void *arguments) {
    const struct nnk_normalization *a = arguments;
    size_t weights = a->groups * a->runs * a->weight_width;
    struct normalization_layout layout =
        normalization_layout(a->outer * a->runs * a->middle * a->width, weights, a->threads);
    struct normalization_pass pass = {a, line_aligned(a->scratch), layout.pitch};
    nnk_parallel_pieces(normalization_backward_task, &pass, norm_set_count(a), 1, layout.cutting);
    for (size_t piece = 1; piece < piece_count(layout.cutting); piece++) {
        struct nnk_elementwise sum = {.x = pass.sums + piece * 2 * pass.pitch, .y = pass.sums,
                                      .out = pass.sums, .alpha = 1, .beta = 1};
        combine_range(&sum, 0, 2 * pass.pitch);
    }
    if (a->dgamma) memcpy(a->dgamma, pass.sums, weights * sizeof(float));
    if (a->dbeta) memcpy(a->dbeta, pass.sums + pass.pitch, weights * sizeof(float));
}
