#include "recurrent_layout.h"

uint64_t nnk_recurrent_scratch_bytes(enum nnk_cell cell, size_t batch, size_t units,
                                     size_t threads) {
    struct recurrent_layout layout = recurrent_layout(cell, units);
    uint64_t in_hand = smaller(batch, threads * GROUP_SAMPLES);
    return (layout.packed_floats + in_hand * layout.pitch) * sizeof(float) + LINE_BYTES;
}
