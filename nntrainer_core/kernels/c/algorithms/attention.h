/* Dot-product attention, one (sample, head) pair and one block of queries at a time.
 *
 * A block holds whole rows of scores, so the backward pass makes its softmax again from the queries
 * and keys alone, and the forward pass saves nothing. A saved log-sum-exp would spare it little,
 * and in one float would round the sum away wherever a mask adds -1e9 to a whole row. */
#include "../attention_scratch.h"

/* Some tokens of one head: `rows` runs of `width` floats, `step` apart. NULL data is none. */
struct head_part {
    const float *data;
    size_t rows, width, step;
};

/* What later products will touch. Its runs are too short for the processor to fetch by itself. */
struct coming_parts {
    struct head_part parts[2];
};

/* out[m,n] = a[m,k] b[k,n] on one thread, where the rows of out are out_step apart. */
static void head_product(size_t m, size_t n, size_t k, struct nnk_matrix a, struct nnk_matrix b,
                         float *out, size_t out_step, bool accumulate, float *packed,
                         struct coming_parts coming) {
    struct block block = {.packed = packed};
    struct dense_tile t = {.a = a, .b = packed, .result_pitch = out_step};
    for (block.column = 0; block.column < n; block.column += HEAD_BLOCK_WIDTH) {
        t.width = block.width = smaller(HEAD_BLOCK_WIDTH, n - block.column);
        for (block.first = 0; block.first < k; block.first += STRIP_DEPTH) {
            t.depth = block.depth = smaller(STRIP_DEPTH, k - block.first);
            t.accumulate = accumulate || block.first;
            bool last = block.column + block.width == n && block.first + block.depth == k;
            gemm_pack(&(struct nnk_gemm){.b = b}, &block);
            for (size_t row = 0; row < m; row += t.rows) {
                t.rows = even_tile_rows(m - row);
                t.a.data = element_at(&a, row, block.first);
                t.result = out + row * out_step + block.column;
                struct lookahead ahead;
                clear_lookahead(&ahead);
                for (const struct head_part *p = coming.parts; last && p < coming.parts + 2; p++)
                    if (p->data && row < p->rows)
                        want(&ahead, p->data + row * p->step, smaller(t.rows, p->rows - row),
                             p->width, p->step);
                pace(&ahead, divide_up(t.width, PANEL_WIDTH), t.depth);
                multiply_packed(&t, &ahead);
            }
        }
    }
}

INLINE struct nnk_matrix as_rows(const float *data, size_t step) {
    return (struct nnk_matrix){data, step, 1};
}

INLINE struct nnk_matrix as_columns(const float *data, size_t step) {
    return (struct nnk_matrix){data, 1, step};
}

/* Queries [first, first + rows) of one head, which between them see the first `keys` keys. */
struct query_block {
    const struct nnk_attention *a;
    size_t sample, head, first, rows, keys;
    size_t key_step, value_step;                /* From one token to the next. */
    size_t query_at, key_at, value_at, out_at;  /* Where this head's part of each array starts. */
    size_t pitch;
    float *packed, *factors, *weights, *derivatives;
    struct coming_parts next; /* The queries and keys of the task's next head. */
};

INLINE struct head_part key_part(const struct query_block *b, const float *array, size_t at,
                                 size_t rows) {
    return (struct head_part){array ? array + at : NULL, rows, b->a->shape.key_width, b->key_step};
}

INLINE struct head_part value_part(const struct query_block *b, const float *array, size_t at,
                                   size_t rows) {
    size_t width = b->a->shape.value_width;
    return (struct head_part){array ? array + at : NULL, rows, width, b->value_step};
}

/* Where a row of the block starts in a (samples, heads, queries, keys) array, or in its mean. */
INLINE size_t score_row_at(const struct query_block *b, size_t row, bool averaged) {
    const struct nnk_attention_shape *s = &b->a->shape;
    size_t matrix = averaged ? b->sample : b->sample * s->heads + b->head;
    return (matrix * s->queries + b->first + row) * s->keys;
}

INLINE size_t mask_row_at(const struct query_block *b, size_t row) {
    return b->a->key_mask ? b->sample * b->a->shape.keys : score_row_at(b, row, false);
}

