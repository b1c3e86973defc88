/* Enlarging NHWC images by whole factors.
 *
 * Output o = cell * factor + d lies (2 d + 1 - factor) / (2 factor) cells from that cell's centre.
 * Bilinear sampling gives that distance as a share to the neighbour on its side, and the rest to
 * the cell. At a border the cell is its own neighbour. */

struct sampling {
    size_t neighbour;
    float share;
};

INLINE struct sampling sampling_at(size_t cell, size_t cells, ptrdiff_t d, size_t factor) {
    ptrdiff_t twice = 2 * d + 1 - (ptrdiff_t)factor;
    size_t neighbour = cell + (twice > 0 && cell + 1 < cells) - (twice < 0 && cell > 0);
    float distance = fabsf((float)twice) * (0.5f / (float)factor);
    return (struct sampling){neighbour, neighbour == cell ? 0 : distance};
}

INLINE floats between_cells(floats own, floats neighbour, float share) {
    return multiply_add(neighbour, splat(share), own * (1 - share));
}

static void upsample_rows(const void *arguments, size_t begin, size_t end) {
    const struct nnk_upsample a = *(const struct nnk_upsample *)arguments;
    size_t n = a.channels, row_floats = a.width * n;
    float *out = a.out + begin * row_floats * a.across;
    for (size_t row = begin; row < end; row++) {
        size_t cell = row / a.down % a.height;
        struct sampling y = sampling_at(cell, a.height, (ptrdiff_t)(row % a.down), a.down);
        const float *own = a.x + row / a.down * row_floats;
        const float *other = own - cell * row_floats + y.neighbour * row_floats;
        for (size_t column = 0; column < a.width; column++) {
            for (size_t d = 0; d < a.across; d++, out += n) {
                size_t at = column * n;
                if (!a.bilinear) {
                    for (size_t c = 0; c < n; c += LANES)
                        store_up_to(out + c, load_up_to(own + at + c, n - c), n - c);
                    continue;
                }
                struct sampling x = sampling_at(column, a.width, (ptrdiff_t)d, a.across);
                size_t beside = x.neighbour * n;
                for (size_t c = 0; c < n; c += LANES) {
                    floats near = between_cells(load_up_to(own + at + c, n - c),
                                                load_up_to(own + beside + c, n - c), x.share);
                    floats far = between_cells(load_up_to(other + at + c, n - c),
                                               load_up_to(other + beside + c, n - c), x.share);
                    store_up_to(out + c, between_cells(near, far, y.share), n - c);
                }
            }
        }
    }
}

static void upsample_forward(const void *arguments) {
    const struct nnk_upsample *a = arguments;
    nnk_parallel_for(upsample_rows, a, a->batch * a->height * a->down,
                     2 * a->width * a->across * a->channels, a->threads);
}

/* The outputs that read a cell. */
INLINE struct range sampled_by(size_t cell, size_t cells, size_t factor, bool bilinear) {
    size_t reach = bilinear ? factor / 2 : 0;
    return (struct range){cell * factor - (cell > 0 ? reach : 0),
                          (cell + 1) * factor + (cell + 1 < cells ? reach : 0)};
}

INLINE float share_in_output(size_t cell, size_t cells, size_t output, size_t factor) {
    return 1 - sampling_at(cell, cells, (ptrdiff_t)(output - cell * factor), factor).share;
}

static void upsample_derivative_rows(const void *arguments, size_t begin, size_t end) {
    const struct nnk_upsample a = *(const struct nnk_upsample *)arguments;
    size_t n = a.channels, dy_row = a.width * a.across * n;
    for (size_t row = begin; row < end; row++) {
        size_t cell = row % a.height;
        const float *image = a.x + (row - cell) * a.down * dy_row;
        struct range ys = sampled_by(cell, a.height, a.down, a.bilinear);
        for (size_t column = 0; column < a.width; column++) {
            struct range xs = sampled_by(column, a.width, a.across, a.bilinear);
            float *out = a.out + (row * a.width + column) * n;
            for (size_t x = xs.begin; x < xs.end; x++) {
                float across = a.bilinear ? share_in_output(column, a.width, x, a.across) : 1;
                for (size_t y = ys.begin; y < ys.end; y++) {
                    float down = a.bilinear ? share_in_output(cell, a.height, y, a.down) : 1;
                    const float *dy = image + y * dy_row + x * n;
                    bool first = x == xs.begin && y == ys.begin;
                    for (size_t c = 0; c < n; c += LANES) {
                        floats sum = first ? splat(0) : load_up_to(out + c, n - c);
                        sum = multiply_add(load_up_to(dy + c, n - c), splat(across * down), sum);
                        store_up_to(out + c, sum, n - c);
                    }
                }
            }
        }
    }
}

static void upsample_derivative(const void *arguments) {
    const struct nnk_upsample *a = arguments;
    nnk_parallel_for(upsample_derivative_rows, a, a->batch * a->height,
                     2 * a->down * a->width * a->across * a->channels, a->threads);
}
