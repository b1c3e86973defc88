/* One sample's step through each kind of recurrent cell: all of it but the matrix products. */

/* A sample's scratch. Forward, h and c are its state, and `sums` is h W + bias. Backward, the
 * three are the derivatives of those. */
struct cell_state {
    float *h, *c, *spare, *sums;
    size_t ahead; /* Rows from this sample's to those of the next one in hand, or 0. */
};

/* Asks for what the next sample has where this one has `count` floats at `at`, in an array `width`
 * wide. The two are too far apart for the processor to guess. */
INLINE void fetch_for_next(struct cell_state s, const float *at, size_t width, size_t count) {
    for (size_t i = 0; i < count; i += LINE_FLOATS)
        __builtin_prefetch((const void *)((uintptr_t)(at + s.ahead * width) + i * sizeof *at));
}

/* Any activation, on one vector, by the body of the kernel that applies it or its derivative. */
OUTLINE floats by_activation_kernel(nnk_body body, int kind, floats x, floats dy) {
    float in[LANES], incoming[LANES], out[LANES];
    store(in, x);
    store(incoming, dy);
    body(&(struct nnk_activation){.kind = kind, .x = in, .dy = incoming, .out = out}, 0, LANES);
    return load(out);
}

/* The usual two are inlined. All of them, at each use, would be many times the code. */
INLINE floats squash(int kind, floats x) {
    if (kind == NNK_SIGMOID) return sigmoid(x);
    if (kind == NNK_TANH) return hyperbolic_tangent(x);
    return kind == NNK_NO_ACTIVATION ? x : by_activation_kernel(activate_range, kind, x, x);
}

INLINE floats unsquash(int kind, floats y, floats dy) {
    if (kind == NNK_SIGMOID) return dy * y * (1.0f - y);
    if (kind == NNK_TANH) return dy * (1.0f - y) * (1.0f + y);
    return kind == NNK_NO_ACTIVATION ? dy : by_activation_kernel(chain_range, kind, y, dy);
}

/* gates = f(gates + sums), in `count` columns from `first`. */
OUTLINE void open_gates(const struct nnk_recurrent *a, int kind, float *gates, struct cell_state s,
                        size_t first, size_t count) {
    const size_t width = gate_count(a->cell) * a->units;
    for (size_t j = first, end = first + count; j < end; j += LANES) {
        fetch_for_next(s, gates + j, width, LANES);
        floats sum = load_up_to(gates + j, end - j) + load_up_to(s.sums + j, end - j);
        store_up_to(gates + j, squash(kind, sum), end - j);
    }
}

/* Opens a GRU's update and reset gates, and stores the reset gate times x. */
static void gru_reset(const struct nnk_recurrent *a, float *gates, struct cell_state s,
                      const float *x, float *out) {
    size_t units = a->units;
    open_gates(a, a->gate_activation, gates, s, 0, 2 * units);
    for (size_t j = 0; j < units; j += LANES) {
        size_t n = units - j;
        store_up_to(out + j, load_up_to(gates + units + j, n) * load_up_to(x + j, n), n);
    }
}

/* Turns a row of `gates` from the input's share of each into its value. */
static void cell_open(const struct nnk_recurrent *a, size_t row, struct cell_state s) {
    size_t units = a->units, count = gate_count(a->cell);
    float *gates = a->gates + row * count * units;
    if (count == 4) {
        size_t g = lstm_columns(a->cell, units).g;
        open_gates(a, a->gate_activation, gates, s, 0, g);
        open_gates(a, a->activation, gates, s, g, units);
        open_gates(a, a->gate_activation, gates, s, g + units, 3 * units - g);
        return;
    }
    if (a->cell == NNK_GRU) {
        float *candidate = s.sums + 2 * units;
        if (a->recalled) {
            fetch_for_next(s, a->recalled + row * units, units, units);
            memcpy(a->recalled + row * units, candidate, units * sizeof(float));
        }
        gru_reset(a, gates, s, candidate, candidate);
    }
    open_gates(a, a->activation, gates, s, (count - 1) * units, units);
}

