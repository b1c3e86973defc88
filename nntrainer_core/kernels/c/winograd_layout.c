#include "winograd_layout.h"

size_t nnk_winograd_scratch_bytes(size_t points, size_t m, size_t n, size_t k, size_t threads,
                                  int gradient, int lean) {
    struct winograd_layout layout = winograd_layout(points, m, n, k, threads, gradient, lean);
    size_t partials = (layout.k_parts - 1) * layout.partial_floats;
    return (layout.tasks * layout.task_floats + partials) * sizeof(float) + LINE_BYTES;
}
