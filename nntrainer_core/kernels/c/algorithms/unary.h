/* The functions of one value, and their derivatives.
 *
 * A derivative is taken from the output wherever that determines it, so that the input need not be
 * kept. ELEMENTWISE in _activations.py says which of the two each one reads. */

static const float LEAKY_SLOPE = 0.01f, SELU_ALPHA = 1.67326324f, SELU_SCALE = 1.05070098f;
/* (1 + tanh u) / 2 is sigmoid(2 u), so both approximations of gelu are gated by a sigmoid. */
static const float GELU_LINEAR = 1.59576912f, GELU_CUBIC = 1.59576912f * 0.044715f;
static const float GELU_SIGMOID = 1.702f;

INLINE floats within(floats x, float low, float high) {
    return at_most(at_least(x, splat(low)), splat(high));
}

/* Beyond this every gate is 0 or 1. Stopping here keeps infinity from being multiplied by 0. */
static const float GATE_LIMIT = 1000;

INLINE floats gate_input(floats x) { return within(x, -GATE_LIMIT, GATE_LIMIT); }
INLINE floats times_gate(floats x, floats gate) { return at_least(x, splat(-GATE_LIMIT)) * gate; }

INLINE floats exponential_linear(floats x, float alpha) {
    return choose(x > 0.0f, x, alpha * exponential_minus_one(at_most(x, splat(0))));
}

/* The normal distribution function. Its tail is e^(-x^2 / 2) t P(t) with t = 1 / (1 + |x| / 4),
 * where P is a least-squares fit on |x| <= 13.5, with a relative error of 4e-8. */
INLINE floats normal_below(floats x, floats bell) {
    static const float fit[] = {0.0183084533f, -0.0717644244f, 0.0717701316f, 0.0029106678f,
                                0.032864999f,  0.0764099136f,  0.0753482059f, 0.0948385447f,
                                0.099569343f,  0.0997441858f};
    floats t = 4.0f / (4.0f + magnitude(x)), tail = bell * t * polynomial(t, fit, 10);
    return choose(x > 0.0f, 1.0f - tail, tail);
}

INLINE floats bell_curve(floats x) { return exponential(-0.5f * x * x); }
INLINE floats gelu_cubic(floats x) { return x * (GELU_LINEAR + GELU_CUBIC * x * x); }

/* The slope of x sigmoid(u(x)), given u and x u'(x). */
INLINE floats gated_slope(floats u, floats x_du) {
    floats e = exponential(-magnitude(u)), larger_share = 1.0f / (1.0f + e);
    floats smaller_share = e * larger_share;
    return choose(u > 0.0f, larger_share, smaller_share) + x_du * larger_share * smaller_share;
}

/* tanh(softplus(x)) = n / (n + 2) with n = e^x (e^x + 2). From 20 on it is 1. */
INLINE floats mish_gate(floats x) {
    floats e = exponential(at_most(x, splat(20))), n = e * (e + 2.0f);
    return n / (n + 2.0f);
}

INLINE floats mish_slope(floats x) {
    x = within(x, -GATE_LIMIT, 20);
    floats e = exponential(x), n = e * (e + 2.0f), inverse = 1.0f / (n + 2.0f);
    return (n + 4.0f * x * e * (e + 1.0f) * inverse) * inverse;
}

INLINE floats hard_gate(floats x) { return within(x + 3.0f, 0, 6) / 6.0f; }

/* sin(x + quarters pi / 2). Pi / 2 is taken in parts whose products with the number of quarter
 * turns are exact, up to an angle beyond which the C library takes over. */
OUTLINE floats turned_sine(floats x, uint32_t quarters) {
    static const float parts[] = {0x1.92p0f, 0x1.fb4p-12f, 0x1.444p-24f, 0x1.68c234p-39f};
    const float exact_up_to = 4096;
    const floats rounder = splat(0x1.8p23f);
    floats shifted = multiply_add(x, splat(0.636619772f), rounder), n = shifted - rounder, r = x;
    UNROLL for (int i = 0; i < 4; i++) r = multiply_add(n, splat(-parts[i]), r);
    words turn = (words)shifted + quarters;
    floats y = (floats)((words)choose((turn & 1) != 0, cosine(r), sine(r)) ^ (turn & 2) << 30);
    if (max_lane(magnitude(x)) <= exact_up_to) return y;
    for (int i = 0; i < LANES; i++)
        if (fabsf(x[i]) > exact_up_to) y[i] = quarters ? cosf(x[i]) : sinf(x[i]);
    return y;
}

/* Adding 2^13 times the value's power of two rounds away the 13 bits that float16 lacks. */
INLINE floats nearest_half(floats x) {
    floats size = at_most(magnitude(x), splat(65536));
    floats rounder = at_least((floats)((ints)size & 0x7f800000), splat(0x1p-14f)) * 0x1p13f;
    floats rounded = (size + rounder) - rounder;
    rounded = choose(rounded > 65504.0f, splat(INFINITY), rounded);
    return (floats)((ints)rounded | ((ints)x & INT32_MIN));
}

