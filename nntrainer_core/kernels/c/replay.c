/* Runs a list of kernel calls that were checked and recorded earlier. */
#include "internal.h"

size_t nnk_replay(const struct nnk_recorded *calls, size_t count) {
    for (size_t i = 0; i < count; i++) {
        nnk_run(calls[i].kernel, calls[i].arguments);
        if (calls[i].found && *calls[i].found != calls[i].expected) return i;
    }
    return count;
}
