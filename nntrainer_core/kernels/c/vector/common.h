/* The rest of the vector layer, written once over an instruction set's primitives. */

/* `left` is how many floats the array still has, so one loop body serves its end too, and an
 * element's result does not depend on where in the array it is. */
INLINE floats load_up_to(const float *from, size_t left) {
    return __builtin_expect(left >= LANES, 1) ? load(from) : load_part(from, left);
}

INLINE void store_up_to(float *to, floats v, size_t left) {
    if (__builtin_expect(left >= LANES, 1))
        store(to, v);
    else
        store_part(to, v, left);
}

/* Asks for a line that is needed only after many others, so the second-level cache would do. Zen 5,
 * which has 16 lanes, still runs a product up to a tenth faster if it is asked into the first. */
INLINE void fetch_early(const void *at) { __builtin_prefetch(at, 0, LANES == 16 ? 3 : 2); }

#ifndef NATIVE_IN_PLACE
INLINE void add_in_place(floats *sum, floats a, floats b) { *sum = multiply_add(a, b, *sum); }
#endif

/* A micro-kernel's step for one row: sums[v] += *factor row[v]. `vectors` is a constant. */
INLINE void add_row(floats *sums, const float *factor, const floats *row, size_t vectors) {
#ifdef NATIVE_PAIR
    if (vectors == 2) {
        add_pair(sums, factor, row);
        return;
    }
#endif
#ifdef BY_LANE
    UNROLL for (size_t v = 0; v < vectors; v++) sums[v] = add_by_float(sums[v], row[v], *factor);
#else
    floats value = splat(*factor);
    UNROLL for (size_t v = 0; v < vectors; v++) add_in_place(&sums[v], value, row[v]);
#endif
}

#ifdef BY_LANE
#include "lanes.h"
#endif

INLINE floats choose(ints mask, floats yes, floats no) {
    return (floats)((mask & (ints)yes) | (~mask & (ints)no));
}

INLINE floats keep(ints mask, floats v) { return (floats)(mask & (ints)v); }

/* Puts `filler` in the lanes that lie past the end of an array. */
INLINE floats pad(floats v, size_t left, float filler) {
    return left >= LANES ? v : choose(lane_numbers() < (int32_t)left, v, splat(filler));
}

/* Both keep a NaN that is in v, and ignore one that is in the bound. */
#ifndef NATIVE_BOUNDS
INLINE floats at_least(floats v, floats bound) { return choose(v < bound, bound, v); }
INLINE floats at_most(floats v, floats bound) { return choose(v > bound, bound, v); }
#endif

INLINE floats magnitude(floats v) { return (floats)((ints)v & INT32_MAX); }
INLINE floats to_floats(ints v) { return __builtin_convertvector(v, floats); }

INLINE double sum_lanes(floats v) {
    double even = 0, odd = 0;
    UNROLL for (int i = 0; i < LANES; i += 2) even += v[i], odd += v[i + 1];
    return even + odd;
}

INLINE float max_lane(floats v) {
    float most = v[0];
    UNROLL for (int i = 1; i < LANES; i++) most = v[i] > most ? v[i] : most;
    return most;
}

/* A sum that stays accurate over any length: floats for a short while, then a double. */
struct total {
    floats recent;
    double earlier;
    size_t terms;
};

enum { FLOAT_TERMS = 64 };

INLINE void total_add(struct total *total, floats v) {
    total->recent += v;
    if (++total->terms % FLOAT_TERMS == 0) {
        total->earlier += sum_lanes(total->recent);
        total->recent = splat(0);
    }
}

INLINE double total_value(const struct total *total) {
    return total->earlier + sum_lanes(total->recent);
}

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int32_t four_ints __attribute__((vector_size(16)));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (four_ints){__VA_ARGS__})
#endif

/* Four lanes on every instruction set: a transposition waits for memory, not for shuffles. */
INLINE void transpose_4x4(const float *from, size_t from_step, float *to, size_t to_step) {
    four_floats row[4];
    UNROLL for (size_t i = 0; i < 4; i++) row[i] = *(const four_floats *)(from + i * from_step);
    four_floats upper_left = SHUFFLE(row[0], row[1], 0, 4, 1, 5);
    four_floats upper_right = SHUFFLE(row[0], row[1], 2, 6, 3, 7);
    four_floats lower_left = SHUFFLE(row[2], row[3], 0, 4, 1, 5);
    four_floats lower_right = SHUFFLE(row[2], row[3], 2, 6, 3, 7);
    *(four_floats *)to = SHUFFLE(upper_left, lower_left, 0, 1, 4, 5);
    *(four_floats *)(to + to_step) = SHUFFLE(upper_left, lower_left, 2, 3, 6, 7);
    *(four_floats *)(to + 2 * to_step) = SHUFFLE(upper_right, lower_right, 0, 1, 4, 5);
    *(four_floats *)(to + 3 * to_step) = SHUFFLE(upper_right, lower_right, 2, 3, 6, 7);
}
