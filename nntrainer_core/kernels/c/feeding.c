/* What stands between two steps: reading a batch's records, and checking its values.
 *
 * Neither is part of a step, and system calls take most of their time, so they are plain functions
 * with one version for all instruction sets. */
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#define _FILE_OFFSET_BITS 64

#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

#include "kernels.h"

enum { MAX_SPANS = 256, LANES = 32 };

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

int nnk_read_records(int file, uint64_t start_bytes, uint64_t record_bytes, const int64_t *indices,
                     size_t count, char *const *outs, const size_t *part_bytes, size_t parts) {
    struct iovec spans[MAX_SPANS];
    size_t used = 0;
    uint64_t begin = 0, end = 0; /* The stretch of the file that `spans` will take. */
    for (size_t row = 0; row < count; row++) {
        uint64_t offset = start_bytes + (uint64_t)indices[row] * record_bytes;
        for (size_t part = 0; part < parts; offset = end, part++) {
            if (used == MAX_SPANS || (used && offset != end)) {
                int failure = read_spans(file, spans, used, (off_t)begin);
                if (failure) return failure;
                used = 0;
            }
            if (!used) begin = offset;
            spans[used++] = (struct iovec){outs[part] + row * part_bytes[part], part_bytes[part]};
            end = offset + part_bytes[part];
        }
    }
    return read_spans(file, spans, used, (off_t)begin);
}

int nnk_all_within(const float *x, size_t count, float low, float high) {
    int inside = -1;
    size_t i = 0;
    /* A multiple of the vector's width, so that compilers vectorize the loop at -O2. */
    for (size_t whole = count / LANES * LANES; i < whole; i++)
        inside &= -(x[i] >= low) & -(x[i] <= high);
    for (; i < count; i++) inside &= -(x[i] >= low) & -(x[i] <= high);
    return inside != 0;
}
