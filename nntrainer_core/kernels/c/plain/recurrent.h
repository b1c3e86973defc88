/* Plain twins: recurrent cells, a sample at a time. Its running state is in the scratch. */
#include "../recurrent_layout.h"

static double squashed(int kind, double x) {
    float in = (float)x, out = in;
    if (kind != NNK_NO_ACTIVATION)
        activation_forward(
            &(struct nnk_activation){.kind = kind, .count = 1, .x = &in, .out = &out});
    return out;
}

static float unsquashed(int kind, float y, double dy) {
    float in = (float)dy, out = in;
    if (kind != NNK_NO_ACTIVATION)
        activation_derivative(
            &(struct nnk_activation){.kind = kind, .count = 1, .x = &y, .dy = &in, .out = &out});
    return out;
}

static float cell_dropped(const struct nnk_recurrent *a, size_t sample, size_t position, double h) {
    int32_t bits = a->rate ? element_bits(subkey(a->key, a->first_sample + sample), position) : 0;
    return bits < dropout_threshold(a->rate) ? 0 : (float)h * dropout_gain(a->rate);
}

/* Column j of h W + bias. */
static double recall(const struct nnk_recurrent *a, const float *h, size_t j) {
    double sum = a->bias ? a->bias[j] : 0;
    for (size_t k = 0; k < a->units; k++) sum += (double)h[k] * a->weight[j * a->units + k];
    return sum;
}

/* What the derivatives of one gate's columns send back to element k of h. */
static double recall_derivative(const struct nnk_recurrent *a, const float *d, size_t gate,
                                size_t k) {
    double sum = 0;
    for (size_t j = 0; j < a->units; j++)
        sum += (double)d[j] * a->weight[(gate * a->units + j) * a->units + k];
    return sum;
}

static void cell_gates(const struct nnk_recurrent *a, size_t row, const float *h, float *reset_h) {
    size_t units = a->units, count = gate_count(a->cell);
    size_t candidate = count == 4 ? lstm_columns(a->cell, units).g / units : count - 1;
    float *gates = a->gates + row * count * units;
    for (size_t j = 0; j < count * units; j++) {
        bool is_candidate = j / units == candidate;
        double sum = recall(a, is_candidate && a->cell == NNK_GRU_RESET_BEFORE ? reset_h : h, j);
        if (is_candidate && a->cell == NNK_GRU) {
            if (a->recalled) a->recalled[row * units + j % units] = (float)sum;
            sum *= gates[j - units];
        }
        int kind = is_candidate ? a->activation : a->gate_activation;
        gates[j] = (float)squashed(kind, gates[j] + sum);
        if (j / units == 1) reset_h[j - units] = gates[j] * h[j - units];
    }
}

static void cell_states(const struct nnk_recurrent *a, size_t sample, size_t t, float *h,
                        float *c) {
    size_t units = a->units, count = gate_count(a->cell);
    struct lstm_columns at = lstm_columns(a->cell, units);
    for (size_t j = 0; j < units; j++) {
        const float *gates = a->gates + (sample * a->steps + t) * count * units + j;
        double next = gates[0];
        if (count == 3) next = (double)gates[0] * h[j] + (1.0 - gates[0]) * gates[2 * units];
        if (count == 4) {
            c[j] = (float)((double)gates[at.f] * c[j] + (double)gates[at.i] * gates[at.g]);
            next = gates[at.o] * squashed(a->activation, c[j]);
        }
        h[j] = cell_dropped(a, sample, t * units + j, next);
    }
}

static void cell_copy(const float *from, size_t from_row, float *to, size_t to_row, size_t units) {
    for (size_t j = 0; to && j < units; j++)
        to[to_row * units + j] = from ? from[from_row * units + j] : 0;
}

static void recurrent_forward(const void *arguments) {
    const struct nnk_recurrent *a = arguments;
    size_t units = a->units;
    for (size_t b = 0; b < a->batch; b++) {
        float *h = line_aligned(a->scratch), *c = h + units;
        cell_copy(a->first_h, b, h, 0, units);
        cell_copy(a->first_c, b, c, 0, units);
        for (size_t step = 0; step < a->steps; step++) {
            size_t t = a->reverse ? a->steps - 1 - step : step;
            cell_gates(a, b * a->steps + t, h, c + units);
            cell_states(a, b, t, h, c);
            float *out = a->out + (b * a->out_steps + t % a->out_steps) * a->out_width;
            cell_copy(h, 0, out, 0, units);
        }
        cell_copy(c, 0, a->last_c, b, units);
    }
}

