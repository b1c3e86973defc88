/* Plain twins: the random streams, one element at a time. */

/* Stores the two words of the counter that serves an element, and returns which is its own. */
static int element_words(uint64_t key, uint64_t element, uint32_t pair[2]) {
    uint64_t counter = element / GROUP * HALF_GROUP + element % HALF_GROUP;
    uint32_t keys[3] = {(uint32_t)key, (uint32_t)(key >> 32)};
    keys[2] = keys[0] ^ keys[1] ^ THREEFRY_PARITY;
    pair[0] = (uint32_t)counter;
    pair[1] = (uint32_t)(counter >> 32);
    for (uint32_t stage = 0;; stage++) {
        pair[0] += keys[stage % 3];
        pair[1] += keys[(stage + 1) % 3] + stage;
        if (4 * stage == THREEFRY_ROUNDS) return element % GROUP >= HALF_GROUP;
        for (uint32_t round = 4 * stage; round < 4 * stage + 4; round++) {
            int turn = threefry_rotations[round % 8];
            pair[0] += pair[1];
            pair[1] = (pair[1] << turn | pair[1] >> (32 - turn)) ^ pair[0];
        }
    }
}

static int32_t element_bits(uint64_t key, uint64_t element) {
    uint32_t pair[2];
    int own = element_words(key, element, pair);
    return (int32_t)(pair[own] >> 8);
}

static void random_uniform(const void *arguments) {
    const struct nnk_random *a = arguments;
    float spacing = (float)(((double)a->high - a->low) * 0x1p-24);
    for (size_t i = 0; i < a->count; i++) {
        float above = (float)element_bits(a->key, a->offset + i) * spacing;
        a->out[i] = fminf(a->low + above, a->high);
    }
}

static void random_normal(const void *arguments) {
    const struct nnk_random *a = arguments;
    for (size_t i = 0; i < a->count; i++) {
        uint32_t pair[2];
        int own = element_words(a->key, a->offset + i, pair);
        double radius = sqrt(-2 * log(((pair[0] >> 8) + 1) * 0x1p-24));
        double angle = ((pair[1] >> 8) * 0x1p-24 - 0.5) * 3.141592653589793;
        double direction = own ? sin(angle) : pair[1] & 1 ? -cos(angle) : cos(angle);
        a->out[i] = (float)(a->std * radius * direction);
    }
}

static void dropout(const void *arguments) {
    const struct nnk_dropout *a = arguments;
    for (size_t i = 0; i < a->samples * a->width; i++) {
        int32_t bits = element_bits(subkey(a->key, a->first_sample + i / a->width), i % a->width);
        a->out[i] = bits < dropout_threshold(a->rate) ? 0 : a->x[i] * dropout_gain(a->rate);
    }
}

static void shuffled_indices(const void *arguments) {
    const struct nnk_shuffle *a = arguments;
    for (size_t i = 0; i < a->count; i++)
        a->out[i] = (int64_t)permuted(a->start + i, a->length, a->key);
}
