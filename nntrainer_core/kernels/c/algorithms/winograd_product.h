/* The loops around Winograd's micro-kernel: tasks, and the blocks of a task.
 *
 * A pass is one product [m, k] [k, n] for each point. Neither the operands nor the results ever
 * exist whole. A block of sums stays in scratch while k goes by, WINO_DEPTH at a time, and the
 * operands are transformed just before they are multiplied. Tasks share only their inputs. */

struct piece {
    struct range rows, columns, inner;
};

/* A piece of the product has one part in A, one in B and one in the result. */
struct winograd_product {
    size_t points, m, n, k;
    bool gradient; /* Then A is transposed, and the result is 9 dense m x n matrices. */
    float *result;
    const void *operands;
    /* These fill p->a and p->b, and turn p->sums into the result. */
    void (*make_a)(const void *operands, const struct piece *, const struct point_products *p);
    void (*make_b)(const void *operands, const struct piece *, const struct point_products *p);
    void (*finish)(const void *operands, const struct piece *, const struct point_products *p,
                   float *result);
    /* What those three would touch outside the scratch. A piece is NULL if there is none. */
    void (*wish)(const void *operands, const struct piece *a, const struct piece *b,
                 const struct piece *finished, struct wishes *);
};

struct winograd_grid {
    const struct winograd_product *product;
    struct winograd_layout layout;
    size_t m_parts, n_parts, k_parts;
    float *scratch;
};

/* A task's piece, and the size of its blocks. */
struct winograd_blocks {
    struct piece whole;
    size_t height, width;
    bool keep_b; /* All of B fits in scratch, so only the first block transforms it. */
};

INLINE size_t size_of(struct range r) { return r.end - r.begin; }

INLINE struct range range_from(struct range whole, size_t begin, size_t most) {
    return (struct range){begin, smaller(whole.end, begin + most)};
}

/* Moves to the next part of `whole`, or back to the first and returns false. */
INLINE bool step_range(struct range *part, struct range whole, size_t most) {
    bool more = part->end < whole.end;
    *part = range_from(whole, more ? part->end : whole.begin, most);
    return more;
}

static bool next_block(const struct winograd_blocks *b, struct piece *block) {
    return step_range(&block->inner, b->whole.inner, WINO_DEPTH) ||
           step_range(&block->rows, b->whole.rows, b->height) ||
           step_range(&block->columns, b->whole.columns, b->width);
}

/* The size of the fewest equal parts of `whole` that are at most `limit`, a multiple of `unit`. */
INLINE size_t block_extent(struct range whole, size_t limit, size_t unit) {
    return round_up(divide_up(size_of(whole), divide_up(size_of(whole), limit)), unit);
}

/* Rows go in pairs, and those of a transposed A are written as vectors. */
INLINE size_t winograd_row_unit(const struct winograd_product *w) {
    return w->gradient ? MAX_LANES : 2;
}

static struct winograd_blocks cut_blocks(const struct winograd_grid *grid, struct piece whole) {
    enum { KEPT_ROWS = 4 * WINO_TILE_ROWS }; /* With B kept, a tall block saves nothing. */
    const struct winograd_layout *layout = &grid->layout;
    size_t chunks = divide_up(size_of(whole.inner), WINO_DEPTH);
    size_t panels = divide_up(size_of(whole.columns), WINO_PANEL);
    size_t kept_floats = (chunks * panels - 1) * point_step(WINO_DEPTH, WINO_PANEL) +
                         (chunks > 1 ? panels : 1) * point_step(KEPT_ROWS, WINO_PANEL);
    struct winograd_blocks b = {.whole = whole, .width = panels * WINO_PANEL};
    b.keep_b = !grid->product->gradient && kept_floats <= layout->spare_floats;
    b.height = block_extent(whole.rows, b.keep_b ? smaller(KEPT_ROWS, layout->rows) : layout->rows,
                            winograd_row_unit(grid->product));
    /* With one chunk of k, each panel of sums is finished before the next begins. */
    if (chunks > 1 && !b.keep_b) {
        size_t held = layout->spare_floats / point_step(b.height, WINO_PANEL);
        b.width = block_extent(whole.columns, held * WINO_PANEL, WINO_PANEL);
    }
    return b;
}

/* While `panel` of `block` is multiplied: its own result, the next panel of B, and its share of
 * the next block's A. */
static void make_wishes(const struct winograd_product *w, const struct winograd_blocks *b,
                        const struct piece *block, const struct piece *panel,
                        struct wishes *wishes) {
    struct piece next_a = *block, next_b = *panel;
    bool any_a = next_block(b, &next_a), any_b = true;
    if (!step_range(&next_b.columns, block->columns, WINO_PANEL)) {
        next_b = next_a, any_b = any_a;
        next_b.columns = range_from(next_a.columns, next_a.columns.begin, WINO_PANEL);
    }
    struct range *tiles = w->gradient ? &next_a.inner : &next_a.rows;
    struct range part = share(size_of(*tiles), 1,
                              (panel->columns.begin - block->columns.begin) / WINO_PANEL,
                              divide_up(size_of(block->columns), WINO_PANEL));
    *tiles = range_from(*tiles, tiles->begin + part.begin, size_of(part));
    wishes->count = 0;
    w->wish(w->operands, any_a ? &next_a : NULL, any_b && !b->keep_b ? &next_b : NULL,
            block->inner.end == b->whole.inner.end ? panel : NULL, wishes);
}

