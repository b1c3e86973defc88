/* The loops around the micro-kernel: how a product is cut into tasks, and a task into blocks.
 *
 * The GEMM and all three convolutions are such products. They differ only in where B comes from
 * (`pack`) and how rows of A and of the result are found (`sweep`). */

_Static_assert(BLOCK_FLOATS >= MAX_DEPTH * PANEL_WIDTH, "a block must hold at least one panel");

struct product {
    size_t m, n, k;
    size_t depth;      /* Rows of B in a block: at most MAX_DEPTH, or STRIP_DEPTH with a strip. */
    size_t width;      /* Its columns, or 0 for as many as can be packed. */
    size_t row_unit;   /* Tasks share out rows in multiples of this. */
    bool dense_result; /* The result is one m x n matrix, and `sweep` is given a strip. */
    bool updates;      /* `sweep` goes through several more arrays of that shape. */
    bool turns_a;      /* `sweep` gathers the rows of a transposed A, at twice the usual cost. */
    bool whole_k;      /* Tasks do not share out k. */
    bool accumulate;
    const float *bias;
    float *result;
    const void *operands;
    void (*pack)(const void *operands, const struct block *block); /* Or NULL for none. */
    /* Takes the rows of the walk's block, whose end may move if it calls `offer_rows`. */
    void (*sweep)(const void *operands, const struct block *block, struct walk *walk, float *strip);
};

/* Into how many parts tasks cut each axis of a product. */
struct split {
    size_t m, n, k;
};

INLINE struct part split_part(struct split split, size_t task, size_t m, size_t row_unit, size_t n,
                              size_t column_unit, size_t k) {
    return (struct part){share(m, row_unit, task / split.n % split.m, split.m),
                         share(n, column_unit, task % split.n, split.n),
                         share(k, 1, task / split.n / split.m, split.k), task};
}

static void add_partial(const float *partial, float *result, size_t count) {
    struct nnk_elementwise sum = {.x = partial, .y = result, .out = result, .alpha = 1, .beta = 1};
    combine_range(&sum, 0, count);
}

/* Tasks share nothing but their inputs, so there is no barrier inside a product. */
struct grid {
    const struct product *product;
    struct product_layout layout;
    struct split split;
    float *scratch;
};

/* So many rows meet all of B before the next do. Packing it again costs about 1% at this height. */
enum { BLOCK_ROWS = 2048 };

/* For a sweep that has come to `row`. Returns the rows that it has from now on. */
INLINE struct range offer_rows(struct walk *walk, size_t row) {
    offer_work(walk, row, walk->block.columns.end);
    return walk->block.rows;
}

/* The size of the fewest equal parts of `count` that are at most `limit`, a multiple of `unit`. */
static size_t even_part(size_t count, size_t limit, size_t unit) {
    return count ? round_up(divide_up(count, divide_up(count, limit)), unit) : unit;
}

static float *partial_result(const struct grid *grid, size_t task) {
    return grid->scratch + (task + 1) * task_floats(&grid->layout) - grid->layout.partial_floats;
}

static struct part product_part(const void *context, size_t task) {
    const struct grid *grid = context;
    const struct product *p = grid->product;
    return split_part(grid->split, task, p->m, p->row_unit, p->n, PANEL_WIDTH, p->k);
}

INLINE void place_block(struct block *block, const struct part *at) {
    block->first = at->inner.begin, block->depth = size_of(at->inner);
    block->column = at->columns.begin, block->width = size_of(at->columns);
}

