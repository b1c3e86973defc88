/* An exhaustive search that fills the arena from the bottom, for problems with no room to spare.
 *
 * Time is cut into sections, and the skyline is the level up to which each is filled. A valley is a
 * run of sections at one level, with higher ones on both sides. A move picks a section of a valley,
 * and either lays a buffer across it or closes it, which says that none lies there at that level.
 * A valley that can take nothing rises to its lower wall. Every layout whose buffers rest on each
 * other can be reached that way.
 *
 * A dead end is blamed on a span of sections, and the search jumps back to the last move that
 * touched them. It restarts often, and turns first to the sections that have failed the most
 * (Boussemart et al., 2004).
 *
 * Levels and sizes are doubled, so that an odd level can stand for a closed section. */
#include <float.h>
#include <stdbool.h>

#include "packing.h"

#define WALL INT64_MAX
enum { UNPLACED = -1, NONE = -1, MOVES_A_BUFFER = 8, FAILURES_A_RUN = 100, LONGEST_RUN = 16 };

struct span {
    int64_t start, end;
};

/* Sections lie at -1 and at `count` too, and stay empty. */
struct section {
    int64_t level;
    int64_t waiting;  /* the total size of the unplaced buffers that are live here */
    int64_t crossing; /* how many of them are live in the section before, too */
    int64_t first;    /* the first buffer that starts here or later */
    int64_t witness;  /* one that was last seen able to lie low enough for the rest to fit */
    int64_t arrivals; /* in `choose`: the candidates that start here, less those that end */
    double weight;
};

struct move {
    struct span valley, changed, blame;
    int64_t level, section, buffer;
    double appeal; /* of the buffer tried last. They are tried in falling order */
    bool exhausted;
};

struct search {
    struct nnk_packing *p;
    struct section *at;
    double *priority;
    int64_t sections, limit;
    double snugness; /* how much it counts that a buffer meets the valley's walls */
    bool by_slack;
};

static size_t most_moves(size_t count) { return MOVES_A_BUFFER * count + 256; }

size_t nnk_pack_skyline_scratch_bytes(size_t count) {
    return (count + 2) * sizeof(struct section) + count * sizeof(double) +
           (most_moves(count) + 1) * sizeof(struct move);
}

static int64_t size_of(const struct search *s, int64_t b) { return 2 * s->p->sizes[b]; }

/* Where no unplaced buffer crosses, the two sides have nothing more to do with each other. */
static int64_t left_wall(const struct search *s, struct span valley) {
    return s->at[valley.start].crossing ? s->at[valley.start - 1].level : WALL;
}

static int64_t right_wall(const struct search *s, struct span valley) {
    return s->at[valley.end].crossing ? s->at[valley.end].level : WALL;
}

/* For a buffer that starts in the valley. Equal buffers are placed in their order. */
static bool is_candidate(const struct nnk_packing *p, int64_t b, struct span valley) {
    if (p->offsets[b] != UNPLACED || p->ends[b] > valley.end) return false;
    return !(b && p->offsets[b - 1] == UNPLACED && p->starts[b - 1] == p->starts[b] &&
             p->ends[b - 1] == p->ends[b] && p->sizes[b - 1] == p->sizes[b]);
}

static bool count_candidates(struct search *s, struct span valley) {
    struct section *at = s->at;
    bool any = false;
    for (int64_t i = valley.start; i <= valley.end; i++) at[i].arrivals = 0;
    for (int64_t b = at[valley.start].first; b < at[valley.end].first; b++) {
        if (!is_candidate(s->p, b, valley)) continue;
        at[s->p->starts[b]].arrivals++;
        at[s->p->ends[b]].arrivals--;
        any = true;
    }
    s->p->work -= at[valley.end].first - at[valley.start].first + valley.end - valley.start;
    return any;
}

