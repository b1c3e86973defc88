/* Scratch sizes. Each has one line to spare, so that a kernel can align whatever it is given.
 *
 * Here and for other kernels, a size with no bound is a uint64_t. A size_t of 32 bits could wrap
 * around, and too small a scratch would then pass the check. */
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

size_t nnk_depthwise_pieces(const struct nnk_geometry *g, size_t filter_count, size_t threads) {
    struct nnk_geometry repeated = *g;
    repeated.channels = filter_count;
    return piece_count(depthwise_cutting(&repeated, threads));
}

uint64_t nnk_batch_norm_scratch_bytes(size_t count, size_t channels, size_t threads) {
    struct batch_norm_layout layout = batch_norm_layout(count, channels, threads);
    uint64_t channel_bytes = 3 * sizeof(float) + piece_count(layout.cutting) * 2 * sizeof(double);
    return layout.pitch * channel_bytes + LINE_BYTES;
}
