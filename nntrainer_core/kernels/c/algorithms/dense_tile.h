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
#ifdef BY_LANE
    const float *starts[TILE_ROWS];
    UNROLL for (size_t i = 0; i < rows; i++) starts[i] = a + i * a_pitch;
    add_rows_by_float(MOST_VECTORS, sums, starts, 0, row, rows, vectors);
#else
    UNROLL for (size_t i = 0; i < rows; i++) add_row(sums[i], a + i * a_pitch, row, vectors);
#endif
}

#ifdef BY_LANE
/* LANES steps, if the rows of A are contiguous. */
INLINE void dense_lanes(floats sums[][MOST_VECTORS], const float *a, size_t a_pitch, const float *b,
                        size_t b_pitch, size_t rows, size_t vectors) {
    const float *starts[TILE_ROWS];
    UNROLL for (size_t i = 0; i < rows; i++) starts[i] = a + i * a_pitch;
    add_steps_by_lane(MOST_VECTORS, sums, starts, 0, b, b_pitch, rows, vectors);
}
#endif

/* `count` steps with no loop between them. */
INLINE void dense_steps(floats sums[][MOST_VECTORS], const float *a, size_t a_pitch, size_t a_step,
                        const float *b, size_t b_pitch, size_t rows, size_t vectors, size_t count) {
#ifdef BY_LANE
    if (__builtin_constant_p(a_step) && a_step == 1 && count % LANES == 0) {
        UNROLL for (size_t i = 0; i < count; i += LANES)
            dense_lanes(sums, a + i, a_pitch, b + i * b_pitch, b_pitch, rows, vectors);
        return;
    }
    if (__builtin_constant_p(a_pitch) && a_pitch == 1) {
        UNROLL for (size_t i = 0; i < count; i++, a += a_step, b += b_pitch) {
            add_rows_by_lane(MOST_VECTORS, sums, a, b, rows, vectors);
            if (!__builtin_constant_p(a_step)) __asm__("" : "+r"(a));
        }
        return;
    }
#endif
    UNROLL for (size_t i = 0; i < count; i++, a += a_step, b += b_pitch) {
        dense_step(sums, a, a_pitch, b, rows, vectors, LANES);
        /* At four lines a step, the processor does not fetch B early enough by itself. */
        UNROLL for (size_t v = 0; LONG_PANELS && vectors == TILE_VECTORS && v < vectors; v++)
            __builtin_prefetch(b + 4 * b_pitch + v * LANES);
        /* No registers are left for the next step's loads, nor for a pointer to each step's A. */
        __asm__ volatile("" ::: "memory");
        if (!__builtin_constant_p(a_step)) __asm__("" : "+r"(a));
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
    float *to = t->result + column;
    const size_t result_pitch = t->result_pitch;
    /* Asking for a long panel's 24 lines together would stall it. */
    UNROLL for (size_t i = 0; packed && !LONG_PANELS && i < rows; i++)
        UNROLL for (size_t j = vectors * LANES; j > 0; j -= smaller(j, LINE_FLOATS))
            __builtin_prefetch(to + i * result_pitch + j - 1, 1);

    size_t left = t->depth;
    const size_t together = rows >= 4 ? UNROLLED : 1;
    while (packed && left >= together) {
        size_t steps = look_ahead(ahead) ? smaller(left, ahead->steps) : left;
        steps -= steps % together;
        left -= steps;
#ifdef BY_LANE
        if (together == LANES && a_step == 1)
            for (; steps; steps -= LANES, a += LANES, b += LANES * b_pitch)
                dense_lanes(sums, a, a_pitch, b, b_pitch, rows, vectors);
        else if (!__builtin_constant_p(a_pitch)) /* Unrolled, its addresses would spill. */
            for (; steps; steps--, a += a_step, b += b_pitch)
                dense_step(sums, a, a_pitch, b, rows, vectors, LANES);
#endif
        for (const float *end = b + steps * b_pitch; b != end;) {
            dense_steps(sums, a, a_pitch, a_step, b, b_pitch, rows, vectors, together);
            a += together * a_step, b += together * b_pitch;
        }
    }
    for (; left; left--, a += a_step, b += b_pitch)
        dense_step(sums, a, a_pitch, b, rows, vectors, packed ? LANES : last);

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

/* A whole tile whose A has steps that are known here, so that no address takes an instruction. That
 * matters most where another thread shares the core. */
INLINE void multiply_whole(const struct dense_tile *t, struct lookahead *ahead, size_t row_step,
                           size_t column_step) {
    struct dense_tile own = *t;
    own.a.row_step = row_step, own.a.column_step = column_step;
    size_t column = 0;
    for (; column + PANEL_WIDTH <= own.width; column += PANEL_WIDTH)
        dense_panel(&own, ahead, true, column, TILE_ROWS, TILE_VECTORS, LANES);
    if (column == own.width) return;
    struct dense_tile rest = *t;
    rest.width -= column, rest.b += column * t->depth, rest.result += column;
    if (t->bias) rest.bias += column;
    multiply_packed(&rest, ahead);
}

/* Rows that are copied this far apart share no set of the first-level cache. */
enum { COPIED_PITCH = STRIP_DEPTH + LINE_FLOATS };

OUTLINE void multiply_copied_rows(const struct dense_tile *t, struct lookahead *ahead) {
    multiply_whole(t, ahead, COPIED_PITCH, 1);
}

/* Panels push the strip out of that cache. So where a vector can copy a tile's rows, they lie
 * together, in the fewest lines. */
enum {
    TILED_STRIP = LANES >= (int)TILE_ROWS,
    STRIP_STEP = TILED_STRIP ? (int)TILE_ROWS : (int)STRIP_WIDTH,
};

OUTLINE void multiply_from_strip(const struct dense_tile *t, struct lookahead *ahead) {
    multiply_whole(t, ahead, 1, STRIP_STEP);
}