/* Sets up the move with the least choice. False if every buffer is placed. */
static bool choose(struct search *s, struct move *move) {
    const struct section *at = s->at;
    double least = DBL_MAX;
    s->p->work -= s->sections;
    for (struct span v = {0, 1}; v.start < s->sections; v = (struct span){v.end, v.end + 1}) {
        int64_t level = at[v.start].level;
        if (!at[v.start].waiting) continue;
        while (at[v.end].crossing && at[v.end].level == level) v.end++;
        if (left_wall(s, v) < level || right_wall(s, v) < level) continue;
        struct move here = {.valley = v, .blame = {v.start - 1, v.end + 1}, .level = level,
                            .section = NONE, .appeal = DBL_MAX};
        if (level % 2 || !count_candidates(s, v)) {
            *move = here;
            return true;
        }
        for (int64_t i = v.start, candidates = 0; i < v.end; i++) {
            if (!(candidates += at[i].arrivals)) continue;
            double slack = (double)(s->limit - level - at[i].waiting) / (double)s->limit;
            double choice = s->by_slack ? slack + 0.002 * (double)candidates
                                        : slack + (double)(candidates + 2 * (slack > 0));
            if (choice / at[i].weight >= least) continue;
            least = choice / at[i].weight;
            *move = here;
            move->section = i;
        }
    }
    return least < DBL_MAX;
}

static void set_level(struct search *s, struct span span, int64_t level) {
    for (int64_t i = span.start; i < span.end; i++) s->at[i].level = level;
}

static void set_offset(struct search *s, int64_t b, int64_t offset) {
    int64_t sign = offset == UNPLACED ? 1 : -1, start = s->p->starts[b];
    s->p->offsets[b] = offset;
    for (int64_t i = start; i < s->p->ends[b]; i++) {
        s->at[i].waiting += sign * size_of(s, b);
        s->at[i].crossing += sign * (i > start);
    }
    s->p->work -= s->p->ends[b] - start;
}

/* Not if a buffer would fit in the room that is lost, since it could as well lie there. */
static bool raise_valley(struct search *s, struct move *move) {
    struct span v = move->valley;
    int64_t left = left_wall(s, v), right = right_wall(s, v), level = left < right ? left : right;
    if (level == WALL) return false;
    for (int64_t b = s->at[v.start].first; b < s->at[v.end].first; b++)
        if (is_candidate(s->p, b, v) && move->level / 2 * 2 + size_of(s, b) <= level) return false;
    set_level(s, move->changed = v, level);
    return true;
}

/* The most appealing buffer that the move has not tried. Of equals, the first comes first. */
static int64_t next_buffer(struct search *s, struct move *move) {
    const struct nnk_packing *p = s->p;
    struct span v = move->valley;
    int64_t left = left_wall(s, v), right = right_wall(s, v), best = NONE;
    int64_t first = s->at[v.start].first, last = s->at[move->section + 1].first;
    double most = 0;
    for (int64_t b = first; b < last; b++) {
        if (p->ends[b] <= move->section || !is_candidate(p, b, v)) continue;
        int64_t top = move->level + size_of(s, b);
        int edges = (p->starts[b] == v.start) * (1 + (top == left)) +
                    (p->ends[b] == v.end) * (1 + (top == right));
        double appeal = s->priority[b] * (1 + edges * edges * s->snugness);
        bool untried = appeal < move->appeal || (appeal == move->appeal && b > move->buffer);
        if (untried && appeal > most) most = appeal, best = b;
    }
    s->p->work -= last - first;
    move->appeal = most;
    return best;
}

/* Makes the move in its next way. False if there is none left. */
static bool advance(struct search *s, struct move *move) {
    if (move->exhausted) return false;
    int64_t b = move->buffer = move->section == NONE ? NONE : next_buffer(s, move);
    move->exhausted = b == NONE;
    if (move->section == NONE) return raise_valley(s, move);
    if (b == NONE) {
        move->changed = (struct span){move->section, move->section + 1};
        set_level(s, move->changed, move->level + 1);
    } else {
        move->changed = (struct span){s->p->starts[b], s->p->ends[b]};
        set_level(s, move->changed, move->level + size_of(s, b));
        set_offset(s, b, move->level / 2);
    }
    return true;
}

static void undo(struct search *s, const struct move *move) {
    set_level(s, move->changed, move->level);
    if (move->buffer != NONE) set_offset(s, move->buffer, UNPLACED);
}

/* An unplaced buffer of section i that can lie at `highest` or lower. `seen` is what decided. */
static int64_t find_witness(struct search *s, int64_t i, int64_t highest, struct span *seen) {
    const struct section *at = s->at;
    struct nnk_packing *p = s->p;
    int64_t start = i, end = i + 1;
    *seen = (struct span){start, end};
    if (at[i].level > highest) return NONE;
    while (at[end].crossing && at[end].level <= highest) end++;
    p->work -= end - start;
    for (;; start--) {
        p->work -= 1 + at[start + 1].first - at[start].first;
        for (int64_t b = at[start].first; b < at[start + 1].first; b++)
            if (p->offsets[b] == UNPLACED && p->ends[b] > i && p->ends[b] <= end) return b;
        if (!at[start].crossing || at[start - 1].level > highest) break;
    }
    *seen = (struct span){start - 1, end + 1};
    return NONE;
}

