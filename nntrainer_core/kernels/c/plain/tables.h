/* Plain twins: rows of a table. */

static void row_numbers(const void *arguments) {
    const struct nnk_row_numbers *a = arguments;
    for (*a->found = 0; *a->found < a->count; ++*a->found) {
        union { float real; uint32_t bits; } cell = {a->x[*a->found]};
        if (!a->bits && (isnan(cell.real) || cell.real < 0)) return;
        double row = (a->bits ? (double)cell.bits : trunc(cell.real)) - a->lowest;
        if (row >= (double)a->rows) return;
        a->out[*a->found] = (int32_t)row;
    }
}

static bool is_in_table(const struct nnk_table *a, int32_t number) {
    return number >= 0 && (size_t)number >= a->first && number - a->first < a->rows;
}

static void take_rows(const void *arguments) {
    const struct nnk_table *a = arguments;
    for (size_t i = 0; i < a->count; i++)
        for (size_t j = 0; j < a->width; j++)
            a->out[i * a->width + j] =
                is_in_table(a, a->numbers[i]) ? a->x[(a->numbers[i] - a->first) * a->width + j] : 0;
}

static void put_rows(const void *arguments) {
    const struct nnk_table *a = arguments;
    for (size_t i = 0; i < a->count; i++)
        for (size_t j = 0; j < a->width && is_in_table(a, a->numbers[i]); j++) {
            float *cell = a->out + (a->numbers[i] - a->first) * a->width + j;
            *cell = a->accumulate ? *cell + a->x[i * a->width + j] : a->x[i * a->width + j];
        }
}

static void distinct_rows(const void *arguments) {
    const struct nnk_distinct *a = arguments;
    *a->found = 0;
    for (size_t i = 0; i < a->count; i++) {
        size_t place = 0;
        while (place < *a->found && a->distinct[place] != a->numbers[i]) place++;
        if (a->numbers[i] >= 0 && place == *a->found) a->distinct[(*a->found)++] = a->numbers[i];
        a->places[i] = a->numbers[i] < 0 ? -1 : (int32_t)place;
    }
}
