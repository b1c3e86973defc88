/* Scratch sizes. Each has one line to spare, so that a kernel can align whatever it is given. */
#include "scratch.h"

static size_t product_bytes(struct product_layout layout) {
    return layout.tasks * task_floats(&layout) * sizeof(float) + LINE_BYTES;
}

size_t nnk_gemm_scratch_bytes(size_t m, size_t n, size_t k, size_t threads) {
    return product_bytes(product_layout(m, n, k, threads, true));
}

size_t nnk_conv_scratch_bytes(size_t m, size_t n, size_t k, size_t threads) {
    return product_bytes(product_layout(m, n, k, threads, false));
}

size_t nnk_batch_norm_scratch_bytes(size_t count, size_t channels, size_t threads) {
    struct batch_norm_layout layout = batch_norm_layout(count, channels, threads);
    return layout.pitch * (3 * sizeof(float) + layout.tasks * 2 * sizeof(double)) + LINE_BYTES;
}
