/* The time loop of every recurrent cell, forward and backward.
 *
 * Tasks share out the batch, so none waits for another between steps, and each takes its samples
 * through all the steps a group at a time. A few samples would leave every core waiting for all of
 * the weights. Then there is one task, and threads share out the columns of each product.
 *
 * Products work in the samples' scratch: rows of a sequence are often a power of two apart, and so
 * in one cache set. */

struct recurrence {
    const struct nnk_recurrent *a;
    struct recurrent_layout layout;
    /* The weights that h meets; and those that reset * h meets, if the reset comes first. */
    struct prepacked direct, behind_reset;
    bool forward;
    size_t tasks, column_tasks;
    struct range group; /* The samples in hand... */
    float *samples;     /* ...and their scratch. */
};

INLINE struct cell_state cell_state(const struct recurrence *r, size_t sample) {
    float *h = r->samples + (sample - r->group.begin) * r->layout.pitch;
    size_t row = r->layout.row;
    size_t ahead = sample + 1 < r->group.end ? r->a->steps : 0;
    return (struct cell_state){h, h + row, h + 2 * row, h + 3 * row, ahead};
}

static void multiply_group(const struct recurrence *r, size_t step, const float *rows,
                           const struct prepacked *weights, const float *bias, float *out,
                           bool accumulate) {
    struct prepacked_product product = {
        .b = weights, .a = rows, .bias = bias, .out = out,
        .rows = r->group.end - r->group.begin, .pitch = r->layout.pitch,
        .accumulate = accumulate, .descending = step % 2,
    };
    nnk_parallel(prepacked_task, &product, r->column_tasks);
}

INLINE size_t time_of_step(const struct nnk_recurrent *a, size_t step) {
    return a->reverse ? a->steps - 1 - step : step;
}

INLINE bool step_is_output(const struct nnk_recurrent *a, size_t step) {
    return a->out_steps > 1 || step == a->steps - 1;
}

INLINE size_t step_output_offset(const struct nnk_recurrent *a, size_t sample, size_t t) {
    return (a->out_steps > 1 ? sample * a->steps + t : sample) * a->out_width;
}

static void load_states(const struct nnk_recurrent *a, size_t sample, const float *h,
                        const float *c, struct cell_state s) {
    size_t bytes = a->units * sizeof(float);
    h ? memcpy(s.h, h + sample * a->units, bytes) : memset(s.h, 0, bytes);
    c ? memcpy(s.c, c + sample * a->units, bytes) : memset(s.c, 0, bytes);
}

static void store_state(const struct nnk_recurrent *a, float *rows, size_t row, const float *from) {
    if (rows) memcpy(rows + row * a->units, from, a->units * sizeof(float));
}

static void advance_group(const struct recurrence *r, size_t step) {
    const struct nnk_recurrent *a = r->a;
    const struct range samples = r->group;
    size_t units = a->units, t = time_of_step(a, step);
    struct cell_state all = cell_state(r, samples.begin);
    for (size_t b = samples.begin; step == 0 && b < samples.end; b++)
        load_states(a, b, a->first_h, a->first_c, cell_state(r, b));

    multiply_group(r, step, all.h, &r->direct, a->bias, all.sums, false);
    if (a->cell == NNK_GRU_RESET_BEFORE) {
        for (size_t b = samples.begin; b < samples.end; b++) {
            struct cell_state s = cell_state(r, b);
            gru_reset(a, a->gates + (b * a->steps + t) * 3 * units, s, s.h, s.spare);
        }
        multiply_group(r, step, all.spare, &r->behind_reset, a->bias ? a->bias + 2 * units : NULL,
                       all.sums + 2 * units, false);
    }
    for (size_t b = samples.begin; b < samples.end; b++) {
        struct cell_state s = cell_state(r, b);
        if (a->out_steps > 1)
            fetch_for_next(s, a->out + step_output_offset(a, b, t), a->out_width, units);
        cell_open(a, b * a->steps + t, s);
        cell_advance(a, b * a->steps + t, s);
        cell_drop(a, b, t, s.h);
        if (step_is_output(a, step))
            memcpy(a->out + step_output_offset(a, b, t), s.h, units * sizeof(float));
        if (step == a->steps - 1) store_state(a, a->last_c, b, s.c);
    }
}

