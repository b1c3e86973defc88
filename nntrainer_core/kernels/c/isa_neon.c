/* Every algorithm, compiled for NEON on 64-bit Arm. */
#include "internal.h"

#ifdef NNK_NEON
#include <arm_neon.h>

#include "vector/neon.h"

#include "algorithms/all.h"

const nnk_kernel nnk_neon[] = {NNK_KERNELS(NNK_TABLE_ENTRY)};
#endif
