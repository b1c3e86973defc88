/* Attention by a mixture of logistic distributions over the steps of a sequence. */
#include "../attention_scratch.h"

/* One sample. Only its first `steps` steps have a score. */
struct mixture {
    size_t steps;
    const float *p, *u, *state, *value;
    float *scores, *dscores, *shares;
};

/* One component's distribution, at the two edges of LANES steps. */
struct logistic_edges {
    floats upper, lower;
};

INLINE struct logistic_edges logistic_edges(size_t first_step, float mean, float scale) {
    floats t = to_floats(lane_numbers()) + (float)(first_step + 1);
    return (struct logistic_edges){(t + 0.5f - mean) / scale, (t - 0.5f - mean) / scale};
}

INLINE float logistic_scale(float u) { return expf(u) + 1e-8f; }

static struct mixture scored_mixture(const struct nnk_mixture *a, size_t sample) {
    size_t count = a->components;
    double length = mixture_length(a, sample);
    struct mixture m = {
        .steps = length < (double)a->steps ? (size_t)fmax(length, 0) : a->steps,
        .p = a->parameters + sample * 3 * count,
        .u = a->parameters + (sample * 3 + 1) * count,
        .state = a->state + sample * count,
        .value = a->value + sample * a->steps * a->width,
    };
    m.scores = (float *)line_aligned(a->scratch) + sample * mixture_sample_floats(a->steps, count);
    m.dscores = m.scores + a->steps;
    m.shares = m.dscores + a->steps;
    softmax_rows(&(struct nnk_rows){.width = count, .x = m.u + count, .out = m.shares}, 0, 1);
    for (size_t t = 0; t < m.steps; t++) m.scores[t] = isnan(length) ? NAN : 0;
    for (size_t k = 0; k < count; k++) {
        float mean = m.state[k] + expf(m.p[k]), scale = logistic_scale(m.u[k]);
        for (size_t t = 0; t < m.steps; t += LANES) {
            struct logistic_edges z = logistic_edges(t, mean, scale);
            floats part = (sigmoid(z.upper) - sigmoid(z.lower)) * m.shares[k];
            store_up_to(m.scores + t, load_up_to(m.scores + t, m.steps - t) + part, m.steps - t);
        }
    }
    return m;
}

static void mixture_samples(const void *arguments, size_t begin, size_t end) {
    const struct nnk_mixture *a = arguments;
    for (size_t sample = begin; sample < end; sample++) {
        struct mixture m = scored_mixture(a, sample);
        for (size_t j = 0; j < a->width; j += LANES) {
            floats sum = splat(0);
            for (size_t t = 0; t < m.steps; t++)
                sum = multiply_add(splat(m.scores[t]),
                                   load_up_to(m.value + t * a->width + j, a->width - j), sum);
            store_up_to(a->out + sample * a->width + j, sum, a->width - j);
        }
        for (size_t k = 0; a->means && k < a->components; k++)
            a->means[sample * a->components + k] = m.state[k] + expf(m.p[k]);
    }
}

static void mixture_value_backward(const struct nnk_mixture *a, const struct mixture *m,
                                   size_t sample) {
    const size_t width = a->width;
    float *dvalue = a->dvalue ? a->dvalue + sample * a->steps * width : NULL;
    for (size_t t = 0; t < m->steps; t++) {
        struct total products = {0};
        for (size_t j = 0; j < width; j += LANES) {
            floats dy = load_up_to(a->dy + sample * width + j, width - j);
            total_add(&products, dy * load_up_to(m->value + t * width + j, width - j));
            if (dvalue) store_up_to(dvalue + t * width + j, dy * m->scores[t], width - j);
        }
        m->dscores[t] = (float)total_value(&products);
    }
    if (dvalue)
        memset(dvalue + m->steps * width, 0, (a->steps - m->steps) * width * sizeof(float));
}

static void mixture_samples_backward(const void *arguments, size_t begin, size_t end) {
    const struct nnk_mixture *a = arguments;
    const size_t count = a->components;
    for (size_t sample = begin; sample < end; sample++) {
        struct mixture m = scored_mixture(a, sample);
        mixture_value_backward(a, &m, sample);
        float *dp = a->dparameters + sample * 3 * count, *du = dp + count, *dw = du + count;
        for (size_t k = 0; k < count; k++) {
            float mean = m.state[k] + expf(m.p[k]), scale = logistic_scale(m.u[k]);
            struct total mass = {0}, shift = {0}, stretch = {0};
            for (size_t t = 0; t < m.steps; t += LANES) {
                struct logistic_edges z = logistic_edges(t, mean, scale);
                floats dscore = load_up_to(m.dscores + t, m.steps - t);
                floats upper = sigmoid(z.upper), upper_slope = upper * sigmoid(-z.upper);
                floats lower = sigmoid(z.lower), lower_slope = lower * sigmoid(-z.lower);
                total_add(&mass, dscore * (upper - lower));
                total_add(&shift, dscore * (lower_slope - upper_slope));
                total_add(&stretch, dscore * (lower_slope * z.lower - upper_slope * z.upper));
            }
            double gain = (double)m.shares[k] / scale, dmean = gain * total_value(&shift);
            if (a->dmeans) dmean += a->dmeans[sample * count + k];
            if (a->dstate) a->dstate[sample * count + k] = (float)dmean;
            dp[k] = (float)(dmean * expf(m.p[k]));
            du[k] = (float)(gain * total_value(&stretch) * expf(m.u[k]));
            dw[k] = (float)total_value(&mass);
        }
        softmax_derivative_rows(
            &(struct nnk_rows){.width = count, .x = m.shares, .dy = dw, .out = dw}, 0, 1);
    }
}

INLINE size_t mixture_cost(const struct nnk_mixture *a) {
    return a->steps * (a->width + 10 * a->components);
}

static void mixture_attention_forward(const void *arguments) {
    const struct nnk_mixture *a = arguments;
    nnk_parallel_for(mixture_samples, a, a->samples, mixture_cost(a), a->threads);
}

static void mixture_attention_backward(const void *arguments) {
    const struct nnk_mixture *a = arguments;
    nnk_parallel_for(mixture_samples_backward, a, a->samples, 3 * mixture_cost(a), a->threads);
}
