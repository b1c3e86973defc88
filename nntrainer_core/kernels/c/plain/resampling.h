/* Plain twins: upsampling, flipping and shifting. */

/* How much of an input cell goes into an output cell, along one axis. */
static double upsample_weight(size_t cell, size_t cells, size_t output, size_t factor,
                              int bilinear) {
    if (!bilinear) return output / factor == cell;
    double at = fmin(fmax(((double)output + 0.5) / (double)factor - 0.5, 0), (double)cells - 1);
    return fmax(1 - fabs(at - (double)cell), 0);
}

/* Sums over one image's large pixels for a small one, or over its small pixels for a large one. */
static void upsample_either_way(const struct nnk_upsample *a, bool forward) {
    size_t small = a->height * a->width, large = small * a->down * a->across;
    size_t results = forward ? large : small, terms = forward ? small : large, n = a->channels;
    for (size_t i = 0; i < a->batch * results * n; i++) {
        size_t pixel = i / n % results, image = i / n / results, wide = a->width * a->across;
        double sum = 0;
        for (size_t term = 0; term < terms; term++) {
            size_t in = forward ? term : pixel, out = forward ? pixel : term;
            double weight =
                upsample_weight(in / a->width, a->height, out / wide, a->down, a->bilinear) *
                upsample_weight(in % a->width, a->width, out % wide, a->across, a->bilinear);
            if (weight != 0) sum += weight * a->x[(image * terms + term) * n + i % n];
        }
        a->out[i] = (float)sum;
    }
}

static void upsample_forward(const void *a) { upsample_either_way(a, true); }
static void upsample_derivative(const void *a) { upsample_either_way(a, false); }

static void flip_images(const void *arguments) {
    const struct nnk_augment *a = arguments;
    for (size_t i = 0; i < a->batch * a->channels * a->height * a->width; i++) {
        size_t x = i % a->width, y = i / a->width % a->height, plane = i / a->width / a->height;
        const float *draws = a->pairs + plane / a->channels * 2;
        if (a->vertical && draws[0] >= 0.5f) y = a->height - 1 - y;
        if (a->horizontal && draws[1] >= 0.5f) x = a->width - 1 - x;
        a->out[i] = a->x[(plane * a->height + y) * a->width + x];
    }
}

static size_t reflected_cell(double at, size_t cells) {
    double period = 2 * (double)cells, within = at - period * floor(at / period);
    return (size_t)fmin(within, period - 1 - within);
}

static void translate_images(const void *arguments) {
    const struct nnk_augment *a = arguments;
    for (size_t i = 0; i < a->batch * a->channels * a->height * a->width; i++) {
        size_t plane = i / a->width / a->height;
        const float *shares = a->pairs + plane / a->channels * 2;
        double y = (double)(i / a->width % a->height) + fmod(shares[0], 2) * (double)a->height;
        double x = (double)(i % a->width) + fmod(shares[1], 2) * (double)a->width;
        double sum = isnan(x + y) ? NAN : 0;
        for (int corner = 0; corner < 4 && !isnan(sum); corner++) {
            double row = floor(y) + corner / 2, column = floor(x) + corner % 2;
            size_t from = (plane * a->height + reflected_cell(row, a->height)) * a->width +
                          reflected_cell(column, a->width);
            sum += (1 - fabs(y - row)) * (1 - fabs(x - column)) * a->x[from];
        }
        a->out[i] = (float)sum;
    }
}
