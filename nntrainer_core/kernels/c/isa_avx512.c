/* Every algorithm, compiled for AVX-512F. */
#include "internal.h"

#ifdef __x86_64__
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx2,fma")
#endif

#include "vector/avx512.h"

#include "algorithms/all.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const nnk_kernel nnk_avx512[] = {NNK_KERNELS(NNK_TABLE_ENTRY)};
#endif
