/* Plain twins: normalization, softmax, losses and updates. */

/* Where value number i of a channel is. */
static size_t member(const struct nnk_batch_norm *a, size_t channel, size_t i) {
    return (i / a->inner * a->channels + channel) * a->inner + i % a->inner;
}

static void batch_norm_statistics(const void *arguments) {
    const struct nnk_batch_norm *a = arguments;
    size_t count = a->outer * a->inner;
    for (size_t c = 0; c < a->channels; c++) {
        double sum = 0, squares = 0;
        for (size_t i = 0; i < count; i++) sum += a->x[member(a, c, i)];
        for (size_t i = 0; i < count; i++) squares += pow(a->x[member(a, c, i)] - sum / count, 2);
        a->batch_mean[c] = (float)(sum / count);
        a->batch_variance[c] = (float)(squares / count);
    }
}

static double std(const struct nnk_batch_norm *a, size_t c) {
    return sqrt(a->variance[c] + a->epsilon);
}

static double normalized(const struct nnk_batch_norm *a, size_t c, size_t i) {
    return ((double)a->x[member(a, c, i)] - a->mean[c]) / std(a, c);
}

static void batch_norm_forward(const void *arguments) {
    const struct nnk_batch_norm *a = arguments;
    clear_mask(a->mask, a->outer, a->channels);
    for (size_t c = 0; c < a->channels; c++) {
        for (size_t i = 0; i < a->outer * a->inner; i++) {
            size_t at = member(a, c, i);
            double z = a->gamma[c] * normalized(a, c, i) + a->beta[c];
            if (a->residual) z += a->residual[at];
            mark_slope(a->mask, a->channels, at, unary_slope(a->kind, z, 1));
            a->out[at] = (float)(a->activated ? unary_value(a->kind, z, 1) : z);
        }
    }
}

/* The derivative in front of the activation. */
static double unactivated(const struct nnk_batch_norm *a, size_t c, size_t i) {
    double dy = a->dy[member(a, c, i)];
    if (a->mask) return mask_bit(a->mask, a->channels, member(a, c, i)) ? dy : 0;
    if (!a->activated) return dy;
    return dy * unary_slope(a->kind, a->gamma[c] * normalized(a, c, i) + a->beta[c], 1);
}

static void batch_norm_backward(const void *arguments) {
    const struct nnk_batch_norm *a = arguments;
    size_t count = a->outer * a->inner;
    for (size_t c = 0; c < a->channels; c++) {
        double dbeta = 0, dgamma = 0;
        for (size_t i = 0; i < count; i++) {
            dbeta += unactivated(a, c, i);
            dgamma += unactivated(a, c, i) * normalized(a, c, i);
        }
        if (a->dbeta) a->dbeta[c] = (float)dbeta;
        if (a->dgamma) a->dgamma[c] = (float)dgamma;
        for (size_t i = 0; i < count; i++) {
            double dz = unactivated(a, c, i);
            double du = dz - (dbeta + normalized(a, c, i) * dgamma) / count;
            if (a->dresidual) a->dresidual[member(a, c, i)] = (float)dz;
            if (a->out) a->out[member(a, c, i)] = (float)(du * a->gamma[c] / std(a, c));
        }
    }
}

static void batch_norm_frozen_derivative(const void *arguments) {
    const struct nnk_batch_norm *a = arguments;
    for (size_t c = 0; c < a->channels; c++) {
        for (size_t i = 0; i < a->outer * a->inner; i++) {
            double dz = unactivated(a, c, i);
            if (a->dresidual) a->dresidual[member(a, c, i)] = (float)dz;
            if (a->out) a->out[member(a, c, i)] = (float)(dz / std(a, c) * a->gamma[c]);
        }
    }
}

static void batch_norm_fold(const void *arguments) {
    const struct nnk_batch_norm *a = arguments;
    for (size_t c = 0; c < a->channels; c++) {
        double at_zero = (a->bias ? (double)a->bias[c] : 0) - a->mean[c];
        a->scale[c] = (float)(a->gamma[c] / std(a, c));
        a->shift[c] = (float)(a->gamma[c] * at_zero / std(a, c) + a->beta[c]);
    }
}

/* ln softmax(x)[i] = x[i] - top - log_sum. The two are kept apart since top may be 1e30. */
struct normalizer {
    double top, log_sum;
};

static struct normalizer normalizer(const float *x, size_t width) {
    double top = -INFINITY, sum = 0;
    for (size_t i = 0; i < width; i++) top = fmax(top, x[i]);
    for (size_t i = 0; i < width; i++) sum += exp(x[i] - top);
    return (struct normalizer){top, log(sum)};
}

static void softmax_forward(const void *arguments) {
    const struct nnk_rows *a = arguments;
    for (size_t first = 0; first < a->rows * a->width; first += a->width) {
        struct normalizer n = normalizer(a->x + first, a->width);
        for (size_t i = first; i < first + a->width; i++)
            a->out[i] = (float)exp(a->x[i] - n.top - n.log_sum);
    }
}

