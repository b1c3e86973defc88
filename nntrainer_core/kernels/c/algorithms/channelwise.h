/* One pass over rows of channels, for all that follows a convolution:
 *     z = (x - mean) scale + bias + residual,   out = f(z),
 * and one pass back. Each term is optional. Those choices are made at run time, once for a piece of
 * several vectors: the branches are always predicted, and the pass waits for memory anyway. */

enum { PIECE_VECTORS = 4, PIECE = PIECE_VECTORS * LANES };
/* Tasks share out spans of rows, so that a single long row has work for all of them. */
enum { SPAN = 4096 };

/* `vectors` vectors from `column` of `row`, which has `left` more values. */
struct piece {
    size_t row, column, vectors, left;
};

#define EACH_VECTOR(i, piece) UNROLL for (size_t i = 0; i < (piece).vectors; i++)

INLINE floats piece_load(const float *from, struct piece p, size_t i) {
    return load_up_to(from + i * LANES, p.left);
}

INLINE void piece_store(float *to, const floats *v, struct piece p) {
    EACH_VECTOR(i, p) store_up_to(to + i * LANES, v[i], p.left);
}

INLINE uint8_t *piece_mask(const struct nnk_channelwise *a, struct piece p) {
    return a->mask + p.row * divide_up(a->width, 8) + p.column / 8;
}

INLINE size_t piece_values(struct piece p) { return smaller(p.left, p.vectors * LANES); }

/* With four lanes, a piece of one vector may start in the middle of a byte. */
INLINE size_t first_bit(struct piece p) { return LANES < 8 && p.vectors == 1 ? p.column % 8 : 0; }

INLINE void store_mask(const struct nnk_channelwise *a, const floats *z, struct piece p) {
    floats top = splat(a->kind == NNK_RELU6 ? 6 : NAN);
    uint64_t bits = 0;
    EACH_VECTOR(i, p) bits |= (uint64_t)lane_bits(~((z[i] <= 0.0f) | (z[i] >= top))) << i * LANES;
    bits &= ~(uint64_t)0 >> (64 - piece_values(p));
    uint8_t *to = piece_mask(a, p);
    if (first_bit(p)) bits = bits << 4 | *to;
    UNROLL for (size_t i = 0; i < divide_up(p.vectors * LANES, 8); i++)
        if (8 * i < p.left) to[i] = (uint8_t)(bits >> 8 * i);
}

INLINE void keep_masked(const struct nnk_channelwise *a, floats *g, struct piece p) {
    const uint8_t *from = piece_mask(a, p);
    EACH_VECTOR(i, p) {
        size_t bit = first_bit(p) + i * LANES;
        int32_t bits = from[bit / 8] >> bit % 8;
        if (LANES > 8 && p.left > 8) bits |= from[bit / 8 + 1] << 8;
        g[i] = keep((bits & (1 << lane_numbers())) != 0, g[i]);
    }
}

/* With `back`, v = v f'(z), and otherwise v = f(z). */
INLINE void through(enum nnk_activation_kind kind, bool back, const floats *z, floats *v,
                    struct piece p) {
    EACH_VECTOR(i, p) v[i] = back ? unary_chain(kind, z[i], v[i], 1) : unary_value(kind, z[i], 1);
}

/* These slopes can all be taken from z, even where `unary_chain` expects the output. */
INLINE void through_any(enum nnk_activation_kind kind, bool back, const floats *z, floats *v,
                        struct piece p) {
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
INLINE void load_centred(const struct nnk_channelwise *a, floats *d, struct piece p) {
    EACH_VECTOR(i, p) d[i] = piece_load(a->x + p.row * a->width + p.column, p, i);
    if (a->mean) EACH_VECTOR(i, p) d[i] -= piece_load(a->mean + p.column, p, i);
}

INLINE void scale_and_shift(const struct nnk_channelwise *a, const floats *d, floats *z,
                            struct piece p) {
    EACH_VECTOR(i, p)
        z[i] = multiply_add(d[i], piece_load(a->scale + p.column, p, i),
                            piece_load(a->bias + p.column, p, i));
}

INLINE void forward_piece(const struct nnk_channelwise *a, struct piece p) {
    size_t at = p.row * a->width + p.column;
    floats z[PIECE_VECTORS];
    load_centred(a, z, p);
    if (a->scale) scale_and_shift(a, z, z, p);
    if (a->residual) EACH_VECTOR(i, p) z[i] += piece_load(a->residual + at, p, i);
    if (a->mask) store_mask(a, z, p);
    if (!a->out) return;
    if (a->activated) through_any(a->kind, false, z, z, p);
    piece_store(a->out + at, z, p);
}

/* dz = dy f'(z): by the mask if there is one, or else from the centred input d. */
INLINE void load_dz(const struct nnk_channelwise *a, const floats *d, floats *dz, struct piece p) {
    EACH_VECTOR(i, p) dz[i] = piece_load(a->dy + p.row * a->width + p.column, p, i);
    if (a->mask) {
        keep_masked(a, dz, p);
    } else if (a->activated) {
        floats z[PIECE_VECTORS];
        scale_and_shift(a, d, z, p);
        through_any(a->kind, true, z, dz, p);
    }
}

/* dresidual = dz, and out = (dz + offset) scale + (x - mean) x_gain. x comes with both of those. */
struct channelwise_pass {
    struct nnk_channelwise a;
    const float *offset, *x_gain;
};

INLINE void derivative_piece(const struct channelwise_pass *pass, struct piece p) {
    const struct nnk_channelwise *a = &pass->a;
    size_t at = p.row * a->width + p.column;
    floats d[PIECE_VECTORS] = {0}, g[PIECE_VECTORS];
    if (a->x) load_centred(a, d, p);
    load_dz(a, d, g, p);
    if (a->dresidual) piece_store(a->dresidual + at, g, p);
    if (!a->out) return;
    if (a->x) {
        EACH_VECTOR(i, p) {
            floats moved = g[i] + piece_load(pass->offset + p.column, p, i);
            g[i] = multiply_add(d[i], piece_load(pass->x_gain + p.column, p, i),
                                moved * piece_load(a->scale + p.column, p, i));
        }
    } else if (a->scale) {
        EACH_VECTOR(i, p) g[i] *= piece_load(a->scale + p.column, p, i);
    }
    piece_store(a->out + at, g, p);
}

INLINE void either_piece(const struct channelwise_pass *pass, bool back, struct piece p) {
    if (back)
        derivative_piece(pass, p);
    else
        forward_piece(&pass->a, p);
}

INLINE void map_spans(const struct channelwise_pass *context, bool back, size_t begin, size_t end) {
    const struct channelwise_pass pass = *context;
    size_t width = pass.a.width, spans = divide_up(width, SPAN);
    size_t row = begin / spans, c = begin % spans * SPAN;
    for (size_t span = begin; span < end; span++) {
        size_t last = smaller(width, c + SPAN);
        for (; c + PIECE <= last; c += PIECE)
            either_piece(&pass, back, (struct piece){row, c, PIECE_VECTORS, PIECE});
        for (; c < last; c += LANES) either_piece(&pass, back, (struct piece){row, c, 1, last - c});
        if (last == width) row++, c = 0;
    }
}

static void forward_spans(const void *pass, size_t begin, size_t end) {
    map_spans(pass, false, begin, end);
}

static void derivative_spans(const void *pass, size_t begin, size_t end) {
    map_spans(pass, true, begin, end);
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
