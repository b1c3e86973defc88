/* The micro-kernel of the direct convolutions: a product whose A is read through two tables.
 *
 * result[places[i] + j] = sum over k of a[rows[i] + steps[k]] b[k, j]
 *
 * A value of a patch lies at its pixel's offset plus its tap's, so either may be the row and the
 * other the step. Nothing of the image is packed, and no loop is as short as a pixel's channels. */

/* B is cut into wide panels, and what is left into narrow ones of one vector. Those take more rows
 * at once, since it needs eight sums to hide the latency of a multiply-add. */
enum { WIDE_PANEL = TILE_VECTORS * LANES, WIDE_ROWS = 6, NARROW_ROWS = 9, BAND_ROWS = 18 };

/* Memory that the next product will want, fetched a few lines before each tile of this one. */
struct lookahead {
    const float *from;
    size_t floats;
};

struct tabled {
    const float *a;
    const size_t *rows, *steps, *places;
    size_t row_count, depth, width;
    const float *b; /* Row-major panels, one after another. */
    float *result;
    /* The forward pass whose `out` the result is. If NULL, the product is added to a result that
     * has room for whole vectors, and whose rows may overlap. */
    const struct nnk_conv *forward;
    struct lookahead ahead[2];
};

INLINE size_t direct_panel_width(size_t left) {
    return left > WIDE_PANEL - LANES ? WIDE_PANEL : LANES;
}

/* Packs a dense B, and adds the sums of its columns to `totals` unless that is NULL. */
static void pack_direct(const float *b, size_t depth, size_t width, float *to, float *totals) {
    enum { TOGETHER = 32 }; /* Rows that stay in the cache while each panel takes its part. */
    for (size_t first = 0; first < depth; first += TOGETHER) {
        size_t last = smaller(depth, first + TOGETHER);
        for (size_t column = 0, panel; column < width; column += panel) {
            panel = direct_panel_width(width - column);
            for (size_t j = column; j < column + panel; j += LANES) {
                floats sum = splat(0);
                for (size_t k = first; k < last; k++) {
                    floats v = load_up_to(b + k * width + j, width - j);
                    store(to + column * depth + k * panel + j - column, v);
                    sum += v;
                }
                if (totals) store(totals + j, load(totals + j) + sum);
            }
        }
    }
}

INLINE void tabled_tile(const struct tabled *t, size_t row, size_t column, size_t rows,
                        size_t vectors) {
    size_t real = smaller(rows, t->row_count - row), left = t->width - column;
    size_t last_left = left - (vectors - 1) * LANES;
    const float *a[NARROW_ROWS], *bias = t->forward ? starting_bias(t->forward) : NULL;
    floats sums[NARROW_ROWS][TILE_VECTORS];
    UNROLL for (size_t i = 0; i < rows; i++) a[i] = t->a + t->rows[row + smaller(i, real - 1)];
    UNROLL for (size_t v = 0; v < vectors; v++) {
        floats start = bias ? load_up_to(bias + column + v * LANES, left - v * LANES) : splat(0);
        UNROLL for (size_t i = 0; i < rows; i++) sums[i][v] = start;
    }

    const float *b = t->b + column * t->depth;
    const size_t *step = t->steps, *end = step + t->depth;
    do {
        floats values[TILE_VECTORS];
        UNROLL for (size_t v = 0; v < vectors; v++) values[v] = load(b + v * LANES);
        UNROLL for (size_t i = 0; i < rows; i++) {
            floats factor = splat(a[i][*step]);
            UNROLL for (size_t v = 0; v < vectors; v++)
                sums[i][v] = multiply_add(factor, values[v], sums[i][v]);
        }
        b += vectors * LANES;
    } while (++step != end);

    float *result = t->result + column;
    const size_t *places = t->places + row;
    if (!t->forward) {
        /* B has zeros past its width, but infinity times zero would spoil a neighbour. */
        ints wanted = lane_numbers() < (int32_t)last_left;
        UNROLL for (size_t i = 0; i < rows; i++) {
            if (i == real) break;
            float *to = result + places[i];
            sums[i][vectors - 1] = keep(wanted, sums[i][vectors - 1]);
            UNROLL for (size_t v = 0; v < vectors; v++)
                store(to + v * LANES, load(to + v * LANES) + sums[i][v]);
        }
        return;
    }
    bool epilogue = has_epilogue(t->forward);
    UNROLL for (size_t i = 0; i < rows; i++) {
        if (i == real) break;
        size_t place = places[i];
        UNROLL for (size_t v = 0; v < vectors; v++) {
            size_t count = v + 1 < vectors ? LANES : last_left, filter = column + v * LANES;
            if (epilogue)
                sums[i][v] = finished(t->forward, sums[i][v], place + filter, filter, count);
            store_up_to(result + place + v * LANES, sums[i][v], count);
        }
    }
}

OUTLINE void wide_tile(const struct tabled *t, size_t row, size_t column) {
    tabled_tile(t, row, column, WIDE_ROWS, TILE_VECTORS);
}

OUTLINE void narrow_tile(const struct tabled *t, size_t row, size_t column) {
    tabled_tile(t, row, column, NARROW_ROWS, 1);
}

/* The depth is at least 1. */
static void multiply_tabled(const struct tabled *t) {
    size_t tiles = divide_up(t->row_count, WIDE_ROWS) * divide_up(t->width, WIDE_PANEL);
    size_t fetched[2] = {0}, portion[2];
    for (size_t i = 0; i < 2; i++) portion[i] = round_up(t->ahead[i].floats / tiles, LINE_FLOATS);
    for (size_t first = 0; first < t->row_count; first += BAND_ROWS) {
        size_t last = smaller(t->row_count, first + BAND_ROWS);
        for (size_t column = 0, panel; column < t->width; column += panel) {
            panel = direct_panel_width(t->width - column);
            for (size_t row = first; row < last; row += panel > LANES ? WIDE_ROWS : NARROW_ROWS) {
                UNROLL for (size_t i = 0; i < 2; i++) {
                    size_t end = smaller(t->ahead[i].floats, fetched[i] + portion[i]);
                    for (; fetched[i] < end; fetched[i] += LINE_FLOATS)
                        __builtin_prefetch(t->ahead[i].from + fetched[i], 0, 2);
                }
                (panel > LANES ? wide_tile : narrow_tile)(t, row, column);
            }
        }
    }
}