/* Whether each section's waiting buffers could still be stacked under the limit. */
static bool is_viable(struct search *s, struct span changed, struct span *blame) {
    struct nnk_packing *p = s->p;
    int64_t level = s->at[changed.start].level;
    p->work -= s->sections;
    for (int64_t i = 0; i < s->sections; i++) {
        struct section *here = s->at + i;
        int64_t b = here->witness, highest = s->limit - here->waiting;
        if (!here->waiting) continue;
        if (b != NONE && p->offsets[b] == UNPLACED &&
            (level <= highest || p->ends[b] <= changed.start || p->starts[b] >= changed.end))
            continue;
        if ((b = find_witness(s, i, highest, blame)) == NONE) {
            here->weight += 1;
            return false;
        }
        here->witness = b;
    }
    return true;
}

/* No one order suits every problem, so each run has its own. */
static void vary(struct search *s, uint64_t run) {
    struct nnk_packing *p = s->p;
    int rule = (int)(4 * next_uniform(&p->seed));
    double noise = next_uniform(&p->seed) * (run > 3 ? 3 : 0.01);
    s->by_slack = run % 4 == 2;
    s->snugness = (double[]){30, 0, 1}[run % 3];
    for (size_t b = 0; b < p->count; b++) {
        double length = rule & 1 ? (double)(p->ends[b] - p->starts[b]) : 1;
        double size = rule & 2 ? (double)p->sizes[b] : 1;
        s->priority[b] = length * size * (1 + noise * next_uniform(&p->seed));
    }
    for (int64_t i = 0; i < s->sections; i++) {
        s->at[i].witness = NONE;
        s->at[i].weight = 1 + 0.9 * (s->at[i].weight - 1);
    }
    p->work -= (int64_t)p->count;
}

static enum nnk_packed descend(struct search *s, struct move *moves, uint64_t failures) {
    struct move *move = moves, *deepest = moves + most_moves(s->p->count);
    if (!choose(s, move)) return NNK_PACKED;
    while (s->p->work > 0 && failures && move < deepest) {
        struct span blame = move->blame;
        s->p->work -= 20;
        if (advance(s, move)) {
            if (is_viable(s, move++->changed, &blame)) {
                if (!choose(s, move)) return NNK_PACKED;
                continue;
            }
            failures--;
        }
        do {
            if (move == moves) return NNK_CANNOT_FIT;
            undo(s, --move);
        } while (move->changed.end <= blame.start || move->changed.start >= blame.end);
        if (blame.start < move->blame.start) move->blame.start = blame.start;
        if (blame.end > move->blame.end) move->blame.end = blame.end;
    }
    while (move > moves) undo(s, --move);
    return NNK_OUT_OF_WORK;
}

enum nnk_packed nnk_pack_skyline(struct nnk_packing *p) {
    struct search s = {.p = p, .at = (struct section *)p->scratch + 1, .limit = 2 * p->limit};
    s.priority = (double *)(s.at + p->count + 1);
    struct move *moves = (struct move *)(s.priority + p->count);
    for (size_t b = 0; b < p->count; b++) {
        if (p->work <= 0) return NNK_OUT_OF_WORK;
        set_offset(&s, (int64_t)b, UNPLACED);
        s.at[p->starts[b] + 1].first++;
        if (p->ends[b] > s.sections) s.sections = p->ends[b];
    }
    for (int64_t i = 0; i < s.sections; i++) {
        if (s.at[i].waiting > s.limit) return NNK_CANNOT_FIT;
        s.at[i + 1].first += s.at[i].first;
        s.at[i].weight = 1;
    }
    for (uint64_t run = 1; p->work > 0; run++) {
        uint64_t length = run & -run; /* 1, 2, 1, 4, 1, 2, 1, 8 */
        vary(&s, run);
        length = length < LONGEST_RUN ? length : LONGEST_RUN;
        enum nnk_packed outcome = descend(&s, moves, FAILURES_A_RUN * length);
        if (outcome != NNK_OUT_OF_WORK) return outcome;
    }
    return NNK_OUT_OF_WORK;
}
