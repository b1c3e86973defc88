/* Direct convolution and its gradient, for filters that are small enough to stay in the cache.
 *
 * A task goes through its pixels a scene at a time. The cells that a scene reads are copied to the
 * stage with their padding, so that every window is alike. Without padding they are read in place.
 *
 *            rows     steps    B
 * forward    pixels   taps     the filters
 * gradient   taps     pixels   the scene of dy */

struct direct {
    const struct nnk_conv *a;
    struct direct_layout layout;
};

static float *direct_scratch(const struct direct *d, size_t task) {
    return (float *)line_aligned(d->a->scratch) + task * direct_task_floats(&d->layout);
}

/* A task's view of the images, whether staged or in place. Steps are in floats. */
struct staging {
    const struct nnk_conv *a;
    float *stage; /* NULL in place. */
    size_t most_columns, most_rows, most_images; /* Of the output, in one scene. */
    size_t pixel_step, row_step, image_step;
    size_t tap_count, taps[DIRECT_DEPTH];
    /* The current scene. */
    const float *x;
    size_t pixel_count, pixels[SCENE_PIXELS];
    struct upcoming next;
};

/* The size of the fewest equal parts of an axis that have at most `most` positions and `cells`. */
static size_t positions_within(const struct nnk_slide *s, size_t most, size_t cells) {
    size_t fitting = (cells - (size_t)cells_spanned(s, 1)) / s->stride + 1;
    return divide_up(s->out, divide_up(s->out, smaller(most, fitting)));
}

/* A scene is part of a row, or whole rows of one image, or whole images, so its output is dense. */
static void begin_staging(struct staging *s, const struct nnk_conv *a, float *stage,
                          size_t most_pixels, bool spread) {
    const struct nnk_geometry *g = &a->shape;
    s->a = a;
    s->pixel_step = spread ? staged_pixel_floats(g->channels) : g->channels;
    bool staged = meets_padding(&g->y) || meets_padding(&g->x) || s->pixel_step != g->channels;
    size_t cells = staged ? STAGE_FLOATS / s->pixel_step : SIZE_MAX;
    s->stage = staged ? stage : NULL;
    s->most_columns = positions_within(&g->x, most_pixels, cells / (size_t)cells_spanned(&g->y, 1));
    size_t width = staged ? (size_t)cells_spanned(&g->x, s->most_columns) : g->x.in;
    s->most_rows = s->most_images = 1;
    if (s->most_columns == g->x.out)
        s->most_rows = positions_within(&g->y, most_pixels / g->x.out, cells / width);
    size_t height = staged ? (size_t)cells_spanned(&g->y, s->most_rows) : g->y.in;
    if (s->most_columns == g->x.out && s->most_rows == g->y.out)
        s->most_images = smaller(most_pixels / g->x.out / g->y.out, cells / width / height);
    s->row_step = width * s->pixel_step;
    s->image_step = height * s->row_step;

    s->tap_count = s->pixel_count = 0;
    for (size_t y = 0; y < g->y.size; y++)
        for (size_t x = 0; x < g->x.size; x++)
            for (size_t c = 0; c < g->channels; c++)
                s->taps[s->tap_count++] =
                    y * g->y.dilation * s->row_step + x * g->x.dilation * s->pixel_step + c;
}

/* Stages `count` cells of a row, from cell `first` of the padded row. NULL is a row of padding. */
static void stage_row(const struct staging *s, const float *row, size_t first, size_t count,
                      float *to) {
    const struct nnk_slide *x = &s->a->shape.x;
    size_t channels = s->a->shape.channels, step = s->pixel_step, last = first + count;
    size_t begin = row ? smaller(larger(first, x->before), last) : last;
    size_t end = larger(begin, smaller(last, x->before + x->in));
    memset(to, 0, (begin - first) * step * sizeof *to);
    memset(to + (end - first) * step, 0, (last - end) * step * sizeof *to);
    if (begin == end) return;
    const float *from = row + (begin - x->before) * channels;
    to += (begin - first) * step;
    if (step == channels)
        memcpy(to, from, (end - begin) * channels * sizeof *to);
    else
        for (size_t cell = begin; cell < end; cell++, from += channels, to += step)
            for (size_t c = 0; c < channels; c += LANES) store(to + c, load(from + c));
}

