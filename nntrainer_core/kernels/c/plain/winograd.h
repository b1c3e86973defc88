/* Plain twins: Winograd's convolutions are, by definition, the direct ones. */

static struct nnk_conv as_direct(const struct nnk_winograd *a) {
    return (struct nnk_conv){.filter_count = a->filter_count, .shape = a->shape, .x = a->x,
                             .dy = a->dy, .filters = a->filters, .out = a->out, .dbias = a->dbias,
                             .scale = a->scale, .bias = a->bias, .residual = a->residual,
                             .relu = a->relu};
}

static void winograd_forward(const void *arguments) {
    struct nnk_conv direct = as_direct(arguments);
    conv2d_forward(&direct);
}

static void winograd_derivative(const void *arguments) {
    struct nnk_conv direct = as_direct(arguments);
    conv2d_derivative(&direct);
}

static void winograd_gradient(const void *arguments) {
    struct nnk_conv direct = as_direct(arguments);
    conv2d_gradient(&direct);
}
