/* Elementary functions, each within a few units in the last place. NaN gives NaN.
 *
 * The polynomials are Taylor series, cut where the next term is under a tenth of a unit. */

/* ln 2 in two parts. The first has 9 bits, so its product with an exponent is exact. */
static const float LN2_HEAD = 355.0f / 512, LN2_TAIL = (float)(0.6931471805599453 - 355.0 / 512);

/* Coefficients run from the highest power down. */
INLINE floats polynomial(floats x, const float *coefficients, size_t count) {
    floats sum = splat(coefficients[0]);
    UNROLL for (size_t i = 1; i < count; i++) sum = multiply_add(sum, x, splat(coefficients[i]));
    return sum;
}

/* e^x = power (1 + excess), where power is a power of two, or 0 if that would be denormal. */
struct exponential {
    floats power, excess;
};

INLINE struct exponential split_exponential(floats x) {
    static const float series[] = {1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f};
    /* Adding 1.5 * 2^23 rounds to a whole number, and leaves that number in the low bits. */
    const floats rounder = splat(0x1.8p23f);
    x = at_least(x, splat(-88));
    floats shifted = multiply_add(x, splat(1.44269504f), rounder);
    floats n = shifted - rounder;
    floats r = multiply_add(n, splat(-LN2_TAIL), multiply_add(n, splat(-LN2_HEAD), x));
    return (struct exponential){(floats)(((words)shifted + 127) << 23),
                                multiply_add(r * r, polynomial(r, series, 6), r)};
}

/* e^x for x <= 88. Callers arrange for x <= 0, which is what keeps them from overflowing. */
INLINE floats exponential(floats x) {
    struct exponential e = split_exponential(x);
    return e.power * (e.excess + 1.0f);
}

/* e^x - 1 for x <= 88, accurate near 0. */
INLINE floats exponential_minus_one(floats x) {
    struct exponential e = split_exponential(x);
    return multiply_add(e.power, e.excess, e.power - 1.0f);
}

/* ln(1 + x) for -1/2 <= x <= 1, as 2 artanh(s) with s = x / (2 + x). */
INLINE floats log_one_plus(floats x) {
    static const float series[] = {2.0f / 15, 2.0f / 13, 2.0f / 11, 2.0f / 9,
                                   2.0f / 7,  2.0f / 5,  2.0f / 3};
    floats s = x / (x + 2.0f), square = s * s;
    /* 2 s = x - s x, which leaves the rounding of s only in the smaller term. */
    return multiply_add(s, multiply_add(square, polynomial(square, series, 7), -x), x);
}

/* ln x for x that is positive, normal and finite (so this one does not take NaN). Other lanes give
 * nonsense for the caller to mask, so the subtraction is unsigned: it must not overflow. */
INLINE floats logarithm(floats x) {
    ints exponent = (ints)((words)x - (words)splat(0.70710678f)) >> 23;
    floats mantissa = (floats)((words)x - ((words)exponent << 23)), n = to_floats(exponent);
    floats small = multiply_add(n, splat(LN2_TAIL), log_one_plus(mantissa - 1.0f));
    return multiply_add(n, splat(LN2_HEAD), small);
}

INLINE floats sigmoid(floats x) {
    floats e = exponential(-magnitude(x));
    return choose(x > 0.0f, splat(1), e) / (e + 1.0f);
}

INLINE floats hyperbolic_tangent(floats x) {
    floats e = exponential_minus_one(-2.0f * magnitude(x));
    return (floats)((ints)magnitude(e / (e + 2.0f)) | ((ints)x & INT32_MIN));
}

/* These two are for |x| <= pi/2, and their error is absolute. */
INLINE floats sine(floats x) {
    static const float series[] = {1.0f / 6227020800, -1.0f / 39916800, 1.0f / 362880,
                                   -1.0f / 5040,      1.0f / 120,       -1.0f / 6, 1};
    return x * polynomial(x * x, series, 7);
}

INLINE floats cosine(floats x) {
    static const float series[] = {1.0f / 479001600, -1.0f / 3628800, 1.0f / 40320, -1.0f / 720,
                                   1.0f / 24,        -0.5f,           1};
    return polynomial(x * x, series, 7);
}
