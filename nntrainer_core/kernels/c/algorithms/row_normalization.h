/* The usual case of normalization.h: each row is a set, and has a weight for every column.
 *
 * A row is short, so its sums are bound by their latency and need several chains, and the next row
 * is fetched meanwhile. */

enum { ROW_CHAINS = 4 };

/* Each chain is a float, so its terms are limited. */
INLINE bool normalizes_rows(const struct nnk_normalization *a) {
    return a->runs == 1 && a->groups == 1 && a->width > 1 && a->weight_width == a->width &&
           a->width <= ROW_CHAINS * FLOAT_TERMS * LANES;
}

INLINE floats row_mean_power(const float *x, size_t width, floats shift, int power) {
    floats sums[ROW_CHAINS] = {0};
    size_t j = 0;
    for (; j + ROW_CHAINS * LANES <= width; j += ROW_CHAINS * LANES) {
        UNROLL for (size_t i = 0; i < ROW_CHAINS; i++) {
            floats d = load(x + j + i * LANES) - shift;
            sums[i] = power == 2 ? multiply_add(d, d, sums[i]) : sums[i] + d;
        }
    }
    for (; j < width; j += LANES) {
        floats d = pad(load_up_to(x + j, width - j) - shift, width - j, 0);
        sums[0] = power == 2 ? multiply_add(d, d, sums[0]) : sums[0] + d;
    }
    return splat((float)(sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3])) / (double)width));
}

struct row_statistics {
    floats mean, gain;
};

INLINE struct row_statistics measured_row(const struct nnk_normalization *a, const float *x) {
    /* Summing about the first value makes the mean of a constant row exact. */
    floats mean = a->centred ? *x + row_mean_power(x, a->width, splat(*x), 1) : splat(0);
    floats variance = row_mean_power(x, a->width, mean, 2);
    return (struct row_statistics){mean, 1.0f / square_root(variance + a->epsilon)};
}

static void normalize_rows(const void *arguments, size_t begin, size_t end) {
    const struct nnk_normalization a = *(const struct nnk_normalization *)arguments;
    for (size_t row = begin; row < end; row++) {
        const float *x = a.x + row * a.width;
        float *out = a.out + row * a.width;
        size_t next = row + 1 < end ? a.width : 0;
        const struct row_statistics s = measured_row(&a, x);
        for (size_t j = 0; j < a.width; j += LANES) {
            size_t n = a.width - j;
            __builtin_prefetch(x + next + j);
            __builtin_prefetch(out + next + j, 1);
            floats y = (load_up_to(x + j, n) - s.mean) * s.gain * load_up_to(a.gamma + j, n);
            store_up_to(out + j, a.beta ? y + load_up_to(a.beta + j, n) : y, n);
        }
    }
}

/* Adds to the sums of the two gradients, which are padded to whole vectors, and writes
 * dx = gain (g - mean(g) - n mean(g n)), where g = gamma dy and n is x normalized. */
static void normalize_rows_backward(const struct nnk_normalization a, struct range rows,
                                    float *dgamma, float *dbeta) {
    for (size_t row = rows.begin; row < rows.end; row++) {
        const float *x = a.x + row * a.width, *dy = a.dy + row * a.width;
        size_t next = row + 1 < rows.end ? a.width : 0;
        const struct row_statistics s = measured_row(&a, x);
        struct total sum = {0}, products = {0};
        for (size_t j = 0; j < a.width; j += LANES) {
            size_t left = a.width - j;
            __builtin_prefetch(x + next + j);
            floats n = pad((load_up_to(x + j, left) - s.mean) * s.gain, left, 0);
            floats d = load_up_to(dy + j, left);
            store(dgamma + j, multiply_add(d, n, load(dgamma + j)));
            store(dbeta + j, load(dbeta + j) + d);
            floats g = a.out ? d * load_up_to(a.gamma + j, left) : d;
            total_add(&sum, g);
            total_add(&products, g * n);
        }
        if (!a.out) continue;
        float *dx = a.out + row * a.width;
        float mean = a.centred ? (float)(total_value(&sum) / (double)a.width) : 0;
        float along = (float)(total_value(&products) / (double)a.width);
        for (size_t j = 0; j < a.width; j += LANES) {
            size_t left = a.width - j;
            __builtin_prefetch(dy + next + j);
            __builtin_prefetch(dx + next + j, 1);
            floats g = load_up_to(dy + j, left) * load_up_to(a.gamma + j, left);
            floats n = (load_up_to(x + j, left) - s.mean) * s.gain;
            store_up_to(dx + j, (g - mean - n * along) * s.gain, left);
        }
    }
}
