/* The micro-kernel for rows that lie anywhere, and the packing of a right-hand operand.
 *
 * B is packed a block at a time and stays in the second-level cache. A is read through one pointer
 * a row, so a row may as well be a patch of an image. A tile of rows meets every panel of the block
 * in turn, and so stays in the first-level cache. */

enum { TILE_ROWS = 6, PANEL_WIDTH = TILE_VECTORS * LANES, MAX_STRETCHES = 32 };

/* Whether a row of a panel is several cache lines, which changes how it is best to prefetch. */
enum { LONG_PANELS = TILE_VECTORS * LANES > LINE_FLOATS };

/* B[first : first + depth, column : column + width], and what to do with its products.
 *
 * `packed` holds panels of PANEL_WIDTH columns, one after another, each row-major. The last panel
 * is only as many vectors wide as it needs to be, and is filled out with zeros. */
struct block {
    size_t first, depth, column, width;
    float *packed;
    float *result;     /* Column 0 of the result's row 0. */
    const float *bias; /* One value for each column of the whole result, or NULL. */
    bool accumulate;   /* If not, the result is never read: a reused buffer may hold NaN. */
    bool completes;    /* Nothing is added to these columns of the result afterwards. */
    const struct block *next; /* The rows and columns that will probably come next, or NULL. */
};

/* Rows [first, first + depth) of a block meet a[i][0], a[i][step], ... for each row i of a tile. */
struct stretch {
    const float *a[TILE_ROWS];
    size_t first, depth;
};

/* 1 to TILE_ROWS rows of the result. Rows of the block that no stretch covers count as zeros, which
 * is how a convolution skips its padding. Pointers past `rows` must be readable all the same. */
struct tile {
    size_t rows, step, stretch_count;
    size_t result_offset[TILE_ROWS];
    struct stretch stretches[MAX_STRETCHES];
};

INLINE size_t panel_width(const struct block *block, size_t column) {
    return smaller(PANEL_WIDTH, round_up(block->width - column, LANES));
}

/* `rows` and `vectors` are constants wherever this is inlined, so the sums live in registers. */
INLINE void multiply_panel(const struct tile *tile, const struct block *block, size_t column,
                           size_t rows, size_t vectors) {
    const float *panel = block->packed + column * block->depth;
    float *result = block->result + block->column + column;
    size_t left = block->width - column, step = tile->step;

    floats sums[TILE_ROWS][TILE_VECTORS];
    UNROLL for (size_t v = 0; v < vectors; v++) {
        floats start = splat(0);
        if (block->bias)
            start = load_up_to(block->bias + block->column + column + v * LANES, left - v * LANES);
        UNROLL for (size_t i = 0; i < rows; i++) sums[i][v] = start;
    }
    for (size_t i = 0; i < tile->rows; i++)
        UNROLL for (size_t j = 0; j < vectors * LANES; j += LINE_FLOATS)
            __builtin_prefetch(result + tile->result_offset[i] + j, 1);

    for (size_t s = 0; s < tile->stretch_count; s++) {
        const struct stretch *stretch = &tile->stretches[s];
        const float *b = panel + stretch->first * vectors * LANES;
        const float *end = b + stretch->depth * vectors * LANES;
        size_t at = 0;
#ifdef BY_LANE
        const float *a[TILE_ROWS];
        UNROLL for (size_t i = 0; i < rows; i++) a[i] = stretch->a[i];
        if (step == 1)
            for (; at + LANES <= stretch->depth; at += LANES, b += LANES * vectors * LANES)
                add_steps_by_lane(TILE_VECTORS, sums, a, at, b, vectors * LANES, rows, vectors);
#endif
        for (; b != end; at += step, b += vectors * LANES) {
            floats row[TILE_VECTORS];
            UNROLL for (size_t v = 0; v < vectors; v++) row[v] = load(b + v * LANES);
#ifdef BY_LANE
            add_rows_by_float(TILE_VECTORS, sums, a, at, row, rows, vectors);
#else
            UNROLL for (size_t i = 0; i < rows; i++)
                add_row(sums[i], stretch->a[i] + at, row, vectors);
#endif
        }
    }

    UNROLL for (size_t i = 0; i < rows; i++) {
        if (i == rows - 1 && i == tile->rows) break;
        UNROLL for (size_t v = 0; v < vectors; v++) {
            float *to = result + tile->result_offset[i] + v * LANES;
            size_t count = v + 1 < vectors ? LANES : left - v * LANES;
            store_up_to(to, block->accumulate ? sums[i][v] + load_up_to(to, count) : sums[i][v],
                        count);
        }
    }
}

