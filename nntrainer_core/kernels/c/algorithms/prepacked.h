/* Products of a few rows with a matrix that is packed once, and used many times. If it is used too
 * seldom to repay that, it is read where it lies. */

enum { PREPACKED_DEPTH = 256 };

/* B[k,n] as panels of `width` columns, one after another, in k * round_up(n, LANES) floats. Each
 * is row-major, and the last is only as many vectors wide as it needs to be. */
struct prepacked {
    size_t k, n, width;
    const float *source; /* B, or if `transposed` its transpose. */
    bool transposed;
    float *data; /* NULL if it is not packed. */
};

/* One or two rows need wider panels, to have enough sums that hide a multiply-add's latency. */
INLINE size_t prepacked_width(size_t rows) {
    return (rows == 1 ? MOST_VECTORS : rows == 2 ? 4 : TILE_VECTORS) * LANES;
}

/* Packs part `part` of the panels. */
static void prepack(const struct prepacked *b, size_t part, size_t parts) {
    const struct range columns = share(b->n, b->width, part, parts);
    const float *from = b->source;
    /* Either way the source is read along its rows, a few at a time. */
    if (b->transposed) {
        for (size_t column = columns.begin; column < columns.end; column += b->width) {
            size_t real = smaller(b->width, b->n - column), width = round_up(real, LANES);
            float *to = b->data + column * b->k;
            if (real < width) memset(to, 0, b->k * width * sizeof *to);
            for (size_t i = 0; i < b->k; i += PIECE_SIDE)
                transpose_piece(from + column * b->k + i, b->k, to + i * width, width, real,
                                smaller(PIECE_SIDE, b->k - i));
        }
        return;
    }
    for (size_t first = 0; first < b->k; first += PIECE_SIDE) {
        for (size_t column = columns.begin; column < columns.end; column += b->width) {
            size_t real = smaller(b->width, b->n - column), width = round_up(real, LANES);
            float *to = b->data + column * b->k;
            for (size_t i = first; i < smaller(b->k, first + PIECE_SIDE); i++)
                for (size_t j = 0; j < width; j += LANES)
                    store(to + i * width + j, load_up_to(from + i * b->n + column + j, real - j));
        }
    }
}

/* out = a B + bias, or out += that, for rows of a and of out that are `pitch` apart. */
struct prepacked_product {
    const struct prepacked *b;
    const float *a, *bias;
    float *out;
    size_t rows, pitch;
    bool accumulate;
    /* Take the panels from last to first. If every other product does, each begins with what the
     * one before left in the cache, even when B is too large for it. The bits are the same. */
    bool descending;
};

/* B is the larger operand, so a piece of it is fetched once, and meets every row before the next.
 * `coming` is that next piece, if it is worth asking for. */
INLINE void multiply_piece(const struct prepacked_product *p, size_t column, size_t first,
                           const float *coming) {
    const struct prepacked *b = p->b;
    size_t width = smaller(b->width, b->n - column);
    struct dense_tile t = {.depth = smaller(PREPACKED_DEPTH, b->k - first),
                           .width = width,
                           .b_pitch = round_up(width, LANES),
                           .bias = p->bias && !first ? p->bias + column : NULL,
                           .result_pitch = p->pitch,
                           .accumulate = p->accumulate || first};
    t.b = b->data + column * b->k + first * t.b_pitch;
    /* One run of lines, spread over all the tiles. */
    uintptr_t fetched = (uintptr_t)coming;
    size_t tiles = divide_up(p->rows, TILE_ROWS);
    size_t steps = larger(4, tiles * TURN_LINES * LINE_FLOATS / PANEL_WIDTH);
    for (size_t row = 0; row < p->rows; row += t.rows) {
        t.rows = even_tile_rows(p->rows - row);
        t.a = (struct nnk_matrix){p->a + row * p->pitch + first, p->pitch, 1};
        t.result = p->out + row * p->pitch + column;
        if (b->width != PANEL_WIDTH) {
            multiply_unpacked(&t);
            continue;
        }
        struct lookahead ahead;
        clear_lookahead(&ahead);
        ahead.at = fetched;
        ahead.end = coming ? (uintptr_t)coming + t.depth * PANEL_WIDTH * sizeof(float) : 0;
        ahead.steps = steps;
        multiply_packed(&t, &ahead);
        fetched = ahead.at;
    }
}

/* A transposed B gives dot products, and any other goes by a few long rows at a time. */
static void multiply_source(const struct prepacked_product *p, struct range columns) {
    enum { STREAMED_DEPTH = 16 };
    const struct prepacked *b = p->b;
    size_t depth = b->transposed ? b->k : STREAMED_DEPTH, column = columns.begin;
    struct dense_tile t = {.width = columns.end - column,
                           .b_pitch = b->transposed ? b->k : b->n,
                           .result_pitch = p->pitch};
    for (size_t first = 0; t.width && first < b->k; first += depth) {
        t.depth = smaller(depth, b->k - first);
        t.b = b->source + (b->transposed ? column * b->k : first * b->n + column);
        t.bias = p->bias && !first ? p->bias + column : NULL;
        t.accumulate = p->accumulate || first;
        for (size_t row = 0; row < p->rows; row += t.rows) {
            t.rows = b->transposed ? p->rows : even_tile_rows(p->rows - row);
            t.a = (struct nnk_matrix){p->a + row * p->pitch + first, p->pitch, 1};
            t.result = p->out + row * p->pitch + column;
            (b->transposed ? multiply_by_dots : multiply_unpacked)(&t);
        }
    }
}

/* Task `index` has the same panels in every product, so that they stay in its core's cache. */
static void prepacked_task(const void *context, size_t index, size_t tasks) {
    enum { NEAR_FLOATS = 98304 };
    const struct prepacked_product *p = context;
    const struct prepacked *b = p->b;
    if (!b->data) {
        multiply_source(p, share(b->n, b->width, index, tasks));
        return;
    }
    struct range panels = share(divide_up(b->n, b->width), 1, index, tasks);
    size_t count = panels.end - panels.begin, panel_floats = b->k * b->width;
    /* Panels that stay in the second-level cache need no fetching, and one tile leaves no time. */
    bool fetches = p->rows > TILE_ROWS && count * panel_floats > NEAR_FLOATS;
    for (size_t i = 0; i < count; i++) {
        size_t panel = p->descending ? panels.end - 1 - i : panels.begin + i;
        const float *start = b->data + panel * panel_floats;
        for (size_t first = 0; first < b->k; first += PREPACKED_DEPTH) {
            const float *coming = NULL;
            if (fetches && first + PREPACKED_DEPTH < b->k)
                coming = start + (first + PREPACKED_DEPTH) * b->width;
            else if (fetches && i + 1 < count)
                coming = p->descending ? start - panel_floats : start + panel_floats;
            multiply_piece(p, panel * b->width, first, coming);
        }
    }
}
