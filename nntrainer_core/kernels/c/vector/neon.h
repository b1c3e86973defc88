/* The primitives of generic.h for 64-bit Arm's NEON, and its multiply-add by lane.
 *
 * Why a 6x16 tile: 24 sums leave 8 of the 32 registers, for a vector of each row of A and two of B,
 * or for 4 of B and a column of A. */
#define LANES 4
#define TILE_VECTORS 4
#include "types.h"

/* The dot products and the direct and depthwise tiles are otherwise sized for 16 registers. */
#define LARGE_TILES

INLINE floats multiply_add(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }
INLINE floats square_root(floats v) { return vsqrtq_f32(v); }

/* sum + v factors[lane], for a constant lane. Given the intrinsic, GCC broadcasts the lane into a
 * register of its own, and reorders a tile's steps until the sums spill. */
#define BY_LANE
INLINE floats add_by_lane(floats sum, floats v, floats factors, size_t lane) {
#define FMLA(lane) \
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[" #lane "]" : "+w"(sum) : "w"(v), "w"(factors))
    switch (lane) {
    case 0: FMLA(0); break;
    case 1: FMLA(1); break;
    case 2: FMLA(2); break;
    default: FMLA(3);
    }
#undef FMLA
    return sum;
}

/* sum + v factor. A float is lane 0 of its register, so it needs no broadcast either. */
INLINE floats add_by_float(floats sum, floats v, float factor) {
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(v), "w"(factor));
    return sum;
}

/* No load moves across this. Earlier it would take a sum's register, and later a core that runs
 * instructions in order would wait for it. */
INLINE void keep_order(void) { __asm__ volatile("" ::: "memory"); }

/* These two are inline because a call would cost every sum its register. */
INLINE floats load_part(const float *from, size_t count) {
    float32x4_t v = vdupq_n_f32(0);
    if (count < 2) return count ? vld1q_lane_f32(from, v, 0) : v;
    v = vcombine_f32(vld1_f32(from), vdup_n_f32(0));
    return count > 2 ? vld1q_lane_f32(from + 2, v, 2) : v;
}

INLINE void store_part(float *to, floats v, size_t count) {
    if (count > 0) to[0] = v[0];
    if (count > 1) to[1] = v[1];
    if (count > 2) to[2] = v[2];
}

INLINE ints load_bytes(const uint8_t *from) {
    uint32_t bytes;
    memcpy(&bytes, from, LANES);
    return (ints)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
}

INLINE void store_bytes(uint8_t *to, ints v) {
    uint16x4_t shorts = vmovn_u32((uint32x4_t)v);
    uint32_t bytes = vget_lane_u32((uint32x2_t)vmovn_u16(vcombine_u16(shorts, shorts)), 0);
    memcpy(to, &bytes, LANES);
}

INLINE uint32_t lane_bits(ints mask) {
    return vaddvq_u32((uint32x4_t)(mask & (1 << lane_numbers())));
}
