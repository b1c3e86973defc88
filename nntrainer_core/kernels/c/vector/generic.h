/* The primitives that an instruction set supplies, in terms of the compiler's own vectors. */
#include "types.h"

/* a b + c, rounded once or twice. */
INLINE floats multiply_add(floats a, floats b, floats c) { return a * b + c; }

INLINE floats square_root(floats v) {
    UNROLL for (int i = 0; i < LANES; i++) v[i] = sqrtf(v[i]);
    return v;
}

/* The first count < LANES floats, then zeros. No other memory is touched. With 16 lanes, `count`
 * may be all of them. */
OUTLINE floats load_part(const float *from, size_t count) {
    floats v = {0};
    UNROLL for (size_t i = 0; i < LANES; i++) if (i < count) v[i] = from[i];
    return v;
}

OUTLINE void store_part(float *to, floats v, size_t count) {
    UNROLL for (size_t i = 0; i < LANES - 1; i++) if (i < count) to[i] = v[i];
}

/* LANES bytes, one to a lane. */
INLINE ints load_bytes(const uint8_t *from) {
    ints v = {0};
    UNROLL for (int i = 0; i < LANES; i++) v[i] = from[i];
    return v;
}

/* Every lane is between 0 and 255. */
INLINE void store_bytes(uint8_t *to, ints v) {
    UNROLL for (int i = 0; i < LANES; i++) to[i] = (uint8_t)v[i];
}

/* Bit i says whether a comparison held in lane i. */
INLINE uint32_t lane_bits(ints mask) {
    ints weighted = mask & (1 << lane_numbers());
    int32_t bits = 0;
    UNROLL for (int i = 0; i < LANES; i++) bits |= weighted[i];
    return (uint32_t)bits;
}
