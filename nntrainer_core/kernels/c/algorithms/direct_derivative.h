/* The derivative of a direct convolution: each pixel of dy is spread over its window.
 *
 * dx[pixel + tap, c] += sum over f of dy[pixel, f] filters[tap, c, f]
 *
 * A row of the window is one run of dx, so vectors are full however few the channels, and no work
 * goes into the gaps of a stride. A piece is whole rows of dx, which are summed on the stage. */

enum { STAGE_ROWS = 64 };

/* Packs the transposes of the filter's rows, `pitch` floats apart. */
static void pack_filter_rows(const struct nnk_conv *a, float *packed, size_t pitch) {
    size_t n = a->filter_count, run = a->shape.x.size * a->shape.channels;
    for (size_t tap = 0; tap < a->shape.y.size; tap++) {
        for (size_t column = 0, panel; column < run; column += panel) {
            panel = direct_panel_width(run - column);
            float *to = packed + tap * pitch + column * n;
            if (run - column < panel) memset(to, 0, panel * n * sizeof *to);
            transpose_piece(a->filters + (tap * run + column) * n, n, to, panel,
                            smaller(panel, run - column), n);
        }
    }
}

/* Adds what one row of the filter gives to some rows of dx, which count through the batch. */
static void spread_filter_row(const struct nnk_conv *a, struct tabled t, size_t tap,
                              struct range rows, size_t row_step) {
    const struct nnk_geometry *g = &a->shape;
    size_t sources[STAGE_ROWS], targets[STAGE_ROWS], count = 0;
    for (size_t image = rows.begin / g->y.in; image * g->y.in < rows.end; image++) {
        /* Cells count from the top of the image's padding. */
        size_t top = image * g->y.in, reach = tap * g->y.dilation;
        size_t begin = larger(rows.begin, top) - top + g->y.before;
        size_t end = smaller(rows.end - top, g->y.in) + g->y.before;
        size_t y = begin > reach ? divide_up(begin - reach, g->y.stride) : 0;
        for (; y < g->y.out && y * g->y.stride + reach < end; y++) {
            sources[count] = (image * g->y.out + y) * g->x.out * a->filter_count;
            size_t row = top + y * g->y.stride + reach - g->y.before;
            targets[count++] = (row - rows.begin) * row_step;
        }
    }
    /* Down the columns: a load that overlaps part of a recent store has to wait for it. */
    size_t pixels[SCENE_PIXELS], places[SCENE_PIXELS];
    t.rows = pixels;
    t.places = places;
    for (size_t x = 0; x < g->x.out; x++) {
        for (size_t i = 0; i < count; i++) {
            pixels[t.row_count] = sources[i] + x * a->filter_count;
            places[t.row_count++] = targets[i] + x * g->x.stride * g->channels;
            if (t.row_count < SCENE_PIXELS) continue;
            multiply_tabled(&t);
            t.row_count = 0;
        }
    }
    if (t.row_count) multiply_tabled(&t);
}

static void direct_derivative_task(const void *context, struct pieces *mine) {
    const struct direct *d = context;
    const struct nnk_conv *a = d->a;
    const struct nnk_geometry *g = &a->shape;
    float *filters = direct_scratch(d, mine->task), *stage = filters + d->layout.filter_floats;
    size_t pitch = d->layout.filter_floats / g->y.size, steps[DIRECT_DEPTH];
    size_t row_step = (size_t)padded_cells(&g->x) * g->channels, row_floats = g->x.in * g->channels;
    pack_filter_rows(a, filters, pitch);
    for (size_t f = 0; f < a->filter_count; f++) steps[f] = f;
    struct tabled t = {.a = a->dy, .steps = steps, .depth = a->filter_count,
                       .width = g->x.size * g->channels, .result = stage};

    size_t most = smaller(STAGE_ROWS, STAGE_FLOATS / row_step);
    while (nnk_next_piece(mine)) {
        for (size_t first = mine->items.begin; first < mine->items.end; first += most) {
            struct range rows = range_from(mine->items, first, most);
            memset(stage, 0, (size_of(rows) * row_step + LANES) * sizeof *stage);
            for (size_t tap = 0; tap < g->y.size; tap++) {
                t.b = filters + tap * pitch;
                spread_filter_row(a, t, tap, rows, row_step);
            }
            for (size_t row = rows.begin; row < rows.end; row++)
                memcpy(a->out + row * row_floats,
                       stage + (row - rows.begin) * row_step + g->x.before * g->channels,
                       row_floats * sizeof *stage);
        }
    }
}

/* It is the forward pass on dy, with the filters transposed. */
static void pointwise_derivative_task(const void *context, struct pieces *mine) {
    const struct direct *d = context;
    const struct nnk_conv *a = d->a;
    struct nnk_conv back = {.filter_count = a->shape.channels, .shape = a->shape, .x = a->dy,
                            .out = a->out};
    back.shape.channels = a->filter_count;
    pack_filter_rows(a, direct_scratch(d, mine->task), 0);
    convolve_pieces(&back, direct_scratch(d, mine->task), NULL, mine);
}

static bool direct_derivative(const struct nnk_conv *a) {
    const struct nnk_geometry *g = &a->shape;
    struct direct d = {a, nnk_direct_layout(NNK_DERIVATIVE, g, a->filter_count, a->threads)};
    if (is_pointwise(g)) return run_direct(pointwise_derivative_task, &d, output_pixels(g));
    return run_direct(direct_derivative_task, &d, g->batch * g->y.in);
}
