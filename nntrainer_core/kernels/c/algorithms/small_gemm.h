/* A product of a few microseconds, with 16 lanes. Packing B and planning tiles would take a third
 * of that, so both operands are read where they lie, and one thread goes straight through. */

/* Rows of a transposed A take no registers, so a tile of one vector has THIN_ROWS of them. */
enum { SMALL_ROWS = 8, THIN_ROWS = 16, SMALL_VECTORS = 3, SMALL_STEPS = 4 };

/* A is read through one pointer if it is transposed, and otherwise through one for each row. */
INLINE void small_steps(floats sums[][SMALL_VECTORS], const float **a, size_t a_step,
                        const float **b, size_t b_step, size_t last, bool transposed,
                        size_t rows, size_t vectors, size_t count) {
    UNROLL for (size_t k = 0; k < count; k++, *b += b_step) {
        floats row[SMALL_VECTORS];
        UNROLL for (size_t v = 0; v < vectors; v++)
            row[v] = v + 1 < vectors ? load(*b + v * LANES) : load_part(*b + v * LANES, last);
        UNROLL for (size_t i = 0; i < rows; i++)
            add_row(sums[i], transposed ? *a + i : a[i] + k, row, vectors);
        if (transposed) *a += a_step;
        /* A multiply-add whose address has an index takes the processor two operations. */
        __asm__ volatile("" : "+r"(*a), "+r"(*b)::"memory");
    }
    UNROLL for (size_t i = 0; !transposed && i < rows; i++) {
        a[i] += count;
        __asm__("" : "+r"(a[i]));
    }
}

/* The last tile ends at the last row, and drops the rows before `row`, which are done. */
INLINE void small_tile(const struct nnk_gemm *g, size_t row, size_t column, bool transposed,
                       size_t rows, size_t vectors) {
    const size_t top = smaller(row, g->m - rows), n = g->n;
    const size_t last = smaller(LANES, n - column - (vectors - 1) * LANES);
    const size_t a_step = g->a.column_step, b_step = g->b.row_step;
    const float *a[SMALL_ROWS], *b = g->b.data + column;
    floats sums[THIN_ROWS][SMALL_VECTORS];
    UNROLL for (size_t i = 0; i < SMALL_ROWS; i++) a[i] = g->a.data + (top + i) * g->a.row_step;
    UNROLL for (size_t v = 0; v < vectors; v++) {
        size_t j = column + v * LANES;
        floats start = g->bias ? load_up_to(g->bias + j, n - j) : splat(0);
        UNROLL for (size_t i = 0; i < rows; i++) sums[i][v] = start;
    }
    size_t left = g->k;
    for (; left >= SMALL_STEPS; left -= SMALL_STEPS)
        small_steps(sums, a, a_step, &b, b_step, last, transposed, rows, vectors, SMALL_STEPS);
    for (; left; left--)
        small_steps(sums, a, a_step, &b, b_step, last, transposed, rows, vectors, 1);

    const bool accumulate = g->accumulate;
    float *to = g->out + top * n + column;
    UNROLL for (size_t i = 0; i < rows; i++, to += n) {
        if (top + i < row) continue;
        UNROLL for (size_t v = 0; v < vectors; v++) {
            size_t count = v + 1 < vectors ? LANES : last;
            if (accumulate) sums[i][v] += load_up_to(to + v * LANES, count);
            store_up_to(to + v * LANES, sums[i][v], count);
        }
    }
}

INLINE void small_tiles(const struct nnk_gemm *g, bool transposed) {
    for (size_t row = 0; row < g->m; row += SMALL_ROWS) {
        for (size_t column = 0, vectors; column < g->n; column += vectors * LANES) {
            /* Four vectors go two and two, since one alone takes a load for each multiply-add. */
            size_t left = divide_up(g->n - column, LANES);
            vectors = left == 4 ? 2 : smaller(left, SMALL_VECTORS);
            switch (vectors) {
            case 1: small_tile(g, row, column, transposed, SMALL_ROWS, 1); break;
            case 2: small_tile(g, row, column, transposed, SMALL_ROWS, 2); break;
            default: small_tile(g, row, column, transposed, SMALL_ROWS, SMALL_VECTORS);
            }
        }
    }
}

/* Returns false, having done nothing, if the product is not of this kind. */
static bool small_gemm(const struct nnk_gemm *g) {
    enum { TWO_TASKS = 2 * TASK_FLOATS * MULTIPLY_ADDS_PER_FLOAT };
    if (LANES < 16 || g->b.column_step != 1 || g->m < THIN_ROWS || g->n <= 1) return false;
    if ((double)g->m * g->n * (g->k + 8) >= TWO_TASKS) return false;
    if (g->a.column_step == 1)
        small_tiles(g, false);
    else if (g->n <= LANES)
        for (size_t row = 0; row < g->m; row += THIN_ROWS)
            small_tile(g, row, 0, true, THIN_ROWS, 1);
    else
        small_tiles(g, true);
    return true;
}
