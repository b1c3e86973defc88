/* The loops around the micro-kernel: how a product is cut into tasks, and a task into blocks.
 *
 * The GEMM and all three convolutions are such products. They differ only in where B comes from
 * (`pack`) and how rows of A and of the result are found (`sweep`). */

_Static_assert(BLOCK_FLOATS >= MAX_DEPTH * PANEL_WIDTH, "a block must hold at least one panel");

struct product {
    size_t m, n, k;
    size_t depth;      /* Rows of B in a block: at most MAX_DEPTH, or STRIP_DEPTH with a strip. */
    size_t row_unit;   /* Tasks share out rows in multiples of this. */
    bool dense_result; /* The result is one m x n matrix, and `sweep` is given a strip. */
    bool accumulate;
    const float *bias;
    float *result;
    const void *operands;
    void (*pack)(const void *operands, const struct block *block);
    void (*sweep)(const void *operands, const struct block *block, struct range rows, float *strip);
};

/* Tasks share nothing but their inputs, so there is no barrier inside a product. */
struct grid {
    const struct product *product;
    struct product_layout layout;
    size_t m_parts, n_parts, k_parts;
    float *scratch;
};

/* The size of the fewest equal parts of `count` that are at most `limit`, a multiple of `unit`. */
static size_t even_part(size_t count, size_t limit, size_t unit) {
    return count ? round_up(divide_up(count, divide_up(count, limit)), unit) : unit;
}

static float *partial_result(const struct grid *grid, size_t task) {
    return grid->scratch + (task + 1) * task_floats(&grid->layout) - grid->layout.partial_floats;
}

static void product_task(const void *context, size_t index, size_t tasks) {
    (void)tasks;
    const struct grid *grid = context;
    const struct product *p = grid->product;
    size_t k_part = index / grid->n_parts / grid->m_parts;
    struct range columns = share(p->n, PANEL_WIDTH, index % grid->n_parts, grid->n_parts);
    struct range rows = share(p->m, p->row_unit, index / grid->n_parts % grid->m_parts,
                              grid->m_parts);
    struct range inner = share(p->k, 1, k_part, grid->k_parts);

    struct block block = {.packed = grid->scratch + index * task_floats(&grid->layout),
                          .result = k_part ? partial_result(grid, index) : p->result};
    size_t widest = BLOCK_FLOATS / p->depth / PANEL_WIDTH * PANEL_WIDTH;
    size_t width = even_part(columns.end - columns.begin, widest, PANEL_WIDTH);
    for (block.column = columns.begin; block.column < columns.end; block.column += width) {
        block.width = smaller(width, columns.end - block.column);
        block.bias = k_part ? NULL : p->bias;
        block.accumulate = !k_part && p->accumulate;
        block.first = inner.begin;
        do { /* Even with k = 0 the result must be written. */
            block.depth = smaller(p->depth, inner.end - block.first);
            if (block.depth) p->pack(p->operands, &block);
            p->sweep(p->operands, &block, rows, block.packed + grid->layout.block_floats);
            block.bias = NULL;
            block.accumulate = true;
            block.first += block.depth;
        } while (block.first < inner.end);
    }
}

/* Picks the cut whose largest task is shortest. Besides its multiply-adds a task pays for packing
 * its columns of B and for fetching its rows of A, each about as dear as EDGE rows or columns. */
static void choose_cut(struct grid *grid) {
    enum { EDGE = 24 };
    const struct product *p = grid->product;
    size_t tasks = grid->layout.tasks;
    grid->m_parts = grid->n_parts = grid->k_parts = 1;
    if (tasks == 1) return;
    if (p->k >= SPLIT_MIN_DEPTH && p->m * p->n <= grid->layout.partial_floats &&
        p->k / tasks >= STRIP_DEPTH) {
        grid->k_parts = tasks;
        return;
    }
    size_t row_units = divide_up(p->m, p->row_unit), panels = divide_up(p->n, PANEL_WIDTH);
    double least = INFINITY;
    for (size_t n_parts = 1; n_parts <= smaller(tasks, panels); n_parts++) {
        size_t m_parts = smaller(tasks / n_parts, row_units);
        double rows = (double)divide_up(row_units, m_parts) * p->row_unit;
        double columns = (double)divide_up(panels, n_parts) * PANEL_WIDTH;
        double cost = (rows + EDGE) * (columns + EDGE);
        if (cost < least) {
            least = cost;
            grid->m_parts = m_parts;
            grid->n_parts = n_parts;
        }
    }
}

static void run_product(const struct product *p, void *scratch, size_t threads) {
    if (p->m == 0 || p->n == 0) return;
    struct grid grid = {.product = p,
                        .layout = product_layout(p->m, p->n, p->k, threads, p->dense_result),
                        .scratch = line_aligned(scratch)};
    choose_cut(&grid);
    nnk_parallel(product_task, &grid, grid.m_parts * grid.n_parts * grid.k_parts);
    for (size_t part = 1; part < grid.k_parts; part++) {
        struct nnk_elementwise sum = {.x = partial_result(&grid, part), .y = p->result,
                                      .out = p->result, .alpha = 1, .beta = 1};
        combine_range(&sum, 0, p->m * p->n);
    }
}
