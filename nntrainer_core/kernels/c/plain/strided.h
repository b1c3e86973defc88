/* Plain twins: arrays with any steps, indexing, and stacks of matrices. */

static size_t grid_count(const struct nnk_grid *grid) {
    return grid->size[0] * grid->size[1] * grid->size[2] * grid->size[3];
}

/* Where an array with these steps has place number `place` of the grid. */
static size_t grid_offset(const struct nnk_grid *grid, const size_t *steps, size_t place) {
    size_t offset = 0;
    for (int i = NNK_AXES - 1; i >= 0; place /= grid->size[i--])
        offset += place % grid->size[i] * steps[i];
    return offset;
}

static double operated(enum nnk_operation operation, double a, double b) {
    switch (operation) {
    case NNK_FIRST: break;
    case NNK_ADD: return a + b;
    case NNK_SUBTRACT: return a - b;
    case NNK_MULTIPLY: return a * b;
    case NNK_DIVIDE: return a / b;
    case NNK_MAXIMUM: return a < b || isnan(b) ? b : a;
    case NNK_MINIMUM: return a > b || isnan(b) ? b : a;
    case NNK_EXCEEDS: return a > b ? 1 : a == b ? 0.5 : 0;
    }
    return a;
}

static void strided_sum(const void *arguments) {
    const struct nnk_strided *s = arguments;
    for (size_t i = 0; i < grid_count(&s->kept); i++) {
        const float *a = s->a + grid_offset(&s->kept, s->kept.a, i);
        const float *b = s->b + grid_offset(&s->kept, s->kept.b, i);
        double sum = 0;
        for (size_t j = 0; j < grid_count(&s->summed); j++)
            sum += operated(s->operation, a[grid_offset(&s->summed, s->summed.a, j)],
                            b[grid_offset(&s->summed, s->summed.b, j)]);
        s->out[grid_offset(&s->kept, s->kept.out, i)] = (float)(s->factor * sum);
    }
}

/* Its summed grid has one place. */
static void strided_combine(const void *arguments) { strided_sum(arguments); }

static bool indices_valid(const struct nnk_take *t) {
    for (*t->valid_count = 0; *t->valid_count < t->index_count; ++*t->valid_count) {
        double index = t->index[*t->valid_count];
        if (isnan(index) || index < 0 || index >= (double)t->length) return false;
    }
    return true;
}

static size_t taken_from(const struct nnk_take *t, size_t place) {
    size_t chosen = (size_t)t->index[grid_offset(&t->grid, t->grid.b, place)];
    return grid_offset(&t->grid, t->grid.a, place) + chosen * t->axis_step;
}

static void take_forward(const void *arguments) {
    const struct nnk_take *t = arguments;
    if (!indices_valid(t)) return;
    for (size_t i = 0; i < grid_count(&t->grid); i++) t->out[i] = t->x[taken_from(t, i)];
}

static void take_derivative(const void *arguments) {
    const struct nnk_take *t = arguments;
    if (!indices_valid(t)) return;
    for (size_t i = 0; i < t->grid.size[0] * t->grid.a[0]; i++) t->out[i] = 0;
    for (size_t i = 0; i < grid_count(&t->grid); i++) t->out[taken_from(t, i)] += t->x[i];
}

static void matmul(const void *arguments) {
    const struct nnk_matmul *s = arguments;
    const struct nnk_gemm *g = &s->first;
    for (size_t i = 0; i < s->count; i++) {
        struct nnk_gemm one = *g;
        one.a.data = g->a.data + i * g->m * g->k;
        one.b.data = g->b.data + i * g->k * g->n;
        one.out = g->out + i * g->m * g->n;
        gemm(&one);
    }
}
