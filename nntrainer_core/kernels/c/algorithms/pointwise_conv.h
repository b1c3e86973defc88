/* A 1x1 convolution with no stride or padding is a GEMM of the arrays as they lie.
 *
 * These return false, having done nothing, if the convolution is not theirs. */

/* out[m,n] = left[m,k] right[k,n] */
static void pointwise_product(const struct nnk_conv *a, size_t m, size_t n, size_t k,
                              struct nnk_matrix left, struct nnk_matrix right) {
    gemm(&(struct nnk_gemm){.threads = a->threads, .m = m, .n = n, .k = k, .a = left, .b = right,
                            .bias = a->bias, .out = a->out, .scratch = a->scratch});
}

static bool pointwise_forward(const struct nnk_conv *a) {
    size_t channels = a->shape.channels, n = a->filter_count;
    if (!is_pointwise(&a->shape) || has_epilogue(a)) return false;
    pointwise_product(a, output_pixels(&a->shape), n, channels,
                      (struct nnk_matrix){a->x, channels, 1},
                      (struct nnk_matrix){a->filters, n, 1});
    return true;
}

static bool pointwise_derivative(const struct nnk_conv *a) {
    size_t channels = a->shape.channels, n = a->filter_count;
    if (!is_pointwise(&a->shape)) return false;
    pointwise_product(a, output_pixels(&a->shape), channels, n, (struct nnk_matrix){a->dy, n, 1},
                      (struct nnk_matrix){a->filters, 1, n});
    return true;
}

static bool pointwise_gradient(const struct nnk_conv *a) {
    size_t channels = a->shape.channels, n = a->filter_count, pixels = output_pixels(&a->shape);
    if (!is_pointwise(&a->shape)) return false;
    pointwise_product(a, channels, n, pixels, (struct nnk_matrix){a->x, 1, channels},
                      (struct nnk_matrix){a->dy, n, 1});
    if (a->dbias)
        column_sums(&(struct nnk_rows){.threads = a->threads, .rows = pixels, .width = n,
                                       .x = a->dy, .out = a->dbias});
    return true;
}
