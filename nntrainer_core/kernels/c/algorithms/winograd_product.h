/* The loops around Winograd's micro-kernel: tasks, and the blocks of a task.
 *
 * A pass is one product [m, k] [k, n] for each point. Neither the operands nor the results ever
 * exist whole. A block of sums stays in scratch while k goes by, WINO_DEPTH at a time, and the
 * operands are transformed just before they are multiplied. Tasks share only their inputs. */

/* A part of the product has something of A, of B and of the result. */
struct winograd_product {
    size_t points, m, n, k;
    bool gradient; /* Then A is transposed, and the result is 9 dense m x n matrices. */
    float *result;
    const void *operands;
    /* These fill p->a and p->b, and turn p->sums into the result. */
    void (*make_a)(const void *operands, const struct part *, const struct point_products *p);
    void (*make_b)(const void *operands, const struct part *, const struct point_products *p);
    void (*finish)(const void *operands, const struct part *, const struct point_products *p,
                   float *result);
    /* What those three would touch outside the scratch. A part is NULL if there is none. */
    void (*wish)(const void *operands, const struct part *a, const struct part *b,
                 const struct part *finished, struct wishes *);
};

struct winograd_grid {
    const struct winograd_product *product;
    struct winograd_layout layout;
    struct split split;
    float *scratch;
};

/* A task's first part, and the size of its blocks. Whoever is passed some of it keeps those. */
struct winograd_blocks {
    struct part whole;
    size_t height, width, chunks;
    bool keep_b; /* All of B fits in scratch, so only the first block transforms it. */
};

/* Rows go in pairs, and those of a transposed A are written as vectors. */
INLINE size_t winograd_row_unit(const struct winograd_product *w) {
    return w->gradient ? MAX_LANES : 2;
}

static struct part winograd_part(const void *context, size_t task) {
    const struct winograd_grid *grid = context;
    const struct winograd_product *w = grid->product;
    return split_part(grid->split, task, w->m, winograd_row_unit(w), w->n, WINO_PANEL, w->k);
}

static struct winograd_blocks cut_blocks(const struct winograd_grid *grid, size_t owner) {
    enum { KEPT_ROWS = 4 * WINO_TILE_ROWS }; /* With B kept, a tall block saves nothing. */
    const struct part whole = winograd_part(grid, owner);
    const struct winograd_layout *layout = &grid->layout;
    size_t chunks = divide_up(size_of(whole.inner), WINO_DEPTH);
    size_t panels = divide_up(size_of(whole.columns), WINO_PANEL);
    size_t kept_floats = (chunks * panels - 1) * point_step(WINO_DEPTH, WINO_PANEL) +
                         (chunks > 1 ? panels : 1) * point_step(KEPT_ROWS, WINO_PANEL);
    struct winograd_blocks b = {.whole = whole, .width = panels * WINO_PANEL, .chunks = chunks};
    b.keep_b = !grid->product->gradient && kept_floats <= layout->spare_floats;
    size_t tallest = b.keep_b ? smaller(KEPT_ROWS, layout->rows) : layout->rows;
    b.height = even_part(size_of(whole.rows), tallest, winograd_row_unit(grid->product));
    /* With one chunk of k, each panel of sums is finished before the next begins. */
    if (chunks > 1 && !b.keep_b) {
        size_t held = layout->spare_floats / point_step(b.height, WINO_PANEL);
        b.width = even_part(size_of(whole.columns), held * WINO_PANEL, WINO_PANEL);
    }
    return b;
}

/* While `panel` of `block` is multiplied: its own result, the next panel of B, and its share of
 * the next block's A. */
static void make_wishes(const struct winograd_product *w, const struct walk *walk,
                        const struct part *panel, bool makes_b, struct wishes *wishes) {
    const struct part *block = &walk->block;
    struct part next_a = *block, next_b = *panel;
    bool any_a = nnk_next_block(walk, &next_a), any_b = true;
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
    w->wish(w->operands, any_a ? &next_a : NULL, any_b && makes_b ? &next_b : NULL,
            block->inner.end == walk->whole.inner.end ? panel : NULL, wishes);
}

/* The operands of a panel, in a seat's scratch. A panel has the same place in every seat. */
static struct point_products place_panel(const struct winograd_grid *grid,
                                         const struct winograd_blocks *b, size_t seat,
                                         size_t column, size_t first_term) {
    const struct winograd_product *w = grid->product;
    size_t panels = b->width / WINO_PANEL;
    size_t panel = (column - b->whole.columns.begin) / WINO_PANEL % panels;
    size_t chunk = (first_term - b->whole.inner.begin) / WINO_DEPTH;
    struct point_products p = {.points = w->points,
                               .a = grid->scratch + seat * grid->layout.task_floats,
                               .a_pitch = w->gradient ? b->height : 0,
                               .a_step = point_step(b->height, WINO_DEPTH),
                               .b_step = point_step(WINO_DEPTH, WINO_PANEL),
                               .sums_step = point_step(b->height, WINO_PANEL),
                               .accumulate = chunk > 0};
    float *all_b = p.a + p.points * p.a_step;
    float *all_sums = all_b + p.points * p.b_step * (b->keep_b ? b->chunks * panels : 1);
    p.b = all_b + (b->keep_b ? chunk * panels + panel : 0) * p.points * p.b_step;
    p.sums = all_sums + (b->chunks > 1 ? panel : 0) * p.points * p.sums_step;
    return p;
}

