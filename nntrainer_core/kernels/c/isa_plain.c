/* The plain twin of every kernel: its definition as scalar loops, with sums in double.
 *
 * These use one thread and no scratch. They share no loops with algorithms/, which answers to them
 * in the tests. */
#include "counters.h"

#include "plain/arrays.h"
#include "plain/images.h"
#include "plain/learning.h"
#include "plain/tables.h"
#include "plain/random.h"

const nnk_kernel nnk_plain[] = {NNK_KERNELS(NNK_TABLE_ENTRY)};
