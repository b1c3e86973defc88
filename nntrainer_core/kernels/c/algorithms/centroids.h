/* Euclidean lengths of feature vectors, and the nearest-centroid classifier. */

/* The length of x - from, or of x if `from` is NULL. */
INLINE double euclidean_length(const float *x, const float *from, size_t width) {
    struct total squares = {.recent = splat(0)};
    for (size_t i = 0; i < width; i += LANES) {
        floats v = load_up_to(x + i, width - i);
        if (from) v -= load_up_to(from + i, width - i);
        total_add(&squares, v * v);
    }
    return sqrt(total_value(&squares));
}

static void l2_normalize_rows(const void *arguments, size_t begin, size_t end) {
    const struct nnk_rows a = *(const struct nnk_rows *)arguments;
    for (size_t row = begin; row < end; row++) {
        double divisor = euclidean_length(a.x + row * a.width, NULL, a.width) + a.factor;
        struct nnk_elementwise scaling = {.x = a.x, .out = a.out,
                                          .alpha = divisor == 0 ? 0 : (float)(1 / divisor)};
        scale_range(&scaling, row * a.width, (row + 1) * a.width);
    }
}

static void l2_normalize(const void *arguments) {
    const struct nnk_rows *a = arguments;
    nnk_parallel_for(l2_normalize_rows, a, a->rows, 2 * a->width, a->threads);
}

/* One thread: samples join in order, and scoring them is `classes` times the work. */
static void centroid_update(const void *arguments) {
    const struct nnk_centroids a = *(const struct nnk_centroids *)arguments;
    for (size_t sample = 0; sample < a.samples; sample++) {
        const float *label = a.labels + sample * a.classes, *x = a.x + sample * a.width;
        size_t best = 0;
        for (size_t k = 1; k < a.classes; k++) best = label[k] > label[best] ? k : best;
        float *mean = a.means + best * a.width, share = 1 / ++a.counts[best];
        for (size_t i = 0; i < a.width; i += LANES) {
            floats old = load_up_to(mean + i, a.width - i);
            floats away = load_up_to(x + i, a.width - i) - old;
            store_up_to(mean + i, multiply_add(away, splat(share), old), a.width - i);
        }
    }
}

static void centroid_score_pairs(const void *arguments, size_t begin, size_t end) {
    const struct nnk_centroids a = *(const struct nnk_centroids *)arguments;
    for (size_t pair = begin; pair < end; pair++) {
        size_t k = pair % a.classes;
        const float *x = a.x + pair / a.classes * a.width, *mean = a.means + k * a.width;
        a.out[pair] = a.counts[k] == 0 ? -__FLT_MAX__ : (float)-euclidean_length(x, mean, a.width);
    }
}

static void centroid_scores(const void *arguments) {
    const struct nnk_centroids *a = arguments;
    nnk_parallel_for(centroid_score_pairs, a, a->samples * a->classes, a->width, a->threads);
}
