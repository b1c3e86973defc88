/* Which convolutions are direct, and their scratch. Nothing here depends on the instruction set. */
#ifndef NNK_DIRECT_LAYOUT_H
#define NNK_DIRECT_LAYOUT_H

#include "scratch.h"

enum {
    DIRECT_FLOATS = 49152, /* The most filters that each task keeps a copy of: 192 KiB. */
    DIRECT_DEPTH = 774,    /* The longest table of offsets. */
    STAGE_FLOATS = 32768,  /* A padded scene of the images. */
    SCENE_PIXELS = 252,    /* Its pixels of the output, a whole number of tiles. */
    SCENE_DY_FLOATS = 24576,
    STREAMED_PIXELS = 64, /* With more, packing the filters pays. */
};

/* Each task has `copies` of the filters, a stage and pixels of dy, in that order. A gradient has a
 * copy for each piece, and other passes one. There are no tasks if the pass is not direct. */
struct direct_layout {
    struct cutting cutting;
    size_t copies, filter_floats, stage_floats, dy_floats;
};

static inline size_t direct_task_floats(const struct direct_layout *layout) {
    return layout->copies * layout->filter_floats + layout->stage_floats + layout->dy_floats;
}

/* The cells, padding included, that so many neighbouring positions read. */
static inline uint64_t cells_spanned(const struct nnk_slide *s, size_t positions) {
    return (uint64_t)(positions - 1) * s->stride + (uint64_t)(s->size - 1) * s->dilation + 1;
}

static inline bool meets_padding(const struct nnk_slide *s) {
    return s->before || cells_spanned(s, s->out) > s->in;
}

/* Such a convolution is a product of the images, as they lie, and the filters. */
static inline bool is_pointwise(const struct nnk_geometry *g) {
    return g->y.size == 1 && g->x.size == 1 && g->y.stride == 1 && g->x.stride == 1 &&
           !meets_padding(&g->y) && !meets_padding(&g->x);
}

/* Floats from one staged pixel to the next. The gradient reads one line of each pixel in turn, and
 * lines that lie a power of two apart would crowd into a few sets of the cache. */
static inline size_t staged_pixel_floats(size_t channels) {
    return channels % (4 * LINE_FLOATS) ? channels : channels + LINE_FLOATS;
}

/* The cells of a row of dx, with the padding that windows reach. */
static inline uint64_t padded_cells(const struct nnk_slide *s) {
    uint64_t spanned = cells_spanned(s, s->out), real = (uint64_t)s->before + s->in;
    return spanned > real ? spanned : real;
}

struct direct_layout nnk_direct_layout(enum nnk_pass pass, const struct nnk_geometry *g,
                                       size_t filter_count, size_t threads);

/* For a streamed forward pass, whose `filter_floats` are each task's result. */
struct direct_layout nnk_streamed_layout(const struct nnk_geometry *g, size_t filter_count,
                                         size_t threads);

#endif
