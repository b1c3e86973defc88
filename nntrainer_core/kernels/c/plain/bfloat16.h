/* The plain twins of algorithms/bfloat16.h. */

static uint16_t nearest_bfloat16(const float *value) {
    uint32_t bits;
    memcpy(&bits, value, sizeof bits);
    uint16_t upper = (uint16_t)(bits >> 16), lower = (uint16_t)bits;
    if (isnan(*value)) return upper | 0x40;
    return (uint16_t)(upper + (lower > 0x8000 || (lower == 0x8000 && upper % 2)));
}

static void put_bfloat16(float *to, uint16_t upper) {
    uint32_t bits = (uint32_t)upper << 16;
    memcpy(to, &bits, sizeof bits);
}

static void bfloat16_narrow(const void *arguments) {
    const struct nnk_bfloat16 *a = arguments;
    for (size_t i = 0; i < a->count; i++)
        ((uint16_t *)a->out)[i] = nearest_bfloat16((const float *)a->x + i);
}

static void bfloat16_widen(const void *arguments) {
    const struct nnk_bfloat16 *a = arguments;
    for (size_t i = 0; i < a->count; i++)
        put_bfloat16((float *)a->out + i, ((const uint16_t *)a->x)[i]);
}

static void bfloat16_round(const void *arguments) {
    const struct nnk_bfloat16 *a = arguments;
    for (size_t i = 0; i < a->count; i++)
        put_bfloat16((float *)a->out + i, nearest_bfloat16((const float *)a->x + i));
}