static void list_pixels(struct staging *s, size_t images, size_t rows, size_t columns) {
    size_t count = 0, across = s->a->shape.x.stride * s->pixel_step;
    size_t down = s->a->shape.y.stride * s->row_step;
    /* Scenes with as many pixels have the same shape, and most scenes do. */
    if (images * rows * columns == s->pixel_count) return;
    for (size_t i = 0; i < images; i++)
        for (size_t j = 0; j < rows; j++)
            for (size_t k = 0, at = i * s->image_step + j * down; k < columns; k++, at += across)
                s->pixels[count++] = at;
    s->pixel_count = count;
}

/* Makes current the largest scene that starts at the first of the `wanted` pixels. */
static void stage_scene(struct staging *s, struct range wanted) {
    const struct nnk_geometry *g = &s->a->shape;
    size_t left = wanted.end - wanted.begin, area = g->y.out * g->x.out;
    size_t image = wanted.begin / area, y = wanted.begin % area / g->x.out;
    size_t x = wanted.begin % g->x.out, rows = 1, images = 1;
    size_t columns = smaller(smaller(s->most_columns, g->x.out - x), left);
    if (columns == g->x.out) rows = smaller(smaller(s->most_rows, g->y.out - y), left / columns);
    if (columns * rows == area) images = smaller(s->most_images, left / area);
    list_pixels(s, images, rows, columns);

    size_t row_floats = g->x.in * g->channels, top = y * g->y.stride;
    size_t height = (size_t)cells_spanned(&g->y, rows);
    size_t below = smaller(g->y.in, larger(top + height, g->y.before) - g->y.before);
    size_t read = ((image + images - 1) * g->y.in + below) * row_floats;
    size_t unread = columns == g->x.out ? g->batch * g->y.in * row_floats - read : 0;
    s->next = (struct upcoming){s->a->x + read,
                                 smaller(unread, images * rows * g->y.stride * row_floats)};
    if (!s->stage) {
        s->x = s->a->x + image * s->image_step + top * s->row_step +
               x * g->x.stride * s->pixel_step;
        return;
    }
    s->x = s->stage;
    for (size_t i = 0; i < images; i++) {
        for (size_t j = 0; j < height; j++) {
            size_t cell = top + j - g->y.before; /* It wraps around above the image. */
            const float *row =
                cell < g->y.in ? s->a->x + ((image + i) * g->y.in + cell) * row_floats : NULL;
            stage_row(s, row, x * g->x.stride, (size_t)cells_spanned(&g->x, columns),
                      s->stage + i * s->image_step + j * s->row_step);
        }
    }
}

static size_t output_pixels(const struct nnk_geometry *g) { return g->batch * g->y.out * g->x.out; }

static size_t filter_rows(const struct nnk_geometry *g) {
    return g->y.size * g->x.size * g->channels;
}

/* What probably comes after the scene that begins at pixel `first`, in out or dy. */
static struct upcoming next_pixels(const struct staging *s, const float *array, size_t first) {
    size_t next = first + s->pixel_count, n = s->a->filter_count;
    size_t count = smaller(s->pixel_count, output_pixels(&s->a->shape) - next);
    return (struct upcoming){array + next * n, count * n};
}

static void convolve_pieces(const struct nnk_conv *a, const float *filters, float *stage,
                            struct pieces *mine) {
    size_t n = a->filter_count;
    struct staging s;
    begin_staging(&s, a, stage, SCENE_PIXELS, false);
    while (nnk_next_piece(mine)) {
        for (struct range left = mine->items; size_of(left); left.begin += s.pixel_count) {
            stage_scene(&s, left);
            multiply_tabled(&(struct tabled){
                .a = s.x, .rows = s.pixels, .steps = s.taps,
                .row_count = s.pixel_count, .depth = s.tap_count, .width = n,
                .b = filters, .result = a->out + left.begin * n, .forward = a,
                .ahead = {s.next, next_pixels(&s, a->out, left.begin)}});
        }
    }
}

