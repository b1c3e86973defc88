/* Copies and linear combinations.
 *
 * Here and elsewhere a body copies its arguments, so that the compiler can keep them in registers
 * without proving that no store changes them. */

static void copy_lines(const void *arguments, size_t begin, size_t end) {
    const struct nnk_copy *a = arguments;
    size_t first = begin * LINE_BYTES, last = smaller(a->bytes, end * LINE_BYTES);
    memcpy((char *)a->out + first, (const char *)a->x + first, last - first);
}

static void copy(const void *arguments) {
    const struct nnk_copy *a = arguments;
    if (a->x == a->out) return;
    nnk_parallel_for(copy_lines, a, divide_up(a->bytes, LINE_BYTES), LINE_FLOATS, a->threads);
}

static void fill_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_elementwise a = *(const struct nnk_elementwise *)arguments;
    for (size_t i = begin; i < end; i += LANES) store_up_to(a.out + i, splat(a.alpha), end - i);
}

static void fill(const void *arguments) {
    const struct nnk_elementwise *a = arguments;
    nnk_parallel_for(fill_range, a, a->count, 1, a->threads);
}

static void scale_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_elementwise a = *(const struct nnk_elementwise *)arguments;
    for (size_t i = begin; i < end; i += LANES)
        store_up_to(a.out + i, a.alpha * load_up_to(a.x + i, end - i), end - i);
}

static void scale(const void *arguments) {
    const struct nnk_elementwise *a = arguments;
    nnk_parallel_for(scale_range, a, a->count, 1, a->threads);
}

static void combine_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_elementwise a = *(const struct nnk_elementwise *)arguments;
    for (size_t i = begin; i < end; i += LANES) {
        floats x = load_up_to(a.x + i, end - i), y = load_up_to(a.y + i, end - i);
        store_up_to(a.out + i, multiply_add(splat(a.alpha), x, a.beta * y), end - i);
    }
}

static void combine(const void *arguments) {
    const struct nnk_elementwise *a = arguments;
    nnk_parallel_for(combine_range, a, a->count, 1, a->threads);
}
