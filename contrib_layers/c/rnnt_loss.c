/* The RNN-Transducer loss (Graves, "Sequence transduction with recurrent neural networks", 2012).
 *
 * Node (t, u) of the lattice has read t frames and written u targets. From there a blank leads to
 * (t + 1, u) and target u to (t, u + 1). An alignment starts at (0, 0), and leaves the last node
 * (T - 1, U) by a blank. With everything as logarithms,
 *
 *   beta(t, u)   the probability of finishing from (t, u), so the loss is -beta(0, 0)
 *   alpha(t, u)  the probability of reaching (t, u)
 *
 * Sums over the lattice are doubles: they reach thousands, where a float resolves only 1e-4, and
 * the derivative is the exponential of their difference. */
#include <math.h>
#include <string.h>

#include "nntrainer_plugin.h"

enum { BLANK };
enum { TARGETS, INPUT_LENGTH, TARGET_LENGTH };
enum { NORMALIZERS, BETAS, ALPHA_ROW };
enum { LOGIT_COST = 20 };

static const nn_property properties[] = {
    {.name = "blank", .type = NN_INT, .default_text = "0",
     .help = "The class that means no output. Negative counts from the end: -1 is the last."},
    {0},
};

static const char *finalize(nn_init *init) {
    nn_shape s = init->input_shape;
    int64_t blank = init->properties[BLANK].integer, classes = (int64_t)s.width;
    if (s.height < 2 || s.width < 2)
        return nn_refuse(init, NULL,
                         "the input is %zu:%zu:%zu, but it needs frames:(targets + 1):classes, "
                         "with room for a target, and a class beside the blank",
                         s.channel, s.height, s.width);
    if (blank < -classes || blank >= classes)
        return nn_refuse(init, "blank", "found %lld, but the input has only %zu classes",
                         (long long)blank, s.width);
    size_t blank_class = (size_t)(blank < 0 ? blank + classes : blank);
    nn_keep(init, &blank_class, sizeof blank_class);

    /* No bounds: padding may hold anything, and `check_labels` knows which targets are padding. */
    nn_request_label(init, (nn_request){.shape = {s.height - 1}, .dtype = NN_INT32});
    nn_request_label(init, (nn_request){.shape = {1}, .dtype = NN_INT32});
    nn_request_label(init, (nn_request){.shape = {1}, .dtype = NN_INT32});

    nn_request lattice = {.shape = {s.channel, s.height}, .dtype = NN_FLOAT64, .per_sample = 1,
                          .lifespan = init->needs_derivative ? NN_SAVED : NN_FORWARD_SCRATCH};
    lattice.name = "normalizers";
    nn_request_tensor(init, lattice);
    lattice.name = "betas";
    nn_request_tensor(init, lattice);
    nn_request_tensor(init, (nn_request){.name = "alpha_row", .shape = {s.height}, .per_sample = 1,
                                         .dtype = NN_FLOAT64, .lifespan = NN_BACKWARD_SCRATCH});
    nn_derivative_reads(init, NN_INPUTS);
    nn_declare(init, NN_INDEPENDENT_SAMPLES);
    return NULL;
}

static const char *check_labels(const nn_run *run) {
    const int32_t *targets = run->labels[TARGETS], *frames = run->labels[INPUT_LENGTH],
                  *lengths = run->labels[TARGET_LENGTH];
    nn_shape s = run->input_shape;
    size_t blank = *(const size_t *)run->kept;
    for (size_t i = 0; i < run->batch; i++, targets += s.height - 1) {
        size_t row = run->first_sample + i;
        if (frames[i] < 1 || (size_t)frames[i] > s.channel)
            return nn_fail(run, "sample %zu of the batch has the input length %ld, but it needs "
                           "one from 1 to %zu", row, (long)frames[i], s.channel);
        if (lengths[i] < 0 || (size_t)lengths[i] >= s.height)
            return nn_fail(run, "sample %zu of the batch has the target length %ld, but it needs "
                           "one from 0 to %zu", row, (long)lengths[i], s.height - 1);
        for (int32_t u = 0; u < lengths[i]; u++)
            if (targets[u] < 0 || (size_t)targets[u] >= s.width || (size_t)targets[u] == blank)
                return nn_fail(run, "sample %zu of the batch has the target %ld at position %ld, "
                               "but it needs a class from 0 to %zu other than the blank, %zu",
                               row, (long)targets[u], (long)u, s.width - 1, blank);
    }
    return NULL;
}

/* One sample. Node (t, u) has the number t * pitch + u. */
struct lattice {
    size_t frames, length, pitch, classes, blank;
    const int32_t *targets;
    const float *logits;
    double *normalizers, *betas;
};

static struct lattice lattice_of(const nn_run *run, size_t sample) {
    nn_shape s = run->input_shape;
    size_t first_node = sample * s.channel * s.height;
    return (struct lattice){
        .frames = (size_t)((const int32_t *)run->labels[INPUT_LENGTH])[sample],
        .length = (size_t)((const int32_t *)run->labels[TARGET_LENGTH])[sample],
        .pitch = s.height,
        .classes = s.width,
        .blank = *(const size_t *)run->kept,
        .targets = (const int32_t *)run->labels[TARGETS] + sample * (s.height - 1),
        .logits = run->input + first_node * s.width,
        .normalizers = (double *)run->tensors[NORMALIZERS] + first_node,
        .betas = (double *)run->tensors[BETAS] + first_node,
    };
}