/* How many keys come before the padding: those at the end that a key mask puts so far below another
 * that their weights are zero. A causal query might not see that other one. */
static size_t unpadded_keys(const struct nnk_attention *a, size_t sample) {
    size_t keys = a->shape.keys;
    if (!a->key_mask || a->causal) return keys;
    const float *mask = a->mask + sample * keys;
    float most = mask[0];
    for (size_t j = 1; j < keys; j++) most = mask[j] > most ? mask[j] : most;
    while (keys > 1 && mask[keys - 1] - most < -1e8f) keys--;
    return keys;
}

/* Fills b->weights with the softmax of the scores. Rows are padded with zeros to whole vectors. */
static void attention_weights(const struct query_block *b) {
    const struct nnk_attention *a = b->a;
    struct coming_parts coming = {{value_part(b, a->value, b->value_at, b->keys),
                                   value_part(b, a->dy ? a->dy : a->out, b->out_at, b->rows)}};
    head_product(b->rows, b->keys, a->shape.key_width, as_rows(a->query + b->query_at, b->key_step),
                 as_columns(a->key + b->key_at, b->key_step), b->weights, b->pitch, false,
                 b->packed, coming);
    const float scale = a->scale;
    for (size_t row = 0; row < b->rows; row++) {
        float *p = b->weights + row * b->pitch;
        const float *mask = a->mask ? a->mask + mask_row_at(b, row) : NULL;
        size_t seen = a->causal ? b->first + row + 1 : b->keys, whole = round_up(seen, LANES);
        floats most = splat(-INFINITY);
        for (size_t j = 0; j < seen; j += LANES) {
            floats score = load_up_to(p + j, seen - j) * scale;
            if (mask) score += load_up_to(mask + j, seen - j);
            score = pad(score, seen - j, -INFINITY);
            store(p + j, score);
            most = at_least(most, score);
        }
        float gain = (float)(1 / exponentiate_row(p, whole, max_lane(most), p));
        for (size_t j = 0; j < whole; j += LANES) store(p + j, load(p + j) * gain);
        for (size_t j = whole; j < b->keys; j += LANES) store(p + j, splat(0));
    }
}

/* Fills b->factors with what dropout multiplies a row by. */
static void attention_dropout_factors(const struct query_block *b, size_t row) {
    const struct nnk_attention *a = b->a;
    float threshold = (float)dropout_threshold(a->rate), gain = dropout_gain(a->rate);
    uint64_t key = subkey(a->random_key, a->first_sample + b->sample);
    uint64_t position = ((uint64_t)b->head * a->shape.queries + b->first + row) * a->shape.keys;
    struct draw buffer;
    for (size_t first = 0; first < b->keys; first += DRAW) {
        size_t count = smaller(DRAW, b->keys - first);
        const float *values = draw(&buffer, key, position + first, count, false);
        for (size_t j = 0; j < count; j += LANES)
            store(b->factors + first + j,
                  keep(load_up_to(values + j, count - j) >= threshold, splat(gain)));
    }
}

INLINE void apply_dropout_factors(const struct query_block *b, float *row) {
    for (size_t j = 0; j < b->keys; j += LANES)
        store(row + j, load_up_to(row + j, b->keys - j) * load(b->factors + j));
}

INLINE float head_share(const struct nnk_attention *a) {
    return a->averaged ? 1.0f / (float)a->shape.heads : 1;
}

static void return_weight_row(const struct query_block *b, size_t row) {
    const struct nnk_attention *a = b->a;
    float *to = a->weights + score_row_at(b, row, a->averaged), part = head_share(a);
    const float *p = b->weights + row * b->pitch;
    if (!a->averaged || b->head == 0) memset(to, 0, a->shape.keys * sizeof *to);
    for (size_t j = 0; j < b->keys; j += LANES)
        store_up_to(to + j, load_up_to(to + j, b->keys - j) + load(p + j) * part, b->keys - j);
}

