/* Flipping and shifting NCHW images, each by its own pair of values. An item is one plane. */

INLINE floats lanes_reversed(floats v) {
    floats turned = v;
    UNROLL for (int i = 0; i < LANES; i++) turned[i] = v[LANES - 1 - i];
    return turned;
}

static void flip_planes(const void *arguments, size_t begin, size_t end) {
    const struct nnk_augment a = *(const struct nnk_augment *)arguments;
    for (size_t plane = begin; plane < end; plane++) {
        const float *draws = a.pairs + plane / a.channels * 2;
        bool vertical = a.vertical && draws[0] >= 0.5f;
        bool horizontal = a.horizontal && draws[1] >= 0.5f;
        for (size_t y = 0; y < a.height; y++) {
            size_t row = vertical ? a.height - 1 - y : y;
            const float *from = a.x + (plane * a.height + row) * a.width;
            float *to = a.out + (plane * a.height + y) * a.width;
            if (!horizontal) {
                memcpy(to, from, a.width * sizeof *to);
                continue;
            }
            size_t x = 0;
            for (; x + LANES <= a.width; x += LANES)
                store(to + x, lanes_reversed(load(from + a.width - LANES - x)));
            for (; x < a.width; x++) to[x] = from[a.width - 1 - x];
        }
    }
}

static void flip_images(const void *arguments) {
    const struct nnk_augment *a = arguments;
    nnk_parallel_for(flip_planes, a, a->batch * a->channels, a->height * a->width, a->threads);
}

/* An axis and its mirror image repeat every 2 * cells, so `whole` is taken to be under that. */
struct image_shift {
    size_t whole;
    float fraction;
};

static struct image_shift image_shift(float share, size_t cells) {
    if (!isfinite(share)) return (struct image_shift){0, NAN};
    double shift = (fmod(share, 2) + 2) * (double)cells;
    return (struct image_shift){(size_t)shift % (2 * cells), (float)(shift - floor(shift))};
}

/* For at < 4 * cells. */
INLINE size_t mirrored_cell(size_t at, size_t cells) {
    if (at >= 2 * cells) at -= 2 * cells;
    return at < cells ? at : 2 * cells - 1 - at;
}

/* LANES values of the mirrored row, from `at`. Only the first `left` matter. */
INLINE floats load_mirrored(const float *row, size_t at, size_t cells, size_t left) {
    if (at >= 2 * cells) at -= 2 * cells;
    if (at + LANES <= cells) return load(row + at);
    floats v = splat(0);
    for (size_t i = 0; i < smaller(LANES, left); i++) v[i] = row[mirrored_cell(at + i, cells)];
    return v;
}

static void translate_planes(const void *arguments, size_t begin, size_t end) {
    const struct nnk_augment a = *(const struct nnk_augment *)arguments;
    for (size_t plane = begin; plane < end; plane++) {
        const float *shares = a.pairs + plane / a.channels * 2;
        struct image_shift down = image_shift(shares[0], a.height);
        struct image_shift across = image_shift(shares[1], a.width);
        for (size_t y = 0; y < a.height; y++) {
            float *to = a.out + (plane * a.height + y) * a.width;
            for (size_t x = 0; x < a.width; x += LANES) {
                size_t at = x + across.whole, left = a.width - x;
                floats rows[2];
                UNROLL for (size_t i = 0; i < 2; i++) {
                    size_t cell = mirrored_cell(y + down.whole + i, a.height);
                    const float *row = a.x + (plane * a.height + cell) * a.width;
                    rows[i] = between_cells(load_mirrored(row, at, a.width, left),
                                            load_mirrored(row, at + 1, a.width, left),
                                            across.fraction);
                }
                store_up_to(to + x, between_cells(rows[0], rows[1], down.fraction), left);
            }
        }
    }
}

static void translate_images(const void *arguments) {
    const struct nnk_augment *a = arguments;
    if (!a->height || !a->width) return;
    nnk_parallel_for(translate_planes, a, a->batch * a->channels, 4 * a->height * a->width,
                     a->threads);
}