INLINE void multiply_panels(const struct tile *tile, const struct block *block, size_t rows) {
    for (size_t column = 0; column < block->width; column += PANEL_WIDTH) {
        switch (panel_width(block, column) / LANES) {
        case 1: multiply_panel(tile, block, column, rows, 1); break;
#if TILE_VECTORS == 4
        case 2: multiply_panel(tile, block, column, rows, 2); break;
        case 3: multiply_panel(tile, block, column, rows, 3); break;
#endif
        default: multiply_panel(tile, block, column, rows, TILE_VECTORS);
        }
    }
}

/* Rows go in pairs, which halves the variants and wastes at most one row of a whole product. */
OUTLINE void multiply_tile(const struct tile *tile, const struct block *block) {
    if (tile->rows > 4)
        multiply_panels(tile, block, 6);
    else if (tile->rows > 2)
        multiply_panels(tile, block, 4);
    else
        multiply_panels(tile, block, 2);
}

/* Packs a block whose row i starts at rows[i]. */
static void pack_rows(const struct block *whole, const float *const *rows) {
    /* Panels are often a multiple of 4 KiB apart, so one row at a time would thrash a cache set. */
    enum { TOGETHER = 8 };
    const struct block block = *whole;
    for (size_t first = 0; first < block.depth; first += TOGETHER) {
        size_t last = smaller(block.depth, first + TOGETHER);
        for (size_t column = 0; column < block.width; column += PANEL_WIDTH) {
            size_t width = panel_width(&block, column), left = block.width - column;
            float *to = block.packed + column * block.depth + first * width;
            for (size_t i = first; i < last; i++, to += width) {
                const float *from = rows[i] + column;
                __builtin_prefetch(rows[smaller(i + TOGETHER, block.depth - 1)] + column);
                if (left >= PANEL_WIDTH)
                    UNROLL for (size_t j = 0; j < PANEL_WIDTH; j += LANES)
                        store(to + j, load(from + j));
                else
                    for (size_t j = 0; j < width; j += LANES)
                        store(to + j, load_up_to(from + j, left - j));
            }
        }
    }
}

/* Packs the block from a row-major B whose rows are `step` apart. */
static void pack_matrix(const struct block *block, const float *b, size_t step) {
    const float *rows[MAX_DEPTH];
    for (size_t i = 0; i < block->depth; i++)
        rows[i] = b + (block->first + i) * step + block->column;
    pack_rows(block, rows);
}

/* Packs rows [first, first + depth) of a block whose column j starts at columns + j * step. */
static void pack_columns(const struct block *block, size_t first, size_t depth,
                         const float *columns, size_t step) {
    for (size_t column = 0; column < block->width; column += PANEL_WIDTH) {
        size_t width = panel_width(block, column), real = smaller(width, block->width - column);
        float *to = block->packed + column * block->depth + first * width;
        if (real < width) memset(to, 0, depth * width * sizeof *to);
        size_t ahead = smaller(PANEL_WIDTH, block->width - column - real);
        for (size_t i = 0; i < depth; i += PIECE_SIDE) {
            const float *from = columns + column * step + i;
            for (size_t j = 0; j < ahead; j++) fetch_early(from + (real + j) * step);
            transpose_piece(from, step, to + i * width, width, real,
                            smaller(PIECE_SIDE, depth - i));
        }
    }
}

/* When the columns of A are what is contiguous, STRIP_WIDTH rows of it are copied into a strip, as
 * strip[k * STRIP_WIDTH + row]. The width is a whole number of both vectors and tiles. */
enum { STRIP_WIDTH = LANES == 16 ? 48 : 24 };

/* Multiplies a strip that holds rows [first_row, first_row + rows) of A into a dense result of n
 * columns. The caller sets `first` and `depth` of the tile's stretches. */
static void multiply_strip(struct tile *tile, const struct block *block, const float *strip,
                           size_t first_row, size_t rows, size_t n) {
    tile->step = STRIP_WIDTH;
    for (size_t row = 0; row < rows; row += TILE_ROWS) {
        tile->rows = smaller(TILE_ROWS, rows - row);
        for (size_t i = 0; i < TILE_ROWS; i++) {
            size_t real = row + smaller(i, tile->rows - 1);
            tile->result_offset[i] = (first_row + real) * n;
            for (size_t s = 0; s < tile->stretch_count; s++)
                tile->stretches[s].a[i] = strip + tile->stretches[s].first * STRIP_WIDTH + real;
        }
        multiply_tile(tile, block);
    }
}
