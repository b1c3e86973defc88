/* Transposition, which is also how images move between NCHW and NHWC. */

#ifdef NATIVE_SQUARES
/* The last square along each side may overlap the one before. */
OUTLINE void transpose_squares(const float *from, size_t from_step, float *to, size_t to_step,
                               size_t rows, size_t columns) {
    for (size_t row = 0; row < rows; row += LANES) {
        for (size_t column = 0; column < columns; column += LANES) {
            size_t i = smaller(row, rows - LANES), j = smaller(column, columns - LANES);
            transpose_square(from + i * from_step + j, from_step, to + j * to_step + i, to_step);
        }
    }
}
#endif

/* to[j * to_step + i] = from[i * from_step + j], for a piece that fits in the first-level cache. */
INLINE void transpose_piece(const float *from, size_t from_step, float *to, size_t to_step,
                            size_t rows, size_t columns) {
#ifdef NATIVE_SQUARES
    if (rows >= LANES && columns >= LANES) {
        transpose_squares(from, from_step, to, to_step, rows, columns);
        return;
    }
#endif
    size_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
    for (size_t i = 0; i < whole_rows; i += 4)
        for (size_t j = 0; j < whole_columns; j += 4)
            transpose_4x4(from + i * from_step + j, from_step, to + j * to_step + i, to_step);
    /* Each edge runs along its long side, which is the whole job when there are 3 channels. */
    for (size_t j = whole_columns; j < columns; j++)
        for (size_t i = 0; i < whole_rows; i++) to[j * to_step + i] = from[i * from_step + j];
    for (size_t i = whole_rows; i < rows; i++)
        for (size_t j = 0; j < columns; j++) to[j * to_step + i] = from[i * from_step + j];
}

enum { PIECE_SIDE = 16, PIECE_FLOATS = 1024 };

struct transposition {
    const struct nnk_transpose *a;
    size_t rows, columns, down, across;
};

static void transpose_pieces(const void *context, size_t begin, size_t end) {
    const struct transposition p = *(const struct transposition *)context;
    const struct nnk_transpose a = *p.a;
    for (size_t piece = begin; piece < end; piece++) {
        size_t matrix = piece / p.across / p.down * a.rows * a.columns;
        size_t i = piece / p.across % p.down * p.rows, j = piece % p.across * p.columns;
        transpose_piece(a.x + matrix + i * a.columns + j, a.columns,
                        a.out + matrix + j * a.rows + i, a.rows, smaller(p.rows, a.rows - i),
                        smaller(p.columns, a.columns - j));
    }
}

static void transpose(const void *arguments) {
    const struct nnk_transpose *a = arguments;
    if (a->rows <= 1 || a->columns <= 1) {
        size_t bytes = a->batch * a->rows * a->columns * sizeof(float);
        copy(&(struct nnk_copy){a->threads, bytes, a->x, a->out});
        return;
    }
    struct transposition p = {.a = a, .rows = PIECE_SIDE, .columns = PIECE_SIDE};
    if (a->rows < PIECE_SIDE) p.columns = round_up(PIECE_FLOATS / a->rows, PIECE_SIDE);
    if (a->columns < PIECE_SIDE) p.rows = round_up(PIECE_FLOATS / a->columns, PIECE_SIDE);
    p.down = divide_up(a->rows, p.rows);
    p.across = divide_up(a->columns, p.columns);
    size_t cost = 2 * smaller(p.rows, a->rows) * smaller(p.columns, a->columns);
    nnk_parallel_for(transpose_pieces, &p, a->batch * p.down * p.across, cost, a->threads);
}
