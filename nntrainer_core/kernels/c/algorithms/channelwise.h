/* One pass over rows of channels, for all that follows a convolution:
 *     z = (x - mean) scale + bias + residual,   out = f(z),
 * and one pass back. Each term is optional. Those choices are made at run time, once for a slice of
 * several vectors: the branches are always predicted, and the pass waits for memory anyway. */

enum { SLICE_VECTORS = 4, SLICE = SLICE_VECTORS * LANES };
/* Tasks share out spans of rows, so that a single long row has work for all of them. */
enum { SPAN = 4096 };

/* `vectors` vectors from `column` of `row`, side by side or else `down` the rows. There are `left`
 * values from each to the end of its row, or more than it can hold. */
struct slice {
    size_t row, column, vectors, left;
    bool down;
};

#define EACH_VECTOR(i, slice) UNROLL for (size_t i = 0; i < (slice).vectors; i++)

INLINE size_t row_of(struct slice p, size_t i) { return p.down ? p.row + i : p.row; }
INLINE size_t column_of(struct slice p, size_t i) { return p.column + (p.down ? 0 : i * LANES); }

INLINE floats by_column(const float *from, struct slice p, size_t i) {
    return load_up_to(from + column_of(p, i), p.left);
}

INLINE floats slice_load(const float *from, size_t width, struct slice p, size_t i) {
    return by_column(from + row_of(p, i) * width, p, i);
}

INLINE void slice_store(float *to, size_t width, const floats *v, struct slice p) {
    EACH_VECTOR(i, p) store_up_to(to + row_of(p, i) * width + column_of(p, i), v[i], p.left);
}

/* A vector's bits are half a byte, a whole one, or two. */
INLINE uint8_t *mask_byte(const struct nnk_channelwise *a, struct slice p, size_t i) {
    return a->mask + row_of(p, i) * divide_up(a->width, 8) + column_of(p, i) / 8;
}

INLINE size_t first_bit(struct slice p, size_t i) { return LANES < 8 ? column_of(p, i) % 8 : 0; }

INLINE void store_mask(const struct nnk_channelwise *a, const floats *z, struct slice p) {
    floats top = splat(a->kind == NNK_RELU6 ? 6 : NAN);
    EACH_VECTOR(i, p) {
        uint32_t bits = ~lane_bits((z[i] <= 0.0f) | (z[i] >= top));
        bits &= (1u << smaller(p.left, LANES)) - 1;
        uint8_t *to = mask_byte(a, p, i);
        to[0] = (uint8_t)(first_bit(p, i) ? to[0] | bits << 4 : bits);
        if (LANES > 8 && p.left > 8) to[1] = (uint8_t)(bits >> 8);
    }
}

INLINE void keep_masked(const struct nnk_channelwise *a, floats *g, struct slice p) {
    const ints own_bit = 1 << lane_numbers();
    EACH_VECTOR(i, p) {
        const uint8_t *from = mask_byte(a, p, i);
        int32_t bits = from[0] >> first_bit(p, i);
        if (LANES > 8 && p.left > 8) bits |= from[1] << 8;
        g[i] = keep((bits & own_bit) == own_bit, g[i]);
    }
}

/* With `back`, v = v f'(z), and otherwise v = f(z). */
INLINE void through(enum nnk_activation_kind kind, bool back, const floats *z, floats *v,
                    struct slice p) {
    EACH_VECTOR(i, p) v[i] = back ? unary_chain(kind, z[i], v[i], 1) : unary_value(kind, z[i], 1);
}

/* These slopes can all be taken from z, even where `unary_chain` expects the output. */
INLINE void through_any(enum nnk_activation_kind kind, bool back, const floats *z, floats *v,
                        struct slice p) {
    if (kind == NNK_RELU)
        through(NNK_RELU, back, z, v, p);
    else if (kind == NNK_RELU6)
        through(NNK_RELU6, back, z, v, p);
    else if (kind == NNK_LEAKY_RELU)
        through(NNK_LEAKY_RELU, back, z, v, p);
    else if (kind == NNK_HARD_SWISH)
        through(NNK_HARD_SWISH, back, z, v, p);
    else
        through(NNK_SWISH, back, z, v, p);
}

/* Both directions find z with these two, so they agree on which side of a kink it lies. */
INLINE void load_centred(const struct nnk_channelwise *a, floats *d, struct slice p) {
    EACH_VECTOR(i, p) d[i] = slice_load(a->x, a->width, p, i);
    if (a->mean) EACH_VECTOR(i, p) d[i] -= by_column(a->mean, p, i);
}

INLINE void scale_and_shift(const struct nnk_channelwise *a, const floats *d, floats *z,
                            struct slice p) {
    EACH_VECTOR(i, p)
        z[i] = multiply_add(d[i], by_column(a->scale, p, i), by_column(a->bias, p, i));
}

INLINE void forward_slice(const struct nnk_channelwise *a, struct slice p) {
    floats z[SLICE_VECTORS];
    load_centred(a, z, p);
    if (a->scale) scale_and_shift(a, z, z, p);
    if (a->residual) EACH_VECTOR(i, p) z[i] += slice_load(a->residual, a->width, p, i);
    if (a->mask) store_mask(a, z, p);
    if (!a->out) return;
    if (a->activated) through_any(a->kind, false, z, z, p);
    slice_store(a->out, a->width, z, p);
}

