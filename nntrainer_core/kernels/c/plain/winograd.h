/* Plain twins: Winograd's convolutions are, by definition, the direct ones. */

static struct nnk_conv as_direct(const struct nnk_winograd *a) {
    return (struct nnk_conv){.filter_count = a->filter_count, .shape = a->shape, .x = a->x,
                             .dy = a->dy, .filters = a->filters, .out = a->out, .dbias = a->dbias};
}

static void winograd_forward(const void *arguments) {
    const struct nnk_winograd *a = arguments;
    size_t channels = a->shape.channels, n = a->filter_count;
    for (size_t i = 0; i < out_pixels(&a->shape) * n; i++) {
        size_t f = i % n;
        double sum = 0;
        for (size_t tap = 0; tap < taps(&a->shape); tap++) {
            size_t from = source(&a->shape, i / n, tap);
            for (size_t c = 0; from != NOWHERE && c < channels; c++)
                sum += (double)a->x[from * channels + c] * a->filters[(tap * channels + c) * n + f];
        }
        if (a->scale) sum *= a->scale[f];
        if (a->bias) sum += a->bias[f];
        if (a->residual) sum += a->residual[i];
        a->out[i] = a->relu && sum < 0 ? 0 : (float)sum;
    }
}

static void winograd_derivative(const void *arguments) {
    struct nnk_conv direct = as_direct(arguments);
    conv2d_derivative(&direct);
}

static void winograd_gradient(const void *arguments) {
    struct nnk_conv direct = as_direct(arguments);
    conv2d_gradient(&direct);
}
