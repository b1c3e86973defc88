/* The primitives of generic.h for AVX2.
 *
 * Why a 6x16 tile: 12 sums, 2 vectors of B and 1 of A use 15 of the 16 registers. */
#define LANES 8
#define TILE_VECTORS 2
#include "types.h"

INLINE floats multiply_add(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE floats square_root(floats v) { return _mm256_sqrt_ps(v); }

/* With one register to spare, GCC passes the sums of an unrolled loop from register to register,
 * and spills some. A sanitizer would not see this load. */
#ifndef __SANITIZE_ADDRESS__
#define NATIVE_PAIR
INLINE void add_pair(floats *sums, const float *factor, const floats *row) {
    __asm__ volatile("vbroadcastss %2, %%ymm15\n\t"
                     "vfmadd231ps %3, %%ymm15, %0\n\t"
                     "vfmadd231ps %4, %%ymm15, %1"
                     : "+&x"(sums[0]), "+&x"(sums[1])
                     : "m"(*factor), "x"(row[0]), "x"(row[1])
                     : "xmm15");
}
#endif

/* These instructions give their second operand if either is NaN, just as common.h's do. */
#define NATIVE_BOUNDS
INLINE floats at_least(floats v, floats bound) { return _mm256_max_ps(bound, v); }
INLINE floats at_most(floats v, floats bound) { return _mm256_min_ps(bound, v); }

INLINE floats load_part(const float *from, size_t count) {
    return _mm256_maskload_ps(from, (__m256i)(lane_numbers() < (int32_t)count));
}

/* In pieces, because AMD processors run a masked store from microcode. */
INLINE void store_part(float *to, floats v, size_t count) {
    __m128 rest = _mm256_castps256_ps128(v);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(v, 1);
        to += 4;
    }
    if (count & 2) {
        memcpy(to, &rest, 2 * sizeof(float));
        rest = _mm_movehl_ps(rest, rest);
        to += 2;
    }
    if (count & 1) _mm_store_ss(to, rest);
}

INLINE ints load_bytes(const uint8_t *from) {
    return (ints)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

INLINE void store_bytes(uint8_t *to, ints v) {
    __m128i shorts = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)v),
                                      _mm256_extracti128_si256((__m256i)v, 1));
    __m128i bytes = _mm_packus_epi16(shorts, shorts);
    memcpy(to, &bytes, LANES);
}

INLINE uint32_t lane_bits(ints mask) { return (uint32_t)_mm256_movemask_ps((__m256)mask); }
