/* Losses: one value for each sample, and the derivative of that value. */

INLINE floats smoothed(const struct nnk_loss *a, floats t, size_t classes) {
    return multiply_add(t, splat(1 - a->smoothing), splat(a->smoothing / (float)classes));
}

INLINE floats weighted(const struct nnk_loss *a, floats v, size_t column) {
    return a->class_weights ? v * load_up_to(a->class_weights + column, a->width - column) : v;
}

/* The losses that add up a function of one x and one t over the sample, and divide by `divisor`.
 * Without class weights, rows need not be told apart, and short ones share a vector. */
INLINE void summed_loss(const struct nnk_loss *arguments, size_t begin, size_t end, size_t divisor,
                        floats (*term)(floats x, floats t)) {
    const struct nnk_loss a = *arguments;
    size_t size = a.rows * a.width, span = a.class_weights ? a.width : size;
    for (size_t sample = begin; sample < end; sample++) {
        struct total sum = {0};
        for (size_t first = sample * size; first < (sample + 1) * size; first += span)
            for (size_t i = 0; i < span; i += LANES) {
                floats x = load_up_to(a.x + first + i, span - i);
                floats t = smoothed(&a, load_up_to(a.t + first + i, span - i), 2);
                total_add(&sum, pad(weighted(&a, term(x, t), i), span - i, 0));
            }
        a.out[sample] = (float)(total_value(&sum) / divisor);
    }
}

INLINE void summed_loss_derivative(const struct nnk_loss *arguments, size_t begin, size_t end,
                                   size_t divisor, floats (*slope)(floats x, floats t)) {
    const struct nnk_loss a = *arguments;
    size_t size = a.rows * a.width, span = a.class_weights ? a.width : (end - begin) * size;
    float factor = (float)(1.0 / divisor);
    for (size_t first = begin * size; first < end * size; first += span)
        for (size_t i = 0; i < span; i += LANES) {
            floats x = load_up_to(a.x + first + i, span - i);
            floats t = smoothed(&a, load_up_to(a.t + first + i, span - i), 2);
            store_up_to(a.out + first + i, factor * weighted(&a, slope(x, t), i), span - i);
        }
}

INLINE size_t values_per_sample(const struct nnk_loss *a) { return a->rows * a->width; }

static void for_samples(nnk_body body, const struct nnk_loss *a, size_t cost) {
    nnk_parallel_for(body, a, a->samples, cost * a->rows * a->width, a->threads);
}

static inline floats squared_error(floats x, floats t) { return (x - t) * (x - t); }
static inline floats squared_error_slope(floats x, floats t) { return 2.0f * (x - t); }

static void mse_samples(const void *a, size_t begin, size_t end) {
    summed_loss(a, begin, end, values_per_sample(a), squared_error);
}

static void mse_derivative_samples(const void *a, size_t begin, size_t end) {
    summed_loss_derivative(a, begin, end, values_per_sample(a), squared_error_slope);
}

static void mse_forward(const void *a) { for_samples(mse_samples, a, 1); }
static void mse_derivative(const void *a) { for_samples(mse_derivative_samples, a, 1); }

/* max(x, 0) - x t + ln(1 + e^-|x|), in which nothing can overflow. */
static inline floats sigmoid_entropy(floats x, floats t) {
    return x * (keep(x > 0.0f, splat(1)) - t) + log_one_plus(exponential(-magnitude(x)));
}

static inline floats sigmoid_entropy_slope(floats x, floats t) { return sigmoid(x) - t; }

static void cross_sigmoid_samples(const void *a, size_t begin, size_t end) {
    summed_loss(a, begin, end, values_per_sample(a), sigmoid_entropy);
}

static void cross_sigmoid_derivative_samples(const void *a, size_t begin, size_t end) {
    summed_loss_derivative(a, begin, end, values_per_sample(a), sigmoid_entropy_slope);
}

static void cross_sigmoid_forward(const void *a) { for_samples(cross_sigmoid_samples, a, 6); }

static void cross_sigmoid_derivative(const void *a) {
    for_samples(cross_sigmoid_derivative_samples, a, 4);
}

/* Labels from `column` on, smoothed and weighted; 0 past the end of the row. */
INLINE floats class_targets(const struct nnk_loss *a, const float *t, size_t column) {
    floats target = smoothed(a, load_up_to(t + column, a->width - column), a->width);
    return pad(weighted(a, target, column), a->width - column, 0);
}

/* -sum(t ln softmax(x)) = sum(t (top - x)) + sum(t) ln sum(e^(x - top)) */
static double softmax_entropy(const struct nnk_loss *a, const float *x, const float *t) {
    size_t width = a->width;
    float top = largest(x, width, 1);
    struct total gaps = {0}, mass = {0};
    for (size_t i = 0; i < width; i += LANES) {
        floats target = class_targets(a, t, i);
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
            sum += softmax_entropy(a, a->x + row * a->width, a->t + row * a->width);
        a->out[sample] = (float)sum;
    }
}

/* dx = softmax(x) sum(t) - t */
static void cross_softmax_derivative_samples(const void *arguments, size_t begin, size_t end) {
    const struct nnk_loss a = *(const struct nnk_loss *)arguments;
    for (size_t row = begin * a.rows; row < end * a.rows; row++) {
        const float *x = a.x + row * a.width, *t = a.t + row * a.width;
        float *out = a.out + row * a.width;
        double sum = exponentiate_row(x, a.width, largest(x, a.width, 1), out);
        struct total mass = {0};
        for (size_t i = 0; i < a.width; i += LANES) total_add(&mass, class_targets(&a, t, i));
        floats gain = splat((float)(total_value(&mass) / sum));
        for (size_t i = 0; i < a.width; i += LANES) {
            floats power = load_up_to(out + i, a.width - i);
            store_up_to(out + i, multiply_add(gain, power, -class_targets(&a, t, i)), a.width - i);
        }
    }
}

static void cross_softmax_forward(const void *a) { for_samples(cross_softmax_samples, a, 8); }

static void cross_softmax_derivative(const void *a) {
    for_samples(cross_softmax_derivative_samples, a, 8);
}

/* `logarithm` takes only positive, finite numbers, so what is no probability is made NaN here. */
static inline floats divergence(floats x, floats t) {
    ints valid = (x >= 0.0f) & (x < INFINITY) & (t >= 0.0f) & (t <= 1.0f);
    return choose(valid, keep(t > 0.0f, t * logarithm(t / (x + 1e-20f))), splat(NAN));
}

static inline floats divergence_slope(floats x, floats t) { return -t / (x + 1e-20f); }

static void kld_samples(const void *a, size_t begin, size_t end) {
    summed_loss(a, begin, end, 1, divergence);
}

static void kld_derivative_samples(const void *a, size_t begin, size_t end) {
    summed_loss_derivative(a, begin, end, 1, divergence_slope);
}

static void kld_forward(const void *a) { for_samples(kld_samples, a, 6); }
static void kld_derivative(const void *a) { for_samples(kld_derivative_samples, a, 2); }
