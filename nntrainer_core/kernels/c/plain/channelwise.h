/* Plain twins: the pass after a convolution, and masks of a bit a value. */

static bool mask_bit(const uint8_t *mask, size_t width, size_t at) {
    return mask[at / width * divide_up(width, 8) + at % width / 8] >> at % width % 8 & 1;
}

static void clear_mask(uint8_t *mask, size_t rows, size_t width) {
    if (mask) memset(mask, 0, rows * divide_up(width, 8));
}

static void mark_slope(uint8_t *mask, size_t width, size_t at, double slope) {
    size_t row = at / width, column = at % width;
    if (mask && slope) mask[row * divide_up(width, 8) + column / 8] |= 1 << column % 8;
}

static void channelwise(const void *arguments) {
    const struct nnk_channelwise *a = arguments;
    clear_mask(a->mask, a->rows, a->width);
    for (size_t i = 0; i < a->rows * a->width; i++) {
        double z = a->x[i];
        if (a->scale) z = z * a->scale[i % a->width] + a->bias[i % a->width];
        if (a->residual) z += a->residual[i];
        mark_slope(a->mask, a->width, i, unary_slope(a->kind, z, 1));
        if (a->out) a->out[i] = (float)(a->activated ? unary_value(a->kind, z, 1) : z);
    }
}

static void apply_mask(const void *arguments) {
    const struct nnk_channelwise *a = arguments;
    for (size_t i = 0; i < a->rows * a->width; i++)
        a->out[i] = mask_bit(a->mask, a->width, i) ? a->dy[i] : 0;
}