/* dz = dy f'(z): by the mask if there is one, or else from the centred input d. */
INLINE void load_dz(const struct nnk_channelwise *a, floats *d, floats *dz, struct slice p) {
    EACH_VECTOR(i, p) dz[i] = slice_load(a->dy, a->width, p, i);
    if (a->mask) {
        keep_masked(a, dz, p);
    } else if (a->activated) {
        floats z[SLICE_VECTORS];
        scale_and_shift(a, d, z, p);
        through_any(a->kind, true, z, dz, p);
    }
}

/* dresidual = dz, and out = (dz + offset) scale + (x - mean) x_gain. x comes with both of those. */
struct channelwise_pass {
    struct nnk_channelwise a;
    const float *offset, *x_gain;
    float *first, *second; /* Sums for the columns from `first_column` on, in whole vectors. */
    size_t first_column;
};

INLINE void derivative_slice(const struct channelwise_pass *pass, struct slice p) {
    const struct nnk_channelwise *a = &pass->a;
    floats d[SLICE_VECTORS] = {0}, g[SLICE_VECTORS];
    if (a->x) load_centred(a, d, p);
    load_dz(a, d, g, p);
    if (a->dresidual) slice_store(a->dresidual, a->width, g, p);
    if (!a->out) return;
    if (a->x) {
        EACH_VECTOR(i, p) {
            floats moved = g[i] + by_column(pass->offset, p, i);
            g[i] = multiply_add(d[i], by_column(pass->x_gain, p, i),
                                moved * by_column(a->scale, p, i));
        }
    } else if (a->scale) {
        EACH_VECTOR(i, p) g[i] *= by_column(a->scale, p, i);
    }
    slice_store(a->out, a->width, g, p);
}

/* The sums of d = x - mean and d^2, or with dy those of dz and dz d. Any `out` gets dz. */
INLINE void sum_slice(const struct channelwise_pass *pass, bool with_dy, struct slice p) {
    const struct nnk_channelwise *a = &pass->a;
    floats d[SLICE_VECTORS], dz[SLICE_VECTORS], first = {0}, second = {0};
    load_centred(a, d, p);
    if (with_dy) load_dz(a, d, dz, p);
    if (with_dy && a->out) slice_store(a->out, a->width, dz, p);
    EACH_VECTOR(i, p) {
        size_t c = column_of(p, i) - pass->first_column;
        if (!p.down || i == 0) first = load(pass->first + c), second = load(pass->second + c);
        floats u = with_dy ? dz[i] : d[i];
        first += u, second = multiply_add(u, d[i], second);
        if (!p.down || i + 1 == p.vectors)
            store(pass->first + c, first), store(pass->second + c, second);
    }
}

enum slice_work { FORWARD_SLICES, DERIVATIVE_SLICES, SUM_SLICES, SUM_DZ_SLICES };

INLINE void work_on(const struct channelwise_pass *pass, enum slice_work work, struct slice p) {
    if (work == FORWARD_SLICES)
        forward_slice(&pass->a, p);
    else if (work == DERIVATIVE_SLICES)
        derivative_slice(pass, p);
    else
        sum_slice(pass, work == SUM_DZ_SLICES, p);
}

/* Columns too few for a slice side by side are taken from several rows at once. */
INLINE void in_slices(const struct channelwise_pass *pass, enum slice_work work, struct range rows,
                  struct range columns) {
    size_t rest = columns.end - (columns.end - columns.begin) % SLICE;
    for (size_t row = rows.begin; row < rows.end;) {
        size_t count = rows.end - row >= SLICE_VECTORS ? SLICE_VECTORS : 1;
        for (size_t i = row; i < row + count; i++)
            for (size_t c = columns.begin; c < rest; c += SLICE)
                work_on(pass, work, (struct slice){i, c, SLICE_VECTORS, LANES, false});
        for (size_t c = rest; c < columns.end; c += LANES) {
            size_t left = columns.end - c;
            if (count == 1)
                work_on(pass, work, (struct slice){row, c, 1, left, false});
            else if (left >= LANES)
                work_on(pass, work, (struct slice){row, c, SLICE_VECTORS, LANES, true});
            else
                work_on(pass, work, (struct slice){row, c, SLICE_VECTORS, left, true});
        }
        row += count;
    }
}

INLINE void map_spans(const struct channelwise_pass *context, enum slice_work work, size_t begin,
                      size_t end) {
    const struct channelwise_pass pass = *context;
    size_t width = pass.a.width, spans = divide_up(width, SPAN);
    while (begin < end) {
        size_t row = begin / spans, c = begin % spans * SPAN, count = spans == 1 ? end - begin : 1;
        in_slices(&pass, work, (struct range){row, row + count},
              (struct range){c, smaller(width, c + SPAN)});
        begin += count;
    }
}

static void forward_spans(const void *pass, size_t begin, size_t end) {
    map_spans(pass, FORWARD_SLICES, begin, end);
}

static void derivative_spans(const void *pass, size_t begin, size_t end) {
    map_spans(pass, DERIVATIVE_SLICES, begin, end);
}

static void map_channelwise(const struct channelwise_pass *pass) {
    const struct nnk_channelwise *a = &pass->a;
    if (!a->rows || !a->width) return;
    nnk_parallel_for(a->dy ? derivative_spans : forward_spans, pass,
                     a->rows * divide_up(a->width, SPAN), smaller(a->width, SPAN), a->threads);
}

static void channelwise(const void *arguments) {
    map_channelwise(&(struct channelwise_pass){.a = *(const struct nnk_channelwise *)arguments});
}

static void apply_mask(const void *arguments) { channelwise(arguments); }
