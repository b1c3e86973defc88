/* The functions of unary.h on whole arrays, and the softmax. */

INLINE void activate_each(enum nnk_activation_kind kind, struct nnk_activation a, size_t begin,
                          size_t end) {
    for (size_t i = begin; i < end; i += LANES) {
        floats x = load_up_to(a.x + i, end - i);
        store_up_to(a.out + i, unary_value(kind, x, a.exponent), end - i);
    }
}

/* Relu is cheaper than choosing among the kinds, so it has a loop of its own. */
static void activate_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_activation *a = arguments;
    if (a->kind == NNK_RELU)
        activate_each(NNK_RELU, *a, begin, end);
    else
        activate_each(a->kind, *a, begin, end);
}

static void activation_forward(const void *arguments) {
    const struct nnk_activation *a = arguments;
    nnk_parallel_for(activate_range, a, a->count, a->kind == NNK_RELU ? 1 : 4, a->threads);
}

INLINE void chain_each(enum nnk_activation_kind kind, struct nnk_activation a, size_t begin,
                       size_t end) {
    for (size_t i = begin; i < end; i += LANES) {
        floats v = load_up_to(a.x + i, end - i), dy = load_up_to(a.dy + i, end - i);
        store_up_to(a.out + i, unary_chain(kind, v, dy, a.exponent), end - i);
    }
}

static void chain_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_activation *a = arguments;
    if (a->kind == NNK_RELU)
        chain_each(NNK_RELU, *a, begin, end);
    else
        chain_each(a->kind, *a, begin, end);
}

static void activation_derivative(const void *arguments) {
    const struct nnk_activation *a = arguments;
    nnk_parallel_for(chain_range, a, a->count, a->kind <= NNK_TANH ? 1 : 4, a->threads);
}

static void clamp_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_clamp c = *(const struct nnk_clamp *)arguments;
    for (size_t i = begin; i < end; i += LANES)
        store_up_to(c.out + i, within(load_up_to(c.x + i, end - i), c.low, c.high), end - i);
}

static void clamp_forward(const void *arguments) {
    const struct nnk_clamp *c = arguments;
    nnk_parallel_for(clamp_range, c, c->count, 1, c->threads);
}

static void clamp_chain_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_clamp c = *(const struct nnk_clamp *)arguments;
    for (size_t i = begin; i < end; i += LANES) {
        floats y = load_up_to(c.x + i, end - i), dy = load_up_to(c.dy + i, end - i);
        store_up_to(c.out + i, keep(~((y <= c.low) | (y >= c.high)), dy), end - i);
    }
}

static void clamp_derivative(const void *arguments) {
    const struct nnk_clamp *c = arguments;
    nnk_parallel_for(clamp_chain_range, c, c->count, 1, c->threads);
}

/* Returns the sum of e^(x - shift) over a row, and stores the terms unless out is NULL. */
static double exponentiate_row(const float *x, size_t width, float shift, float *out) {
    struct total sum = {0};
    for (size_t i = 0; i < width; i += LANES) {
        floats e = exponential(pad(load_up_to(x + i, width - i) - shift, width - i, -INFINITY));
        if (out) store_up_to(out + i, e, width - i);
        total_add(&sum, e);
    }
    return total_value(&sum);
}

static void softmax_rows(const void *arguments, size_t begin, size_t end) {
    const struct nnk_rows *a = arguments;
    for (size_t row = begin; row < end; row++) {
        const float *x = a->x + row * a->width;
        float *out = a->out + row * a->width;
        double sum = exponentiate_row(x, a->width, largest(x, a->width, 1), out);
        scale_range(&(struct nnk_elementwise){.x = out, .out = out, .alpha = (float)(1 / sum)}, 0,
                    a->width);
    }
}

static void softmax_forward(const void *arguments) {
    const struct nnk_rows *a = arguments;
    nnk_parallel_for(softmax_rows, a, a->rows, 6 * a->width, a->threads);
}

/* dx = y (dy - sum(y dy)) */
static void softmax_derivative_rows(const void *arguments, size_t begin, size_t end) {
    const struct nnk_rows a = *(const struct nnk_rows *)arguments;
    for (size_t row = begin; row < end; row++) {
        size_t first = row * a.width, last = first + a.width;
        struct total products = {0};
        for (size_t i = first; i < last; i += LANES)
            total_add(&products, load_up_to(a.x + i, last - i) * load_up_to(a.dy + i, last - i));
        float mean = (float)total_value(&products);
        for (size_t i = first; i < last; i += LANES) {
            floats y = load_up_to(a.x + i, last - i), dy = load_up_to(a.dy + i, last - i);
            store_up_to(a.out + i, y * (dy - mean), last - i);
        }
    }
}

static void softmax_derivative(const void *arguments) {
    const struct nnk_rows *a = arguments;
    nnk_parallel_for(softmax_derivative_rows, a, a->rows, 2 * a->width, a->threads);
}
