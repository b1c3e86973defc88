/* Steps of the micro-kernels for an instruction set that multiplies by one lane of a vector. One
 * load of A then serves several steps, or several rows.
 *
 * `width`, `rows` and `vectors` are constants. Each sum takes its terms in the order of add_row, so
 * the bits are the same. */

enum { MOST_LANE_ROWS = 6 };

/* LANES steps, for rows of A that are contiguous from a[i][at]. Each vector of B is loaded while
 * the one before is in use. */
INLINE void add_steps_by_lane(size_t width, floats sums[][width], const float *const *a, size_t at,
                              const float *b, size_t b_pitch, size_t rows, size_t vectors) {
    floats factors[MOST_LANE_ROWS], next = load(b);
    UNROLL for (size_t i = 0; i < rows; i++) factors[i] = load(a[i] + at);
    UNROLL for (size_t lane = 0; lane < LANES; lane++, b += b_pitch) {
        UNROLL for (size_t v = 0; v < vectors; v++) {
            floats value = next;
            keep_order();
            if (v + 1 < vectors)
                next = load(b + (v + 1) * LANES);
            else if (lane + 1 < LANES)
                next = load(b + b_pitch);
            keep_order();
            UNROLL for (size_t i = 0; i < rows; i++)
                sums[i][v] = add_by_lane(sums[i][v], value, factors[i], lane);
        }
    }
    keep_order();
}

/* One step, for a column of A that is contiguous. */
INLINE void add_rows_by_lane(size_t width, floats sums[][width], const float *a, const float *b,
                             size_t rows, size_t vectors) {
    floats factors[MOST_LANE_ROWS / LANES + 1], row[TILE_VECTORS];
    UNROLL for (size_t i = 0; i < rows; i += LANES)
        factors[i / LANES] = load_up_to(a + i, rows - i);
    UNROLL for (size_t v = 0; v < vectors; v++) row[v] = load(b + v * LANES);
    keep_order();
    UNROLL for (size_t v = 0; v < vectors; v++)
        UNROLL for (size_t i = 0; i < rows; i++)
            sums[i][v] = add_by_lane(sums[i][v], row[v], factors[i / LANES], i % LANES);
    keep_order();
}

/* One step, for a column of A that lies anywhere. Each factor is loaded a row early. */
INLINE void add_rows_by_float(size_t width, floats sums[][width], const float *const *a, size_t at,
                              const floats *row, size_t rows, size_t vectors) {
    float next = a[0][at];
    UNROLL for (size_t i = 0; i < rows; i++) {
        float factor = next;
        if (i + 1 < rows) next = a[i + 1][at];
        keep_order();
        add_row(sums[i], &factor, row, vectors);
    }
}
