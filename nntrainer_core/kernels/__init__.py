"""The C kernels, as functions on NumPy arrays. Provisional; docs/kernels.md is the manual.

Arrays are C-contiguous float32 unless a function says otherwise. Results go into arrays that the
caller gives, which are overwritten without being read, and may overlap an input only where that
is stated. Scratch is a uint8 array with any contents. A bad argument raises `Error` before any C
runs. For one instruction set and one `threads`, a call gives the same bits every time.
"""

from nntrainer_core.kernels._activations import (
    ACTIVATIONS,
    ELEMENTWISE,
    activation_derivative,
    activation_forward,
    clamp_derivative,
    clamp_forward,
    softmax_derivative,
    softmax_forward,
)
from nntrainer_core.kernels._arrays import (
    add,
    axpy,
    copy,
    fill,
    moving_average,
    normalize_range,
    scale,
    standardize,
    sum_squares,
)
from nntrainer_core.kernels._attention import (
    Attending,
    add_positions,
    attention_backward,
    attention_forward,
    attention_scratch_bytes,
    mark_equal,
)
from nntrainer_core.kernels._batch_norm import (
    batch_norm_backward,
    batch_norm_fold,
    batch_norm_forward,
    batch_norm_frozen_derivative,
    batch_norm_scratch_bytes,
    batch_norm_statistics,
)
from nntrainer_core.kernels._bfloat16 import bfloat16_narrow, bfloat16_round, bfloat16_widen
from nntrainer_core.kernels._centroids import centroid_scores, centroid_update, l2_normalize
from nntrainer_core.kernels._channelwise import (
    FUSED_ACTIVATIONS,
    MASKED_ACTIVATIONS,
    apply_mask,
    channelwise,
    mask_shape,
)
from nntrainer_core.kernels._convolution import (
    conv2d_derivative,
    conv2d_forward,
    conv2d_gradient,
    conv2d_scratch_bytes,
)
from nntrainer_core.kernels._extent import extent
from nntrainer_core.kernels._feeding import RecordReader, range_test
from nntrainer_core.kernels._grouped_convolution import (
    add_channel_bias,
    grouped_conv2d_derivative,
    grouped_conv2d_flops,
    grouped_conv2d_forward,
    grouped_conv2d_gradient,
    grouped_conv2d_scratch_bytes,
)
from nntrainer_core.kernels._losses import (
    cross_sigmoid_derivative,
    cross_sigmoid_forward,
    cross_softmax_derivative,
    cross_softmax_forward,
    kld_derivative,
    kld_forward,
    mse_derivative,
    mse_forward,
)
from nntrainer_core.kernels._machine import (
    MAX_THREADS,
    available_isas,
    default_threads,
    isa,
    use_isa,
)
from nntrainer_core.kernels._matmul import matmul, matmul_scratch_bytes
from nntrainer_core.kernels._matrices import column_sums, gemm, gemm_scratch_bytes, transpose
from nntrainer_core.kernels._mixture_attention import (
    mixture_attention_backward,
    mixture_attention_forward,
    mixture_attention_scratch_bytes,
)
from nntrainer_core.kernels._normalization import (
    normalization_backward,
    normalization_forward,
    normalization_scratch_bytes,
)
from nntrainer_core.kernels._optimizers import adam_update, sgd_update
from nntrainer_core.kernels._packing import pack_first_fit, pack_skyline
from nntrainer_core.kernels._pooling import (
    average_pool_derivative,
    average_pool_forward,
    global_max_derivative,
    max_pool_derivative,
    max_pool_forward,
    max_pool_index_dtype,
)
from nntrainer_core.kernels._random import dropout, random_normal, random_uniform, shuffled_indices
from nntrainer_core.kernels._recurrent import (
    Recurrence,
    recurrent_backward,
    recurrent_forward,
    recurrent_scratch_bytes,
    zoneout,
)
from nntrainer_core.kernels._resampling import (
    flip_images,
    translate_images,
    upsample_derivative,
    upsample_forward,
)
from nntrainer_core.kernels._strided import strided_combine, strided_copy, strided_sum
from nntrainer_core.kernels._tables import (
    distinct_rows,
    distinct_rows_scratch_bytes,
    put_rows,
    row_numbers,
    take_rows,
)
from nntrainer_core.kernels._take import take_derivative, take_forward
from nntrainer_core.kernels._window import Window
from nntrainer_core.kernels._winograd import (
    winograd_derivative,
    winograd_forward,
    winograd_gradient,
    winograd_is_faster,
    winograd_scratch_bytes,
)

