/* Products of a few rows with a matrix that is packed once, and used many times. */

enum { PREPACKED_DEPTH = 256 };

/* B[k,n] as panels of `width` columns, one after another, in k * round_up(n, LANES) floats. Each
 * is row-major, and the last is only as many vectors wide as it needs to be. */
struct prepacked {
    size_t k, n, width;
    float *data;
};

/* One or two rows need wider panels, to have enough sums that hide a multiply-add's latency. */
INLINE struct prepacked prepacked_for(size_t rows, size_t k, size_t n, float *data) {
    size_t vectors = rows == 1 ? MOST_VECTORS : rows == 2 ? 4 : TILE_VECTORS;
    return (struct prepacked){k, n, vectors * LANES, data};
}

/* Packs the panels of these columns. `from` is B, or if `transposed` its transpose. */
static void prepack(const struct prepacked *b, const float *from, bool transposed,
                    struct range columns) {
    for (size_t first = 0; first < b->k; first += transposed ? b->k : PIECE_SIDE) {
        for (size_t column = columns.begin; column < columns.end; column += b->width) {
            size_t real = smaller(b->width, b->n - column), width = round_up(real, LANES);
            float *to = b->data + column * b->k;
            if (transposed) {
                if (real < width) memset(to, 0, b->k * width * sizeof *to);
                for (size_t i = 0; i < b->k; i += PIECE_SIDE)
                    transpose_piece(from + column * b->k + i, b->k, to + i * width, width, real,
                                    smaller(PIECE_SIDE, b->k - i));
                continue;
            }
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

/* Task `index` has the same panels in every product, so that they stay in its core's cache. */
static void prepacked_task(const void *context, size_t index, size_t tasks) {
    enum { NEAR_FLOATS = 98304 };
    const struct prepacked_product *p = context;
    const struct prepacked *b = p->b;
    struct range panels = share(divide_up(b->n, b->width), 1, index, tasks);
    size_t count = panels.end - panels.begin, panel_floats = b->k * b->width;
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
