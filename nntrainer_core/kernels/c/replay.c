/* Runs a list of kernel calls that were checked and recorded earlier. */
#include "internal.h"

static size_t run_calls(const struct nnk_recorded *calls, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const struct nnk_recorded *call = &calls[i], *next = call + 1;
        if (i + 1 < count &&
            nnk_run_joined(call->kernel, call->arguments, next->kernel, next->arguments))
            i++;
        else
            nnk_run(call->kernel, call->arguments);
        if (calls[i].found && *calls[i].found != calls[i].expected) return i;
    }
    return count;
}

size_t nnk_replay(const struct nnk_recorded *calls, size_t count) {
    nnk_work_begins();
    size_t done = run_calls(calls, count);
    nnk_work_ends();
    return done;
}
