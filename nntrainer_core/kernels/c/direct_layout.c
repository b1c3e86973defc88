/* Sizes are multiplied as doubles until they are known to be small. */
#include "direct_layout.h"

static size_t stage_floats(double wanted) {
    size_t floats = wanted < STAGE_FLOATS ? (size_t)wanted : STAGE_FLOATS;
    return round_up(floats, LINE_FLOATS) + MAX_LANES;
}

/* Where direct convolution measures faster than the products of conv.h and the GEMM. Those do well
 * once a tap has many channels, and they skip padding, which is much of a small image. */
static bool direct_pays(enum nnk_pass pass, const struct nnk_geometry *g, size_t filter_count) {
    if (is_pointwise(g)) return g->channels * filter_count <= 4096;
    bool one_tap = g->y.size == 1 && g->x.size == 1;
    switch (pass) {
    case NNK_FORWARD: return g->channels < 32;
    case NNK_DERIVATIVE: return g->channels < 16 && !one_tap;
    default: return g->channels < 64 || !(one_tap || (g->x.before && g->x.out <= 8));
    }
}

struct direct_layout nnk_direct_layout(enum nnk_pass pass, const struct nnk_geometry *g,
                                       size_t filter_count, size_t threads) {
    const struct direct_layout none = {.copies = 0};
    double depth = (double)g->y.size * g->x.size * g->channels;
    double pixels = (double)g->batch * g->y.out * g->x.out;
    size_t width = round_up(filter_count, MAX_LANES);
    if (!depth || !width || depth > DIRECT_DEPTH || depth * width > DIRECT_FLOATS) return none;
    if (!direct_pays(pass, g, filter_count)) return none;
    double work = pixels * width * (depth + 8) / MULTIPLY_ADDS_PER_FLOAT;
    struct direct_layout layout = {.cutting = cutting_for(work, threads, 0), .copies = 1};

    if (pass == NNK_DERIVATIVE) {
        double row = (double)padded_cells(&g->x) * g->channels;
        layout.filter_floats =
            g->y.size * round_up(g->x.size * g->channels, MAX_LANES) * filter_count;
        if (filter_count > DIRECT_DEPTH || layout.filter_floats > DIRECT_FLOATS) return none;
        if (is_pointwise(g)) return layout;
        layout.stage_floats = stage_floats(row * g->batch * g->y.in);
        return row <= STAGE_FLOATS && g->x.dilation == 1 ? layout : none;
    }

    double pixel = (double)staged_pixel_floats(g->channels);
    size_t fewest = smaller(g->x.out, 18); /* Pixels that make a scene worth staging. */
    if (pixel * cells_spanned(&g->y, 1) * cells_spanned(&g->x, fewest) > STAGE_FLOATS) return none;
    layout.stage_floats = stage_floats(pixel * g->batch * cells_spanned(&g->y, g->y.out) *
                                       cells_spanned(&g->x, g->x.out));
    layout.filter_floats = (size_t)depth * width;
    if (pass == NNK_FORWARD) return layout;
    layout.filter_floats += width; /* The gradient of the bias. */
    layout.cutting = cutting_for(work, threads, layout.filter_floats);
    layout.copies = layout.cutting.pieces;
    layout.dy_floats = smaller(SCENE_DY_FLOATS, SCENE_PIXELS * width);
    return layout.dy_floats / width >= 64 ? layout : none;
}

/* It does not ask whether the pixels are few, since those of a smaller batch may be. */
struct direct_layout nnk_streamed_layout(const struct nnk_geometry *g, size_t filter_count,
                                         size_t threads) {
    double area = (double)g->y.out * g->x.out;
    double filters = (double)g->y.size * g->x.size * g->channels * filter_count;
    if (area > STREAMED_PIXELS || g->channels < 32 || filters < 16384)
        return (struct direct_layout){.copies = 0};
    size_t pixels = area * g->batch < STREAMED_PIXELS ? (size_t)area * g->batch : STREAMED_PIXELS;
    return (struct direct_layout){
        .cutting = {task_count(filters * (pixels + 8) / MULTIPLY_ADDS_PER_FLOAT, threads), 1},
        .copies = 1,
        .filter_floats = smaller(DIRECT_FLOATS, pixels * smaller(filter_count, DIRECT_FLOATS))};
}

static size_t layout_bytes(struct direct_layout layout) {
    return layout.cutting.tasks * direct_task_floats(&layout) * sizeof(float) + LINE_BYTES;
}

size_t nnk_direct_scratch_bytes(enum nnk_pass pass, const struct nnk_geometry *g,
                                size_t filter_count, size_t threads) {
    size_t bytes = layout_bytes(nnk_direct_layout(pass, g, filter_count, threads));
    if (pass != NNK_FORWARD) return bytes;
    return larger(bytes, layout_bytes(nnk_streamed_layout(g, filter_count, threads)));
}