/* Takes h and c one step on, through open gates. */
static void cell_advance(const struct nnk_recurrent *a, size_t row, struct cell_state s) {
    size_t units = a->units, count = gate_count(a->cell);
    const float *gates = a->gates + row * count * units;
    if (count == 1) {
        memcpy(s.h, gates, units * sizeof(float));
    } else if (count == 3) {
        for (size_t j = 0; j < units; j += LANES) {
            size_t n = units - j;
            floats z = load_up_to(gates + j, n), g = load_up_to(gates + 2 * units + j, n);
            store_up_to(s.h + j, multiply_add(z, load_up_to(s.h + j, n), (1.0f - z) * g), n);
        }
    } else {
        struct lstm_columns at = lstm_columns(a->cell, units);
        int kind = a->activation;
        for (size_t j = 0; j < units; j += LANES) {
            size_t n = units - j;
            floats i = load_up_to(gates + at.i + j, n), f = load_up_to(gates + at.f + j, n);
            floats g = load_up_to(gates + at.g + j, n), o = load_up_to(gates + at.o + j, n);
            floats c = multiply_add(f, load_up_to(s.c + j, n), i * g);
            store_up_to(s.c + j, c, n);
            store_up_to(s.h + j, o * squash(kind, c), n);
        }
    }
}

static void rnn_retreat(const struct nnk_recurrent *a, size_t row, struct cell_state d) {
    size_t units = a->units;
    for (size_t j = 0; j < units; j += LANES) {
        size_t n = units - j;
        floats h = load_up_to(a->gates + row * units + j, n);
        store_up_to(d.sums + j, unsquash(a->activation, h, load_up_to(d.h + j, n)), n);
    }
}

/* The c that follows the one in a row of `extra`. */
static void lstm_replay(const struct nnk_recurrent *a, size_t row, float *next) {
    size_t units = a->units;
    const float *gates = a->gates + row * 4 * units, *before = a->extra + row * units;
    struct lstm_columns at = lstm_columns(a->cell, units);
    for (size_t j = 0; j < units; j += LANES) {
        size_t n = units - j;
        floats i = load_up_to(gates + at.i + j, n), f = load_up_to(gates + at.f + j, n);
        floats g = load_up_to(gates + at.g + j, n);
        store_up_to(next + j, multiply_add(f, load_up_to(before + j, n), i * g), n);
    }
}

/* It also gives the h that this step made. */
static void lstm_retreat(const struct nnk_recurrent *a, size_t row, struct cell_state d, float *h) {
    size_t units = a->units;
    const float *gates = a->gates + row * 4 * units, *before = a->extra + row * units;
    const float *dgates = a->dgates + row * 4 * units;
    struct lstm_columns at = lstm_columns(a->cell, units);
    int kind = a->activation, gate = a->gate_activation;
    for (size_t j = 0; j < units; j += LANES) {
        size_t n = units - j;
        floats i = load_up_to(gates + at.i + j, n), f = load_up_to(gates + at.f + j, n);
        floats g = load_up_to(gates + at.g + j, n), o = load_up_to(gates + at.o + j, n);
        fetch_for_next(d, gates + 4 * j, 4 * units, 4 * LANES);
        fetch_for_next(d, dgates + 4 * j, 4 * units, 4 * LANES);
        fetch_for_next(d, before + j, units, LANES);
        floats c = load_up_to(before + j, n), shown = squash(kind, multiply_add(f, c, i * g));
        floats dh = load_up_to(d.h + j, n);
        floats dc = load_up_to(d.c + j, n) + unsquash(kind, shown, dh * o);
        store_up_to(d.sums + at.i + j, unsquash(gate, i, dc * g), n);
        store_up_to(d.sums + at.f + j, unsquash(gate, f, dc * c), n);
        store_up_to(d.sums + at.g + j, unsquash(kind, g, dc * i), n);
        store_up_to(d.sums + at.o + j, unsquash(gate, o, dh * shown), n);
        store_up_to(d.c + j, dc * f, n);
        store_up_to(h + j, o * shown, n);
    }
}

