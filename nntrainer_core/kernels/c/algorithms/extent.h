/* How large an array's values, or their ratios to a divisor's, are: see struct nnk_extent. */

struct extent_job {
    const struct nnk_extent *a;
    double *results;
};

static void extent_task(const void *context, size_t index, size_t tasks) {
    const struct extent_job *job = context;
    const struct nnk_extent a = *job->a;
    struct range mine = share(a.count, LINE_FLOATS, index, tasks);
    struct total squares = {0};
    floats most = splat(0);
    for (size_t i = mine.begin; i < mine.end; i += LANES) {
        size_t left = mine.end - i;
        floats v = pad(load_up_to(a.x + i, left), left, 0);
        if (a.divisor) v /= pad(load_up_to(a.divisor + i, left), left, 1);
        if (a.largest)
            most = at_least(most, choose(v == v, magnitude(v), splat(INFINITY)));
        else
            total_add(&squares, v * v);
    }
    job->results[index] = a.largest ? max_lane(most) : total_value(&squares);
}

static void extent(const void *arguments) {
    const struct nnk_extent *a = arguments;
    double results[NNK_MAX_THREADS], all = 0;
    size_t tasks = task_count((double)a->count, a->threads);
    nnk_parallel(extent_task, &(struct extent_job){a, results}, tasks);
    for (size_t i = 0; i < tasks; i++) all = a->largest ? fmax(all, results[i]) : all + results[i];
    if (!a->largest) all = sqrt(all / (double)larger(a->count, 1));
    *a->out = isnan(all) ? INFINITY : (float)all;
}
