/* The product of two matrices, either of which may be transposed. */

static void gemm_pack(const void *operands, const struct block *block) {
    const struct nnk_matrix *b = &((const struct nnk_gemm *)operands)->b;
    if (b->column_step == 1)
        pack_matrix(block, b->data, b->row_step);
    else
        pack_columns(block, 0, block->depth,
                     b->data + block->column * b->column_step + block->first, b->column_step);
}

static void gemm_sweep_rows(const void *operands, const struct block *block, struct range rows,
                            float *strip) {
    (void)strip;
    const struct nnk_gemm *g = operands;
    struct tile tile;
    tile.step = tile.stretch_count = 1;
    tile.stretches[0].first = 0;
    tile.stretches[0].depth = block->depth;
    for (size_t row = rows.begin; row < rows.end; row += TILE_ROWS) {
        tile.rows = smaller(TILE_ROWS, rows.end - row);
        for (size_t i = 0; i < TILE_ROWS; i++) {
            size_t real = smaller(row + i, rows.end - 1);
            tile.stretches[0].a[i] = g->a.data + real * g->a.row_step + block->first;
            tile.result_offset[i] = real * g->n;
        }
        multiply_tile(&tile, block);
    }
}

/* Read in place, a transposed A would give each step its own cache line, often all in one set. */
static void gemm_sweep_columns(const void *operands, const struct block *block, struct range rows,
                               float *strip) {
    const struct nnk_gemm *g = operands;
    struct tile tile;
    tile.stretch_count = 1;
    tile.stretches[0].first = 0;
    tile.stretches[0].depth = block->depth;
    for (size_t row = rows.begin; row < rows.end; row += STRIP_WIDTH) {
        size_t count = smaller(STRIP_WIDTH, rows.end - row);
        for (size_t k = 0; k < block->depth; k++) {
            const float *from = g->a.data + (block->first + k) * g->a.column_step + row;
            for (size_t i = 0; i < count; i += LANES)
                store(strip + k * STRIP_WIDTH + i, load_up_to(from + i, count - i));
        }
        multiply_strip(&tile, block, strip, row, count, g->n);
    }
}

static void gemm(const void *arguments) {
    const struct nnk_gemm *g = arguments;
    struct product product = {
        .m = g->m, .n = g->n, .k = g->k,
        .depth = even_part(g->k, STRIP_DEPTH, 1),
        .row_unit = TILE_ROWS,
        .dense_result = true,
        .accumulate = g->accumulate,
        .bias = g->bias,
        .result = g->out,
        .operands = g,
        .pack = gemm_pack,
        .sweep = g->a.column_step == 1 ? gemm_sweep_rows : gemm_sweep_columns,
    };
    run_product(&product, g->scratch, g->threads);
}