/* The update gate and the candidate. It leaves in d.h what goes straight to the h before. */
static void gru_retreat(const struct nnk_recurrent *a, size_t row, struct cell_state d) {
    size_t units = a->units;
    const float *gates = a->gates + row * 3 * units, *before = a->previous + row * units;
    for (size_t j = 0; j < units; j += LANES) {
        size_t n = units - j;
        floats z = load_up_to(gates + j, n), g = load_up_to(gates + 2 * units + j, n);
        fetch_for_next(d, gates + 3 * j, 3 * units, 3 * LANES);
        fetch_for_next(d, a->dgates + 3 * (row * units + j), 3 * units, 3 * LANES);
        fetch_for_next(d, before + j, units, LANES);
        floats h = load_up_to(before + j, n), dh = load_up_to(d.h + j, n);
        store_up_to(d.sums + j, unsquash(a->gate_activation, z, dh * (h - g)), n);
        store_up_to(d.sums + 2 * units + j, unsquash(a->activation, g, dh * (1.0f - z)), n);
        store_up_to(d.h + j, dh * z, n);
    }
}

/* The reset gate. If it comes before the product, d.spare has the derivative of reset * h. */
static void gru_retreat_reset(const struct nnk_recurrent *a, size_t row, struct cell_state d) {
    size_t units = a->units;
    bool after = a->cell == NNK_GRU;
    const float *resets = a->gates + (3 * row + 1) * units;
    const float *scaled = (after ? a->recalled : a->previous) + row * units;
    const float *incoming = after ? d.sums + 2 * units : d.spare;
    for (size_t j = 0; j < units; j += LANES) {
        size_t n = units - j;
        floats reset = load_up_to(resets + j, n), x = load_up_to(scaled + j, n);
        floats dy = load_up_to(incoming + j, n);
        fetch_for_next(d, scaled + j, units, LANES);
        fetch_for_next(d, a->extra + row * units + j, units, LANES);
        store_up_to(d.sums + units + j, unsquash(a->gate_activation, reset, dy * x), n);
        store_up_to(a->extra + row * units + j, reset * (after ? dy : x), n);
        if (!after) store_up_to(d.h + j, multiply_add(reset, dy, load_up_to(d.h + j, n)), n);
    }
}

/* Drops elements of h as `dropout` would from step t of a (batch, steps, units) array. */
static void cell_drop(const struct nnk_recurrent *a, size_t sample, size_t t, float *h) {
    if (a->rate == 0) return;
    float threshold = (float)dropout_threshold(a->rate), gain = dropout_gain(a->rate);
    uint64_t key = subkey(a->key, a->first_sample + sample);
    struct draw buffer;
    for (size_t first = 0; first < a->units; first += DRAW) {
        size_t count = smaller(DRAW, a->units - first);
        const float *values = draw(&buffer, key, t * a->units + first, count, false);
        for (size_t j = 0; j < count; j += LANES) {
            size_t n = count - j;
            ints kept = load_up_to(values + j, n) >= threshold;
            store_up_to(h + first + j, keep(kept, load_up_to(h + first + j, n) * gain), n);
        }
    }
}

static void zoneout_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_zoneout a = *(const struct nnk_zoneout *)arguments;
    for (size_t j = begin; j < end; j += LANES) {
        size_t n = end - j;
        floats fresh = a.fresh ? load_up_to(a.fresh + j, n) : splat(0);
        floats old = a.old ? load_up_to(a.old + j, n) : splat(0);
        store_up_to(a.out + j, choose(load_up_to(a.levels + j, n) < a.rate, old, fresh), n);
    }
}

static void zoneout(const void *arguments) {
    const struct nnk_zoneout *a = arguments;
    nnk_parallel_for(zoneout_range, a, a->count, 2, a->threads);
}
