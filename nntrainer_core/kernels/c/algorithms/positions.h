/* Sinusoidal position codes. Each row's are the row before's, turned by a fixed angle, which costs
 * four products where a sine and a cosine would cost a hundred. Doubles keep that from drifting. */

enum { POSITION_PAIRS = 128 };

static void add_position_rows(const void *arguments, size_t begin, size_t end) {
    const struct nnk_positions a = *(const struct nnk_positions *)arguments;
    for (size_t first = 0; first < a.width; first += 2 * POSITION_PAIRS) {
        size_t count = smaller(2 * POSITION_PAIRS, a.width - first), pairs = divide_up(count, 2);
        struct { double sine, cosine; } now[POSITION_PAIRS], turn[POSITION_PAIRS];
        float codes[2 * POSITION_PAIRS];
        for (size_t i = 0; i < pairs; i++) {
            double angle = pow(10000, -(double)(first + 2 * i) / (double)a.width);
            turn[i].sine = sin(angle), turn[i].cosine = cos(angle);
            now[i].sine = sin(angle * (double)begin), now[i].cosine = cos(angle * (double)begin);
        }
        for (size_t row = begin; row < end; row++) {
            for (size_t i = 0; i < pairs; i++) {
                double s = now[i].sine, c = now[i].cosine;
                codes[2 * i] = (float)s, codes[2 * i + 1] = (float)c;
                now[i].sine = s * turn[i].cosine + c * turn[i].sine;
                now[i].cosine = c * turn[i].cosine - s * turn[i].sine;
            }
            for (size_t sample = 0; sample < a.samples; sample++) {
                size_t at = (sample * a.rows + row) * a.width + first;
                for (size_t j = 0; j < count; j += LANES) {
                    floats x = load_up_to(a.x + at + j, count - j);
                    store_up_to(a.out + at + j, x + load_up_to(codes + j, count - j), count - j);
                }
            }
        }
    }
}

static void add_positions(const void *arguments) {
    const struct nnk_positions *a = arguments;
    if (a->samples && a->width)
        nnk_parallel_for(add_position_rows, a, a->rows, (a->samples + 8) * a->width, a->threads);
}
