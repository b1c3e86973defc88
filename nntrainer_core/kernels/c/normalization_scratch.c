/* The scratch size of a normalization, with a line to spare for alignment. */
#include "normalization_scratch.h"

uint64_t nnk_normalization_scratch_bytes(size_t count, size_t weights, size_t threads) {
    struct normalization_layout layout = normalization_layout(count, weights, threads);
    return (uint64_t)piece_count(layout.cutting) * 2 * layout.pitch * sizeof(float) + LINE_BYTES;
}
