/* Sums and extremes, and the two input scalings that are made from them. */

/* The sums of x - shift and of its square. */
struct moments {
    double first, second;
};

static struct moments moments_about(const float *x, size_t count, float shift) {
    struct total first = {0}, second = {0};
    for (size_t i = 0; i < count; i += LANES) {
        floats d = pad(load_up_to(x + i, count - i) - shift, count - i, 0);
        total_add(&first, d);
        total_add(&second, d * d);
    }
    return (struct moments){total_value(&first), total_value(&second)};
}

/* A reduction of a whole array, with one result for each task. */
struct reduction {
    const struct nnk_elementwise *a;
    double *results;
};

static void sum_squares_task(const void *context, size_t index, size_t tasks) {
    const struct reduction *r = context;
    struct range mine = share(r->a->count, LINE_FLOATS, index, tasks);
    r->results[index] = moments_about(r->a->x + mine.begin, mine.end - mine.begin, 0).second;
}

static void sum_squares(const void *arguments) {
    const struct nnk_elementwise *a = arguments;
    double results[NNK_MAX_THREADS], sum = 0;
    size_t tasks = task_count((double)a->count, a->threads);
    nnk_parallel(sum_squares_task, &(struct reduction){a, results}, tasks);
    for (size_t i = 0; i < tasks; i++) sum += results[i];
    *a->out = (float)sum;
}

/* The largest of sign * x, passing over NaN. */
static float largest(const float *x, size_t count, float sign) {
    floats most = splat(-INFINITY);
    for (size_t i = 0; i < count; i += LANES)
        most = at_least(most, pad(sign * load_up_to(x + i, count - i), count - i, -INFINITY));
    return max_lane(most);
}

static void extremes_task(const void *context, size_t index, size_t tasks) {
    const struct reduction *r = context;
    struct range mine = share(r->a->count, LINE_FLOATS, index, tasks);
    r->results[2 * index] = -largest(r->a->x + mine.begin, mine.end - mine.begin, -1);
    r->results[2 * index + 1] = largest(r->a->x + mine.begin, mine.end - mine.begin, 1);
}

/* out = (x - alpha) / beta. A true division, so that the largest value gives exactly 1. */
static void rescale_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_elementwise a = *(const struct nnk_elementwise *)arguments;
    for (size_t i = begin; i < end; i += LANES)
        store_up_to(a.out + i, (load_up_to(a.x + i, end - i) - a.alpha) / a.beta, end - i);
}

static void normalize_range(const void *arguments) {
    struct nnk_elementwise a = *(const struct nnk_elementwise *)arguments;
    double results[2 * NNK_MAX_THREADS], low = INFINITY, high = -INFINITY;
    size_t tasks = task_count((double)a.count, a.threads);
    nnk_parallel(extremes_task, &(struct reduction){&a, results}, tasks);
    for (size_t i = 0; i < tasks; i++) {
        low = fmin(low, results[2 * i]);
        high = fmax(high, results[2 * i + 1]);
    }
    a.alpha = (float)low;
    a.beta = high > low ? (float)(high - low) : 1;
    nnk_parallel_for(rescale_range, &a, a.count, 1, a.threads);
}

static void standardize_rows(const void *arguments, size_t begin, size_t end) {
    const struct nnk_rows a = *(const struct nnk_rows *)arguments;
    for (size_t row = begin; row < end; row++) {
        const float *x = a.x + row * a.width;
        /* Summing about x[0] makes the mean of a constant row exact. The second pass then finds
         * what rounding the mean to a float has lost. */
        float mean = (float)(x[0] + moments_about(x, a.width, x[0]).first / a.width);
        struct moments about = moments_about(x, a.width, mean);
        double lost = about.first / a.width, squares = about.second - about.first * lost;
        float gain = squares <= 0 ? 0 : (float)(a.factor / sqrt(squares));
        for (size_t i = 0; i < a.width; i += LANES) {
            floats centred = load_up_to(x + i, a.width - i) - mean - (float)lost;
            store_up_to(a.out + row * a.width + i, centred * gain, a.width - i);
        }
    }
}

static void standardize(const void *arguments) {
    const struct nnk_rows *a = arguments;
    if (a->width) nnk_parallel_for(standardize_rows, a, a->rows, 3 * a->width, a->threads);
}

/* Columns are summed this many at a time, so that their sums fit on the stack. */
enum { COLUMN_CHUNK = 512, SHARED_SUMS = 4 * COLUMN_CHUNK };

/* sums[j] = the sum of x[i * step + j] over `rows`, for j < width <= COLUMN_CHUNK. */
static void sum_chunk(const float *x, size_t step, struct range rows, size_t width, double *sums) {
    float recent[COLUMN_CHUNK];
    memset(sums, 0, width * sizeof *sums);
    for (size_t first = rows.begin; first < rows.end; first += FLOAT_TERMS) {
        size_t last = smaller(rows.end, first + FLOAT_TERMS);
        memset(recent, 0, round_up(width, LANES) * sizeof *recent);
        for (size_t i = first; i < last; i++)
            for (size_t j = 0; j < width; j += LANES)
                store(recent + j, load(recent + j) + load_up_to(x + i * step + j, width - j));
        for (size_t j = 0; j < width; j++) sums[j] += recent[j];
    }
}

static void sum_some_columns(const void *arguments, size_t begin, size_t end) {
    const struct nnk_rows *a = arguments;
    double sums[COLUMN_CHUNK];
    for (size_t first = begin; first < end; first += COLUMN_CHUNK) {
        size_t width = smaller(COLUMN_CHUNK, end - first);
        sum_chunk(a->x + first, a->width, (struct range){0, a->rows}, width, sums);
        for (size_t j = 0; j < width; j++) a->out[first + j] = (float)sums[j];
    }
}

struct shared_sums {
    const struct nnk_rows *a;
    double *sums;
};

static void sum_some_rows(const void *context, size_t index, size_t tasks) {
    const struct shared_sums *shared = context;
    const struct nnk_rows *a = shared->a;
    double sums[COLUMN_CHUNK];
    sum_chunk(a->x, a->width, share(a->rows, 1, index, tasks), a->width, sums);
    memcpy(shared->sums + index * a->width, sums, a->width * sizeof *sums);
}

static void column_sums(const void *arguments) {
    const struct nnk_rows *a = arguments;
    size_t tasks = task_count((double)a->rows * a->width, a->threads);
    if (a->width > COLUMN_CHUNK || tasks * a->width > SHARED_SUMS) {
        nnk_parallel_for(sum_some_columns, a, a->width, a->rows, a->threads);
        return;
    }
    /* Tasks that shared out a few columns would all fetch the same cache lines. */
    double sums[SHARED_SUMS];
    nnk_parallel(sum_some_rows, &(struct shared_sums){a, sums}, tasks);
    for (size_t j = 0; j < a->width; j++) {
        for (size_t i = 1; i < tasks; i++) sums[j] += sums[i * a->width + j];
        a->out[j] = (float)sums[j];
    }
}
