/* The loops around the micro-kernel: how a product is cut into tasks, and a task into blocks.
 *
 * The GEMM and all three convolutions are such products. They differ only in where B comes from
 * (`pack`) and how rows of A and of the result are found (`sweep`). */

#include <stdatomic.h>

_Static_assert(BLOCK_FLOATS >= MAX_DEPTH * PANEL_WIDTH, "a block must hold at least one panel");

struct product {
    size_t m, n, k;
    size_t depth;      /* Rows of B in a block: at most MAX_DEPTH, or STRIP_DEPTH with a strip. */
    size_t width;      /* Its columns, or 0 for as many as can be packed. */
    size_t row_unit;   /* Tasks share out rows in multiples of this. */
    bool dense_result; /* The result is one m x n matrix, and `sweep` is given a strip. */
    bool accumulate;
    const float *bias;
    float *result;
    const void *operands;
    void (*pack)(const void *operands, const struct block *block); /* Or NULL for none. */
    void (*sweep)(const void *operands, const struct block *block, struct range rows, float *strip);
};

/* Tasks share nothing but their inputs, so there is no barrier inside a product.
 *
 * A task's part of the result is a list of pieces. Whoever is done with its own takes those that
 * others have not begun, so a slow core holds nobody up. Whoever runs a piece, its bits are the
 * same. */
struct grid {
    const struct product *product;
    struct product_layout layout;
    size_t m_parts, n_parts, k_parts;
    float *scratch;
    struct counter { _Alignas(LINE_BYTES) atomic_size_t value; } *begun; /* Pieces, by task. */
};

/* Each piece packs its own blocks, which costs about 1% at this height. */
enum { PIECE_ROWS = 2048 };

/* The size of the fewest equal parts of `count` that are at most `limit`, a multiple of `unit`. */
static size_t even_part(size_t count, size_t limit, size_t unit) {
    return count ? round_up(divide_up(count, divide_up(count, limit)), unit) : unit;
}

static float *partial_result(const struct grid *grid, size_t task) {
    return grid->scratch + (task + 1) * task_floats(&grid->layout) - grid->layout.partial_floats;
}

/* Runs what is left of the pieces of task `owner`, in the scratch of task `runner`. */
static void run_pieces(const struct grid *grid, size_t owner, size_t runner) {
    const struct product *p = grid->product;
    size_t k_part = owner / grid->n_parts / grid->m_parts;
    struct range columns = share(p->n, PANEL_WIDTH, owner % grid->n_parts, grid->n_parts);
    struct range rows = share(p->m, p->row_unit, owner / grid->n_parts % grid->m_parts,
                              grid->m_parts);
    struct range inner = share(p->k, 1, k_part, grid->k_parts);
    size_t spare = grid->k_parts == 1 ? grid->layout.partial_floats : 0;
    size_t room = smaller(LARGE_BLOCK_FLOATS, BLOCK_FLOATS + spare);
    size_t widest = p->width ? p->width : room / p->depth / PANEL_WIDTH * PANEL_WIDTH;
    size_t width = even_part(columns.end - columns.begin, widest, PANEL_WIDTH);
    size_t height = even_part(rows.end - rows.begin, PIECE_ROWS, p->row_unit);
    size_t across = divide_up(columns.end - columns.begin, width);
    size_t pieces = across * divide_up(rows.end - rows.begin, height);

    float *strip = grid->scratch + runner * task_floats(&grid->layout);
    struct block next, block = {.packed = strip + grid->layout.strip_floats,
                                .result = k_part ? partial_result(grid, owner) : p->result};
    for (size_t piece; (piece = grid->begun[owner].value++) < pieces;) {
        size_t row = rows.begin + piece / across * height;
        block.column = columns.begin + piece % across * width;
        block.width = smaller(width, columns.end - block.column);
        block.bias = k_part ? NULL : p->bias;
        block.accumulate = !k_part && p->accumulate;
        block.first = inner.begin;
        do { /* Even with k = 0 the result must be written. */
            block.depth = smaller(p->depth, inner.end - block.first);
            bool last = block.first + block.depth == inner.end;
            next.first = last ? inner.begin : block.first + block.depth;
            next.depth = smaller(p->depth, inner.end - next.first);
            next.column = last ? block.column + block.width : block.column;
            next.width = smaller(width, columns.end - next.column);
            block.next = next.width ? &next : NULL;
            block.completes = last && grid->k_parts == 1;
            if (block.depth && p->pack) p->pack(p->operands, &block);
            p->sweep(p->operands, &block, (struct range){row, smaller(row + height, rows.end)},
                     strip);
            block.bias = NULL;
            block.accumulate = true;
            block.first += block.depth;
        } while (block.first < inner.end);
    }
}

static void product_task(const void *context, size_t index, size_t tasks) {
    /* A few neighbours are enough to even things out, and asking all would be quadratic. */
    enum { MOST_OWNERS = 4 };
    for (size_t i = 0; i < smaller(tasks, MOST_OWNERS); i++)
        run_pieces(context, (index + i) % tasks, index);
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
    bool small_b = !p->pack && p->k < p->m; /* Then whole rows of the result stream best. */
    double least = INFINITY;
    for (size_t n_parts = 1; n_parts <= smaller(tasks, panels); n_parts++) {
        size_t m_parts = smaller(tasks / n_parts, row_units);
        double rows = (double)divide_up(row_units, m_parts) * p->row_unit;
        double columns = (double)divide_up(panels, n_parts) * PANEL_WIDTH;
        double cost = (rows + (small_b ? 0 : EDGE)) * (columns + EDGE);
        if (cost < least) {
            least = cost;
            grid->m_parts = m_parts;
            grid->n_parts = n_parts;
        }
    }
}

/* Returns false if the result is a sum over tasks, so that no block was one that `completes`. */
static bool run_laid_out(const struct product *p, struct product_layout layout, void *scratch) {
    if (p->m == 0 || p->n == 0) return true;
    struct counter begun[NNK_MAX_THREADS];
    struct grid grid = {.product = p, .layout = layout, .scratch = line_aligned(scratch),
                        .begun = begun};
    choose_cut(&grid);
    size_t tasks = grid.m_parts * grid.n_parts * grid.k_parts;
    for (size_t i = 0; i < tasks; i++) atomic_init(&begun[i].value, 0);
    nnk_parallel(product_task, &grid, tasks);
    for (size_t part = 1; part < grid.k_parts; part++) {
        struct nnk_elementwise sum = {.x = partial_result(&grid, part), .y = p->result,
                                      .out = p->result, .alpha = 1, .beta = 1};
        combine_range(&sum, 0, p->m * p->n);
    }
    return grid.k_parts == 1;
}

static void run_product(const struct product *p, void *scratch, size_t threads) {
    run_laid_out(p, product_layout(p->m, p->n, p->k, threads, p->dense_result), scratch);
}
