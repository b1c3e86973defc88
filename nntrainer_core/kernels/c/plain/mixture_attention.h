/* Plain twins: attention by a mixture of logistic distributions. */
#include "../attention_scratch.h"

struct mixture_component {
    double advance, spread, mean, scale, share;
};

static struct mixture_component mixture_component(const struct nnk_mixture *a, size_t sample,
                                                  size_t k) {
    size_t count = a->components;
    const float *p = a->parameters + sample * 3 * count, *u = p + count, *w = u + count;
    double sum = 0, advance = exp(p[k]), spread = exp(u[k]);
    for (size_t other = 0; other < count; other++) sum += exp((double)w[other] - w[k]);
    return (struct mixture_component){advance, spread, a->state[sample * count + k] + advance,
                                      spread + 1e-8, 1 / sum};
}

static double logistic_below(double z) { return 1 / (1 + exp(-z)); }

static bool mixture_counts(const struct nnk_mixture *a, size_t sample, size_t t) {
    return t < a->steps && !(t + 1 > mixture_length(a, sample));
}

static double mixture_score(const struct nnk_mixture *a, size_t sample, size_t t) {
    double score = isnan(mixture_length(a, sample)) ? NAN : 0;
    for (size_t k = 0; k < a->components; k++) {
        struct mixture_component c = mixture_component(a, sample, k);
        score += c.share * (logistic_below((t + 1.5 - c.mean) / c.scale) -
                            logistic_below((t + 0.5 - c.mean) / c.scale));
    }
    return score;
}

static void mixture_attention_forward(const void *arguments) {
    const struct nnk_mixture *a = arguments;
    attention_clear(a->out, a->samples * a->width);
    for (size_t sample = 0; sample < a->samples; sample++) {
        for (size_t t = 0; mixture_counts(a, sample, t); t++)
            attention_add(a->out + sample * a->width, mixture_score(a, sample, t),
                          a->value + (sample * a->steps + t) * a->width, a->width);
        for (size_t k = 0; a->means && k < a->components; k++)
            a->means[sample * a->components + k] = (float)mixture_component(a, sample, k).mean;
    }
}

static void mixture_attention_backward(const void *arguments) {
    const struct nnk_mixture *a = arguments;
    size_t count = a->components, width = a->width;
    attention_clear(a->dvalue, a->samples * a->steps * width);
    for (size_t sample = 0; sample < a->samples; sample++) {
        const float *dy = a->dy + sample * width, *value = a->value + sample * a->steps * width;
        double mean_dshare = 0;
        for (size_t t = 0; mixture_counts(a, sample, t); t++) {
            double score = mixture_score(a, sample, t);
            mean_dshare += score * attention_dot(dy, value + t * width, width);
            if (a->dvalue)
                attention_add(a->dvalue + (sample * a->steps + t) * width, score, dy, width);
        }
        for (size_t k = 0; k < count; k++) {
            struct mixture_component c = mixture_component(a, sample, k);
            double dshare = 0, dscale = 0, dmean = a->dmeans ? a->dmeans[sample * count + k] : 0;
            for (size_t t = 0; mixture_counts(a, sample, t); t++) {
                double dscore = attention_dot(dy, value + t * width, width);
                for (int side = -1; side <= 1; side += 2) {
                    double z = (t + 1 + side * 0.5 - c.mean) / c.scale, below = logistic_below(z);
                    double dz = side * dscore * c.share * below * (1 - below);
                    dshare += side * dscore * below;
                    dmean -= dz / c.scale;
                    dscale -= dz * z / c.scale;
                }
            }
            float *d = a->dparameters + sample * 3 * count + k;
            d[0] = (float)(dmean * c.advance);
            d[count] = (float)(dscale * c.spread);
            d[2 * count] = (float)(c.share * (dshare - mean_dshare));
            if (a->dstate) a->dstate[sample * count + k] = (float)dmean;
        }
    }
}
