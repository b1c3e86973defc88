#include "recurrent_layout.h"

size_t nnk_recurrent_scratch_bytes(enum nnk_cell cell, size_t batch, size_t units) {
    struct recurrent_layout layout = recurrent_layout(cell, units);
    return (layout.packed_floats + batch * layout.pitch) * sizeof(float) + LINE_BYTES;
}
