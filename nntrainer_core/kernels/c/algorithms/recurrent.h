/* The time loop of every recurrent cell, forward and backward.
 *
 * Tasks share out the batch, so none waits for another between steps. Products work in the
 * samples' scratch: rows of a sequence are often a power of two apart, and so in one cache set. */

struct recurrence {
    const struct nnk_recurrent *a;
    struct recurrent_layout layout;
    /* The weights that h meets; and those that reset * h meets, if the reset comes first. */
    struct prepacked direct, behind_reset;
    float *samples;
};

INLINE struct cell_state cell_state(const struct recurrence *r, size_t sample) {
    float *h = r->samples + sample * r->layout.pitch;
    size_t row = r->layout.row;
    return (struct cell_state){h, h + row, h + 2 * row, h + 3 * row};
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

static void recurrent_forward_task(const void *context, size_t index, size_t tasks) {
    const struct recurrence *r = context;
    const struct nnk_recurrent *a = r->a;
    struct range samples = share(a->batch, 2, index, tasks);
    size_t units = a->units, rows = samples.end - samples.begin, pitch = r->layout.pitch;
    struct cell_state all = cell_state(r, samples.begin);
    for (size_t b = samples.begin; b < samples.end; b++)
        load_states(a, b, a->first_h, a->first_c, cell_state(r, b));

    for (size_t step = 0; step < a->steps; step++) {
        size_t t = time_of_step(a, step);
        multiply_prepacked(all.h, &r->direct, a->bias, all.sums, false, rows, pitch);
        if (a->cell == NNK_GRU_RESET_BEFORE) {
            for (size_t b = samples.begin; b < samples.end; b++) {
                struct cell_state s = cell_state(r, b);
                gru_reset(a, a->gates + (b * a->steps + t) * 3 * units, s, s.h, s.spare);
            }
            multiply_prepacked(all.spare, &r->behind_reset, a->bias ? a->bias + 2 * units : NULL,
                               all.sums + 2 * units, false, rows, pitch);
        }
        for (size_t b = samples.begin; b < samples.end; b++) {
            struct cell_state s = cell_state(r, b);
            cell_open(a, b * a->steps + t, s);
            cell_advance(a, b * a->steps + t, s);
            cell_drop(a, b, t, s.h);
            if (step_is_output(a, step))
                memcpy(a->out + step_output_offset(a, b, t), s.h, units * sizeof(float));
        }
    }
    for (size_t b = samples.begin; b < samples.end; b++)
        store_state(a, a->last_c, b, cell_state(r, b).c);
}

/* The states follow from the gates without any product, so they are made again, not saved. */
static void replay_states(const struct nnk_recurrent *a, size_t sample, struct cell_state s) {
    load_states(a, sample, a->first_h, a->first_c, s);
    for (size_t step = 0;; step++) {
        size_t t = time_of_step(a, step), row = sample * a->steps + t;
        store_state(a, a->previous, row, s.h);
        if (gate_count(a->cell) == 4) store_state(a, a->extra, row, s.c);
        if (step == a->steps - 1) return;
        cell_advance(a, row, s);
        cell_drop(a, sample, t, s.h);
    }
}

static void cell_retreat(const struct nnk_recurrent *a, size_t sample, size_t step,
                         struct cell_state d) {
    size_t t = time_of_step(a, step), row = sample * a->steps + t;
    if (step_is_output(a, step)) {
        struct nnk_elementwise sum = {.x = a->dy + step_output_offset(a, sample, t), .y = d.h,
                                      .out = d.h, .alpha = 1, .beta = 1};
        combine_range(&sum, 0, a->units);
    }
    cell_drop(a, sample, t, d.h);
    size_t count = gate_count(a->cell);
    (count == 1 ? rnn_retreat : count == 3 ? gru_retreat : lstm_retreat)(a, row, d);
}

static void recurrent_backward_task(const void *context, size_t index, size_t tasks) {
    const struct recurrence *r = context;
    const struct nnk_recurrent *a = r->a;
    struct range samples = share(a->batch, 2, index, tasks);
    size_t units = a->units, rows = samples.end - samples.begin, pitch = r->layout.pitch;
    size_t width = gate_count(a->cell) * units;
    bool is_gru = gate_count(a->cell) == 3;
    struct cell_state all = cell_state(r, samples.begin);
    for (size_t b = samples.begin; b < samples.end; b++) {
        replay_states(a, b, cell_state(r, b));
        load_states(a, b, NULL, a->dlast_c, cell_state(r, b));
    }

    for (size_t step = a->steps; step--;) {
        for (size_t b = samples.begin; b < samples.end; b++)
            cell_retreat(a, b, step, cell_state(r, b));
        if (a->cell == NNK_GRU_RESET_BEFORE)
            multiply_prepacked(all.sums + 2 * units, &r->behind_reset, NULL, all.spare, false, rows,
                               pitch);
        for (size_t b = samples.begin; b < samples.end; b++) {
            struct cell_state d = cell_state(r, b);
            size_t row = b * a->steps + time_of_step(a, step);
            if (is_gru) gru_retreat_reset(a, row, d);
            memcpy(a->dgates + row * width, d.sums, width * sizeof(float));
            if (a->cell == NNK_GRU) store_state(a, d.sums, 2, a->extra + row * units);
        }
        if (step || a->dfirst_h)
            multiply_prepacked(all.sums, &r->direct, NULL, all.h, is_gru, rows, pitch);
    }
    for (size_t b = samples.begin; b < samples.end; b++) {
        store_state(a, a->dfirst_h, b, cell_state(r, b).h);
        store_state(a, a->dfirst_c, b, cell_state(r, b).c);
    }
}

static void run_recurrence(const struct nnk_recurrent *a, bool forward) {
    size_t units = a->units, width = gate_count(a->cell) * units;
    size_t direct = a->cell == NNK_GRU_RESET_BEFORE ? 2 * units : width;
    float *packed = line_aligned(a->scratch);
    struct recurrence r = {.a = a, .layout = recurrent_layout(a->cell, units)};
    r.samples = packed + r.layout.packed_floats;
    r.direct = (struct prepacked){forward ? units : direct, forward ? direct : units, packed};
    r.behind_reset = (struct prepacked){units, units, prepack(&r.direct, a->weight, forward)};
    if (direct < width) prepack(&r.behind_reset, a->weight + direct * units, forward);

    /* The micro-kernel takes rows in pairs. */
    double work = (double)a->batch * a->steps * width * (4 + units / MULTIPLY_ADDS_PER_FLOAT);
    size_t tasks = smaller(task_count(work, a->threads), divide_up(a->batch, 2));
    if (tasks) nnk_parallel(forward ? recurrent_forward_task : recurrent_backward_task, &r, tasks);
}

static void recurrent_forward(const void *arguments) { run_recurrence(arguments, true); }
static void recurrent_backward(const void *arguments) { run_recurrence(arguments, false); }
