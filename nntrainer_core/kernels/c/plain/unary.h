/* Plain twins: the functions of one value. */

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double soft_plus(double x) { return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x)); }
static double clamped(double x, double high) { return x < 0 ? 0 : x > high ? high : x; }
static double product_or_zero(double x, double gate) { return gate == 0 ? 0 : x * gate; }

static const double ROOT_TWO_OVER_PI = 0.7978845608028654;

static double gelu_angle(double x) { return ROOT_TWO_OVER_PI * x * (1 + 0.044715 * x * x); }

static double half_rounded(double x) {
    if (x == 0 || !isfinite(x)) return x;
    double unit = ldexp(1, ilogb(x) < -14 ? -24 : ilogb(x) - 10), y = nearbyint(x / unit) * unit;
    return fabs(y) > 65504 ? y * INFINITY : y;
}

static double unary_value(enum nnk_activation_kind kind, double x, double exponent) {
    switch (kind) {
    case NNK_RELU: return x <= 0 ? 0 : x;
    case NNK_SIGMOID: return sigmoid(x);
    case NNK_TANH: return tanh(x);
    case NNK_RELU6: return clamped(x, 6);
    case NNK_LEAKY_RELU: return x < 0 ? 0.01 * x : x;
    case NNK_ELU: return x > 0 ? x : expm1(x);
    case NNK_SELU: return 1.05070098 * (x > 0 ? x : 1.67326324 * expm1(x));
    case NNK_SOFTPLUS: return soft_plus(x);
    case NNK_HARD_SIGMOID: return clamped(x / 6 + 0.5, 1);
    case NNK_HARD_SWISH: return product_or_zero(x, clamped(x / 6 + 0.5, 1));
    case NNK_SWISH: return product_or_zero(x, sigmoid(x));
    case NNK_MISH: return product_or_zero(x, tanh(soft_plus(x)));
    case NNK_GELU: return product_or_zero(x, erfc(-x / sqrt(2)) / 2);
    case NNK_TANH_GELU: return product_or_zero(x, (1 + tanh(gelu_angle(x))) / 2);
    case NNK_SIGMOID_GELU: return product_or_zero(x, sigmoid(1.702 * x));
    case NNK_NEGATIVE: return -x;
    case NNK_SQRT: return sqrt(x);
    case NNK_SIN: return sin(x);
    case NNK_COS: return cos(x);
    case NNK_TAN: return tan(x);
    case NNK_POW: return pow(x, exponent);
    case NNK_ROUND_TO_HALF: return half_rounded(x);
    }
    return x;
}

/* f'(x), from v, which is the output or the input. */
static double unary_slope(enum nnk_activation_kind kind, double v, double exponent) {
    switch (kind) {
    case NNK_RELU: return !(v <= 0);
    case NNK_SIGMOID: return v * (1 - v);
    case NNK_TANH: return 1 - v * v;
    case NNK_RELU6: return !(v <= 0 || v >= 6);
    case NNK_LEAKY_RELU: return v < 0 ? 0.01 : 1;
    case NNK_ELU: return v > 0 ? 1 : v + 1;
    case NNK_SELU: return v > 0 ? 1.05070098 : v + 1.05070098 * 1.67326324;
    case NNK_SOFTPLUS: return -expm1(-v);
    case NNK_HARD_SIGMOID: return v <= 0 || v >= 1 ? 0 : 1.0 / 6;
    case NNK_HARD_SWISH: return v <= -3 ? 0 : v >= 3 ? 1 : v / 3 + 0.5;
    case NNK_SWISH: return sigmoid(v) + product_or_zero(v, sigmoid(v) * sigmoid(-v));
    case NNK_MISH: {
        double t = tanh(soft_plus(v));
        return t + product_or_zero(v, (1 - t * t) * sigmoid(v));
    }
    case NNK_GELU:
        return (erfc(-v / sqrt(2)) + product_or_zero(v, ROOT_TWO_OVER_PI * exp(-v * v / 2))) / 2;
    case NNK_TANH_GELU: {
        double t = tanh(gelu_angle(v)), rate = ROOT_TWO_OVER_PI * (1 + 3 * 0.044715 * v * v);
        return (1 + t + product_or_zero(v * rate, 1 - t * t)) / 2;
    }
    case NNK_SIGMOID_GELU: return unary_slope(NNK_SWISH, 1.702 * v, exponent);
    case NNK_NEGATIVE: return -1;
    case NNK_SQRT: return 0.5 / v;
    case NNK_SIN: return cos(v);
    case NNK_COS: return -sin(v);
    case NNK_TAN: return 1 + v * v;
    case NNK_POW: return exponent == 0 ? 0 : exponent * pow(v, exponent - 1);
    case NNK_ROUND_TO_HALF: return 1;
    }
    return 1;
}

static void activation_forward(const void *arguments) {
    const struct nnk_activation *a = arguments;
    for (size_t i = 0; i < a->count; i++)
        a->out[i] = (float)unary_value(a->kind, a->x[i], a->exponent);
}

static void activation_derivative(const void *arguments) {
    const struct nnk_activation *a = arguments;
    for (size_t i = 0; i < a->count; i++)
        a->out[i] = (float)(a->dy[i] * unary_slope(a->kind, a->x[i], a->exponent));
}

static void clamp_forward(const void *arguments) {
    const struct nnk_clamp *c = arguments;
    for (size_t i = 0; i < c->count; i++)
        c->out[i] = c->x[i] < c->low ? c->low : c->x[i] > c->high ? c->high : c->x[i];
}

static void clamp_derivative(const void *arguments) {
    const struct nnk_clamp *c = arguments;
    for (size_t i = 0; i < c->count; i++)
        c->out[i] = c->x[i] <= c->low || c->x[i] >= c->high ? 0 : c->dy[i];
}
