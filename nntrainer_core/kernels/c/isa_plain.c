/* The plain twin of every kernel: its definition as scalar loops, with sums in double.
 *
 * These use one thread and no scratch. They share no loops with algorithms/, which answers to them
 * in the tests. */
#include "counters.h"

#include "plain/arrays.h"
#include "plain/extent.h"
#include "plain/bfloat16.h"
#include "plain/strided.h"
#include "plain/unary.h"
#include "plain/images.h"
#include "plain/grouped_conv.h"
#include "plain/winograd.h"
#include "plain/resampling.h"
#include "plain/centroids.h"
#include "plain/channelwise.h"
#include "plain/learning.h"
#include "plain/gemm_then.h"
#include "plain/tables.h"
#include "plain/random.h"
#include "plain/recurrent.h"

#include "plain/attention.h"
#include "plain/mixture_attention.h"
#include "plain/normalization.h"

const nnk_kernel nnk_plain[] = {NNK_KERNELS(NNK_TABLE_ENTRY)};
