/* The matrix of an image's patches (im2col), described but never built.
 *
 * It has a row for each position of the window in each image, and for each tap of the window a
 * run of columns that is contiguous in the image. Coordinates are unsigned and wrap around, so
 * `coordinate < size` tests both borders at once. */

/* Along one axis, tap t at position p reads cell first + p * step + t * tap_step, if that is under
 * `size`, and meets cell filter_first + t * filter_step of the filter. Position p's result belongs
 * at out_first + p * out_step, of out_size. */
struct axis {
    size_t positions, taps;
    size_t size, first, step, tap_step;
    size_t filter_first, filter_step;
    size_t out_size, out_first, out_step;
};

/* Rows go through `together` images at one position before they move to the next position. With
 * together > 1, neighbouring rows meet the padding at the same taps, which can then be skipped. */
struct patches {
    const float *images;
    size_t batch, channels, run, together;
    struct axis y, x;
};

static size_t patch_rows(const struct patches *p) {
    return p->batch * p->y.positions * p->x.positions;
}

static size_t patch_columns(const struct patches *p) { return p->y.taps * p->x.taps * p->run; }

static struct axis forward_axis(const struct nnk_slide *s) {
    return (struct axis){.positions = s->out, .taps = s->size,
                         .size = s->in, .first = -s->before, .step = s->stride,
                         .tap_step = s->dilation, .filter_step = 1,
                         .out_size = s->out, .out_step = 1};
}

static struct patches forward_patches(const struct nnk_conv *c) {
    const struct nnk_slide *x = &c->shape.x;
    struct patches p = {.images = c->x, .batch = c->shape.batch, .channels = c->shape.channels,
                        .run = c->shape.channels, .together = 1,
                        .y = forward_axis(&c->shape.y), .x = forward_axis(x)};
    /* If no window meets padding at the sides, each of its rows is one run. */
    if (x->dilation == 1 && x->before == 0 && (x->out - 1) * x->stride + x->size <= x->in) {
        p.run *= p.x.taps;
        p.x.taps = 1;
    }
    return p;
}

static double real_share(const struct axis *axis) {
    size_t real = 0;
    for (size_t p = 0; p < axis->positions; p++)
        for (size_t t = 0; t < axis->taps; t++)
            real += axis->first + p * axis->step + t * axis->tap_step < axis->size;
    return axis->taps ? (double)real / axis->positions / axis->taps : 1;
}

/* Padding is 56% of a 3x3 convolution on 2x2 images, 16% on 8x8 and 4% on 32x32. Where there is
 * little, it is better to keep neighbouring pixels together, since their patches overlap. */
static bool padding_is_worth_skipping(const struct patches *p) {
    return real_share(&p->y) * real_share(&p->x) < 0.93;
}

/* A row: its image, its position, and the images that it is grouped with. */
struct cursor {
    size_t image, y, x;
    struct range group;
};

static struct cursor cursor_at(const struct patches *p, size_t row) {
    size_t positions = p->y.positions * p->x.positions;
    size_t first = row / (positions * p->together) * p->together;
    size_t images = smaller(p->together, p->batch - first), within = row - first * positions;
    return (struct cursor){first + within % images, within / images / p->x.positions,
                           within / images % p->x.positions, {first, first + images}};
}

INLINE void advance(const struct patches *p, struct cursor *c) {
    if (++c->image < c->group.end) return;
    if (++c->x == p->x.positions) {
        c->x = 0;
        if (++c->y == p->y.positions) {
            c->y = 0;
            c->group = (struct range){c->group.end, smaller(p->batch, c->group.end + p->together)};
        }
    }
    c->image = c->group.begin;
}

/* The pixel of the result that a row belongs to. */
INLINE size_t out_pixel(const struct patches *p, const struct cursor *c) {
    size_t y = c->image * p->y.out_size + p->y.out_first + c->y * p->y.out_step;
    return y * p->x.out_size + p->x.out_first + c->x * p->x.out_step;
}

/* A cell, or a displacement between two, with the same in floats. */
struct spot {
    size_t y, x, offset;
};

/* Where a row's first tap falls. */
INLINE struct spot corner(const struct patches *p, const struct cursor *c) {
    size_t y = p->y.first + c->y * p->y.step, x = p->x.first + c->x * p->x.step;
    return (struct spot){y, x, ((c->image * p->y.size + y) * p->x.size + x) * p->channels};
}

/* Some columns that belong to one tap: `count` of them, from number `within` of its run. */
struct span {
    struct spot from_corner;
    size_t count, within, filter_y, filter_x;
};

/* Cuts columns [first, first + count) into spans, and returns how many there are. */
static size_t cut_spans(const struct patches *p, size_t first, size_t count, struct span *spans) {
    size_t made = 0;
    for (size_t column = first, end = first + count; column < end; made++) {
        size_t tap = column / p->run, within = column % p->run;
        size_t tap_y = tap / p->x.taps, tap_x = tap % p->x.taps;
        size_t y = tap_y * p->y.tap_step, x = tap_x * p->x.tap_step;
        spans[made] = (struct span){{y, x, (y * p->x.size + x) * p->channels + within},
                                    smaller(p->run - within, end - column), within,
                                    p->y.filter_first + tap_y * p->y.filter_step,
                                    p->x.filter_first + tap_x * p->x.filter_step};
        column += spans[made].count;
    }
    return made;
}

INLINE bool is_real(const struct patches *p, const struct spot *corner, const struct span *span) {
    return (corner->y + span->from_corner.y < p->y.size) &
           (corner->x + span->from_corner.x < p->x.size);
}

/* What padding reads. Not const, so that it takes no room in the library's file. */
static float zeros[MAX_DEPTH];

INLINE const float *span_values(const struct patches *p, const struct spot *corner,
                                const struct span *span) {
    return is_real(p, corner, span) ? p->images + (corner->offset + span->from_corner.offset)
                                    : zeros;
}
