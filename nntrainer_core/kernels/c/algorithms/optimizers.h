/* Weight updates, each in one pass over memory. SGD without momentum is `combine`. */

static void momentum_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_momentum a = *(const struct nnk_momentum *)arguments;
    for (size_t i = begin; i < end; i += LANES) {
        size_t left = end - i;
        floats weight = load_up_to(a.weight + i, left);
        floats velocity = multiply_add(splat(a.momentum), load_up_to(a.velocity + i, left),
                                       load_up_to(a.grad + i, left));
        store_up_to(a.velocity + i, velocity, left);
        store_up_to(a.weight + i, multiply_add(splat(-a.rate), velocity, weight), left);
    }
}

static void momentum_update(const void *arguments) {
    const struct nnk_momentum *a = arguments;
    nnk_parallel_for(momentum_range, a, a->count, 2, a->threads);
}

static void adam_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_adam a = *(const struct nnk_adam *)arguments;
    /* In floats, 1 - 0.999 would be wrong in its fifth digit. */
    const float rest1 = (float)(1 - a.beta1), rest2 = (float)(1 - a.beta2);
    const floats beta1 = splat((float)a.beta1), beta2 = splat((float)a.beta2);
    const floats step = splat((float)-a.step_size), epsilon = splat((float)a.epsilon);
    for (size_t i = begin; i < end; i += LANES) {
        size_t left = end - i;
        floats g = load_up_to(a.grad + i, left), weight = load_up_to(a.weight + i, left);
        floats m = multiply_add(beta1, load_up_to(a.m + i, left), rest1 * g);
        floats v = multiply_add(beta2, load_up_to(a.v + i, left), rest2 * g * g);
        store_up_to(a.m + i, m, left);
        store_up_to(a.v + i, v, left);
        store_up_to(a.weight + i, multiply_add(step, m / (square_root(v) + epsilon), weight), left);
    }
}

static void adam_update(const void *arguments) {
    const struct nnk_adam *a = arguments;
    nnk_parallel_for(adam_range, a, a->count, 3, a->threads);
}