__all__ = [
    "ACTIVATIONS",
    "ELEMENTWISE",
    "FUSED_ACTIVATIONS",
    "MASKED_ACTIVATIONS",
    "MAX_THREADS",
    "Attending",
    "RecordReader",
    "Recurrence",
    "Window",
    "activation_derivative",
    "activation_forward",
    "adam_update",
    "add",
    "add_channel_bias",
    "add_positions",
    "apply_mask",
    "attention_backward",
    "attention_forward",
    "attention_scratch_bytes",
    "available_isas",
    "average_pool_derivative",
    "average_pool_forward",
    "axpy",
    "batch_norm_backward",
    "batch_norm_fold",
    "batch_norm_forward",
    "batch_norm_frozen_derivative",
    "batch_norm_scratch_bytes",
    "batch_norm_statistics",
    "bfloat16_narrow",
    "bfloat16_round",
    "bfloat16_widen",
    "centroid_scores",
    "centroid_update",
    "channelwise",
    "clamp_derivative",
    "clamp_forward",
    "column_sums",
    "conv2d_derivative",
    "conv2d_forward",
    "conv2d_gradient",
    "conv2d_scratch_bytes",
    "copy",
    "cross_sigmoid_derivative",
    "cross_sigmoid_forward",
    "cross_softmax_derivative",
    "cross_softmax_forward",
    "default_threads",
    "distinct_rows",
    "distinct_rows_scratch_bytes",
    "dropout",
    "extent",
    "fill",
    "flip_images",
    "gemm",
    "gemm_scratch_bytes",
    "global_max_derivative",
    "grouped_conv2d_derivative",
    "grouped_conv2d_flops",
    "grouped_conv2d_forward",
    "grouped_conv2d_gradient",
    "grouped_conv2d_scratch_bytes",
    "isa",
    "kld_derivative",
    "kld_forward",
    "l2_normalize",
    "mark_equal",
    "mask_shape",
    "matmul",
    "matmul_scratch_bytes",
    "max_pool_derivative",
    "max_pool_forward",
    "max_pool_index_dtype",
    "mixture_attention_backward",
    "mixture_attention_forward",
    "mixture_attention_scratch_bytes",
    "moving_average",
    "mse_derivative",
    "mse_forward",
    "normalization_backward",
    "normalization_forward",
    "normalization_scratch_bytes",
    "normalize_range",
    "pack_first_fit",
    "pack_skyline",
    "put_rows",
    "random_normal",
    "random_uniform",
    "range_test",
    "recurrent_backward",
    "recurrent_forward",
    "recurrent_scratch_bytes",
    "row_numbers",
    "scale",
    "sgd_update",
    "shuffled_indices",
    "softmax_derivative",
    "softmax_forward",
    "standardize",
    "strided_combine",
    "strided_copy",
    "strided_sum",
    "sum_squares",
    "take_derivative",
    "take_forward",
    "take_rows",
    "translate_images",
    "transpose",
    "upsample_derivative",
    "upsample_forward",
    "use_isa",
    "winograd_derivative",
    "winograd_forward",
    "winograd_gradient",
    "winograd_is_faster",
    "winograd_scratch_bytes",
    "zoneout",
]
