/* A product, and an elementwise kernel on each tile of its result. */

static struct follower follower_of(const struct nnk_gemm_then *a) {
    switch (a->follower) {
    case NNK_ACTIVATE: return (struct follower){activate_range, &a->activation, {NULL}};
    case NNK_CHAIN: return (struct follower){chain_range, &a->activation, {a->activation.x}};
    case NNK_COMBINE: return (struct follower){combine_range, &a->combination, {a->combination.y}};
    case NNK_MOMENTUM:
        return (struct follower){momentum_range, &a->momentum,
                                 {a->momentum.weight, a->momentum.velocity}};
    default: return (struct follower){adam_range, &a->adam, {a->adam.weight, a->adam.m, a->adam.v}};
    }
}

static void gemm_then(const void *arguments) {
    const struct nnk_gemm_then *a = arguments;
    gemm_followed(&a->product, follower_of(a));
}
