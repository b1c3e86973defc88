/* The definition of the random streams, which every instruction set must reproduce.
 *
 * Words come from Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as
 * 1, 2, 3", 2011), which needs only 32-bit addition, rotation and xor, and so vectorises anywhere.
 * A stream is cut into groups of 32 elements. Counter 16 g + i gives two words, for elements i and
 * 16 + i of group g; so vectors of any width up to 16 fill a group without shuffling. */
#ifndef NNK_COUNTERS_H
#define NNK_COUNTERS_H

#include "internal.h"

enum { GROUP = 32, HALF_GROUP = 16, THREEFRY_ROUNDS = 20, THREEFRY_PARITY = 0x1bd11bda };
static const int threefry_rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};

/* SplitMix64's output function: a bijection in which every bit affects every other. */
static inline uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

/* The key is scrambled first, so that (key + 1, index) has nothing to do with (key, index + 1). */
static inline uint64_t subkey(uint64_t key, uint64_t index) {
    return scramble(scramble(key) + (index + 1) * 0x9e3779b97f4a7c15u);
}

/* An element is dropped if the top 24 bits of its word are below this. */
static inline int32_t dropout_threshold(double rate) { return (int32_t)(rate * 0x1p24 + 0.5); }
static inline float dropout_gain(double rate) { return rate < 1 ? (float)(1 / (1 - rate)) : 0; }

/* Entry `index` of a permutation of [0, length).
 *
 * A Feistel network permutes the next power of four, and is applied again until the result is in
 * range. Networks on very few bits mix badly, so the domain is never under 2^8. */
static inline uint64_t permuted(uint64_t index, uint64_t length, uint64_t key) {
    enum { ROUNDS = 8, MIN_HALF_BITS = 4 };
    int half = MIN_HALF_BITS;
    while (half < 32 && (length - 1) >> 2 * half) half++;
    uint64_t mask = ((uint64_t)1 << half) - 1;
    do {
        uint64_t left = index >> half, right = index & mask;
        for (uint64_t round = 0; round < ROUNDS; round += 2) {
            left ^= subkey(key, right * ROUNDS + round) & mask;
            right ^= subkey(key, left * ROUNDS + round + 1) & mask;
        }
        index = left << half | right;
    } while (index >= length);
    return index;
}

#endif
