/* How the recurrent kernels lay out gates and scratch, on every instruction set. */
#ifndef NNK_RECURRENT_LAYOUT_H
#define NNK_RECURRENT_LAYOUT_H

#include "scratch.h"

static inline size_t gate_count(enum nnk_cell cell) {
    return cell == NNK_RNN ? 1 : cell == NNK_LSTM || cell == NNK_LSTM_FGIO ? 4 : 3;
}

/* Where each of an LSTM's gates starts in a row. */
struct lstm_columns {
    size_t i, f, g, o;
};

static inline struct lstm_columns lstm_columns(enum nnk_cell cell, size_t units) {
    if (cell == NNK_LSTM_FGIO) return (struct lstm_columns){2 * units, 0, units, 3 * units};
    return (struct lstm_columns){0, units, 2 * units, 3 * units};
}

/* The most samples that a thread has in hand. More would use the weights no better. */
enum { GROUP_SAMPLES = 48 };

/* Scratch holds the packed recurrent weights, and then `pitch` floats for each sample in hand: its
 * h, c and a spare row, each `row` long, and a value for every gate. */
struct recurrent_layout {
    uint64_t packed_floats;
    size_t row, pitch;
};

static inline struct recurrent_layout recurrent_layout(enum nnk_cell cell, size_t units) {
    size_t gates = gate_count(cell), row = round_up(units, MAX_LANES);
    /* An odd number of lines spreads the samples over all the sets of a cache. */
    size_t lines = (3 + gates) * row / LINE_FLOATS | 1;
    return (struct recurrent_layout){(uint64_t)gates * units * row, row, lines * LINE_FLOATS};
}

#endif
