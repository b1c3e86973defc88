/* To and from bfloat16, the upper half of a float: see struct nnk_bfloat16. It is all done on whole
 * numbers, so subnormal values come through whatever the thread's floating-point state. */

typedef uint16_t halves __attribute__((vector_size(2 * LANES)));

/* Adding just under half a unit, and the lowest bit that stays, sends a tie to the even side. That
 * could carry a NaN into infinity or zero, so a NaN only gets its quiet bit. */
INLINE words nearest_bfloat16(floats v) {
    words bits = (words)v, nan = (words)(((ints)v & INT32_MAX) > 0x7f800000);
    words rounded = bits + 0x7fff + (bits >> 16 & 1);
    return ((nan & (bits | 0x400000)) | (~nan & rounded)) >> 16;
}

static void narrow_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_bfloat16 a = *(const struct nnk_bfloat16 *)arguments;
    for (size_t i = begin; i < end; i += LANES) {
        words bits = nearest_bfloat16(load_up_to((const float *)a.x + i, end - i));
        halves v = __builtin_convertvector(bits, halves);
        if (__builtin_expect(end - i >= LANES, 1))
            memcpy((uint16_t *)a.out + i, &v, sizeof v);
        else
            for (size_t j = i; j < end; j++) ((uint16_t *)a.out)[j] = (uint16_t)bits[j - i];
    }
}

static void widen_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_bfloat16 a = *(const struct nnk_bfloat16 *)arguments;
    size_t i = begin;
    for (; end - i >= LANES; i += LANES) {
        halves v;
        memcpy(&v, (const uint16_t *)a.x + i, sizeof v);
        store((float *)a.out + i, (floats)(__builtin_convertvector(v, words) << 16));
    }
    if (i == end) return;
    words last = {0};
    for (size_t j = i; j < end; j++) last[j - i] = ((const uint16_t *)a.x)[j];
    store_up_to((float *)a.out + i, (floats)(last << 16), end - i);
}

static void round_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_bfloat16 a = *(const struct nnk_bfloat16 *)arguments;
    for (size_t i = begin; i < end; i += LANES) {
        words bits = nearest_bfloat16(load_up_to((const float *)a.x + i, end - i));
        store_up_to((float *)a.out + i, (floats)(bits << 16), end - i);
    }
}

static void bfloat16_narrow(const void *arguments) {
    const struct nnk_bfloat16 *a = arguments;
    nnk_parallel_for(narrow_range, a, a->count, 1, a->threads);
}

static void bfloat16_widen(const void *arguments) {
    const struct nnk_bfloat16 *a = arguments;
    nnk_parallel_for(widen_range, a, a->count, 1, a->threads);
}

static void bfloat16_round(const void *arguments) {
    const struct nnk_bfloat16 *a = arguments;
    nnk_parallel_for(round_range, a, a->count, 1, a->threads);
}
