/* Plain twins: arithmetic on arrays and matrices. */

static void copy(const void *arguments) {
    const struct nnk_copy *a = arguments;
    for (size_t i = 0; i < a->bytes; i++) ((char *)a->out)[i] = ((const char *)a->x)[i];
}

static void fill(const void *arguments) {
    const struct nnk_elementwise *a = arguments;
    for (size_t i = 0; i < a->count; i++) a->out[i] = a->alpha;
}

static void scale(const void *arguments) {
    const struct nnk_elementwise *a = arguments;
    for (size_t i = 0; i < a->count; i++) a->out[i] = a->alpha * a->x[i];
}

static void combine(const void *arguments) {
    const struct nnk_elementwise *a = arguments;
    for (size_t i = 0; i < a->count; i++)
        a->out[i] = (float)((double)a->alpha * a->x[i] + (double)a->beta * a->y[i]);
}

static void sum_squares(const void *arguments) {
    const struct nnk_elementwise *a = arguments;
    double sum = 0;
    for (size_t i = 0; i < a->count; i++) sum += (double)a->x[i] * a->x[i];
    *a->out = (float)sum;
}

static void normalize_range(const void *arguments) {
    const struct nnk_elementwise *a = arguments;
    double low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < a->count; i++) low = fmin(low, a->x[i]), high = fmax(high, a->x[i]);
    for (size_t i = 0; i < a->count; i++)
        a->out[i] = (float)((a->x[i] - low) / (high > low ? high - low : 1));
}

static void standardize(const void *arguments) {
    const struct nnk_rows *a = arguments;
    for (size_t row = 0; row < a->rows; row++) {
        const float *x = a->x + row * a->width;
        double sum = 0, squares = 0;
        for (size_t i = 0; i < a->width; i++) sum += x[i];
        double mean = sum / a->width;
        for (size_t i = 0; i < a->width; i++) squares += (x[i] - mean) * (x[i] - mean);
        for (size_t i = 0; i < a->width; i++)
            a->out[row * a->width + i] =
                squares == 0 ? 0 : (float)(a->factor * (x[i] - mean) / sqrt(squares));
    }
}

static void column_sums(const void *arguments) {
    const struct nnk_rows *a = arguments;
    for (size_t j = 0; j < a->width; j++) {
        double sum = 0;
        for (size_t i = 0; i < a->rows; i++) sum += a->x[i * a->width + j];
        a->out[j] = (float)sum;
    }
}

static void transpose(const void *arguments) {
    const struct nnk_transpose *a = arguments;
    for (size_t b = 0; b < a->batch; b++)
        for (size_t i = 0; i < a->rows; i++)
            for (size_t j = 0; j < a->columns; j++)
                a->out[(b * a->columns + j) * a->rows + i] =
                    a->x[(b * a->rows + i) * a->columns + j];
}

static double element(const struct nnk_matrix *matrix, size_t i, size_t j) {
    return matrix->data[i * matrix->row_step + j * matrix->column_step];
}

static void gemm(const void *arguments) {
    const struct nnk_gemm *g = arguments;
    for (size_t i = 0; i < g->m; i++) {
        for (size_t j = 0; j < g->n; j++) {
            double sum = g->bias ? g->bias[j] : 0;
            if (g->accumulate) sum += g->out[i * g->n + j];
            for (size_t k = 0; k < g->k; k++) sum += element(&g->a, i, k) * element(&g->b, k, j);
            g->out[i * g->n + j] = (float)sum;
        }
    }
    for (size_t j = 0; g->b_sums && j < g->n; j++) {
        double sum = 0;
        for (size_t k = 0; k < g->k; k++) sum += element(&g->b, k, j);
        g->b_sums[j] = (float)sum;
    }
}
