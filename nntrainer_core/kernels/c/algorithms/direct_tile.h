/* The micro-kernel of the direct convolutions: a product whose A is read through two tables.
 *
 * result[places[i] + j] = sum over k of a[rows[i] + steps[k]] b[k, j]
 *
 * A value of a patch lies at its pixel's offset plus its tap's, so either may be the row and the
 * other the step. Nothing of the image is packed, and no loop is as short as a pixel's channels. */

/* B is cut into wide panels, and what is left into narrow ones of one vector. Those take more rows
 * at once, since it needs eight sums to hide the latency of a multiply-add. With
 * LARGE_TILES a narrow panel may be two vectors. */
enum { WIDE_PANEL = TILE_VECTORS * LANES, WIDE_ROWS = 6, NARROW_ROWS = 9, BAND_ROWS = 18 };

_Static_assert(SCENE_PIXELS % BAND_ROWS == 0 && DIRECT_DEPTH % BAND_ROWS == 0, "tables of rows");

/* Memory that the next product will want, fetched a little at each step of this one. */
struct upcoming {
    const float *from;
    size_t floats;
};

struct tabled {
    const float *a;
    size_t *rows; /* With room for whole bands. */
    const size_t *steps, *places;
    size_t row_count, depth, width;
    const float *b; /* Row-major panels, one after another. */
    float *result;
    /* The forward pass whose `out` the result is part of, dense and with no `places`. If NULL, the
     * product is added to a result that has room for whole vectors, and whose rows may overlap. */
    const struct nnk_conv *forward;
    struct upcoming ahead[2];
};

INLINE size_t direct_panel_width(size_t left) {
#ifdef LARGE_TILES
    if (left > LANES && left <= WIDE_PANEL - LANES) return 2 * LANES;
#endif
    return left > WIDE_PANEL - LANES ? WIDE_PANEL : LANES;
}

INLINE void pack_panel_rows(const float *from, size_t step, size_t left, size_t count, float *to,
                            float *totals, size_t vectors) {
    floats sums[TILE_VECTORS] = {0};
    for (size_t k = 0; k < count; k++, from += step, to += vectors * LANES) {
        UNROLL for (size_t v = 0; v < vectors; v++) {
            floats value = load_up_to(from + v * LANES, v + 1 < vectors ? LANES : left - v * LANES);
            store(to + v * LANES, value);
            sums[v] += value;
        }
    }
    if (!totals) return;
    UNROLL for (size_t v = 0; v < vectors; v++)
        store(totals + v * LANES, load(totals + v * LANES) + sums[v]);
}

/* Packs a dense B, and adds the sums of its columns to `totals` unless that is NULL. */
static void pack_direct(const float *b, size_t depth, size_t width, float *to, float *totals) {
    enum { TOGETHER = 16 }; /* Rows that stay in the cache while each panel takes its part. */
    for (size_t first = 0; first < depth; first += TOGETHER) {
        size_t count = smaller(TOGETHER, depth - first);
        for (size_t column = 0, panel; column < width; column += panel) {
            panel = direct_panel_width(width - column);
            const float *from = b + first * width + column;
            float *start = to + column * depth + first * panel;
            float *sums = totals ? totals + column : NULL;
            if (panel == WIDE_PANEL)
                pack_panel_rows(from, width, width - column, count, start, sums, TILE_VECTORS);
#ifdef LARGE_TILES
            else if (panel == 2 * LANES)
                pack_panel_rows(from, width, width - column, count, start, sums, 2);
#endif
            else
                pack_panel_rows(from, width, width - column, count, start, sums, 1);
        }
    }
}

INLINE void add_tile(const struct tabled *t, floats sums[][TILE_VECTORS], size_t row, size_t column,
                     size_t rows, size_t vectors) {
    size_t real = t->row_count - row, last_left = t->width - column - (vectors - 1) * LANES;
    /* B has zeros past its width, but infinity times zero would spoil a neighbour. */
    ints wanted = lane_numbers() < (int32_t)last_left;
    float *result = t->result + column;
    const size_t *places = t->places + row;
    UNROLL for (size_t i = 0; i < rows; i++) {
        if (i == real) break;
        float *to = result + places[i];
        sums[i][vectors - 1] = keep(wanted, sums[i][vectors - 1]);
        UNROLL for (size_t v = 0; v < vectors; v++)
            store(to + v * LANES, load(to + v * LANES) + sums[i][v]);
    }
}

INLINE void put_tile(const struct tabled *t, floats sums[][TILE_VECTORS], size_t row, size_t column,
                     size_t rows, size_t vectors) {
    size_t real = t->row_count - row, width = t->width;
    size_t last_left = width - column - (vectors - 1) * LANES;
    float *to = t->result + row * width + column;
    /* In the only panel, the excess of a vector falls on rows that are written later. */
    bool whole = last_left >= LANES ? real >= rows : column == 0 && real >= rows + LANES;
    if (whole && !has_epilogue(t->forward)) {
        UNROLL for (size_t i = 0; i < rows; i++, to += width)
            UNROLL for (size_t v = 0; v < vectors; v++) store(to + v * LANES, sums[i][v]);
        return;
    }
    const struct nnk_conv a = *t->forward;
    UNROLL for (size_t i = 0; i < rows; i++, to += width) {
        if (i == real) break;
        UNROLL for (size_t v = 0; v < vectors; v++) {
            size_t count = v + 1 < vectors ? LANES : last_left, j = v * LANES;
            floats value = finished(&a, sums[i][v], (size_t)(to - a.out) + j, column + j, count);
            store_up_to(to + j, value, count);
        }
    }
}

