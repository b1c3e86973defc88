#include <math.h>

#include "nntrainer_plugin.h"

enum { GAMMA, ALPHA };
enum { VALUE_COST = 150 };

static const nn_property properties[] = {
    {.name = "gamma", .type = NN_FLOAT, .default_text = "2", .at_least = "0",
     .help = "How strongly easy examples are discounted. 0 gives weighted cross entropy."},
    {.name = "alpha", .type = NN_FLOAT, .default_text = "0.25", .at_least = "0", .at_most = "1",
     .help = "The weight of positive labels. Negative ones have 1 - alpha."},
    {0},
};

static const char *finalize(nn_init *init) {
    nn_shape s = init->input_shape;
    nn_request_label(init, (nn_request){.shape = {s.channel, s.height, s.width},
                                        .bounded = 1, .low = 0, .high = 1});
    nn_derivative_reads(init, NN_INPUTS);
    nn_declare(init, NN_INDEPENDENT_SAMPLES);
    return NULL;
}

struct term {
    double value, slope;
};

/* -q^gamma log p and its derivative in the logit, where p = sigmoid(logit) and q = 1 - p. Working
 * from the logarithms avoids log 0, and the q^(gamma - 1) that is infinite for gamma below 1. */
static struct term focal(double log_p, double log_q, double gamma) {
    double discount = exp(gamma * log_q);
    return (struct term){-discount * log_p, discount * (gamma * exp(log_p) * log_p - exp(log_q))};
}

/* Forward has `loss` and no `input_grad`; the derivative has the reverse. */
static void samples(const void *context, size_t begin, size_t end, size_t task) {
    (void)task;
    const nn_run *run = context;
    const float *labels = run->label;
    double gamma = run->properties[GAMMA].number, alpha = run->properties[ALPHA].number;
    size_t size = nn_sample_size(run->input_shape);
    for (size_t sample = begin; sample < end; sample++) {
        double sum = 0;
        for (size_t i = sample * size; i < (sample + 1) * size; i++) {
            double x = run->input[i], tail = log1p(exp(-fabs(x)));
            double log_p = fmin(x, 0) - tail, log_q = fmin(-x, 0) - tail;
            double yes = alpha * labels[i], no = (1 - alpha) * (1 - labels[i]);
            struct term positive = focal(log_p, log_q, gamma);
            struct term negative = focal(log_q, log_p, gamma);
            sum += yes * positive.value + no * negative.value;
            if (run->input_grad)
                run->input_grad[i] = (float)((yes * positive.slope - no * negative.slope) / size);
        }
        if (run->loss) run->loss[sample] = (float)(sum / size);
    }
}

static const char *either_phase(const nn_run *run) {
    nn_parallel_for(run, samples, run, run->batch, VALUE_COST * nn_sample_size(run->input_shape));
    return NULL;
}

const nn_type focal_loss = {
    .name = "focal_loss",
    .doc = "Sigmoid focal loss, for rare positives (Lin et al., 2017).\n\n"
           "The mean over a sample's values of\n"
           "-alpha t (1 - p)^gamma log p - (1 - alpha) (1 - t) p^gamma log(1 - p),\n"
           "with p = sigmoid(x) and labels t from 0 to 1. It takes logits; the model predicts p.",
    .kind = NN_LOSS,
    .logits_of = "sigmoid",
    .properties = properties,
    .finalize = finalize,
    .forward = either_phase,
    .derivative = either_phase,
};
