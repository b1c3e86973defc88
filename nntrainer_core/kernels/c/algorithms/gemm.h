/* The product of two matrices, either of which may be transposed.
 *
 * B is packed only if enough rows meet it to repay that. Otherwise it is read once, where it lies:
 * along its rows a few at a time, or if it is transposed, as dot products. */

/* An elementwise kernel that takes each piece of the result as soon as that is whole. */
struct follower {
    nnk_body body;
    const void *arguments;
    const float *arrays[3]; /* What else it reads, each shaped like the result, then NULL. */
};

/* An operand this small is probably still in a cache, and not worth asking for. */
enum { CACHED_FLOATS = 262144 };

struct gemm_job {
    struct nnk_gemm g;
    struct follower follower;
};

static void gemm_pack(const void *operands, const struct block *block) {
    const struct nnk_matrix *b = &((const struct nnk_gemm *)operands)->b;
    if (b->column_step == 1)
        pack_matrix(block, b->data, b->row_step);
    else
        pack_columns(block, 0, block->depth,
                     b->data + block->column * b->column_step + block->first, b->column_step);
}

INLINE const float *element_at(const struct nnk_matrix *matrix, size_t row, size_t column) {
    return matrix->data + row * matrix->row_step + column * matrix->column_step;
}

static void follow(const struct gemm_job *job, const struct block *block, size_t row, size_t rows) {
    const struct follower *f = &job->follower;
    if (!f->body || !block->completes) return;
    size_t n = job->g.n, first = row * n + block->column;
    if (block->width == n)
        f->body(f->arguments, first, first + rows * n);
    else
        for (size_t i = 0; i < rows; i++, first += n)
            f->body(f->arguments, first, first + block->width);
}

/* Wants part `part` of `parts` of matrix[row : row + rows, column : column + columns]. */
INLINE void want_part(struct lookahead *ahead, const struct nnk_matrix *matrix, size_t row,
                      size_t rows, size_t column, size_t columns, size_t part, size_t parts) {
    bool by_rows = matrix->column_step == 1;
    size_t pitch = by_rows ? matrix->row_step : matrix->column_step;
    struct range runs = share(by_rows ? rows : columns, 1, part, parts);
    want(ahead, element_at(matrix, row, column) + runs.begin * pitch, runs.end - runs.begin,
         by_rows ? columns : rows, pitch);
}

/* Read in place, a transposed A would give each step its own cache line, often all in one set. */
static void copy_to_strip(const struct nnk_matrix *a, size_t rows, size_t depth, float *strip) {
    const float *from = a->data;
    const size_t step = a->column_step;
    for (size_t k = depth; k; k--, from += step, strip += STRIP_STEP) {
        if (TILED_STRIP && rows == STRIP_WIDTH)
            UNROLL for (size_t i = 0; i < STRIP_WIDTH; i += TILE_ROWS)
                memcpy(strip + i * depth, from + i, TILE_ROWS * sizeof *from);
        else if (TILED_STRIP)
            for (size_t i = 0; i < rows; i += TILE_ROWS) {
                size_t count = smaller(TILE_ROWS, rows - i);
                store_part(strip + i * depth, load_part(from + i, count), count);
            }
        else if (rows == STRIP_WIDTH)
            UNROLL for (size_t i = 0; i < STRIP_WIDTH; i += LANES) store(strip + i, load(from + i));
        else
            for (size_t i = 0; i < rows; i += LANES)
                store(strip + i, load_up_to(from + i, rows - i));
    }
}

/* A few lines, in several sets, are not worth that copy if they meet only two vectors of B. */
INLINE bool strip_pays(const struct dense_tile *t) {
    return t->depth > 64 || t->width > 2 * LANES || t->a.column_step > 512;
}

