#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <string.h>

#include "nntrainer.h"
#include "support.h"

static _Thread_local char last_error[4096];

int nnc_fail(int code, const char *text) {
    snprintf(last_error, sizeof last_error, "%s", text);
    return code;
}

__attribute__((visibility("default"))) const char *ml_error(void) {
    return last_error[0] ? last_error : NULL;
}

__attribute__((visibility("default"))) const char *ml_strerror(int error_code) {
    switch ((ml_error_e)error_code) {
    case ML_ERROR_NONE: return "no error";
    case ML_ERROR_TRY_AGAIN: return "try again";
    case ML_ERROR_OUT_OF_MEMORY: return "out of memory";
    case ML_ERROR_PERMISSION_DENIED: return "permission denied";
    case ML_ERROR_INVALID_PARAMETER: return "invalid parameter";
    case ML_ERROR_NOT_SUPPORTED: return "not supported";
    case ML_ERROR_TIMED_OUT: return "timed out";
    case ML_ERROR_UNKNOWN: return "failed at run time";
    }
    return NULL;
}

void nnc_print(const char *text) {
    fputs(text, stdout);
    fflush(stdout);
}

char *nnc_copy(const char *text) { return strdup(text); }

size_t nnc_fill(nnc_batch *batch, size_t room) {
    size_t row = 0;
    for (; row < room && !batch->last; row++) {
        for (size_t i = 0; i < batch->inputs + batch->labels; i++)
            batch->sample[i] = batch->starts[i] + row * batch->sample_floats[i];
        batch->status = batch->generate(batch->sample, batch->sample + batch->inputs, &batch->last,
                                        batch->user_data);
        if (batch->status) break;
    }
    return row;
}
