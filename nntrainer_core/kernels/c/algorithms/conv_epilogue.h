/* What a forward convolution does to its sums: out = relu(sum scale + bias + residual). */

/* A bias alone is left to the algorithms, whose sums start from it. */
INLINE bool has_epilogue(const struct nnk_conv *a) { return a->scale || a->residual || a->relu; }

INLINE const float *starting_bias(const struct nnk_conv *a) { return a->scale ? NULL : a->bias; }

/* Sums that began at `starting_bias`, of the filters from `filter` on, that belong at out[at]. */
INLINE floats finished(const struct nnk_conv *a, floats sums, size_t at, size_t filter,
                       size_t left) {
    if (a->scale)
        sums = multiply_add(sums, load_up_to(a->scale + filter, left),
                            a->bias ? load_up_to(a->bias + filter, left) : splat(0));
    if (a->residual) sums += load_up_to(a->residual + at, left);
    return a->relu ? keep(~(sums <= 0.0f), sums) : sums;
}

/* Finishes sums that are in `out`. Call it while they are still in the cache. */
static void finish_pixels(const struct nnk_conv *arguments, struct range pixels,
                          struct range filters) {
    if (!has_epilogue(arguments)) return;
    const struct nnk_conv a = *arguments;
    for (size_t pixel = pixels.begin; pixel < pixels.end; pixel++) {
        for (size_t f = filters.begin; f < filters.end; f += LANES) {
            size_t at = pixel * a.filter_count + f, left = filters.end - f;
            store_up_to(a.out + at, finished(&a, load_up_to(a.out + at, left), at, f, left), left);
        }
    }
}

/* The same as a body for nnk_parallel_for. */
static void finish_whole_pixels(const void *arguments, size_t begin, size_t end) {
    const struct nnk_conv *a = arguments;
    finish_pixels(a, (struct range){begin, end}, (struct range){0, a->filter_count});
}