/* Whether a tile meets enough of B to repay a copy of its rows of A. The strip then has room. */
INLINE bool copy_pays(const struct dense_tile *t) {
    enum { LEAST_DEPTH = 48, LEAST_WIDTH = 64 };
    _Static_assert(TILE_ROWS * COPIED_PITCH <= MAX_STRIP_WIDTH * LEAST_DEPTH, "room in the strip");
    return t->depth >= LEAST_DEPTH && t->width >= LEAST_WIDTH;
}

static void copy_rows(const struct nnk_matrix *a, size_t depth, float *strip) {
    const float *from = a->data;
    const size_t step = a->row_step;
    for (size_t k = 0; k < depth; k += LANES) {
        size_t at = smaller(k, depth - LANES);
        UNROLL for (size_t i = 0; i < TILE_ROWS; i++)
            store(strip + i * COPIED_PITCH + at, load(from + i * step + at));
    }
}

/* Rows [row, row + rows) of the product with a block, both operands being where they lie. */
INLINE struct dense_tile tile_at(const struct nnk_gemm *g, const struct block *block, size_t row,
                                 size_t rows) {
    return (struct dense_tile){
        .rows = rows, .depth = block->depth, .width = block->width,
        .a = {element_at(&g->a, row, block->first), g->a.row_step, g->a.column_step},
        .b = element_at(&g->b, block->first, block->column),
        .b_pitch = g->b.row_step,
        .bias = block->bias ? block->bias + block->column : NULL,
        .result = block->result + row * g->n + block->column,
        .result_pitch = g->n,
        .accumulate = block->accumulate,
    };
}

/* The share of the next rows of A that the tile at `row` fetches. */
INLINE void want_next_rows(struct lookahead *ahead, const struct nnk_gemm *g,
                           const struct block *block, struct range rows, size_t row) {
    size_t together = g->a.column_step == 1 ? TILE_ROWS : STRIP_WIDTH;
    size_t within = (row - rows.begin) % together, coming = row - within + together;
    if (g->m * g->k > CACHED_FLOATS && coming < rows.end)
        want_part(ahead, &g->a, coming, smaller(together, rows.end - coming), block->first,
                  block->depth, within / TILE_ROWS, together / TILE_ROWS);
}

/* What to fetch during the tile at `row`: a share of the next rows of A and of the next block, the
 * next rows of the result if the micro-kernel leaves that, and what the follower will read. Long
 * panels make a short tile, so there A is fetched before the block, to be sure that it arrives. */
INLINE void plan_lookahead(struct lookahead *ahead, const struct gemm_job *job,
                           const struct block *block, struct range rows, size_t row) {
    /* Fetched any earlier, the next block would be pushed out again. */
    enum { LAST_TILES = 16 };
    const struct nnk_gemm *g = &job->g;
    if (!LONG_PANELS) want_next_rows(ahead, g, block, rows, row);
    const struct block *next = block->next;
    size_t tiles = smaller(LAST_TILES, divide_up(rows.end - rows.begin, TILE_ROWS));
    size_t left = divide_up(rows.end - row, TILE_ROWS);
    if (next && left <= tiles && g->k * g->n > CACHED_FLOATS)
        want_part(ahead, &g->b, next->first, next->depth, next->column, next->width, tiles - left,
                  tiles);
    size_t below = row + TILE_ROWS;
    if (LONG_PANELS && g->m * g->n > CACHED_FLOATS && below < rows.end)
        want(ahead, block->result + below * g->n + block->column,
             smaller(TILE_ROWS, rows.end - below), block->width, g->n);
    if (LONG_PANELS) want_next_rows(ahead, g, block, rows, row);
    for (size_t i = 0; block->completes && i < 3 && job->follower.arrays[i]; i++)
        want(ahead, job->follower.arrays[i] + row * g->n + block->column,
             smaller(TILE_ROWS, rows.end - row), block->width, g->n);
}

