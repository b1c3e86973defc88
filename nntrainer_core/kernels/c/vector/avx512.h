/* The primitives of generic.h for AVX-512F.
 *
 * Why a 6x64 tile: 24 sums, 4 vectors of B and 1 of A use 29 of the 32 registers, and a taller
 * tile's row pointers would not fit in the general registers. */
#define LANES 16
#define TILE_VECTORS 4
#include "types.h"

INLINE floats multiply_add(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE floats square_root(floats v) { return _mm512_sqrt_ps(v); }

/* Left to choose the form, GCC passes an unrolled loop's sums from register to register. */
#define NATIVE_IN_PLACE
INLINE void add_in_place(floats *sum, floats a, floats b) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
}

/* These instructions give their second operand if either is NaN, just as common.h's do. */
#define NATIVE_BOUNDS
INLINE floats at_least(floats v, floats bound) { return _mm512_max_ps(bound, v); }
INLINE floats at_most(floats v, floats bound) { return _mm512_min_ps(bound, v); }

/* Zipping the upper rows with the lower ones four times over transposes them. */
#define NATIVE_SQUARES
INLINE void transpose_square(const float *from, size_t from_step, float *to, size_t to_step) {
    const ints left = lane_numbers() / 2 + lane_numbers() % 2 * LANES, right = left + LANES / 2;
    floats rows[LANES], zipped[LANES];
    UNROLL for (size_t i = 0; i < LANES; i++) rows[i] = load(from + i * from_step);
    UNROLL for (size_t round = 0; round < 4; round++) {
        UNROLL for (size_t i = 0; i < LANES; i++)
            zipped[i] = _mm512_permutex2var_ps(rows[i / 2], (__m512i)(i % 2 ? right : left),
                                               rows[i / 2 + LANES / 2]);
        UNROLL for (size_t i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
    UNROLL for (size_t i = 0; i < LANES; i++) store(to + i * to_step, rows[i]);
}

INLINE floats load_part(const float *from, size_t count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
}

INLINE void store_part(float *to, floats v, size_t count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), v);
}

INLINE ints load_bytes(const uint8_t *from) {
    return (ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
}

INLINE void store_bytes(uint8_t *to, ints v) {
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((__m512i)v));
}

INLINE uint32_t lane_bits(ints mask) {
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
}