/* The states follow from the gates without any product, so they are made again, not saved.
 * An LSTM's h is left to `lstm_retreat`, which has to find it anyway. */
static void replay_states(const struct nnk_recurrent *a, size_t sample, struct cell_state s) {
    bool is_lstm = gate_count(a->cell) == 4;
    size_t start = sample * a->steps, row = start + time_of_step(a, 0);
    load_states(a, sample, a->first_h, a->first_c, s);
    store_state(a, a->previous, row, s.h);
    if (is_lstm) store_state(a, a->extra, row, s.c);
    for (size_t step = 1; step < a->steps; step++) {
        size_t next = start + time_of_step(a, step);
        if (is_lstm) {
            lstm_replay(a, row, a->extra + next * a->units);
        } else {
            cell_advance(a, row, s);
            cell_drop(a, sample, row - start, s.h);
            store_state(a, a->previous, next, s.h);
        }
        row = next;
    }
}

static void cell_retreat(const struct nnk_recurrent *a, size_t sample, size_t step,
                         struct cell_state d) {
    size_t t = time_of_step(a, step), row = sample * a->steps + t;
    if (step_is_output(a, step)) {
        struct nnk_elementwise sum = {.x = a->dy + step_output_offset(a, sample, t), .y = d.h,
                                      .out = d.h, .alpha = 1, .beta = 1};
        if (a->out_steps > 1) fetch_for_next(d, sum.x, a->out_width, a->units);
        combine_range(&sum, 0, a->units);
    }
    cell_drop(a, sample, t, d.h);
    size_t count = gate_count(a->cell);
    if (count < 4) {
        (count == 1 ? rnn_retreat : gru_retreat)(a, row, d);
        return;
    }
    size_t next = a->reverse ? row - 1 : row + 1;
    float *h = step + 1 < a->steps ? a->previous + next * a->units : d.spare;
    if (h != d.spare) fetch_for_next(d, h, a->units, a->units);
    lstm_retreat(a, row, d, h);
    cell_drop(a, sample, t, h);
}

static void retreat_group(const struct recurrence *r, size_t step) {
    const struct nnk_recurrent *a = r->a;
    const struct range samples = r->group;
    size_t units = a->units, width = gate_count(a->cell) * units;
    bool is_gru = gate_count(a->cell) == 3, reset_first = a->cell == NNK_GRU_RESET_BEFORE;
    struct cell_state all = cell_state(r, samples.begin);
    for (size_t b = samples.begin; step == a->steps - 1 && b < samples.end; b++) {
        replay_states(a, b, cell_state(r, b));
        load_states(a, b, NULL, a->dlast_c, cell_state(r, b));
    }

    if (reset_first) {
        for (size_t b = samples.begin; b < samples.end; b++)
            cell_retreat(a, b, step, cell_state(r, b));
        multiply_group(r, step, all.sums + 2 * units, &r->behind_reset, NULL, all.spare, false);
    }
    for (size_t b = samples.begin; b < samples.end; b++) {
        struct cell_state d = cell_state(r, b);
        size_t row = b * a->steps + time_of_step(a, step);
        if (!reset_first) cell_retreat(a, b, step, d);
        if (is_gru) gru_retreat_reset(a, row, d);
        memcpy(a->dgates + row * width, d.sums, width * sizeof(float));
        if (a->cell == NNK_GRU) store_state(a, d.sums, 2, a->extra + row * units);
    }
    if (step || a->dfirst_h) multiply_group(r, step, all.sums, &r->direct, NULL, all.h, is_gru);

    for (size_t b = samples.begin; step == 0 && b < samples.end; b++) {
        store_state(a, a->dfirst_h, b, cell_state(r, b).h);
        store_state(a, a->dfirst_c, b, cell_state(r, b).c);
    }
}

/* The rows are places in the task's scratch, and the terms are the steps of one group after
 * another. So whoever is passed some places finds their states there, and has them to itself. */
