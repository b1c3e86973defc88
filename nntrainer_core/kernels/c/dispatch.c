/* Finds a kernel by instruction set and name, and runs it. */
#include "internal.h"

extern const nnk_kernel nnk_avx512[], nnk_avx2[], nnk_neon[];
extern const nnk_kernel nnk_portable[], nnk_wide[], nnk_plain[];

static bool always(void) { return true; }

#ifdef __x86_64__
/* These builtins also check that the operating system saves the wide registers. */
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) { return has_avx2() && __builtin_cpu_supports("avx512f"); }
#endif

static const struct isa {
    const char *name;
    bool (*runs_here)(void);
    const nnk_kernel *table;
} isas[] = {
#ifdef __x86_64__
    {"avx512", has_avx512, nnk_avx512},
    {"avx2", has_avx2, nnk_avx2},
#endif
#ifdef NNK_NEON
    {"neon", always, nnk_neon}, /* 64-bit Arm passes every float in its registers. */
#endif
    {"portable", always, nnk_portable},
#ifdef NNK_WIDE
    {"wide", always, nnk_wide},
#endif
    {"plain", always, nnk_plain},
};

#define DESCRIBE(kernel, arguments) {#kernel, "struct " #arguments " *"},
static const struct {
    const char *name, *argument_type;
} kernels[] = {NNK_KERNELS(DESCRIBE)};

enum { ISA_COUNT = sizeof isas / sizeof *isas, KERNEL_COUNT = sizeof kernels / sizeof *kernels };

static size_t kernel_index(const char *name) {
    size_t i = 0;
    while (i < KERNEL_COUNT && strcmp(kernels[i].name, name) != 0) i++;
    return i;
}

const char *nnk_isa_name(size_t index) {
    for (size_t i = 0; i < ISA_COUNT; i++)
        if (isas[i].runs_here() && index-- == 0) return isas[i].name;
    return NULL;
}

nnk_kernel nnk_find(const char *isa, const char *kernel) {
    size_t index = kernel_index(kernel);
    for (size_t i = 0; i < ISA_COUNT && index < KERNEL_COUNT; i++)
        if (strcmp(isas[i].name, isa) == 0 && isas[i].runs_here()) return isas[i].table[index];
    return NULL;
}

const char *nnk_argument_type(const char *kernel) {
    size_t index = kernel_index(kernel);
    return index < KERNEL_COUNT ? kernels[index].argument_type : NULL;
}

const nnk_kernel *nnk_table_of_gemm(nnk_kernel kernel) {
    for (size_t i = 0; i < ISA_COUNT; i++)
        if (isas[i].table[NNK_INDEX_gemm] == kernel) return isas[i].table;
    return NULL;
}

void nnk_run(nnk_kernel kernel, const void *arguments) {
    uint64_t saved = nnk_float_state_enter();
    nnk_work_begins();
    kernel(arguments);
    nnk_work_ends();
    nnk_float_state_restore(saved);
}
