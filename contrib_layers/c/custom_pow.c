#include <math.h>

#include "nntrainer_plugin.h"

enum { EXPONENT };
enum { POW_COST = 40 };

static const nn_property properties[] = {
    {.name = "exponent", .type = NN_FLOAT, .default_text = "1", .help = "Any real number."},
    {0},
};

static const char *finalize(nn_init *init) {
    nn_add_output(init, init->input_shape);
    nn_derivative_reads(init, NN_INPUTS);
    nn_declare(init, NN_IN_PLACE | NN_DERIVATIVE_IN_PLACE | NN_ANY_LAYOUT | NN_INDEPENDENT_SAMPLES);
    return NULL;
}

static void forward_part(const void *context, size_t begin, size_t end, size_t task) {
    (void)task;
    const nn_run *run = context;
    double n = run->properties[EXPONENT].number;
    for (size_t i = begin; i < end; i++) run->output[i] = (float)pow(run->input[i], n);
}

static void derivative_part(const void *context, size_t begin, size_t end, size_t task) {
    (void)task;
    const nn_run *run = context;
    double n = run->properties[EXPONENT].number;
    for (size_t i = begin; i < end; i++) {
        /* x^0 is flat, and a zero that comes in stays zero: neither may become 0 * inf at x = 0. */
        double factor = n * run->output_grad[i];
        run->input_grad[i] = factor == 0 ? 0 : (float)(factor * pow(run->input[i], n - 1));
    }
}

static const char *forward(const nn_run *run) {
    nn_parallel_for(run, forward_part, run, nn_size(run->input_shape), POW_COST);
    return NULL;
}

static const char *derivative(const nn_run *run) {
    nn_parallel_for(run, derivative_part, run, nn_size(run->input_shape), POW_COST);
    return NULL;
}

const nn_type custom_pow = {
    .name = "custom_pow",
    .doc = "y = x^exponent, for any real exponent.\n\n"
           "As in C's pow, a negative x needs a whole exponent, and gives NaN otherwise. At x = 0\n"
           "the derivative is infinite for an exponent below 1, other than 0.",
    .properties = properties,
    .finalize = finalize,
    .forward = forward,
    .derivative = derivative,
};
