/* Sizes are multiplied as doubles until they are known to be small. */
#include "direct_layout.h"

static size_t stage_floats(double wanted) {
    size_t floats = wanted < STAGE_FLOATS ? (size_t)wanted : STAGE_FLOATS;
    return round_up(floats, LINE_FLOATS) + MAX_LANES;
}

struct direct_layout nnk_direct_layout(enum nnk_pass pass, const struct nnk_geometry *g,
                                       size_t filter_count, size_t threads) {
    const struct direct_layout none = {0};
    double depth = (double)g->y.size * g->x.size * g->channels;
    double pixels = (double)g->batch * g->y.out * g->x.out;
    size_t width = round_up(filter_count, MAX_LANES);
    if (!depth || !width || depth > DIRECT_DEPTH || depth * width > DIRECT_FLOATS) return none;
    struct direct_layout layout = {
        .tasks = task_count(pixels * width * (depth + 8) / MULTIPLY_ADDS_PER_FLOAT, threads)};

    if (pass == NNK_DERIVATIVE) {
        double row = (double)padded_cells(&g->x) * g->channels;
        layout.filter_floats =
            g->y.size * round_up(g->x.size * g->channels, MAX_LANES) * filter_count;
        layout.stage_floats = stage_floats(row * g->batch * g->y.in);
        bool fits = row <= STAGE_FLOATS && filter_count <= DIRECT_DEPTH &&
                    layout.filter_floats <= DIRECT_FLOATS;
        /* Windows of one cell do not overlap, so there is nothing to gain by summing them. */
        return fits && g->x.dilation == 1 && depth > g->channels ? layout : none;
    }

    double pixel = (double)staged_pixel_floats(g->channels);
    if (pixel * cells_spanned(&g->y, 1) * cells_spanned(&g->x, smaller(g->x.out, 18)) > STAGE_FLOATS)
        return none;
    layout.stage_floats = stage_floats(pixel * g->batch * cells_spanned(&g->y, g->y.out) *
                                       cells_spanned(&g->x, g->x.out));
    layout.filter_floats = (size_t)depth * width;
    if (pass == NNK_FORWARD) return layout;
    layout.filter_floats += width; /* The gradient of the bias. */
    layout.dy_floats = smaller(PIECE_DY_FLOATS, PIECE_PIXELS * width);
    return layout.dy_floats / width >= 64 ? layout : none;
}

/* It does not ask whether the pixels are few, since those of a smaller batch may be. */
struct direct_layout nnk_streamed_layout(const struct nnk_geometry *g, size_t filter_count,
                                         size_t threads) {
    double area = (double)g->y.out * g->x.out;
    double filters = (double)g->y.size * g->x.size * g->channels * filter_count;
    if (area > STREAMED_PIXELS || g->channels < 32 || filters < 16384)
        return (struct direct_layout){0};
    size_t pixels = area * g->batch < STREAMED_PIXELS ? (size_t)area * g->batch : STREAMED_PIXELS;
    return (struct direct_layout){
        .tasks = task_count(filters * (pixels + 8) / MULTIPLY_ADDS_PER_FLOAT, threads),
        .filter_floats = smaller(DIRECT_FLOATS, pixels * smaller(filter_count, DIRECT_FLOATS))};
}

static size_t layout_bytes(struct direct_layout layout) {
    return layout.tasks * direct_task_floats(&layout) * sizeof(float) + LINE_BYTES;
}

size_t nnk_direct_scratch_bytes(enum nnk_pass pass, const struct nnk_geometry *g,
                                size_t filter_count, size_t threads) {
    size_t bytes = layout_bytes(nnk_direct_layout(pass, g, filter_count, threads));
    if (pass != NNK_FORWARD) return bytes;
    return larger(bytes, layout_bytes(nnk_streamed_layout(g, filter_count, threads)));
}
