/* Every algorithm, on four lanes of whatever the compiler's default target has. */
#include "internal.h"

#define LANES 4
#define TILE_VECTORS 2
#include "vector/generic.h"

#include "algorithms/all.h"

const nnk_kernel nnk_portable[] = {NNK_KERNELS(NNK_TABLE_ENTRY)};