static float *winograd_partial(const struct winograd_grid *grid, size_t k_part) {
    const struct winograd_layout *layout = &grid->layout;
    return grid->scratch + layout->tasks * layout->task_floats +
           (k_part - 1) * layout->partial_floats;
}

static void walk_winograd(const void *context, struct walk *walk) {
    const struct winograd_grid *grid = context;
    const struct winograd_product *w = grid->product;
    const struct winograd_blocks b = cut_blocks(grid, walk->whole.owner);
    size_t k_part = walk->whole.owner / grid->split.n / grid->split.m;
    float *result = k_part ? winograd_partial(grid, k_part) : w->result;
    struct wishes wishes;
    wishes.at[0] = grid->scratch + walk->seat * grid->layout.task_floats;

    const struct part *block = &walk->block;
    begin_walk(walk, b.height, b.width, WINO_DEPTH);
    do {
        for (size_t column = block->columns.begin; column < block->columns.end;
             column += WINO_PANEL) {
            offer_work(walk, block->rows.end, column);
            struct part panel = *block;
            panel.columns = range_from(block->columns, column, WINO_PANEL);
            struct point_products p = place_panel(grid, &b, walk->seat, column, block->inner.begin);
            p.rows = size_of(panel.rows), p.depth = size_of(panel.inner);
            p.width = size_of(panel.columns);
            if (column == block->columns.begin) w->make_a(w->operands, block, &p);
            if (!b.keep_b || block->rows.begin == walk->whole.rows.begin)
                w->make_b(w->operands, &panel, &p);
            make_wishes(w, walk, &panel, !b.keep_b, &wishes);
            multiply_points(&p, &wishes);
            if (block->inner.end == b.whole.inner.end) w->finish(w->operands, &panel, &p, result);
        }
    } while (nnk_next_block(walk, &walk->block));
}

static void hand_sums_over(const void *context, const struct part *part, size_t from, size_t to) {
    const struct winograd_grid *grid = context;
    const struct winograd_blocks b = cut_blocks(grid, part->owner);
    for (size_t column = part->columns.begin; column < part->columns.end; column += WINO_PANEL) {
        struct point_products p = place_panel(grid, &b, from, column, part->inner.begin);
        if (!p.accumulate) return;
        memcpy(place_panel(grid, &b, to, column, part->inner.begin).sums, p.sums,
               p.points * p.sums_step * sizeof(float));
    }
}

/* Picks the cut whose largest task is shortest. No task is left without work. */
static void cut_winograd_tasks(struct winograd_grid *grid) {
    enum { B_ROWS = 6, A_COLUMNS = 12 }; /* A transform takes as long as multiplying by so many. */
    const struct winograd_product *w = grid->product;
    grid->split.k = smaller(grid->layout.k_parts, divide_up(w->k, WINO_DEPTH));
    size_t tasks = grid->layout.tasks / grid->split.k, unit = winograd_row_unit(w);
    size_t units = divide_up(w->m, unit), panels = divide_up(w->n, WINO_PANEL);
    double least = INFINITY;
    for (size_t n_parts = 1; n_parts <= smaller(tasks, panels); n_parts++) {
        size_t m_parts = smaller(tasks / n_parts, units);
        double cost = ((double)divide_up(units, m_parts) * unit + B_ROWS) *
                      ((double)divide_up(panels, n_parts) * WINO_PANEL + A_COLUMNS);
        if (cost < least) least = cost, grid->split.m = m_parts, grid->split.n = n_parts;
    }
}

/* m, n and k are all at least 1. */
static void run_winograd(const struct winograd_product *w, const struct nnk_winograd *a) {
    struct winograd_grid grid = {
        .product = w,
        .layout = winograd_layout(w->points, w->m, w->n, w->k, a->threads, w->gradient, a->lean),
        .scratch = line_aligned(a->scratch)};
    cut_winograd_tasks(&grid);
    nnk_parallel_walks(&(struct walk_plan){
        .context = &grid, .tasks = grid.split.m * grid.split.n * grid.split.k,
        .row_unit = winograd_row_unit(w), .column_unit = WINO_PANEL,
        .term_floats = (double)w->points / MULTIPLY_ADDS_PER_FLOAT, .downward = true,
        .first_part = winograd_part, .walk = walk_winograd, .hand_over = hand_sums_over});
    for (size_t part = 1; part < grid.split.k; part++)
        add_partial(winograd_partial(&grid, part), w->result, 9 * w->m * w->n);
}
