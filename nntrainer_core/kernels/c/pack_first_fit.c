/* Each buffer in turn takes the lowest gap between those that it meets in time. One that would pass
 * the limit moves to a random earlier turn, and the placing goes on from there. So the buffers that
 * are hard to place drift to the front, which suits the very unequal sizes of a model's tensors. */
#include <string.h>

#include "packing.h"

struct box {
    int64_t bottom, top, start, end;
    size_t turn;
};

size_t nnk_pack_first_fit_scratch_bytes(size_t count) { return count * sizeof(struct box); }

enum nnk_packed nnk_pack_first_fit(struct nnk_packing *p) {
    struct box *boxes = p->scratch; /* one for each turn so far, sorted by bottom */
    for (size_t turn = 0; turn < p->count;) {
        if (p->work <= 0) return NNK_OUT_OF_WORK;
        int64_t b = p->order[turn], size = p->sizes[b], start = p->starts[b], end = p->ends[b];
        int64_t bottom = 0;
        size_t at = 0;
        for (; at < turn && boxes[at].bottom < bottom + size; at++) {
            int64_t top = ((boxes[at].start < end) & (boxes[at].end > start)) ? boxes[at].top : 0;
            bottom = top > bottom ? top : bottom;
        }
        p->work -= (int64_t)(at + turn / 4 + 10);
        if (bottom + size <= p->limit) {
            while (at && boxes[at - 1].bottom > bottom) at--;
            memmove(boxes + at + 1, boxes + at, (turn - at) * sizeof *boxes);
            boxes[at] = (struct box){bottom, bottom + size, start, end, turn++};
            p->offsets[b] = bottom;
            continue;
        }
        size_t earlier = (size_t)(next_uniform(&p->seed) * (double)turn), kept = 0;
        memmove(p->order + earlier + 1, p->order + earlier, (turn - earlier) * sizeof *p->order);
        p->order[earlier] = b;
        for (size_t i = 0; i < turn; i++)
            if (boxes[i].turn < earlier) boxes[kept++] = boxes[i];
        turn = earlier;
    }
    return NNK_PACKED;
}
