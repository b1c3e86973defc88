/* Plain twins: lengths of feature vectors, and the nearest-centroid classifier. */

static void l2_normalize(const void *arguments) {
    const struct nnk_rows *a = arguments;
    for (size_t first = 0; first < a->rows * a->width; first += a->width) {
        double squares = 0;
        for (size_t i = first; i < first + a->width; i++) squares += (double)a->x[i] * a->x[i];
        double divisor = sqrt(squares) + a->factor;
        for (size_t i = first; i < first + a->width; i++)
            a->out[i] = divisor == 0 ? 0 : (float)(a->x[i] / divisor);
    }
}

static void centroid_update(const void *arguments) {
    const struct nnk_centroids *a = arguments;
    for (size_t sample = 0; sample < a->samples; sample++) {
        const float *label = a->labels + sample * a->classes;
        size_t best = 0;
        for (size_t k = 0; k < a->classes; k++)
            if (label[k] > label[best]) best = k;
        double seen = a->counts[best]++;
        for (size_t i = 0; i < a->width; i++) {
            float *mean = &a->means[best * a->width + i];
            *mean = (float)((*mean * seen + a->x[sample * a->width + i]) / (seen + 1));
        }
    }
}

static void centroid_scores(const void *arguments) {
    const struct nnk_centroids *a = arguments;
    for (size_t sample = 0; sample < a->samples; sample++) {
        for (size_t k = 0; k < a->classes; k++) {
            double squares = 0;
            for (size_t i = 0; i < a->width; i++)
                squares += pow((double)a->x[sample * a->width + i] - a->means[k * a->width + i], 2);
            a->out[sample * a->classes + k] = a->counts[k] ? (float)-sqrt(squares) : -__FLT_MAX__;
        }
    }
}
