/* The plain twin of algorithms/extent.h. */

static void extent(const void *arguments) {
    const struct nnk_extent *a = arguments;
    double most = 0, squares = 0;
    for (size_t i = 0; i < a->count; i++) {
        double v = a->divisor ? (double)a->x[i] / a->divisor[i] : a->x[i];
        if (isnan(v)) v = INFINITY;
        most = fmax(most, fabs(v));
        squares += v * v;
    }
    *a->out = (float)(a->largest ? most : sqrt(squares / (double)larger(a->count, 1)));
}
