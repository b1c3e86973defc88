/* Every algorithm, each after those that it uses. An isa_*.c file includes this once, after its
 * primitives; everything here is static, so each instruction set gets a copy of its own. */
#include "../counters.h"
#include "../scratch.h"
#include "../vector/common.h"
#include "../vector/functions.h"

#include "elementwise.h"
#include "reductions.h"
#include "transpose.h"

#include "tile.h"
#include "product.h"
#include "gemm.h"
#include "patches.h"
#include "conv.h"
#include "conv_gradient.h"

#include "activations.h"
#include "batch_norm.h"
#include "losses.h"
#include "optimizers.h"
#include "tables.h"
#include "pooling.h"
#include "random.h"
