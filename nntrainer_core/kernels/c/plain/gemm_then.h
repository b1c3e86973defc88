/* Plain twin: a product, and then an elementwise kernel. */

static void gemm_then(const void *arguments) {
    const struct nnk_gemm_then *a = arguments;
    gemm(&a->product);
    switch (a->follower) {
    case NNK_ACTIVATE: activation_forward(&a->activation); break;
    case NNK_CHAIN: activation_derivative(&a->activation); break;
    case NNK_COMBINE: combine(&a->combination); break;
    case NNK_MOMENTUM: momentum_update(&a->momentum); break;
    case NNK_ADAM: adam_update(&a->adam); break;
    }
}