/* A narrow tile has no load to spare, so only a wide one fetches `ahead`, `pace` bytes a step. */
INLINE void tabled_tile(const struct tabled *t, size_t row, size_t column, uintptr_t ahead,
                        size_t pace, size_t rows, size_t vectors) {
    const float *a[NARROW_ROWS], *bias = t->forward ? starting_bias(t->forward) : NULL;
    floats sums[NARROW_ROWS][TILE_VECTORS];
    UNROLL for (size_t i = 0; i < rows; i++) a[i] = t->a + t->rows[row + i];
    UNROLL for (size_t v = 0; v < vectors; v++) {
        size_t j = column + v * LANES;
        floats start = bias ? load_up_to(bias + j, t->width - j) : splat(0);
        UNROLL for (size_t i = 0; i < rows; i++) sums[i][v] = start;
    }
    const float *b = t->b + column * t->depth;
    const size_t *step = t->steps, *end = step + t->depth;
    do {
        floats values[TILE_VECTORS];
        UNROLL for (size_t v = 0; v < vectors; v++) values[v] = load(b + v * LANES);
        if (vectors == TILE_VECTORS) fetch_early((const void *)(ahead += pace));
#ifdef BY_LANE
        add_rows_by_float(TILE_VECTORS, sums, a, *step, values, rows, vectors);
#else
        UNROLL for (size_t i = 0; i < rows; i++) {
            floats factor = splat(a[i][*step]);
            UNROLL for (size_t v = 0; v < vectors; v++)
                sums[i][v] = multiply_add(factor, values[v], sums[i][v]);
        }
#endif
        b += vectors * LANES;
    } while (++step != end);
    if (t->forward)
        put_tile(t, sums, row, column, rows, vectors);
    else
        add_tile(t, sums, row, column, rows, vectors);
}

OUTLINE void wide_tile(const struct tabled *t, size_t row, size_t column, uintptr_t ahead,
                       size_t pace) {
    tabled_tile(t, row, column, ahead, pace, WIDE_ROWS, TILE_VECTORS);
}

OUTLINE void narrow_tile(const struct tabled *t, size_t row, size_t column) {
#ifdef LARGE_TILES
    if (direct_panel_width(t->width - column) == 2 * LANES) {
        tabled_tile(t, row, column, 0, 0, NARROW_ROWS, 2);
        return;
    }
#endif
    tabled_tile(t, row, column, 0, 0, NARROW_ROWS, 1);
}

/* Byte `at` of all that is wanted next. It may lie past the end, which does a prefetch no harm. */
INLINE uintptr_t upcoming_byte(const struct tabled *t, size_t at) {
    size_t first = t->ahead[0].floats * sizeof(float);
    return at < first ? (uintptr_t)t->ahead[0].from + at : (uintptr_t)t->ahead[1].from + at - first;
}

/* The depth and the rows are at least 1. */
static void multiply_tabled(const struct tabled *t) {
    for (size_t i = t->row_count; i % BAND_ROWS; i++) t->rows[i] = t->rows[0];
    size_t wide = round_up(t->width, LANES) / WIDE_PANEL * WIDE_PANEL;
    size_t tiles = wide ? divide_up(t->row_count, WIDE_ROWS) * (wide / WIDE_PANEL)
                        : divide_up(t->row_count, NARROW_ROWS);
    size_t bytes = (t->ahead[0].floats + t->ahead[1].floats) * sizeof(float), fetched = 0;
    size_t pace = smaller(LINE_BYTES, divide_up(bytes, tiles * t->depth)), turn = pace * t->depth;
    for (size_t first = 0; first < t->row_count; first += BAND_ROWS) {
        size_t last = smaller(t->row_count, first + BAND_ROWS);
        for (size_t column = 0; column < wide; column += WIDE_PANEL)
            for (size_t row = first; row < last; row += WIDE_ROWS, fetched += turn)
                wide_tile(t, row, column, upcoming_byte(t, fetched), pace);
        for (size_t column = wide; column < t->width; column += LANES) {
            for (size_t row = first; row < last; row += NARROW_ROWS) {
                if (column == 0) {
                    uintptr_t ahead = upcoming_byte(t, fetched);
                    for (size_t i = 0; i < turn; i += LINE_BYTES)
                        fetch_early((const void *)(ahead + i));
                    fetched += turn;
                }
                narrow_tile(t, row, column);
            }
#ifdef LARGE_TILES
            column += direct_panel_width(t->width - column) - LANES;
#endif
        }
    }
}