/* Adds the block's columns to their sums, which the first block overwrites. */
static void sum_packed(const struct block *block, float *sums) {
    for (size_t column = 0; column < block->width; column += PANEL_WIDTH) {
        size_t width = panel_width(block, column);
        for (size_t j = 0; j < width; j += LANES) {
            const float *from = block->packed + column * block->depth + j;
            floats even = splat(0), odd = splat(0);
            for (size_t i = 0; i < block->depth; i += 2) {
                even += load(from + i * width);
                if (i + 1 < block->depth) odd += load(from + (i + 1) * width);
            }
            float *to = sums + block->column + column + j;
            size_t left = block->width - column - j;
            store_up_to(to, block->first ? even + odd + load_up_to(to, left) : even + odd, left);
        }
    }
}

static void sweep_packed(const void *operands, const struct block *block, struct walk *walk,
                         float *strip) {
    const struct gemm_job *job = operands;
    struct range rows = walk->block.rows;
    if (job->g.b_sums && rows.begin == 0 && block->result == job->g.out)
        sum_packed(block, job->g.b_sums);
    for (size_t row = rows.begin; row < rows.end; row += TILE_ROWS) {
        rows = offer_rows(walk, row);
        struct dense_tile t = tile_at(&job->g, block, row, smaller(TILE_ROWS, rows.end - row));
        void (*multiply)(const struct dense_tile *, struct lookahead *) = multiply_packed;
        t.b = block->packed;
        if (t.a.column_step != 1 && strip_pays(&t)) {
            size_t within = (row - rows.begin) % STRIP_WIDTH;
            if (within == 0)
                copy_to_strip(&t.a, smaller(STRIP_WIDTH, rows.end - row), t.depth, strip);
            t.a = (struct nnk_matrix){strip + within * (TILED_STRIP ? t.depth : 1), 1, STRIP_STEP};
            if (t.rows == TILE_ROWS) multiply = multiply_from_strip;
        } else if (t.a.column_step == 1 && t.rows == TILE_ROWS && copy_pays(&t)) {
            copy_rows(&t.a, t.depth, strip);
            t.a = (struct nnk_matrix){strip, COPIED_PITCH, 1};
            multiply = multiply_copied_rows;
        }
        struct lookahead ahead;
        clear_lookahead(&ahead);
        plan_lookahead(&ahead, job, block, rows, row);
        pace(&ahead, divide_up(t.width, PANEL_WIDTH), t.depth);
        multiply(&t, &ahead);
        follow(job, block, row, t.rows);
    }
}

static void sweep_unpacked(const void *operands, const struct block *block, struct walk *walk,
                           float *strip) {
    (void)strip;
    const struct gemm_job *job = operands;
    struct range rows = walk->block.rows;
    for (size_t row = rows.begin; row < rows.end; row += TILE_ROWS) {
        rows = offer_rows(walk, row);
        struct dense_tile t = tile_at(&job->g, block, row, smaller(TILE_ROWS, rows.end - row));
        multiply_unpacked(&t);
        follow(job, block, row, t.rows);
    }
}

static void sweep_dots(const void *operands, const struct block *block, struct walk *walk,
                       float *strip) {
    (void)strip;
    const struct gemm_job *job = operands;
    const struct range rows = walk->block.rows;
    for (size_t row = rows.begin; row < rows.end; row += MOST_DOT_ROWS) {
        struct dense_tile t = tile_at(&job->g, block, row, smaller(MOST_DOT_ROWS, rows.end - row));
        t.b_pitch = job->g.b.column_step;
        multiply_by_dots(&t);
        follow(job, block, row, t.rows);
    }
}