static void attend_block(const struct query_block *b) {
    const struct nnk_attention *a = b->a;
    attention_weights(b);
    for (size_t row = 0; row < b->rows; row++) {
        if (a->weights && !a->after_dropout) return_weight_row(b, row);
        if (a->rate > 0) {
            attention_dropout_factors(b, row);
            apply_dropout_factors(b, b->weights + row * b->pitch);
        }
        if (a->weights && a->after_dropout) return_weight_row(b, row);
    }
    head_product(b->rows, a->shape.value_width, b->keys, as_rows(b->weights, b->pitch),
                 as_rows(a->value + b->value_at, b->value_step), a->out + b->out_at, b->value_step,
                 false, b->packed, b->next);
}

static void add_returned_derivative(const struct query_block *b, size_t row) {
    const float *from = b->a->dweights + score_row_at(b, row, b->a->averaged);
    float *g = b->derivatives + row * b->pitch, part = head_share(b->a);
    for (size_t j = 0; j < b->keys; j += LANES)
        store(g + j, load_up_to(g + j, b->keys - j) + load_up_to(from + j, b->keys - j) * part);
}

/* Turns a row of derivatives from those of the weights into those of the unscaled scores, and
 * leaves the row of weights as the values met it. */
static void score_derivative_row(const struct query_block *b, size_t row) {
    const struct nnk_attention *a = b->a;
    float *p = b->weights + row * b->pitch, *g = b->derivatives + row * b->pitch;
    const size_t keys = b->keys;
    if (a->dweights && a->after_dropout) add_returned_derivative(b, row);
    if (a->rate > 0) {
        attention_dropout_factors(b, row);
        apply_dropout_factors(b, g);
    }
    if (a->dweights && !a->after_dropout) add_returned_derivative(b, row);

    struct total products = {0};
    for (size_t j = 0; j < keys; j += LANES)
        total_add(&products, load(p + j) * load_up_to(g + j, keys - j));
    float mean = (float)total_value(&products), scale = a->scale;
    float *dmask = a->dmask ? a->dmask + mask_row_at(b, row) : NULL;
    for (size_t j = 0; j < keys; j += LANES) {
        floats dscore = load(p + j) * (load_up_to(g + j, keys - j) - mean);
        store(g + j, dscore * scale);
        if (dmask && a->key_mask) dscore += load_up_to(dmask + j, keys - j);
        if (dmask) store_up_to(dmask + j, dscore, keys - j);
    }
    if (dmask && !a->key_mask) memset(dmask + keys, 0, (a->shape.keys - keys) * sizeof *dmask);
    if (a->rate > 0) apply_dropout_factors(b, p);
}

/* Zeroes what a head's blocks only add to, or leave alone. */
static void clear_key_derivatives(const struct query_block *b) {
    const struct nnk_attention *a = b->a;
    const struct nnk_attention_shape *s = &a->shape;
    if (a->dmask && a->key_mask && b->head == 0)
        memset(a->dmask + mask_row_at(b, 0), 0, s->keys * sizeof(float));
    for (size_t j = b->keys; j < s->keys; j++) {
        if (a->dkey) memset(a->dkey + b->key_at + j * b->key_step, 0, s->key_width * sizeof(float));
        if (a->dvalue)
            memset(a->dvalue + b->value_at + j * b->value_step, 0, s->value_width * sizeof(float));
    }
}

static void attend_block_backward(const struct query_block *b) {
    const struct nnk_attention *a = b->a;
    const struct nnk_attention_shape *s = &a->shape;
    struct nnk_matrix dy = as_rows(a->dy + b->out_at, b->value_step);
    bool adding = b->first + b->rows < s->queries;
    if (!adding) clear_key_derivatives(b);
    attention_weights(b);
    head_product(b->rows, b->keys, s->value_width, dy,
                 as_columns(a->value + b->value_at, b->value_step), b->derivatives, b->pitch, false,
                 b->packed,
                 (struct coming_parts){{value_part(b, a->dvalue, b->value_at, b->keys)}});
    for (size_t row = 0; row < b->rows; row++) score_derivative_row(b, row);
    if (a->dvalue)
        head_product(b->keys, s->value_width, b->rows, as_columns(b->weights, b->pitch), dy,
                     a->dvalue + b->value_at, b->value_step, adding, b->packed,
                     (struct coming_parts){{key_part(b, a->dquery, b->query_at, b->rows)}});
    if (a->dquery)
        head_product(b->rows, s->key_width, b->keys, as_rows(b->derivatives, b->pitch),
                     as_rows(a->key + b->key_at, b->key_step), a->dquery + b->query_at, b->key_step,
                     false, b->packed,
                     (struct coming_parts){{key_part(b, a->dkey, b->key_at, b->keys)}});
    if (a->dkey)
        head_product(b->keys, s->key_width, b->rows, as_columns(b->derivatives, b->pitch),
                     as_rows(a->query + b->query_at, b->key_step), a->dkey + b->key_at, b->key_step,
                     adding, b->packed, b->next);
}

