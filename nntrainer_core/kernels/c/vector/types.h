/* Vectors of LANES values. GCC and Clang give them C's operators; a comparison gives `ints` that
 * are all ones where it holds, and a cast between two of these types keeps the bits. */
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

typedef float unaligned_floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef float four_floats __attribute__((vector_size(16), aligned(4)));

INLINE floats load(const float *from) { return *(const unaligned_floats *)from; }
INLINE void store(float *to, floats v) { *(unaligned_floats *)to = v; }

/* Subtracting zero changes no value, not even -0, so only the broadcast is left. */
INLINE floats splat(float value) { return value - (floats){0}; }

INLINE ints lane_numbers(void) {
    ints numbers = {0};
    UNROLL for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}
