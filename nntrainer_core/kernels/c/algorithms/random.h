/* Random numbers, dropout and shuffling, from the streams that counters.h defines. */

struct word_pair {
    words first, second;
};

/* The words of LANES counters from `counter`, which is a multiple of LANES. */
INLINE struct word_pair threefry(uint64_t key, uint64_t counter) {
    uint32_t low = (uint32_t)key, high = (uint32_t)(key >> 32);
    const uint32_t keys[3] = {low, high, low ^ high ^ THREEFRY_PARITY};
    words a = (words)lane_numbers() + ((uint32_t)counter + low);
    words b = (words){0} + ((uint32_t)(counter >> 32) + high);
    UNROLL for (uint32_t round = 1; round <= THREEFRY_ROUNDS; round++) {
        int turn = threefry_rotations[(round - 1) % 8];
        a += b;
        b = (b << turn | b >> (32 - turn)) ^ a;
        if (round % 4 == 0) {
            a += keys[round / 4 % 3];
            b += keys[(round / 4 + 1) % 3] + round / 4;
        }
    }
    return (struct word_pair){a, b};
}

INLINE floats top_24_bits(words w) { return to_floats((ints)(w >> 8)); }

/* Room for DRAW elements, with a group to spare because they may start inside one. */
enum { DRAW = 256 };
struct draw {
    float values[DRAW + GROUP];
};

/* Draws elements [first, first + count) of a stream, count <= DRAW, and returns where they are:
 * whole numbers below 2^24, or else standard normal values (Box and Muller). */
static const float *draw(struct draw *into, uint64_t key, uint64_t first, size_t count,
                         bool normal) {
    size_t skipped = (size_t)(first % GROUP);
    for (size_t group = 0; group * GROUP < skipped + count; group++) {
        UNROLL for (size_t i = 0; i < HALF_GROUP; i += LANES) {
            struct word_pair w = threefry(key, (first / GROUP + group) * HALF_GROUP + i);
            floats u = top_24_bits(w.first), v = top_24_bits(w.second);
            if (normal) {
                floats radius = square_root(-2.0f * logarithm((u + 1.0f) * 0x1p-24f));
                floats angle = (v * 0x1p-24f - 0.5f) * 3.14159265f;
                /* The angle covers half of the circle, and a spare bit picks the half. */
                u = (floats)((words)(radius * cosine(angle)) ^ w.second << 31);
                v = radius * sine(angle);
            }
            store(into->values + group * GROUP + i, u);
            store(into->values + group * GROUP + HALF_GROUP + i, v);
        }
    }
    return into->values + skipped;
}

/* out = offset + gain * the stream, and at most `limit`. */
static void draw_range(const struct nnk_random *a, size_t begin, size_t end, bool normal,
                       float gain, float offset, float limit) {
    struct draw buffer;
    for (size_t first = begin; first < end; first += DRAW) {
        size_t count = smaller(DRAW, end - first);
        const float *values = draw(&buffer, a->key, a->offset + first, count, normal);
        for (size_t i = 0; i < count; i += LANES) {
            /* Not multiply_add, whose rounding depends on the instruction set. */
            floats scaled = load_up_to(values + i, count - i) * gain;
            store_up_to(a->out + first + i, at_most(scaled + offset, splat(limit)), count - i);
        }
    }
}

static void uniform_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_random *a = arguments;
    float spacing = (float)(((double)a->high - a->low) * 0x1p-24);
    draw_range(a, begin, end, false, spacing, a->low, a->high);
}

static void normal_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_random *a = arguments;
    draw_range(a, begin, end, true, a->std, 0, INFINITY);
}

static void random_uniform(const void *arguments) {
    const struct nnk_random *a = arguments;
    nnk_parallel_for(uniform_range, a, a->count, 6, a->threads);
}

static void random_normal(const void *arguments) {
    const struct nnk_random *a = arguments;
    nnk_parallel_for(normal_range, a, a->count, 10, a->threads);
}

static void dropout_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_dropout a = *(const struct nnk_dropout *)arguments;
    float threshold = (float)dropout_threshold(a.rate), gain = dropout_gain(a.rate);
    struct draw buffer;
    for (size_t first = begin, count; first < end; first += count) {
        size_t position = first % a.width;
        count = smaller(DRAW, smaller(end - first, a.width - position));
        uint64_t key = subkey(a.key, a.first_sample + first / a.width);
        const float *values = draw(&buffer, key, position, count, false);
        for (size_t i = 0; i < count; i += LANES) {
            ints survives = load_up_to(values + i, count - i) >= threshold;
            floats x = load_up_to(a.x + first + i, count - i);
            store_up_to(a.out + first + i, keep(survives, x * gain), count - i);
        }
    }
}

static void dropout(const void *arguments) {
    const struct nnk_dropout *a = arguments;
    nnk_parallel_for(dropout_range, a, a->samples * a->width, 6, a->threads);
}

static void shuffle_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_shuffle a = *(const struct nnk_shuffle *)arguments;
    for (size_t i = begin; i < end; i++) a.out[i] = (int64_t)permuted(a.start + i, a.length, a.key);
}

static void shuffled_indices(const void *arguments) {
    const struct nnk_shuffle *a = arguments;
    nnk_parallel_for(shuffle_range, a, a->count, 200, a->threads);
}
