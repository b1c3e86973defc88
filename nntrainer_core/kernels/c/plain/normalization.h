/* Plain twins: layer, group and RMS normalization. A set is numbered outer * middle + middle. */

static size_t norm_value_at(const struct nnk_normalization *a, size_t set, size_t i) {
    size_t run = set / a->middle * a->runs + i / a->width;
    return (run * a->middle + set % a->middle) * a->width + i % a->width;
}

static size_t norm_weight_at(const struct nnk_normalization *a, size_t set, size_t i) {
    size_t run = set / a->middle % a->groups * a->runs + i / a->width;
    return run * a->weight_width + i % a->weight_width;
}

struct norm_statistics {
    double mean, deviation;
};

static struct norm_statistics norm_statistics(const struct nnk_normalization *a, size_t set) {
    size_t count = a->runs * a->width;
    double sum = 0, squares = 0;
    for (size_t i = 0; a->centred && i < count; i++) sum += a->x[norm_value_at(a, set, i)];
    double mean = sum / count;
    for (size_t i = 0; i < count; i++) squares += pow(a->x[norm_value_at(a, set, i)] - mean, 2);
    return (struct norm_statistics){mean, sqrt(squares / count + a->epsilon)};
}

static void normalization_forward(const void *arguments) {
    const struct nnk_normalization *a = arguments;
    for (size_t set = 0; set < a->outer * a->middle; set++) {
        struct norm_statistics s = norm_statistics(a, set);
        for (size_t i = 0; i < a->runs * a->width; i++) {
            size_t at = norm_value_at(a, set, i), weight = norm_weight_at(a, set, i);
            double y = a->gamma[weight] * (a->x[at] - s.mean) / s.deviation;
            a->out[at] = (float)(y + (a->beta ? a->beta[weight] : 0));
        }
    }
}

static void normalization_backward(const void *arguments) {
    const struct nnk_normalization *a = arguments;
    size_t count = a->runs * a->width, weights = a->groups * a->runs * a->weight_width;
    if (a->dgamma) memset(a->dgamma, 0, weights * sizeof(float));
    if (a->dbeta) memset(a->dbeta, 0, weights * sizeof(float));
    for (size_t set = 0; set < a->outer * a->middle; set++) {
        struct norm_statistics s = norm_statistics(a, set);
        double mean = 0, along = 0, products = 0, sum = 0;
        for (size_t i = 0; i < count; i++) {
            size_t at = norm_value_at(a, set, i), weight = norm_weight_at(a, set, i);
            double n = (a->x[at] - s.mean) / s.deviation, dy = a->dy[at];
            if (a->centred) mean += dy * a->gamma[weight] / count;
            along += dy * a->gamma[weight] * n / count;
            products += dy * n;
            sum += dy;
            if (i + 1 < count && norm_weight_at(a, set, i + 1) == weight) continue;
            if (a->dgamma) a->dgamma[weight] += (float)products;
            if (a->dbeta) a->dbeta[weight] += (float)sum;
            products = sum = 0;
        }
        for (size_t i = 0; a->out && i < count; i++) {
            size_t at = norm_value_at(a, set, i);
            double n = (a->x[at] - s.mean) / s.deviation;
            double g = (double)a->dy[at] * a->gamma[norm_weight_at(a, set, i)];
            a->out[at] = (float)((g - mean - n * along) / s.deviation);
        }
    }
}