static void lstm_step_back(const struct nnk_recurrent *a, size_t row, float *dh, float *dc) {
    size_t units = a->units;
    struct lstm_columns at = lstm_columns(a->cell, units);
    for (size_t j = 0; j < units; j++) {
        const float *gates = a->gates + row * 4 * units + j;
        float *d = a->dgates + row * 4 * units + j;
        double i = gates[at.i], f = gates[at.f], g = gates[at.g], o = gates[at.o];
        double c = a->extra[row * units + j], shown = squashed(a->activation, f * c + i * g);
        double dnext = (double)dc[j] + unsquashed(a->activation, shown, dh[j] * o);
        d[at.i] = unsquashed(a->gate_activation, i, dnext * g);
        d[at.f] = unsquashed(a->gate_activation, f, dnext * c);
        d[at.g] = unsquashed(a->activation, g, dnext * i);
        d[at.o] = unsquashed(a->gate_activation, o, dh[j] * shown);
        dc[j] = (float)(dnext * f);
    }
    for (size_t k = 0; k < units; k++) {
        double sum = 0;
        for (size_t gate = 0; gate < 4; gate++)
            sum += recall_derivative(a, a->dgates + (row * 4 + gate) * units, gate, k);
        dh[k] = (float)sum;
    }
}

static void gru_step_back(const struct nnk_recurrent *a, size_t row, float *dh) {
    size_t units = a->units;
    bool after = a->cell == NNK_GRU;
    const float *z = a->gates + row * 3 * units, *reset = z + units, *g = reset + units;
    const float *h = a->previous + row * units;
    float *dz = a->dgates + row * 3 * units, *dreset = dz + units, *dg = dreset + units;
    float *extra = a->extra + row * units;
    for (size_t j = 0; j < units; j++) {
        dz[j] = unsquashed(a->gate_activation, z[j], dh[j] * ((double)h[j] - g[j]));
        dg[j] = unsquashed(a->activation, g[j], dh[j] * (1.0 - z[j]));
        extra[j] = reset[j] * (after ? dg[j] : h[j]);
    }
    for (size_t j = 0; j < units; j++) {
        double incoming = after ? (double)dg[j] * a->recalled[row * units + j]
                                : recall_derivative(a, dg, 2, j) * h[j];
        dreset[j] = unsquashed(a->gate_activation, reset[j], incoming);
    }
    for (size_t k = 0; k < units; k++) {
        double sum = after ? recall_derivative(a, extra, 2, k)
                           : recall_derivative(a, dg, 2, k) * reset[k];
        sum += recall_derivative(a, dz, 0, k) + recall_derivative(a, dreset, 1, k);
        dh[k] = (float)(sum + (double)dh[k] * z[k]);
    }
}

static void rnn_step_back(const struct nnk_recurrent *a, size_t row, float *dh) {
    float *d = a->dgates + row * a->units;
    for (size_t j = 0; j < a->units; j++)
        d[j] = unsquashed(a->activation, a->gates[row * a->units + j], dh[j]);
    for (size_t k = 0; k < a->units; k++) dh[k] = (float)recall_derivative(a, d, 0, k);
}

static void recurrent_backward(const void *arguments) {
    const struct nnk_recurrent *a = arguments;
    size_t units = a->units, count = gate_count(a->cell);
    for (size_t b = 0; b < a->batch; b++) {
        float *h = line_aligned(a->scratch), *c = h + units, *dh = c + units, *dc = dh + units;
        cell_copy(a->first_h, b, h, 0, units);
        cell_copy(a->first_c, b, c, 0, units);
        for (size_t step = 0; step < a->steps; step++) {
            size_t t = a->reverse ? a->steps - 1 - step : step;
            cell_copy(h, 0, a->previous, b * a->steps + t, units);
            if (count == 4) cell_copy(c, 0, a->extra, b * a->steps + t, units);
            cell_states(a, b, t, h, c);
        }
        cell_copy(NULL, 0, dh, 0, units);
        cell_copy(a->dlast_c, b, dc, 0, units);
        for (size_t back = 0; back < a->steps; back++) {
            size_t t = a->reverse ? back : a->steps - 1 - back, row = b * a->steps + t;
            const float *dy = a->dy + (b * a->out_steps + t % a->out_steps) * a->out_width;
            for (size_t j = 0; j < units; j++) {
                if (back < a->out_steps) dh[j] += dy[j];
                dh[j] = cell_dropped(a, b, t * units + j, dh[j]);
            }
            if (count == 1) rnn_step_back(a, row, dh);
            if (count == 3) gru_step_back(a, row, dh);
            if (count == 4) lstm_step_back(a, row, dh, dc);
        }
        cell_copy(dh, 0, a->dfirst_h, b, units);
        cell_copy(dc, 0, a->dfirst_c, b, units);
    }
}

static void zoneout(const void *arguments) {
    const struct nnk_zoneout *a = arguments;
    for (size_t i = 0; i < a->count; i++) {
        const float *from = a->levels[i] < a->rate ? a->old : a->fresh;
        a->out[i] = from ? from[i] : 0;
    }
}