static void direct_forward_task(const void *context, struct pieces *mine) {
    const struct direct *d = context;
    const struct nnk_conv *a = d->a;
    float *filters = direct_scratch(d, mine->task);
    pack_direct(a->filters, filter_rows(&a->shape), a->filter_count, filters, NULL);
    convolve_pieces(a, filters, filters + d->layout.filter_floats, mine);
}

/* A row for each of the filters', and one for the bias. */
static float *direct_sums(const struct direct *d, size_t piece) {
    size_t copies = d->layout.copies;
    return direct_scratch(d, piece / copies) + piece % copies * d->layout.filter_floats;
}

static void direct_gradient_task(const void *context, struct pieces *mine) {
    const struct direct *d = context;
    const struct nnk_conv *a = d->a;
    float *dy = direct_scratch(d, mine->task + 1) - d->layout.dy_floats;
    size_t n = a->filter_count, pitch = round_up(n, MAX_LANES), places[DIRECT_DEPTH];
    struct staging s;
    begin_staging(&s, a, dy - d->layout.stage_floats, d->layout.dy_floats / pitch, true);
    for (size_t i = 0; i < s.tap_count; i++) places[i] = i * pitch;
    while (nnk_next_piece(mine)) {
        float *sums = direct_sums(d, mine->number);
        float *bias_sums = a->dbias ? sums + s.tap_count * pitch : NULL;
        memset(sums, 0, d->layout.filter_floats * sizeof *sums);
        for (struct range left = mine->items; size_of(left); left.begin += s.pixel_count) {
            stage_scene(&s, left);
            pack_direct(a->dy + left.begin * n, s.pixel_count, n, dy, bias_sums);
            multiply_tabled(&(struct tabled){
                .a = s.x, .rows = s.taps, .steps = s.pixels, .places = places,
                .row_count = s.tap_count, .depth = s.pixel_count, .width = n,
                .b = dy, .result = sums, .ahead = {s.next, next_pixels(&s, a->dy, left.begin)}});
        }
    }
}

static void sum_direct_gradients(const void *context, size_t begin, size_t end) {
    const struct direct d = *(const struct direct *)context;
    size_t n = d.a->filter_count, pitch = round_up(n, MAX_LANES);
    size_t bias_row = d.layout.filter_floats / pitch - 1;
    size_t pieces = piece_count(d.layout.cutting);
    const float *sums[NNK_MAX_THREADS * MOST_PIECES];
    for (size_t piece = 0; piece < pieces; piece++) sums[piece] = direct_sums(&d, piece);
    for (size_t row = begin; row < end; row++) {
        float *to = row == bias_row ? d.a->dbias : d.a->out + row * n;
        for (size_t f = 0; to && f < n; f += LANES) {
            floats sum = splat(0);
            for (size_t piece = 0; piece < pieces; piece++)
                sum += load(sums[piece] + row * pitch + f);
            store_up_to(to + f, sum, n - f);
        }
    }
}

/* These return false, having done nothing, if the convolution is not theirs. */

static bool run_direct(nnk_piece_task task, const struct direct *d, size_t items) {
    nnk_parallel_pieces(task, d, items, 1, d->layout.cutting);
    return d->layout.cutting.tasks;
}

static bool direct_forward(const struct nnk_conv *a) {
    struct direct d = {a, nnk_direct_layout(NNK_FORWARD, &a->shape, a->filter_count, a->threads)};
    return run_direct(direct_forward_task, &d, output_pixels(&a->shape));
}

static bool direct_gradient(const struct nnk_conv *a) {
    struct direct d = {a, nnk_direct_layout(NNK_GRADIENT, &a->shape, a->filter_count, a->threads)};
    if (!run_direct(direct_gradient_task, &d, output_pixels(&a->shape))) return false;
    size_t pitch = round_up(a->filter_count, MAX_LANES);
    nnk_parallel_for(sum_direct_gradients, &d, d.layout.filter_floats / pitch,
                     piece_count(d.layout.cutting) * pitch, a->threads);
    return true;
}