static struct part recurrent_part(const void *context, size_t task) {
    const struct recurrence *r = context;
    size_t samples = size_of(share(r->a->batch, 1, task, r->tasks));
    size_t places = even_part(samples, GROUP_SAMPLES, 1);
    return (struct part){{0, places}, {0, 1}, {0, divide_up(samples, places) * r->a->steps}, task};
}

static void walk_recurrence(const void *context, struct walk *walk) {
    struct recurrence r = *(const struct recurrence *)context;
    size_t owner = walk->whole.owner, steps = r.a->steps;
    const struct range mine = share(r.a->batch, 1, owner, r.tasks);
    size_t places = size_of(recurrent_part(context, owner).rows);
    size_t first_place = smaller(mine.begin, owner * GROUP_SAMPLES) + walk->whole.rows.begin;
    r.samples += first_place * r.layout.pitch;
    const struct part *block = &walk->block;
    begin_walk(walk, places, 1, 1);
    do {
        offer_work(walk, block->rows.begin, block->columns.end);
        size_t first = mine.begin + block->inner.begin / steps * places;
        size_t step = block->inner.begin % steps;
        r.group = range_from(mine, first + block->rows.begin, size_of(block->rows));
        if (r.group.begin >= r.group.end) return;
        r.forward ? advance_group(&r, step) : retreat_group(&r, steps - 1 - step);
    } while (nnk_next_block(walk, &walk->block));
}

static void recurrent_packing_task(const void *context, size_t index, size_t tasks) {
    const struct recurrence *r = context;
    prepack(&r->direct, index, tasks);
    if (r->a->cell == NNK_GRU_RESET_BEFORE) prepack(&r->behind_reset, index, tasks);
}

static void run_recurrence(const struct nnk_recurrent *a, bool forward) {
    /* The weights that repay a meeting at each step, and the samples that repay reading them. */
    enum { TASK_WEIGHTS = 49152, TASK_SAMPLES = 3 };
    /* Up to these, packing costs more than it saves. A cell layer has one step. */
    enum { UNPACKED_STEPS = 8, UNPACKED_ROWS = 48 };
    if (a->batch == 0) return;
    size_t units = a->units, width = gate_count(a->cell) * units;
    struct recurrence r = {.a = a, .forward = forward, .layout = recurrent_layout(a->cell, units)};
    double work = (double)a->batch * a->steps * width * (4 + units / MULTIPLY_ADDS_PER_FLOAT);
    r.tasks = smaller(task_count(work, a->threads), a->batch);
    r.column_tasks = smaller(a->threads, width * units / TASK_WEIGHTS);
    if (r.column_tasks > 1 && a->batch < TASK_SAMPLES * r.column_tasks)
        r.tasks = 1;
    else
        r.column_tasks = 1;

    size_t direct = a->cell == NNK_GRU_RESET_BEFORE ? 2 * units : width;
    size_t rows = divide_up(a->batch, r.tasks), panel = prepacked_width(rows);
    size_t k = forward ? units : direct, n = forward ? direct : units;
    float *packed = line_aligned(a->scratch);
    r.samples = packed + r.layout.packed_floats;
    r.direct = (struct prepacked){k, n, panel, a->weight, forward, NULL};
    r.behind_reset =
        (struct prepacked){units, units, panel, a->weight + direct * units, forward, NULL};
    if (a->steps > UNPACKED_STEPS || a->batch * a->steps > UNPACKED_ROWS) {
        r.direct.data = packed;
        r.behind_reset.data = packed + k * round_up(n, LANES);
        nnk_parallel(recurrent_packing_task, &r, task_count((double)width * units, a->threads));
    }
    nnk_parallel_walks(&(struct walk_plan){
        .context = &r, .tasks = r.tasks, .row_unit = TASK_SAMPLES + 1, .column_unit = 1,
        .term_floats = work / a->batch / a->steps,
        .first_part = recurrent_part, .walk = walk_recurrence});
}

static void recurrent_forward(const void *arguments) { run_recurrence(arguments, true); }
static void recurrent_backward(const void *arguments) { run_recurrence(arguments, false); }
