/* For tests only: AVX-512's lane count and tile, on generic vectors that any processor can run. */
#include "internal.h"

#ifdef NNK_WIDE
#define LANES 16
#define TILE_VECTORS 4
#include "vector/generic.h"

#include "algorithms/all.h"

const nnk_kernel nnk_wide[] = {NNK_KERNELS(NNK_TABLE_ENTRY)};
#endif