static void run_blocks(const struct winograd_product *w, const struct winograd_blocks *b,
                       float *scratch, float *result) {
    const struct piece whole = b->whole;
    size_t chunks = divide_up(size_of(whole.inner), WINO_DEPTH), panels = b->width / WINO_PANEL;
    struct point_products p = {.points = w->points,
                               .a = scratch,
                               .a_pitch = w->gradient ? b->height : 0,
                               .a_step = point_step(b->height, WINO_DEPTH),
                               .b_step = point_step(WINO_DEPTH, WINO_PANEL),
                               .sums_step = point_step(b->height, WINO_PANEL)};
    float *all_b = p.a + p.points * p.a_step;
    float *all_sums = all_b + p.points * p.b_step * (b->keep_b ? chunks * panels : 1);
    struct wishes wishes;
    wishes.at[0] = scratch;

    struct piece block = {range_from(whole.rows, whole.rows.begin, b->height),
                          range_from(whole.columns, whole.columns.begin, b->width),
                          range_from(whole.inner, whole.inner.begin, WINO_DEPTH)};
    do {
        size_t chunk = (block.inner.begin - whole.inner.begin) / WINO_DEPTH;
        p.rows = size_of(block.rows), p.depth = size_of(block.inner), p.accumulate = chunk > 0;
        w->make_a(w->operands, &block, &p);
        struct piece panel = block;
        for (size_t i = 0; i * WINO_PANEL < size_of(block.columns); i++) {
            panel.columns =
                range_from(block.columns, block.columns.begin + i * WINO_PANEL, WINO_PANEL);
            p.width = size_of(panel.columns);
            p.b = all_b + (b->keep_b ? chunk * panels + i : 0) * p.points * p.b_step;
            p.sums = all_sums + (chunks > 1 ? i : 0) * p.points * p.sums_step;
            if (!b->keep_b || block.rows.begin == whole.rows.begin)
                w->make_b(w->operands, &panel, &p);
            make_wishes(w, b, &block, &panel, &wishes);
            multiply_points(&p, &wishes);
            if (chunk + 1 == chunks) w->finish(w->operands, &panel, &p, result);
        }
    } while (next_block(b, &block));
}

static float *winograd_partial(const struct winograd_grid *grid, size_t k_part) {
    const struct winograd_layout *layout = &grid->layout;
    return grid->scratch + layout->tasks * layout->task_floats +
           (k_part - 1) * layout->partial_floats;
}

static void winograd_task(const void *context, size_t index, size_t tasks) {
    (void)tasks;
    const struct winograd_grid *grid = context;
    const struct winograd_product *w = grid->product;
    size_t k_part = index / grid->n_parts / grid->m_parts;
    struct winograd_blocks blocks = cut_blocks(grid, (struct piece){
        share(w->m, winograd_row_unit(w), index / grid->n_parts % grid->m_parts, grid->m_parts),
        share(w->n, WINO_PANEL, index % grid->n_parts, grid->n_parts),
        share(w->k, 1, k_part, grid->k_parts)});
    run_blocks(w, &blocks, grid->scratch + index * grid->layout.task_floats,
               k_part ? winograd_partial(grid, k_part) : w->result);
}

/* Picks the cut whose largest task is shortest. No task is left without work. */
static void cut_winograd_tasks(struct winograd_grid *grid) {
    enum { B_ROWS = 6, A_COLUMNS = 12 }; /* A transform takes as long as multiplying by so many. */
    const struct winograd_product *w = grid->product;
    grid->k_parts = smaller(grid->layout.k_parts, divide_up(w->k, WINO_DEPTH));
    size_t tasks = grid->layout.tasks / grid->k_parts, unit = winograd_row_unit(w);
    size_t units = divide_up(w->m, unit), panels = divide_up(w->n, WINO_PANEL);
    double least = INFINITY;
    for (size_t n_parts = 1; n_parts <= smaller(tasks, panels); n_parts++) {
        size_t m_parts = smaller(tasks / n_parts, units);
        double cost = ((double)divide_up(units, m_parts) * unit + B_ROWS) *
                      ((double)divide_up(panels, n_parts) * WINO_PANEL + A_COLUMNS);
        if (cost < least) least = cost, grid->m_parts = m_parts, grid->n_parts = n_parts;
    }
}

/* m, n and k are all at least 1. */
static void run_winograd(const struct winograd_product *w, const struct nnk_winograd *a) {
    struct winograd_grid grid = {
        .product = w,
        .layout = winograd_layout(w->points, w->m, w->n, w->k, a->threads, w->gradient, a->lean),
        .scratch = line_aligned(a->scratch)};
    cut_winograd_tasks(&grid);
    nnk_parallel(winograd_task, &grid, grid.m_parts * grid.n_parts * grid.k_parts);
    for (size_t part = 1; part < grid.k_parts; part++) {
        struct nnk_elementwise sum = {.x = winograd_partial(&grid, part), .y = w->result,
                                      .out = w->result, .alpha = 1, .beta = 1};
        combine_range(&sum, 0, 9 * w->m * w->n);
    }
}