/* Small whole exponents, the usual ones, are products. The rest go to the C library. */
OUTLINE floats raised(floats x, float exponent) {
    floats y = splat(1);
    if (fabsf(exponent) <= 8 && exponent == (float)(int)exponent) {
        if (exponent < 0) x = 1.0f / x;
        for (int i = 0; i < (int)fabsf(exponent); i++) y *= x;
        return y;
    }
    for (int i = 0; i < LANES; i++) y[i] = powf(x[i], exponent);
    return y;
}

INLINE floats unary_value(enum nnk_activation_kind kind, floats x, float exponent) {
    switch (kind) {
    case NNK_RELU: return keep(~(x <= 0.0f), x); /* Not x > 0, which would turn NaN into 0. */
    case NNK_SIGMOID: return sigmoid(x);
    case NNK_TANH: return hyperbolic_tangent(x);
    case NNK_RELU6: return within(x, 0, 6);
    case NNK_LEAKY_RELU: return choose(x < 0.0f, LEAKY_SLOPE * x, x);
    case NNK_ELU: return exponential_linear(x, 1);
    case NNK_SELU: return SELU_SCALE * exponential_linear(x, SELU_ALPHA);
    case NNK_SOFTPLUS: return at_least(x, splat(0)) + log_one_plus(exponential(-magnitude(x)));
    case NNK_HARD_SIGMOID: return hard_gate(x);
    case NNK_HARD_SWISH: return times_gate(x, hard_gate(x));
    case NNK_SWISH: return times_gate(x, sigmoid(x));
    case NNK_MISH: return times_gate(x, mish_gate(x));
    case NNK_GELU: return times_gate(x, normal_below(x, bell_curve(x)));
    case NNK_TANH_GELU: return times_gate(x, sigmoid(gelu_cubic(x)));
    case NNK_SIGMOID_GELU: return times_gate(x, sigmoid(GELU_SIGMOID * x));
    case NNK_NEGATIVE: return -x;
    case NNK_SQRT: return square_root(x);
    case NNK_SIN: return turned_sine(x, 0);
    case NNK_COS: return turned_sine(x, 1);
    case NNK_TAN: return turned_sine(x, 0) / turned_sine(x, 1);
    case NNK_POW: return raised(x, exponent);
    case NNK_ROUND_TO_HALF: return nearest_half(x);
    }
    return x;
}

/* dy f'(x). `v` is the output or the input, whichever this function's derivative reads. */
INLINE floats unary_chain(enum nnk_activation_kind kind, floats v, floats dy, float exponent) {
    floats x = gate_input(v);
    switch (kind) {
    case NNK_RELU: return keep(~(v <= 0.0f), dy);
    case NNK_SIGMOID: return dy * v * (1.0f - v);
    case NNK_TANH: return dy * (1.0f - v) * (1.0f + v);
    case NNK_RELU6: return keep(~((v <= 0.0f) | (v >= 6.0f)), dy);
    case NNK_LEAKY_RELU: return choose(v < 0.0f, LEAKY_SLOPE * dy, dy);
    case NNK_ELU: return choose(v > 0.0f, dy, dy * (v + 1.0f));
    case NNK_SELU: return dy * choose(v > 0.0f, splat(SELU_SCALE), v + SELU_SCALE * SELU_ALPHA);
    case NNK_SOFTPLUS: return -dy * exponential_minus_one(-magnitude(v));
    case NNK_HARD_SIGMOID: return keep(~((v <= 0.0f) | (v >= 1.0f)), dy * (1.0f / 6));
    case NNK_HARD_SWISH:
        return keep(~(v <= -3.0f), choose(v >= 3.0f, dy, dy * (v * (1.0f / 3) + 0.5f)));
    case NNK_SWISH: return dy * gated_slope(x, x);
    case NNK_MISH: return dy * mish_slope(v);
    case NNK_GELU: {
        floats bell = bell_curve(x);
        return dy * (normal_below(x, bell) + 0.39894228f * x * bell);
    }
    case NNK_TANH_GELU:
        return dy * gated_slope(gelu_cubic(x), x * (GELU_LINEAR + 3 * GELU_CUBIC * x * x));
    case NNK_SIGMOID_GELU: return dy * gated_slope(GELU_SIGMOID * x, GELU_SIGMOID * x);
    case NNK_NEGATIVE: return -dy;
    case NNK_SQRT: return 0.5f * dy / v;
    case NNK_SIN: return dy * turned_sine(v, 1);
    case NNK_COS: return -dy * turned_sine(v, 0);
    case NNK_TAN: return dy * (1.0f + v * v);
    case NNK_POW: return exponent == 0 ? 0.0f * dy : dy * exponent * raised(v, exponent - 1);
    case NNK_ROUND_TO_HALF: return dy;
    }
    return dy;
}
