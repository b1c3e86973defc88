/* The micro-kernel for plain matrices. Unlike tile.h's it needs evenly spaced rows, and in return
 * it starts faster, looks ahead, and takes B either packed or where it lies. */

/* result[rows, width] = A[rows, depth] B[depth, width] + bias, or += that. */
struct dense_tile {
    size_t rows, depth, width; /* 1 to TILE_ROWS rows. */
    struct nnk_matrix a;
    const float *b;
    size_t b_pitch; /* From one row of B to the next, unless B is packed. */
    const float *bias;
    float *result;
    size_t result_pitch;
    bool accumulate;
};

/* The next tile's share of the rows that are left. The last two tiles split theirs, because one of
 * few rows would wait for its own sums. */
INLINE size_t even_tile_rows(size_t left) {
    return left <= TILE_ROWS ? left : smaller(TILE_ROWS, divide_up(left, 2));
}

enum { MOST_VECTORS = 6, UNROLLED = 4 };

INLINE void dense_step(floats sums[][MOST_VECTORS], const float *a, size_t a_pitch, const float *b,
                       size_t rows, size_t vectors, size_t last) {
    floats row[MOST_VECTORS];
    UNROLL for (size_t v = 0; v < vectors; v++)
        row[v] = load_up_to(b + v * LANES, v + 1 < vectors ? LANES : last);
    UNROLL for (size_t i = 0; i < rows; i++) {
        floats factor = splat(a[i * a_pitch]);
        UNROLL for (size_t v = 0; v < vectors; v++)
            sums[i][v] = multiply_add(factor, row[v], sums[i][v]);
    }
}

/* One panel, whose last vector has `last` columns. Of the sizes, only that may vary where this is
 * inlined. */
INLINE void dense_panel(const struct dense_tile *t, struct lookahead *ahead, bool packed,
                        size_t column, size_t rows, size_t vectors, size_t last) {
    const float *a = t->a.data, *b = t->b + (packed ? column * t->depth : column);
    const size_t b_pitch = packed ? vectors * LANES : t->b_pitch;
    const size_t a_pitch = t->a.row_step, a_step = t->a.column_step;

    floats sums[TILE_ROWS][MOST_VECTORS];
    UNROLL for (size_t v = 0; v < vectors; v++) {
        size_t count = v + 1 < vectors ? LANES : last;
        floats start = t->bias ? load_up_to(t->bias + column + v * LANES, count) : splat(0);
        UNROLL for (size_t i = 0; i < rows; i++) sums[i][v] = start;
    }
    size_t left = t->depth;
    while (packed && left && look_ahead(ahead)) {
        size_t steps = smaller(left, ahead->steps);
        left -= steps;
        do {
            dense_step(sums, a, a_pitch, b, rows, vectors, LANES);
            a += a_step, b += b_pitch;
        } while (--steps);
    }
    /* Unrolling the loop above as well measures slower. */
    for (; packed && rows >= 4 && left >= UNROLLED; left -= UNROLLED)
        UNROLL for (size_t i = 0; i < UNROLLED; i++, a += a_step, b += b_pitch)
            dense_step(sums, a, a_pitch, b, rows, vectors, LANES);
    for (; left; left--, a += a_step, b += b_pitch)
        dense_step(sums, a, a_pitch, b, rows, vectors, packed ? LANES : last);

    float *to = t->result + column;
    const size_t result_pitch = t->result_pitch;
    if (t->accumulate)
        UNROLL for (size_t i = 0; i < rows; i++)
            UNROLL for (size_t v = 0; v < vectors; v++)
                sums[i][v] += load_up_to(to + i * result_pitch + v * LANES,
                                         v + 1 < vectors ? LANES : last);
    UNROLL for (size_t i = 0; i < rows; i++, to += result_pitch)
        UNROLL for (size_t v = 0; v < vectors; v++)
            store_up_to(to + v * LANES, sums[i][v], v + 1 < vectors ? LANES : last);
}

INLINE void dense_panels(const struct dense_tile *t, struct lookahead *ahead, bool packed,
                         size_t rows) {
    size_t column = 0;
    /* One or two rows of a panel are too few sums to hide the latency of a multiply-add. */
    const size_t wide = rows == 1 ? MOST_VECTORS : 4;
    if (rows <= 2 && !packed)
        for (; column + wide * LANES <= t->width; column += wide * LANES)
            dense_panel(t, ahead, packed, column, rows, wide, LANES);
    for (; column + PANEL_WIDTH <= t->width; column += PANEL_WIDTH)
        dense_panel(t, ahead, packed, column, rows, TILE_VECTORS, LANES);
    size_t last = (t->width - 1) % LANES + 1;
    switch (divide_up(t->width - column, LANES)) {
    case 0: break;
    case 1: dense_panel(t, ahead, packed, column, rows, 1, last); break;
#if TILE_VECTORS == 4
    case 2: dense_panel(t, ahead, packed, column, rows, 2, last); break;
    case 3: dense_panel(t, ahead, packed, column, rows, 3, last); break;
#endif
    default: dense_panel(t, ahead, packed, column, rows, TILE_VECTORS, last);
    }
}

INLINE void dense_rows(const struct dense_tile *t, struct lookahead *ahead, bool packed) {
    switch (t->rows) {
    case 1: dense_panels(t, ahead, packed, 1); break;
    case 2: dense_panels(t, ahead, packed, 2); break;
    case 3: dense_panels(t, ahead, packed, 3); break;
    case 4: dense_panels(t, ahead, packed, 4); break;
    case 5: dense_panels(t, ahead, packed, 5); break;
    default: dense_panels(t, ahead, packed, 6);
    }
}

/* B is packed as a block is. */
OUTLINE void multiply_packed(const struct dense_tile *t, struct lookahead *ahead) {
    dense_rows(t, ahead, true);
}

OUTLINE void multiply_unpacked(const struct dense_tile *t) { dense_rows(t, NULL, false); }
