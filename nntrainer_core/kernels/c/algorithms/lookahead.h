/* Fetching what a product needs next, a few lines at a time between its multiply-adds.
 *
 * Arithmetic and memory then work at once. Asking for all the lines together would not do: the
 * processor follows only some twenty misses, and stalls on the next. */

enum { MAX_REGIONS = 6, TURN_LINES = LONG_PANELS ? 4 : 3 };

/* `rows` runs of `bytes`, which start `pitch` bytes apart. */
struct region {
    uintptr_t start;
    size_t rows, bytes, pitch;
};

struct lookahead {
    uintptr_t at, end; /* What is left of the current run. */
    size_t turns, steps, count; /* A turn comes every `steps` steps, which are at least 4. */
    struct region regions[MAX_REGIONS];
};

INLINE void clear_lookahead(struct lookahead *ahead) {
    ahead->at = ahead->end = ahead->turns = ahead->steps = ahead->count = 0;
}

/* The region that is added last is fetched first. */
INLINE void want(struct lookahead *ahead, const float *start, size_t rows, size_t width,
                 size_t pitch) {
    if (rows == 0 || width == 0) return;
    if (width == pitch) width *= rows, rows = 1;
    ahead->regions[ahead->count++] =
        (struct region){(uintptr_t)start, rows, width * sizeof *start, pitch * sizeof *start};
    size_t from_line = (uintptr_t)start % LINE_BYTES / sizeof *start + width;
    ahead->turns += rows * divide_up(from_line, TURN_LINES * LINE_FLOATS);
}

/* Spreads the turns over a tile of `panels` panels, each `depth` steps of the micro-kernel. */
INLINE void pace(struct lookahead *ahead, size_t panels, size_t depth) {
    enum { FEWEST_STEPS = 8 };
    if (ahead->count == 0) return;
    ahead->steps = larger(FEWEST_STEPS, divide_up(depth, divide_up(ahead->turns, panels)));
}

/* One turn. Returns false if nothing was left to fetch. */
INLINE bool look_ahead(struct lookahead *ahead) {
    if (ahead->at >= ahead->end) {
        if (ahead->count == 0) return false;
        struct region *region = &ahead->regions[ahead->count - 1];
        ahead->at = region->start / LINE_BYTES * LINE_BYTES;
        ahead->end = region->start + region->bytes;
        region->start += region->pitch;
        ahead->count -= --region->rows == 0;
    }
    const uintptr_t at = ahead->at, last = ahead->end - 1;
    UNROLL for (size_t i = 0; i < TURN_LINES; i++)
        fetch_early((const void *)smaller(at + i * LINE_BYTES, last));
    ahead->at = at + TURN_LINES * LINE_BYTES;
    return true;
}
