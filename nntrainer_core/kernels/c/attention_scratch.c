/* Scratch sizes of the attention kernels, each with a line to spare for alignment. */
#include "attention_scratch.h"

uint64_t nnk_attention_scratch_bytes(const struct nnk_attention_shape *shape, size_t threads,
                                     int backward) {
    struct attention_layout layout = attention_layout(shape, threads, backward);
    return layout.cutting.tasks * layout.task_floats * sizeof(float) + LINE_BYTES;
}

uint64_t nnk_mixture_scratch_bytes(size_t samples, size_t steps, size_t components) {
    return samples * mixture_sample_floats(steps, components) * sizeof(float) + LINE_BYTES;
}
