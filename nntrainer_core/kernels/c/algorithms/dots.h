/* A few rows times a transposed matrix, as dot products. Both are read once, where they lie. */

#ifdef LARGE_TILES
enum { DOT_ROWS = 5 };
#else
enum { DOT_ROWS = 3 };
#endif
enum { DOT_COLUMNS = 4, MOST_DOT_ROWS = 36 };

INLINE four_floats fold_to_four(floats v) {
    four_floats sum = {v[0], v[1], v[2], v[3]};
    UNROLL for (int i = 4; i < LANES; i += 4)
        sum += (four_floats){v[i], v[i + 1], v[i + 2], v[i + 3]};
    return sum;
}

/* Lane j is the sum of v[j]'s lanes. */
INLINE four_floats four_sums(const floats *v) {
    four_floats p = fold_to_four(v[0]), q = fold_to_four(v[1]);
    four_floats r = fold_to_four(v[2]), s = fold_to_four(v[3]);
    four_floats pq = SHUFFLE(p, q, 0, 4, 1, 5) + SHUFFLE(p, q, 2, 6, 3, 7);
    four_floats rs = SHUFFLE(r, s, 0, 4, 1, 5) + SHUFFLE(r, s, 2, 6, 3, 7);
    return SHUFFLE(pq, rs, 0, 1, 4, 5) + SHUFFLE(pq, rs, 2, 3, 6, 7);
}

INLINE void dot_step(floats sums[][DOT_COLUMNS], const float *a, size_t a_pitch,
                     const float *const *b, size_t at, size_t rows, size_t count) {
    floats factors[DOT_ROWS];
    UNROLL for (size_t i = 0; i < rows; i++) factors[i] = load_up_to(a + i * a_pitch + at, count);
    UNROLL for (size_t j = 0; j < DOT_COLUMNS; j++) {
        floats column = load_up_to(b[j] + at, count);
        UNROLL for (size_t i = 0; i < rows; i++)
            sums[i][j] = multiply_add(factors[i], column, sums[i][j]);
    }
}

INLINE void dot_piece(const struct dense_tile *t, size_t row, size_t column, size_t rows) {
    const float *a = t->a.data + row * t->a.row_step, *b[DOT_COLUMNS];
    const size_t columns = smaller(DOT_COLUMNS, t->width - column);
    floats sums[DOT_ROWS][DOT_COLUMNS];
    UNROLL for (size_t j = 0; j < DOT_COLUMNS; j++) {
        b[j] = t->b + (column + smaller(j, columns - 1)) * t->b_pitch;
        UNROLL for (size_t i = 0; i < rows; i++) sums[i][j] = splat(0);
    }
    size_t at = 0;
    for (; at + LANES <= t->depth; at += LANES)
        dot_step(sums, a, t->a.row_step, b, at, rows, LANES);
    if (at < t->depth) dot_step(sums, a, t->a.row_step, b, at, rows, t->depth % LANES);

    UNROLL for (size_t i = 0; i < rows; i++) {
        four_floats dots = four_sums(sums[i]);
        float *to = t->result + (row + i) * t->result_pitch + column;
        if (columns == DOT_COLUMNS) {
            if (t->bias) dots += *(const four_floats *)(t->bias + column);
            *(four_floats *)to = t->accumulate ? dots + *(four_floats *)to : dots;
            continue;
        }
        for (size_t j = 0; j < columns; j++) {
            float dot = t->bias ? dots[j] + t->bias[column + j] : dots[j];
            to[j] = t->accumulate ? dot + to[j] : dot;
        }
    }
}

/* Here a tile has any number of rows, each contiguous, and `b_pitch` is between B's columns. */
OUTLINE void multiply_by_dots(const struct dense_tile *tile) {
    const struct dense_tile t = *tile;
    for (size_t column = 0; column < t.width; column += DOT_COLUMNS) {
        for (size_t row = 0; row < t.rows; row += DOT_ROWS) {
            switch (t.rows - row) {
            case 1: dot_piece(&t, row, column, 1); break;
            case 2: dot_piece(&t, row, column, 2); break;
#ifdef LARGE_TILES
            case 3: dot_piece(&t, row, column, 3); break;
            case 4: dot_piece(&t, row, column, 4); break;
#endif
            default: dot_piece(&t, row, column, DOT_ROWS);
            }
        }
    }
}
