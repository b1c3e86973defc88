/* Plain twins: attention and position codes. Having no scratch, they work each score out anew
 * wherever it is needed, and sum over queries and keys in the results' own floats. */
#include "../attention_scratch.h"

/* One query of one head. */
struct query_row {
    const struct nnk_attention *a;
    size_t sample, head, query, seen;
    double most, sum;
};

static size_t token_at(const struct query_row *r, size_t tokens, size_t token, size_t width) {
    return ((r->sample * tokens + token) * r->a->shape.heads + r->head) * width;
}

static size_t score_at(const struct query_row *r, size_t key, bool averaged) {
    const struct nnk_attention_shape *s = &r->a->shape;
    size_t matrix = averaged ? r->sample : r->sample * s->heads + r->head;
    return (matrix * s->queries + r->query) * s->keys + key;
}

static size_t mask_at(const struct query_row *r, size_t key) {
    return r->a->key_mask ? r->sample * r->a->shape.keys + key : score_at(r, key, false);
}

static double attention_dot(const float *x, const float *y, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += (double)x[i] * y[i];
    return sum;
}

static void attention_add(float *to, double factor, const float *x, size_t count) {
    for (size_t i = 0; i < count; i++) to[i] = (float)(to[i] + factor * x[i]);
}

static void attention_clear(float *array, size_t count) {
    if (array) memset(array, 0, count * sizeof *array);
}

static double attention_score(const struct query_row *r, size_t key) {
    const struct nnk_attention *a = r->a;
    size_t width = a->shape.key_width;
    double dot = attention_dot(a->query + token_at(r, a->shape.queries, r->query, width),
                               a->key + token_at(r, a->shape.keys, key, width), width);
    return a->scale * dot + (a->mask ? a->mask[mask_at(r, key)] : 0);
}

static struct query_row query_row(const struct nnk_attention *a, size_t index) {
    const struct nnk_attention_shape *s = &a->shape;
    struct query_row r = {.a = a, .sample = index / s->queries / s->heads,
                          .head = index / s->queries % s->heads, .query = index % s->queries,
                          .most = -INFINITY};
    r.seen = a->causal ? r.query + 1 : s->keys;
    for (size_t key = 0; key < r.seen; key++) r.most = fmax(r.most, attention_score(&r, key));
    for (size_t key = 0; key < r.seen; key++) r.sum += exp(attention_score(&r, key) - r.most);
    return r;
}

static double attention_weight(const struct query_row *r, size_t key) {
    return exp(attention_score(r, key) - r->most) / r->sum;
}

static double attention_dropout(const struct query_row *r, size_t key) {
    const struct nnk_attention *a = r->a;
    if (a->rate == 0) return 1;
    uint64_t position = ((uint64_t)r->head * a->shape.queries + r->query) * a->shape.keys + key;
    int32_t bits = element_bits(subkey(a->random_key, a->first_sample + r->sample), position);
    return bits < dropout_threshold(a->rate) ? 0 : dropout_gain(a->rate);
}

/* What a weight is multiplied by on its way to the returned ones. */
static double returned_factor(const struct query_row *r, size_t key) {
    double factor = r->a->after_dropout ? attention_dropout(r, key) : 1;
    return r->a->averaged ? factor / r->a->shape.heads : factor;
}

static void attention_forward(const void *arguments) {
    const struct nnk_attention *a = arguments;
    const struct nnk_attention_shape *s = &a->shape;
    size_t rows = s->samples * s->heads * s->queries, width = s->value_width;
    attention_clear(a->out, rows * width);
    attention_clear(a->weights, rows / (a->averaged ? s->heads : 1) * s->keys);
    for (size_t index = 0; index < rows; index++) {
        struct query_row r = query_row(a, index);
        for (size_t key = 0; key < r.seen; key++) {
            double p = attention_weight(&r, key);
            attention_add(a->out + token_at(&r, s->queries, r.query, width),
                          p * attention_dropout(&r, key),
                          a->value + token_at(&r, s->keys, key, width), width);
            if (a->weights)
                a->weights[score_at(&r, key, a->averaged)] += (float)(p * returned_factor(&r, key));
        }
    }
}

static double attention_weight_derivative(const struct query_row *r, size_t key) {
    const struct nnk_attention *a = r->a;
    size_t width = a->shape.value_width;
    double dot = attention_dot(a->dy + token_at(r, a->shape.queries, r->query, width),
                               a->value + token_at(r, a->shape.keys, key, width), width);
    double returned = a->dweights ? a->dweights[score_at(r, key, a->averaged)] : 0;
    return dot * attention_dropout(r, key) + returned * returned_factor(r, key);
}

static void attention_backward(const void *arguments) {
    const struct nnk_attention *a = arguments;
    const struct nnk_attention_shape *s = &a->shape;
    size_t pairs = s->samples * s->heads, width = s->key_width;
    attention_clear(a->dquery, pairs * s->queries * width);
    attention_clear(a->dkey, pairs * s->keys * width);
    attention_clear(a->dvalue, pairs * s->keys * s->value_width);
    attention_clear(a->dmask, (a->key_mask ? s->samples : pairs * s->queries) * s->keys);
    for (size_t index = 0; index < pairs * s->queries; index++) {
        struct query_row r = query_row(a, index);
        double mean = 0;
        for (size_t key = 0; key < r.seen; key++)
            mean += attention_weight(&r, key) * attention_weight_derivative(&r, key);
        for (size_t key = 0; key < r.seen; key++) {
            double p = attention_weight(&r, key);
            double dscore = p * (attention_weight_derivative(&r, key) - mean);
            size_t q = token_at(&r, s->queries, r.query, width);
            size_t k = token_at(&r, s->keys, key, width);
            if (a->dmask) a->dmask[mask_at(&r, key)] += (float)dscore;
            if (a->dquery) attention_add(a->dquery + q, a->scale * dscore, a->key + k, width);
            if (a->dkey) attention_add(a->dkey + k, a->scale * dscore, a->query + q, width);
            if (a->dvalue)
                attention_add(a->dvalue + token_at(&r, s->keys, key, s->value_width),
                              p * attention_dropout(&r, key),
                              a->dy + token_at(&r, s->queries, r.query, s->value_width),
                              s->value_width);
        }
    }
}

static void mark_equal(const void *arguments) {
    const struct nnk_mark *a = arguments;
    for (size_t i = 0; i < a->count; i++) a->out[i] = a->x[i] == a->match ? a->fill : 0;
}

static void add_positions(const void *arguments) {
    const struct nnk_positions *a = arguments;
    for (size_t i = 0; i < a->samples * a->rows * a->width; i++) {
        size_t row = i / a->width % a->rows, column = i % a->width;
        double angle = row / pow(10000, (double)(column / 2 * 2) / a->width);
        a->out[i] = (float)(a->x[i] + (column % 2 ? cos(angle) : sin(angle)));
    }
}
