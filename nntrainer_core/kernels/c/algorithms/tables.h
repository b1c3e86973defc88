/* Rows of a table, picked by number. A number outside the table picks none, so these are safe with
 * any numbers at all. */

static void row_numbers(const void *arguments) {
    const struct nnk_row_numbers a = *(const struct nnk_row_numbers *)arguments;
    size_t i = 0;
    for (; i < a.count; i++) {
        uint32_t bits;
        memcpy(&bits, a.x + i, sizeof bits);
        double value = a.bits ? (double)bits : (double)a.x[i];
        if (!(value >= 0 && value < (double)a.rows + a.lowest)) break;
        a.out[i] = (int32_t)((int64_t)value - a.lowest);
    }
    *a.found = i;
}

/* A number below `first` wraps around to a huge row. */
INLINE uint64_t table_row(const struct nnk_table *a, size_t i) {
    return (uint64_t)((int64_t)a->numbers[i] - (int64_t)a->first);
}

static void take_rows_range(const void *arguments, size_t begin, size_t end) {
    const struct nnk_table a = *(const struct nnk_table *)arguments;
    for (size_t i = begin; i < end; i++) {
        uint64_t row = table_row(&a, i);
        if (row < a.rows)
            memcpy(a.out + i * a.width, a.x + row * a.width, a.width * sizeof(float));
        else
            memset(a.out + i * a.width, 0, a.width * sizeof(float));
    }
}

static void take_rows(const void *arguments) {
    const struct nnk_table *a = arguments;
    if (a->width) nnk_parallel_for(take_rows_range, a, a->count, a->width, a->threads);
}

/* Each task owns a stretch of the table and reads all the numbers, so a row that is named twice
 * gets its values in order, whatever the number of threads. */
static void put_rows_task(const void *arguments, size_t task, size_t tasks) {
    const struct nnk_table a = *(const struct nnk_table *)arguments;
    struct range own = share(a.rows, 1, task, tasks);
    for (size_t i = 0; i < a.count; i++) {
        uint64_t row = table_row(&a, i);
        if (row < own.begin || row >= own.end) continue;
        const float *from = a.x + i * a.width;
        float *to = a.out + row * a.width;
        for (size_t j = 0; j < a.width; j += LANES) {
            floats v = load_up_to(from + j, a.width - j);
            if (a.accumulate) v += load_up_to(to + j, a.width - j);
            store_up_to(to + j, v, a.width - j);
        }
    }
}

static void put_rows(const void *arguments) {
    const struct nnk_table *a = arguments;
    nnk_parallel(put_rows_task, a, task_count((double)a->count * a->width, a->threads));
}

/* A hash table of places, with linear probing. It is at most half full. */
static void distinct_rows(const void *arguments) {
    const struct nnk_distinct a = *(const struct nnk_distinct *)arguments;
    size_t slot_count = 2 * a.count;
    int32_t *slots = line_aligned(a.scratch), found = 0;
    for (size_t slot = 0; slot < slot_count; slot++) slots[slot] = -1;
    for (size_t i = 0; i < a.count; i++) {
        int32_t number = a.numbers[i];
        a.places[i] = -1;
        if (number < 0) continue;
        size_t slot = (size_t)((uint64_t)((uint32_t)number * 0x9E3779B1u) * slot_count >> 32);
        while (slots[slot] >= 0 && a.distinct[slots[slot]] != number)
            slot = slot + 1 < slot_count ? slot + 1 : 0;
        if (slots[slot] < 0) a.distinct[slots[slot] = found++] = number;
        a.places[i] = slots[slot];
    }
    *a.found = (size_t)found;
}
