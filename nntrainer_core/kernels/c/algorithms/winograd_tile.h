/* The micro-kernel of Winograd's convolutions: one small matrix product for each point.
 *
 * The transforms do too little arithmetic to hide a trip to memory, and these products have time
 * to spare. So while they run they fetch what the next transforms will touch, which halves the
 * time of those. It has to be a line at a time: a burst holds up the products' own loads. */

enum { WINO_TILE_ROWS = 6, WINO_TILE_VECTORS = LANES == 16 ? WINO_PANEL / LANES : TILE_VECTORS };
enum { MAX_WISHES = 4096, TERMS_PER_FETCH = 8 };

/* Places where two cache lines will soon be wanted. Those that do not fit are dropped. */
struct wishes {
    size_t count;
    const float *at[MAX_WISHES];
};

/* `rows` rows of `width` floats, `step` apart. */
static void wish_for(struct wishes *wishes, const float *first, size_t rows, size_t width,
                     size_t step) {
    for (size_t column = 0; column < width; column += 2 * LINE_FLOATS) {
        size_t count = smaller(rows, MAX_WISHES - wishes->count);
        const float **to = wishes->at + wishes->count;
        for (size_t i = 0; i < count; i++) to[i] = first + column + i * step;
        wishes->count += count;
    }
}

/* `line` counts through the wishes in steps of `rate`, both with 16 bits of fraction. */
struct fetcher {
    const float *const *at;
    size_t line, rate;
    const float *a; /* Runs through the next point's A, whose order the processor cannot guess... */
    size_t a_rate;  /* ...when it is transposed. */
};

INLINE void fetch_next(struct fetcher *f, bool transposed) {
    size_t line = f->line >> 16;
    fetch_early(f->at[line / 2] + line % 2 * LINE_FLOATS);
    f->line += f->rate;
    if (!transposed) return;
    __builtin_prefetch(f->a);
    __builtin_prefetch(f->a + LINE_FLOATS);
    f->a += f->a_rate;
}

/* For each point, sums[rows, width] (+)= A[rows, depth] B[depth, width]. Each of the three has its
 * points a `_step` apart. Rows of B and of the sums are WINO_PANEL apart. Rows of A are WINO_DEPTH
 * apart, unless `a_pitch` is set: then A is transposed, and its columns are that far apart.
 *
 * Rows are computed in pairs and columns in whole tiles. What lies past the real ones is
 * whatever the scratch held, and reaches only sums that nobody keeps. */
struct point_products {
    float *a, *b, *sums;
    size_t a_step, b_step, sums_step, a_pitch;
    size_t points, rows, width, depth;
    bool accumulate;
};

INLINE void multiply_point_tile(const float *a, size_t row_step, size_t term_step, const float *b,
                                size_t depth, float *result, bool accumulate, size_t rows,
                                struct fetcher *fetcher) {
    floats sums[WINO_TILE_ROWS][MOST_VECTORS];
    UNROLL for (size_t i = 0; i < rows; i++) {
        UNROLL for (size_t v = 0; v < WINO_TILE_VECTORS; v++) sums[i][v] = splat(0);
        __builtin_prefetch(result + i * WINO_PANEL, 1);
    }
    const float *end = b + depth / TERMS_PER_FETCH * TERMS_PER_FETCH * WINO_PANEL;
    for (; b != end; a += TERMS_PER_FETCH * term_step, b += TERMS_PER_FETCH * WINO_PANEL) {
        fetch_next(fetcher, row_step == 1);
        dense_steps(sums, a, row_step, term_step, b, WINO_PANEL, rows, WINO_TILE_VECTORS,
                    TERMS_PER_FETCH);
    }
    if (depth % TERMS_PER_FETCH) fetch_next(fetcher, row_step == 1);
    for (size_t left = depth % TERMS_PER_FETCH; left; left--, a += term_step, b += WINO_PANEL)
        dense_step(sums, a, row_step, b, rows, WINO_TILE_VECTORS, LANES);

    if (accumulate)
        UNROLL for (size_t i = 0; i < rows; i++)
            UNROLL for (size_t v = 0; v < WINO_TILE_VECTORS; v++)
                sums[i][v] += load(result + i * WINO_PANEL + v * LANES);
    UNROLL for (size_t i = 0; i < rows; i++)
        UNROLL for (size_t v = 0; v < WINO_TILE_VECTORS; v++)
            store(result + i * WINO_PANEL + v * LANES, sums[i][v]);
}

INLINE void multiply_points_with(const struct point_products p, size_t row_step, size_t term_step,
                                 const struct wishes *wishes) {
    enum { TILE_WIDTH = WINO_TILE_VECTORS * LANES };
    size_t fetches = divide_up(p.rows, WINO_TILE_ROWS) * divide_up(p.width, TILE_WIDTH) *
                     divide_up(p.depth, TERMS_PER_FETCH);
    struct fetcher fetcher = {.at = wishes->at,
                              .rate = (2 * wishes->count << 16) / (p.points * fetches),
                              .a_rate = p.depth * p.a_pitch / fetches};
    for (size_t point = 0; point < p.points; point++) {
        fetcher.a = p.a + (point + 1) * p.a_step;
        for (size_t row = 0; row < p.rows; row += WINO_TILE_ROWS) {
            const float *a = p.a + point * p.a_step + row * row_step;
            for (size_t column = 0; column < p.width; column += TILE_WIDTH) {
                const float *b = p.b + point * p.b_step + column;
                float *sums = p.sums + point * p.sums_step + row * WINO_PANEL + column;
#define MULTIPLY(rows) \
    multiply_point_tile(a, row_step, term_step, b, p.depth, sums, p.accumulate, rows, &fetcher)
                p.rows - row > 4 ? MULTIPLY(6) : p.rows - row > 2 ? MULTIPLY(4) : MULTIPLY(2);
#undef MULTIPLY
            }
        }
    }
}

/* wishes->at[0] must be set even if there are none. */
OUTLINE void multiply_points(const struct point_products *p, const struct wishes *wishes) {
    if (p->a_pitch)
        multiply_points_with(*p, 1, p->a_pitch, wishes);
    else
        multiply_points_with(*p, WINO_DEPTH, 1, wishes);
}