/* What the first product of a pair reads, if its queries are cut into blocks of `rows`. */
static struct coming_parts first_parts(const struct query_block *b, size_t pair, size_t rows) {
    const struct nnk_attention *a = b->a;
    const struct nnk_attention_shape *s = &a->shape;
    size_t sample = pair / s->heads, column = pair % s->heads * s->key_width;
    size_t first = (s->queries - 1) / rows * rows, token = sample * s->queries + first;
    return (struct coming_parts){
        {key_part(b, a->query, token * b->key_step + column, s->queries - first),
         key_part(b, a->key, sample * s->keys * b->key_step + column, s->keys)}};
}

struct attention_pass {
    const struct nnk_attention *a;
    struct attention_layout layout;
    void (*visit)(const struct query_block *block);
};

static void attend_pairs(const struct attention_pass *pass, size_t task, struct range pairs) {
    const struct nnk_attention *a = pass->a;
    const struct nnk_attention_shape *s = &a->shape;
    struct query_block b = {.a = a, .pitch = pass->layout.pitch,
                            .key_step = s->heads * s->key_width,
                            .value_step = s->heads * s->value_width};
    b.packed = (float *)line_aligned(a->scratch) + task * pass->layout.task_floats;
    b.factors = b.packed + pass->layout.packed_floats;
    b.weights = b.factors + b.pitch;
    b.derivatives = b.weights + pass->layout.block_floats;

    size_t rows = even_part(s->queries, QUERY_BLOCK, TILE_ROWS);
    for (size_t pair = pairs.begin; pair < pairs.end; pair++) {
        b.sample = pair / s->heads;
        b.head = pair % s->heads;
        b.key_at = b.sample * s->keys * b.key_step + b.head * s->key_width;
        b.value_at = b.sample * s->keys * b.value_step + b.head * s->value_width;
        size_t keys = unpadded_keys(a, b.sample);
        /* The last block goes first: it sees every key, so it can overwrite dkey and dvalue. */
        for (size_t block = divide_up(s->queries, rows); block--;) {
            b.first = block * rows;
            b.rows = smaller(rows, s->queries - b.first);
            b.keys = a->causal ? b.first + b.rows : keys;
            size_t token = b.sample * s->queries + b.first;
            b.query_at = token * b.key_step + b.head * s->key_width;
            b.out_at = token * b.value_step + b.head * s->value_width;
            b.next = (struct coming_parts){0};
            if (block == 0 && pair + 1 < pairs.end) b.next = first_parts(&b, pair + 1, rows);
            pass->visit(&b);
        }
    }
}

static void attention_task(const void *pass, struct pieces *mine) {
    while (nnk_next_piece(mine)) attend_pairs(pass, mine->task, mine->items);
}

static void run_attention(const struct nnk_attention *a, bool backward) {
    const struct nnk_attention_shape *s = &a->shape;
    struct attention_pass pass = {a, attention_layout(s, a->threads, backward),
                                  backward ? attend_block_backward : attend_block};
    /* Heads that add to one mean or sum must stay on one thread. */
    size_t together = (a->weights && a->averaged) || (a->dmask && a->key_mask) ? s->heads : 1;
    nnk_parallel_pieces(attention_task, &pass, s->samples * s->heads, together,
                        pass.layout.cutting);
}

static void attention_forward(const void *arguments) { run_attention(arguments, false); }
static void attention_backward(const void *arguments) { run_attention(arguments, true); }

static void mark_equal(const void *arguments) {
    const struct nnk_mark a = *(const struct nnk_mark *)arguments;
    for (size_t i = 0; i < a.count; i += LANES)
        store_up_to(a.out + i, keep(load_up_to(a.x + i, a.count - i) == a.match, splat(a.fill)),
                    a.count - i);
}
