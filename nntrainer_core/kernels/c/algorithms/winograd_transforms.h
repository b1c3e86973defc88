/* The three transforms of Winograd's minimal filtering (Lavin and Gray, arXiv:1509.09308).
 *
 * The correlation of 6 values with 3 gives 4, and with 4 gives 3. Either way it is
 *
 *     gather(spread(the 6) * evaluate(the 3 or 4))
 *
 * with one multiplication at each of the points 0, NEAR, -NEAR, FAR, -FAR and infinity. A square
 * takes each transform along both axes. Lanes are channels, so nothing is shuffled. */

/* Pairs of opposite points share half their arithmetic. These are exact in float32, as are their
 * powers. At a tile's worst pixel they magnify rounding a quarter as much as the usual 1 and 2. */
#define NEAR 0.6875f
#define FAR 1.5f
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

INLINE floats plus_times(floats v, float factor, floats w) {
    return multiply_add(splat(factor), w, v);
}

INLINE void spread_line(const floats d[WINO_SPAN], floats v[WINO_SPAN]) {
    floats near_even = plus_times(d[4], -FAR2, d[2]), near_odd = plus_times(d[3], -FAR2, d[1]);
    floats far_even = plus_times(d[4], -NEAR2, d[2]), far_odd = plus_times(d[3], -NEAR2, d[1]);
    v[0] = plus_times(near_even, -NEAR2, plus_times(d[2], -FAR2, d[0]));
    v[1] = plus_times(near_even, NEAR, near_odd);
    v[2] = plus_times(near_even, -NEAR, near_odd);
    v[3] = plus_times(far_even, FAR, far_odd);
    v[4] = plus_times(far_even, -FAR, far_odd);
    v[5] = plus_times(plus_times(d[5], -FAR2, d[3]), -NEAR2, near_odd);
}

/* The polynomial with `side` coefficients g, at each point. */
INLINE void evaluate_line(const floats *g, size_t side, floats u[WINO_SPAN]) {
    floats near_even = plus_times(g[0], NEAR2, g[2]), far_even = plus_times(g[0], FAR2, g[2]);
    floats near_odd = side == 4 ? plus_times(g[1], NEAR2, g[3]) : g[1];
    floats far_odd = side == 4 ? plus_times(g[1], FAR2, g[3]) : g[1];
    u[0] = g[0];
    u[1] = plus_times(near_even, NEAR, near_odd);
    u[2] = plus_times(near_even, -NEAR, near_odd);
    u[3] = plus_times(far_even, FAR, far_odd);
    u[4] = plus_times(far_even, -FAR, far_odd);
    u[5] = g[side - 1];
}

/* y[k] = sum over points p of p^k m[p] / (the product of p - q over the other points q). The
 * divisors could be in any of the transforms, and this one runs least often. */
INLINE void gather_line(const floats m[WINO_SPAN], size_t side, floats *y) {
    const float near = 1 / (2 * NEAR2 * (NEAR2 - FAR2)), far = 1 / (2 * FAR2 * (FAR2 - NEAR2));
    floats near_even = (m[1] + m[2]) * near, near_odd = (m[1] - m[2]) * (near * NEAR);
    floats far_even = (m[3] + m[4]) * far, far_odd = (m[3] - m[4]) * (far * FAR);
    y[0] = plus_times(near_even + far_even, 1 / (NEAR2 * FAR2), m[0]);
    y[1] = near_odd + far_odd;
    if (side == 4) {
        y[2] = plus_times(near_even * NEAR2, FAR2, far_even);
        y[3] = plus_times(plus_times(m[5], NEAR2, near_odd), FAR2, far_odd);
    } else {
        y[2] = plus_times(plus_times(m[5], NEAR2, near_even), FAR2, far_even);
    }
}

#undef NEAR
#undef FAR
#undef NEAR2
#undef FAR2

/* A line of 2 pixels, padded on both sides, needs only three points:
 *
 *     y0 = g1 (x1 + x0) + (g2 - g1) x1        y1 = g1 (x1 + x0) + (g0 - g1) x0
 *
 * Its gradient multiplies (x1 + x0, x1, x0) by (dy0 + dy1, dy0, dy1). So x and dy have the same
 * transform, provided that x is given backwards. */
INLINE void pair_to_points(const floats *v, size_t side, floats *u) {
    if (side == 2)
        u[0] = v[0] + v[1], u[1] = v[0], u[2] = v[1];
    else
        u[0] = v[1], u[1] = v[2] - v[1], u[2] = v[0] - v[1];
}

INLINE void pair_from_points(const floats *m, size_t side, floats *y) {
    if (side == 2)
        y[0] = m[0] + m[1], y[1] = m[0] + m[2];
    else
        y[0] = m[2], y[1] = m[0] - m[1] - m[2], y[2] = m[1];
}

/* From here on `side` counts the values of a line and `span` its points. Both are constants. */
INLINE void line_to_points(const floats *v, size_t side, size_t span, floats *u) {
    if (span == WINO_PAIR_SPAN)
        pair_to_points(v, side, u);
    else
        side == WINO_SPAN ? spread_line(v, u) : evaluate_line(v, side, u);
}

INLINE void line_from_points(const floats *m, size_t side, size_t span, floats *y) {
    span == WINO_PAIR_SPAN ? pair_from_points(m, side, y) : gather_line(m, side, y);
}

/* Reads a vector at cells[i] + at for each cell of a square, and writes one at to + point * step
 * for each point. */
INLINE void to_points_vector(const float *const *cells, size_t side, size_t span, size_t at,
                             size_t left, float *to, size_t step) {
    floats half[WINO_SPAN][WINO_SPAN], line[WINO_SPAN], done[WINO_SPAN];
    UNROLL for (size_t x = 0; x < side; x++) {
        UNROLL for (size_t y = 0; y < side; y++)
            line[y] = load_up_to(cells[y * side + x] + at, left);
        line_to_points(line, side, span, done);
        UNROLL for (size_t y = 0; y < span; y++) half[y][x] = done[y];
    }
    UNROLL for (size_t y = 0; y < span; y++) {
        line_to_points(half[y], side, span, done);
        UNROLL for (size_t x = 0; x < span; x++, to += step) {
            store(to, done[x]);
            __asm__("" : "+r"(to)); /* Or the compiler keeps all 36 addresses on the stack. */
        }
    }
}

/* `count` channels of a square. The last vector is filled out with zeros. */
INLINE void to_points(const float *const *cells, size_t side, size_t span, size_t count, float *to,
                      size_t step) {
    size_t at = 0;
    for (; at + LANES <= count; at += LANES)
        to_points_vector(cells, side, span, at, LANES, to + at, step);
    if (at < count) to_points_vector(cells, side, span, at, count % LANES, to + at, step);
}

/* One vector of each of the side x side results, from those at from + point * step. */
INLINE void from_points(const float *from, size_t step, size_t side, size_t span, floats *cells) {
    floats half[WINO_SIDE][WINO_SPAN], line[WINO_SPAN], done[WINO_SIDE];
    UNROLL for (size_t y = 0; y < span; y++) {
        UNROLL for (size_t x = 0; x < span; x++, from += step) {
            line[x] = load(from);
            __asm__("" : "+r"(from));
        }
        line_from_points(line, side, span, done);
        UNROLL for (size_t x = 0; x < side; x++) half[x][y] = done[x];
    }
    UNROLL for (size_t x = 0; x < side; x++) {
        line_from_points(half[x], side, span, done);
        UNROLL for (size_t y = 0; y < side; y++) cells[y * side + x] = done[y];
    }
}
