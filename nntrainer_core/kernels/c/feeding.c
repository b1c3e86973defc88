/* What stands between two steps: reading a batch's records, and checking its values.
 *
 * Neither is part of a step, and system calls take most of their time, so they are plain functions
 * with one version for all instruction sets. */
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#define _FILE_OFFSET_BITS 64

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "internal.h"

enum { MAX_SPANS = 256, RUN = 32, ROWS_PER_TASK = 8 };

static int read_spans(int file, struct iovec *spans, size_t count, off_t offset) {
    while (count) {
        ssize_t got = count == 1 ? pread(file, spans->iov_base, spans->iov_len, offset)
                                 : preadv(file, spans, (int)count, offset);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return got ? errno : -1;
        offset += got;
        for (; count && (size_t)got >= spans->iov_len; spans++, count--) got -= spans->iov_len;
        if (count) *spans = (struct iovec){(char *)spans->iov_base + got, spans->iov_len - got};
    }
    return 0;
}

/* Neighbours in the file are read by one call. Bytes to be widened go to the start of their row. */
static int read_rows(const struct nnk_records *a, const char *indices, struct range rows) {
    struct iovec spans[MAX_SPANS];
    size_t used = 0, growth = a->widens ? sizeof(float) : 1;
    uint64_t begin = 0, end = 0; /* The stretch of the file that `spans` will take. */
    for (size_t row = rows.begin; row < rows.end; row++) {
        uint64_t index;
        memcpy(&index, indices + row * sizeof index, sizeof index);
        uint64_t offset = a->start_bytes + index * a->record_bytes;
        for (size_t part = 0; part < a->parts; offset = end, part++) {
            if (used == MAX_SPANS || (used && offset != end)) {
                int failure = read_spans(a->file, spans, used, (off_t)begin);
                if (failure) return failure;
                used = 0;
            }
            if (!used) begin = offset;
            size_t bytes = a->part_bytes[part];
            spans[used++] = (struct iovec){a->outs[part] + row * bytes * growth, bytes};
            end = offset + bytes;
        }
    }
    return read_spans(a->file, spans, used, (off_t)begin);
}

/* In place, from the end, so that no float covers a byte that is still needed. */
static void widen(char *row, size_t count, float scale) {
    float *out = (float *)row;
    for (; count >= RUN; count -= RUN) {
        uint8_t bytes[RUN];
        memcpy(bytes, row + count - RUN, RUN);
        float *run = out + count - RUN;
        for (size_t i = 0; i < RUN; i++) run[i] = bytes[i] * scale;
    }
    while (count--) out[count] = (uint8_t)row[count] * scale;
}

struct reading {
    const struct nnk_records *records;
    const char *indices;
    atomic_int *failure;
};

static void read_share(const void *context, size_t index, size_t tasks) {
    const struct reading *job = context;
    const struct nnk_records *a = job->records;
    struct range rows = share(a->count, 1, index, tasks);
    int failure = read_rows(a, job->indices, rows);
    if (failure) *job->failure = failure;
    for (size_t part = 0; a->widens && !failure && part < a->parts; part++) {
        size_t size = a->part_bytes[part];
        for (size_t row = rows.begin; row < rows.end; row++)
            widen(a->outs[part] + row * size * sizeof(float), size, a->scale);
    }
}

int nnk_read_records(const struct nnk_records *records, const void *indices) {
    atomic_int failure = 0;
    struct reading job = {records, indices, &failure};
    size_t tasks = smaller(records->threads, records->count / ROWS_PER_TASK);
    uint64_t saved = nnk_float_state_enter();
    nnk_parallel(read_share, &job, larger(tasks, 1));
    nnk_float_state_restore(saved);
    return failure;
}

static bool all_within(const float *x, size_t count, float low, float high) {
    int inside = -1;
    size_t i = 0;
    /* A multiple of the vector's width, so that compilers vectorize the loop at -O2. */
    for (size_t whole = count / RUN * RUN; i < whole; i++)
        inside &= -(x[i] >= low) & -(x[i] <= high);
    for (; i < count; i++) inside &= -(x[i] >= low) & -(x[i] <= high);
    return inside != 0;
}

struct range_test {
    const float *x;
    size_t count;
    float low, high;
    atomic_bool *failed;
};

static void test_share(const void *context, size_t index, size_t tasks) {
    const struct range_test *test = context;
    struct range own = share(test->count, RUN, index, tasks);
    if (!all_within(test->x + own.begin, own.end - own.begin, test->low, test->high))
        *test->failed = true;
}

/* Cut as a batch's reads are, so that each core tests what its own cache holds. */
int nnk_all_within(const float *x, size_t count, float low, float high, size_t threads) {
    atomic_bool failed = false;
    struct range_test test = {x, count, low, high, &failed};
    nnk_parallel(test_share, &test, task_count(4.0 * count, threads));
    return !failed;
}