static void choose_sweep(const struct nnk_gemm *g, struct product *p) {
    enum { FEW_ROWS = 18, SHALLOW = 8, NEAR_FLOATS = 4096 };
    /* A dot product ends in a sum across lanes, which its depth has to repay. */
    bool dots_pay = g->k >= 32 && g->m <= smaller(MOST_DOT_ROWS, larger(6, g->k / 8));
    if (g->b.column_step != 1 && g->a.column_step == 1 && dots_pay) {
        p->sweep = sweep_dots;
        p->depth = even_part(g->k, NEAR_FLOATS, LINE_FLOATS);
        p->width = 256;
        p->whole_k = g->n >= p->width; /* B then comes in one long run a task. */
    } else if (g->b.column_step == 1 && (g->m <= FEW_ROWS || g->k <= SHALLOW)) {
        /* The result stays in the first-level cache while a few long rows of B go by. */
        p->sweep = sweep_unpacked;
        p->width = g->m <= 2 ? NEAR_FLOATS : NEAR_FLOATS / 2;
        size_t pitch = larger(g->b.row_step, 64);
        p->depth = g->m == 1 ? larger(12, NEAR_FLOATS / pitch)
                             : larger(16, 4 * NEAR_FLOATS / pitch);
    } else {
        p->sweep = sweep_packed;
        p->pack = gemm_pack;
        p->turns_a = g->a.column_step != 1;
        /* A shallow block is a wide one: B comes in longer runs, and A is copied less often. But
         * it goes over the result more often, and threads pass a small one's edges to and fro. */
        bool wide = g->n > BLOCK_FLOATS / STRIP_DEPTH &&
                    (p->turns_a ? g->m > 256 : g->m <= 128 && g->b.column_step == 1);
        /* With long panels, copying a transposed A is dear enough to be worth more width still. */
        size_t deep = LONG_PANELS && p->turns_a ? STRIP_DEPTH / 4 * 3 : STRIP_DEPTH;
        p->depth = even_part(g->k, wide ? deep / 2 : deep, 1);
    }
}

/* A result of one column lies in memory as its transpose does, and that fills the vectors. */
static void turn_to_row(struct nnk_gemm *g) {
    if (g->bias) {
        for (size_t i = 0; i < g->m; i++) g->out[i] = *g->bias + (g->accumulate ? g->out[i] : 0);
        g->accumulate = true;
        g->bias = NULL;
    }
    const struct nnk_matrix a = g->a, b = g->b;
    g->a = (struct nnk_matrix){b.data, 1, b.row_step};
    g->b = (struct nnk_matrix){a.data, a.column_step, a.row_step};
    g->n = g->m;
    g->m = 1;
}

/* Each says whether that was done along with the product. */
struct also_done {
    bool following, b_sums;
};

static struct also_done blocked_gemm(const struct nnk_gemm *given, struct follower follower) {
    struct gemm_job job = {*given, follower};
    const struct nnk_gemm *g = &job.g;
    if (g->n == 1 && g->k >= 32 && g->b.row_step == 1) turn_to_row(&job.g);
    struct product p = {
        .m = g->m, .n = g->n, .k = g->k,
        .row_unit = TILE_ROWS,
        .dense_result = true,
        .updates = follower.arrays[0],
        .accumulate = g->accumulate,
        .bias = g->bias,
        .result = g->out,
        .operands = &job,
    };
    choose_sweep(g, &p);
    if (!p.pack || g->m == 0 || g->k * g->n <= CACHED_FLOATS) job.g.b_sums = NULL;
    /* The scratch was sized for the product as it was given. */
    struct product_layout layout = product_layout(given->m, given->n, g->k, g->threads, true);
    bool completed = run_laid_out(&p, layout, g->scratch);
    return (struct also_done){completed, completed && g->b_sums};
}

static void gemm_followed(const struct nnk_gemm *g, struct follower follower) {
    struct also_done done = small_gemm(g) ? (struct also_done){0} : blocked_gemm(g, follower);
    if (g->b_sums && !done.b_sums)
        column_sums(&(struct nnk_rows){.threads = g->threads, .rows = g->k, .width = g->n,
                                       .x = g->b.data, .out = g->b_sums});
    if (follower.body && !done.following) follower.body(follower.arguments, 0, g->m * g->n);
}

static void gemm(const void *arguments) { gemm_followed(arguments, (struct follower){0}); }
