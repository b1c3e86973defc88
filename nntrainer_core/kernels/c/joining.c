/* Joins a weight's gradient and its update, when one call follows the other.
 *
 * The product is bound by arithmetic and the update by memory. Joined, the product fetches the
 * weight and its state while it computes, and each tile of the gradient is used while in cache. */
#include "internal.h"

static bool overlaps(const float *array, size_t count, const struct nnk_matrix *matrix, size_t rows,
                     size_t columns) {
    if (!array || rows == 0 || columns == 0) return false;
    const float *last = matrix->data + (rows - 1) * matrix->row_step +
                        (columns - 1) * matrix->column_step;
    return (uintptr_t)array <= (uintptr_t)last &&
           (uintptr_t)matrix->data < (uintptr_t)(array + count);
}

/* Whether the product has no other use for an array of the update, which is shaped like its result.
 * Its scratch counts: an arena may give those bytes to something that the update needs. */
static bool is_apart(const struct nnk_gemm *g, const float *array) {
    size_t count = g->m * g->n;
    size_t scratch_floats = nnk_gemm_scratch_bytes(g->m, g->n, g->k, g->threads) / sizeof(float);
    return !overlaps(array, count, &g->a, g->m, g->k) &&
           !overlaps(array, count, &g->b, g->k, g->n) &&
           !overlaps(array, count, &(struct nnk_matrix){g->out, g->n, 1}, g->m, g->n) &&
           !overlaps(array, count, &(struct nnk_matrix){g->scratch, 0, 1}, 1, scratch_floats);
}

bool nnk_run_joined(nnk_kernel first, const void *first_arguments, nnk_kernel second,
                    const void *second_arguments) {
    const nnk_kernel *table = nnk_table_of_gemm(first);
    if (!table) return false;
    struct nnk_gemm_then joined = {.product = *(const struct nnk_gemm *)first_arguments};
    const struct nnk_gemm *g = &joined.product;
    const float *grad, *arrays[3] = {NULL};
    size_t count;
    if (second == table[NNK_INDEX_adam_update]) {
        const struct nnk_adam a = joined.adam = *(const struct nnk_adam *)second_arguments;
        joined.follower = NNK_ADAM;
        grad = a.grad, count = a.count, arrays[0] = a.weight, arrays[1] = a.m, arrays[2] = a.v;
    } else if (second == table[NNK_INDEX_momentum_update]) {
        const struct nnk_momentum a = joined.momentum =
            *(const struct nnk_momentum *)second_arguments;
        joined.follower = NNK_MOMENTUM;
        grad = a.grad, count = a.count, arrays[0] = a.weight, arrays[1] = a.velocity;
    } else if (second == table[NNK_INDEX_combine]) {
        const struct nnk_elementwise a = joined.combination =
            *(const struct nnk_elementwise *)second_arguments;
        joined.follower = NNK_COMBINE;
        grad = a.x, count = a.count, arrays[0] = a.y, arrays[1] = a.out;
    } else {
        return false;
    }
    if (grad != g->out || count != g->m * g->n || g->bias || g->b_sums) return false;
    for (size_t i = 0; i < 3; i++)
        if (!is_apart(g, arrays[i])) return false;
    nnk_run(table[NNK_INDEX_gemm_then], &joined);
    return true;
}