static void softmax_derivative(const void *arguments) {
    const struct nnk_rows *a = arguments;
    for (size_t first = 0; first < a->rows * a->width; first += a->width) {
        double mean = 0;
        for (size_t i = first; i < first + a->width; i++) mean += (double)a->x[i] * a->dy[i];
        for (size_t i = first; i < first + a->width; i++)
            a->out[i] = (float)(a->x[i] * (a->dy[i] - mean));
    }
}

static double class_weight(const struct nnk_loss *a, size_t i) {
    return a->class_weights ? a->class_weights[i % a->width] : 1;
}

static double smoothed(const struct nnk_loss *a, size_t i, size_t classes) {
    return (1.0 - a->smoothing) * a->t[i] + (double)a->smoothing / classes;
}

static void sample_means(const struct nnk_loss *a, double (*term)(double x, double t)) {
    size_t size = a->rows * a->width;
    for (size_t sample = 0; sample < a->samples; sample++) {
        double sum = 0;
        for (size_t i = sample * size; i < (sample + 1) * size; i++)
            sum += class_weight(a, i) * term(a->x[i], smoothed(a, i, 2));
        a->out[sample] = (float)(sum / size);
    }
}

static double squared_error(double x, double t) { return (x - t) * (x - t); }
static double entropy(double x, double t) { return fmax(x, 0) - x * t + log1p(exp(-fabs(x))); }

static void mse_forward(const void *a) { sample_means(a, squared_error); }
static void cross_sigmoid_forward(const void *a) { sample_means(a, entropy); }

static void mse_derivative(const void *arguments) {
    const struct nnk_loss *a = arguments;
    for (size_t i = 0; i < a->samples * a->rows * a->width; i++)
        a->out[i] = (float)(2 * ((double)a->x[i] - a->t[i]) / (a->rows * a->width));
}

static void cross_sigmoid_derivative(const void *arguments) {
    const struct nnk_loss *a = arguments;
    for (size_t i = 0; i < a->samples * a->rows * a->width; i++) {
        double slope = class_weight(a, i) * (sigmoid(a->x[i]) - smoothed(a, i, 2));
        a->out[i] = (float)(slope / (a->rows * a->width));
    }
}

static double class_target(const struct nnk_loss *a, size_t i) {
    return class_weight(a, i) * smoothed(a, i, a->width);
}

static void cross_softmax_forward(const void *arguments) {
    const struct nnk_loss *a = arguments;
    for (size_t sample = 0, first = 0; sample < a->samples; sample++) {
        double sum = 0;
        for (size_t row = 0; row < a->rows; row++, first += a->width) {
            struct normalizer n = normalizer(a->x + first, a->width);
            for (size_t i = first; i < first + a->width; i++) {
                double t = class_target(a, i);
                sum += t * (n.log_sum + (t != 0 ? n.top - a->x[i] : 0));
            }
        }
        a->out[sample] = (float)sum;
    }
}

static void cross_softmax_derivative(const void *arguments) {
    const struct nnk_loss *a = arguments;
    for (size_t first = 0; first < a->samples * a->rows * a->width; first += a->width) {
        struct normalizer n = normalizer(a->x + first, a->width);
        double mass = 0;
        for (size_t i = first; i < first + a->width; i++) mass += class_target(a, i);
        for (size_t i = first; i < first + a->width; i++)
            a->out[i] = (float)(exp(a->x[i] - n.top - n.log_sum) * mass - class_target(a, i));
    }
}

static void kld_forward(const void *arguments) {
    const struct nnk_loss *a = arguments;
    size_t size = a->rows * a->width;
    for (size_t sample = 0; sample < a->samples; sample++) {
        double sum = 0;
        for (size_t i = sample * size; i < (sample + 1) * size; i++) {
            double x = a->x[i], t = a->t[i];
            if (!isfinite(x) || x < 0 || t > 1) sum = NAN;
            if (t != 0) sum += t * (log(t) - log(x + 1e-20));
        }
        a->out[sample] = (float)sum;
    }
}

static void kld_derivative(const void *arguments) {
    const struct nnk_loss *a = arguments;
    for (size_t i = 0; i < a->samples * a->rows * a->width; i++)
        a->out[i] = (float)(-a->t[i] / (a->x[i] + 1e-20));
}

static void momentum_update(const void *arguments) {
    const struct nnk_momentum *a = arguments;
    for (size_t i = 0; i < a->count; i++) {
        a->velocity[i] = (float)((double)a->momentum * a->velocity[i] + a->grad[i]);
        a->weight[i] = (float)(a->weight[i] - (double)a->rate * a->velocity[i]);
    }
}

static void adam_update(const void *arguments) {
    const struct nnk_adam *a = arguments;
    for (size_t i = 0; i < a->count; i++) {
        double g = a->grad[i];
        a->m[i] = (float)(a->beta1 * a->m[i] + (1 - a->beta1) * g);
        a->v[i] = (float)(a->beta2 * a->v[i] + (1 - a->beta2) * g * g);
        double direction = a->m[i] / (sqrt(a->v[i]) + a->epsilon);
        a->weight[i] = (float)(a->weight[i] - a->step_size * direction);
    }
}