static void walk_product(const void *context, struct walk *walk) {
    const struct grid *grid = context;
    const struct product *p = grid->product;
    size_t owner = walk->whole.owner;
    const struct range terms = product_part(grid, owner).inner;
    bool partial = owner >= grid->split.m * grid->split.n;
    size_t spare = grid->split.k == 1 ? grid->layout.partial_floats : 0;
    /* Most processors with 16 lanes have 1 MiB of second-level cache, and many others half. */
    size_t fitting = LANES == 16 ? TALL_BLOCK_FLOATS : LARGE_BLOCK_FLOATS;
    size_t room = smaller(fitting, BLOCK_FLOATS + spare);
    size_t widest = p->width ? p->width : room / p->depth / PANEL_WIDTH * PANEL_WIDTH;
    begin_walk(walk, even_part(size_of(walk->whole.rows), BLOCK_ROWS, p->row_unit),
               even_part(size_of(walk->whole.columns), widest, PANEL_WIDTH), p->depth);

    float *strip = grid->scratch + walk->seat * task_floats(&grid->layout);
    struct block next, block = {.packed = strip + grid->layout.strip_floats,
                                .result = partial ? partial_result(grid, owner) : p->result};
    do { /* Even with k = 0 the result must be written. */
        offer_work(walk, walk->block.rows.begin, walk->block.columns.begin);
        struct part coming = walk->block;
        place_block(&block, &coming);
        bool begins = block.first == terms.begin;
        block.bias = begins && !partial ? p->bias : NULL;
        block.accumulate = !begins || (!partial && p->accumulate);
        block.completes = coming.inner.end == terms.end && grid->split.k == 1;
        block.next = nnk_next_block(walk, &coming) ? &next : NULL;
        place_block(&next, &coming);
        if (block.depth && p->pack) p->pack(p->operands, &block);
        p->sweep(p->operands, &block, walk, strip);
    } while (nnk_next_block(walk, &walk->block));
}

/* Picks the cut whose largest task is shortest. Besides its multiply-adds a task pays for packing
 * its columns of B and for fetching its rows of A, each about as dear as EDGE rows or columns. */
static void choose_cut(struct grid *grid) {
    enum { EDGE = 24 };
    const struct product *p = grid->product;
    size_t tasks = grid->layout.tasks;
    grid->split = (struct split){1, 1, 1};
    if (tasks == 1) return;
    if (!p->whole_k && p->k >= SPLIT_MIN_DEPTH && p->k / tasks >= STRIP_DEPTH &&
        p->m * p->n <= smaller(SPLIT_MAX_FLOATS, grid->layout.partial_floats)) {
        grid->split.k = tasks;
        return;
    }
    size_t row_units = divide_up(p->m, p->row_unit), panels = divide_up(p->n, PANEL_WIDTH);
    /* Where the result is most of the traffic, whole rows of it stream best. */
    bool streams = (!p->pack || p->updates) && p->k < p->m;
    double least = INFINITY;
    for (size_t n_parts = 1; n_parts <= smaller(tasks, panels); n_parts++) {
        size_t m_parts = smaller(tasks / n_parts, row_units);
        double rows = (double)divide_up(row_units, m_parts) * p->row_unit;
        double columns = (double)divide_up(panels, n_parts) * PANEL_WIDTH;
        double cost = (rows + (streams ? 0 : EDGE)) * (columns + (p->turns_a ? 2 : 1) * EDGE);
        if (cost < least) least = cost, grid->split = (struct split){m_parts, n_parts, 1};
    }
}

/* Returns false if the result is a sum over tasks, so that no block was one that `completes`. */
static bool run_laid_out(const struct product *p, struct product_layout layout, void *scratch) {
    if (p->m == 0 || p->n == 0) return true;
    struct grid grid = {.product = p, .layout = layout, .scratch = line_aligned(scratch)};
    choose_cut(&grid);
    nnk_parallel_walks(&(struct walk_plan){
        .context = &grid, .tasks = grid.split.m * grid.split.n * grid.split.k,
        .row_unit = p->row_unit, .column_unit = PANEL_WIDTH,
        .term_floats = 1.0 / MULTIPLY_ADDS_PER_FLOAT,
        .first_part = product_part, .walk = walk_product});
    for (size_t part = 1; part < grid.split.k; part++)
        add_partial(partial_result(&grid, part), p->result, p->m * p->n);
    return grid.split.k == 1;
}

static void run_product(const struct product *p, void *scratch, size_t threads) {
    run_laid_out(p, product_layout(p->m, p->n, p->k, threads, p->dense_result), scratch);
}
