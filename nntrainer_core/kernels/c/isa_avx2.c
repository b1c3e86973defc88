/* Every algorithm, compiled for AVX2 with FMA. */
#include "internal.h"

#ifdef __x86_64__
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#include "vector/avx2.h"

#include "algorithms/all.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const nnk_kernel nnk_avx2[] = {NNK_KERNELS(NNK_TABLE_ENTRY)};
#endif
