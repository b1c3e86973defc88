/* Products of a few rows with a matrix that is packed once, and used many times. */

enum { PREPACKED_DEPTH = 256 };

/* B[k,n] as blocks of whole rows, one after another, in k * round_up(n, LANES) floats. */
struct prepacked {
    size_t k, n;
    float *data;
};

INLINE struct block prepacked_block(const struct prepacked *b, size_t first) {
    return (struct block){.first = first,
                          .depth = smaller(PREPACKED_DEPTH, b->k - first),
                          .width = b->n,
                          .packed = b->data + first * round_up(b->n, LANES)};
}

/* `from` is B, or if `transposed` its transpose. Returns the first float past the packed ones. */
static float *prepack(const struct prepacked *b, const float *from, bool transposed) {
    for (size_t first = 0; first < b->k; first += PREPACKED_DEPTH) {
        struct block block = prepacked_block(b, first);
        if (transposed)
            pack_columns(&block, 0, block.depth, from + first, b->k);
        else
            pack_matrix(&block, from, b->n);
    }
    return b->data + b->k * round_up(b->n, LANES);
}

/* out = a B + bias, or out += that, for rows of a and of out that are `pitch` apart.
 *
 * B is the larger operand, so each panel is fetched once and meets every row before the next. */
static void multiply_prepacked(const float *a, const struct prepacked *b, const float *bias,
                               float *out, bool accumulate, size_t rows, size_t pitch) {
    struct tile tile;
    tile.step = tile.stretch_count = 1;
    tile.stretches[0].first = 0;
    for (size_t first = 0; first < b->k; first += PREPACKED_DEPTH) {
        struct block panel = prepacked_block(b, first);
        panel.result = out;
        panel.bias = first ? NULL : bias;
        panel.accumulate = first || accumulate;
        tile.stretches[0].depth = panel.depth;
        for (; panel.column < b->n; panel.column += PANEL_WIDTH) {
            panel.width = smaller(PANEL_WIDTH, b->n - panel.column);
            for (size_t row = 0; row < rows; row += TILE_ROWS) {
                tile.rows = smaller(TILE_ROWS, rows - row);
                for (size_t i = 0; i < TILE_ROWS; i++) {
                    tile.result_offset[i] = smaller(row + i, rows - 1) * pitch;
                    tile.stretches[0].a[i] = a + tile.result_offset[i] + first;
                }
                multiply_tile(&tile, &panel);
            }
            panel.packed += panel.depth * round_up(panel.width, LANES);
        }
    }
}