/* A NaN must come through, so that the core stops the step: fmax would drop it. */
static double log_add(double a, double b) {
    double high = a > b ? a : b, low = a > b ? b : a;
    return low == -INFINITY ? high : high + log1p(exp(low - high));
}

static double log_sum_exp(const float *x, size_t count) {
    float high = x[0];
    for (size_t i = 1; i < count; i++) high = x[i] > high ? x[i] : high;
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += expf(x[i] - high);
    return high + log(sum);
}

static double log_probability(const struct lattice *l, size_t t, size_t u, size_t class) {
    size_t node = t * l->pitch + u;
    return l->logits[node * l->classes + class] - l->normalizers[node];
}

/* The probability of finishing from (t, u) with a blank first, and with a target first. */
static double finish_by_blank(const struct lattice *l, size_t t, size_t u) {
    double here = log_probability(l, t, u, l->blank);
    if (t + 1 < l->frames) return here + l->betas[(t + 1) * l->pitch + u];
    return u == l->length ? here : -INFINITY;
}

static double finish_by_target(const struct lattice *l, size_t t, size_t u) {
    if (u == l->length) return -INFINITY;
    return log_probability(l, t, u, (size_t)l->targets[u]) + l->betas[t * l->pitch + u + 1];
}

static void forward_samples(const void *context, size_t begin, size_t end, size_t task) {
    (void)task;
    const nn_run *run = context;
    for (size_t sample = begin; sample < end; sample++) {
        struct lattice l = lattice_of(run, sample);
        for (size_t t = l.frames; t-- > 0;)
            for (size_t u = l.length + 1; u-- > 0;) {
                size_t node = t * l.pitch + u;
                l.normalizers[node] = log_sum_exp(l.logits + node * l.classes, l.classes);
                l.betas[node] = log_add(finish_by_blank(&l, t, u), finish_by_target(&l, t, u));
            }
        run->loss[sample] = (float)-l.betas[0];
    }
}

/* d loss / d logit k = P(the alignment visits the node) softmax(k) - P(it leaves the node by k) */
static void node_derivative(const struct lattice *l, size_t t, size_t u, double alpha, float *out) {
    size_t node = t * l->pitch + u;
    const float *logits = l->logits + node * l->classes;
    double reached = alpha - l->betas[0], shift = reached + l->betas[node] - l->normalizers[node];
    for (size_t k = 0; k < l->classes; k++) out[k] = expf((float)(logits[k] + shift));
    out[l->blank] -= (float)exp(reached + finish_by_blank(l, t, u));
    if (u < l->length) out[l->targets[u]] -= (float)exp(reached + finish_by_target(l, t, u));
}

static void derivative_samples(const void *context, size_t begin, size_t end, size_t task) {
    (void)task;
    const nn_run *run = context;
    size_t size = nn_sample_size(run->input_shape);
    for (size_t sample = begin; sample < end; sample++) {
        struct lattice l = lattice_of(run, sample);
        float *out = run->input_grad + sample * size;
        memset(out, 0, size * sizeof *out);
        /* alpha[u] is frame t - 1's until node (t, u) replaces it. */
        double *alpha = (double *)run->tensors[ALPHA_ROW] + sample * l.pitch;
        for (size_t t = 0; t < l.frames; t++)
            for (size_t u = 0; u <= l.length; u++) {
                double by_blank = -INFINITY, by_target = -INFINITY;
                if (t) by_blank = alpha[u] + log_probability(&l, t - 1, u, l.blank);
                if (u) by_target = alpha[u - 1] + log_probability(&l, t, u - 1, l.targets[u - 1]);
                alpha[u] = t || u ? log_add(by_blank, by_target) : 0;
                node_derivative(&l, t, u, alpha[u], out + (t * l.pitch + u) * l.classes);
            }
    }
}

static const char *over_samples(const nn_run *run, nn_loop_body body) {
    const char *problem = check_labels(run);
    size_t cost = LOGIT_COST * nn_sample_size(run->input_shape);
    if (!problem) nn_parallel_for(run, body, run, run->batch, cost);
    return problem;
}

static const char *forward(const nn_run *run) { return over_samples(run, forward_samples); }
static const char *derivative(const nn_run *run) { return over_samples(run, derivative_samples); }

const nn_type rnnt_loss = {
    .name = "rnnt_loss",
    .doc = "The RNN-Transducer loss: -log P(targets), over all alignments (Graves, 2012).\n\n"
           "The input is the joint network's logits, B:T:U+1:V, for T frames, U targets and V\n"
           "classes with the blank. It takes three integer labels: the targets (U), the input\n"
           "length (1 to T) and the target length (0 to U). "
           "What lies beyond a sample's lengths is\n"
           "never read, and has a derivative of zero. The loss is not divided by either length.",
    .kind = NN_LOSS,
    .properties = properties,
    .finalize = finalize,
    .forward = forward,
    .derivative = derivative,
};
