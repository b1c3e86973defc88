/* Losses: one value for each sample, and the derivative of that value. */

/* The losses that are a mean, over the sample, of a function of one x and one t. */
INLINE void mean_loss(const struct nnk_loss *arguments, size_t begin, size_t end,
                      floats (*term)(floats x, floats t)) {
    const struct nnk_loss a = *arguments;
    size_t size = a.rows * a.width;
    for (size_t sample = begin; sample < end; sample++) {
        struct total sum = {0};
        for (size_t i = sample * size, last = i + size; i < last; i += LANES) {
            floats x = load_up_to(a.x + i, last - i), t = load_up_to(a.t + i, last - i);
            total_add(&sum, pad(term(x, t), last - i, 0));
        }
        a.out[sample] = (float)(total_value(&sum) / size);
    }
}

INLINE void mean_loss_derivative(const struct nnk_loss *arguments, size_t begin, size_t end,
                                 floats (*slope)(floats x, floats t)) {
    const struct nnk_loss a = *arguments;
    size_t size = a.rows * a.width;
    float weight = (float)(1.0 / size);
    for (size_t i = begin * size, last = end * size; i < last; i += LANES) {
        floats x = load_up_to(a.x + i, last - i), t = load_up_to(a.t + i, last - i);
        store_up_to(a.out + i, weight * slope(x, t), last - i);
    }
}

static void for_samples(nnk_body body, const struct nnk_loss *a, size_t cost) {
    nnk_parallel_for(body, a, a->samples, cost * a->rows * a->width, a->threads);
}

static inline floats squared_error(floats x, floats t) { return (x - t) * (x - t); }
static inline floats squared_error_slope(floats x, floats t) { return 2.0f * (x - t); }

static void mse_samples(const void *a, size_t begin, size_t end) {
    mean_loss(a, begin, end, squared_error);
}

static void mse_derivative_samples(const void *a, size_t begin, size_t end) {
    mean_loss_derivative(a, begin, end, squared_error_slope);
}

static void mse_forward(const void *a) { for_samples(mse_samples, a, 1); }
static void mse_derivative(const void *a) { for_samples(mse_derivative_samples, a, 1); }

/* max(x, 0) - x t + ln(1 + e^-|x|), in which nothing can overflow. */
static inline floats sigmoid_entropy(floats x, floats t) {
    return x * (keep(x > 0.0f, splat(1)) - t) + log_one_plus(exponential(-magnitude(x)));
}

static inline floats sigmoid_entropy_slope(floats x, floats t) { return sigmoid(x) - t; }

static void cross_sigmoid_samples(const void *a, size_t begin, size_t end) {
    mean_loss(a, begin, end, sigmoid_entropy);
}

static void cross_sigmoid_derivative_samples(const void *a, size_t begin, size_t end) {
    mean_loss_derivative(a, begin, end, sigmoid_entropy_slope);
}

static void cross_sigmoid_forward(const void *a) { for_samples(cross_sigmoid_samples, a, 6); }

static void cross_sigmoid_derivative(const void *a) {
    for_samples(cross_sigmoid_derivative_samples, a, 4);
}

/* -sum(t ln softmax(x)) = sum(t (top - x)) + sum(t) ln sum(e^(x - top)) */
static double softmax_entropy(const float *x, const float *t, size_t width) {
    float top = largest(x, width, 1);
    struct total gaps = {0}, mass = {0};
    for (size_t i = 0; i < width; i += LANES) {
        floats target = load_up_to(t + i, width - i);
        /* A class that is masked with -inf, and is not the label, must not give 0 * inf. */
        total_add(&gaps, keep(target != 0.0f, target * (top - load_up_to(x + i, width - i))));
        total_add(&mass, target);
    }
    return total_value(&gaps) + total_value(&mass) * log(exponentiate_row(x, width, top, NULL));
}

static void cross_softmax_samples(const void *arguments, size_t begin, size_t end) {
    const struct nnk_loss *a = arguments;
    for (size_t sample = begin; sample < end; sample++) {
        double sum = 0;
        for (size_t row = sample * a->rows; row < (sample + 1) * a->rows; row++)
            sum += softmax_entropy(a->x + row * a->width, a->t + row * a->width, a->width);
        a->out[sample] = (float)sum;
    }
}

/* dx = softmax(x) sum(t) - t */
static void cross_softmax_derivative_samples(const void *arguments, size_t begin, size_t end) {
    const struct nnk_loss *a = arguments;
    for (size_t row = begin * a->rows; row < end * a->rows; row++) {
        const float *x = a->x + row * a->width, *t = a->t + row * a->width;
        float *out = a->out + row * a->width;
        double sum = exponentiate_row(x, a->width, largest(x, a->width, 1), out);
        float gain = (float)(moments_about(t, a->width, 0).first / sum);
        combine_range(&(struct nnk_elementwise){.x = out, .y = t, .out = out, .alpha = gain,
                                                .beta = -1}, 0, a->width);
    }
}

static void cross_softmax_forward(const void *a) { for_samples(cross_softmax_samples, a, 8); }

static void cross_softmax_derivative(const void *a) {
    for_samples(cross_softmax_derivative_samples, a, 8);
}
