"""Every function refuses what could make C read or write the wrong memory."""

import inspect

import numpy as np
import pytest

from nntrainer_core import kernels
from nntrainer_core.errors import Error
from nntrainer_core.kernels import Window

HALVE = Window((2, 2), (2, 2))
VALID = Window((3, 3))
LSTM = kernels.Recurrence("lstm")


def f(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def room():
    return f(2**16, dtype=np.uint8)


def good_calls():
    """For each function, valid arguments, and the names of those that it writes."""
    image, small, filters, cube = (2, 4, 4, 3), (2, 2, 2, 3), (2, 2, 3, 3), (4, 3, 2)
    calls = {
        "copy": ([f(6), f(6)], "out"),
        "fill": ([f(6), 1.0], "out"),
        "add": ([f(6), f(6), f(6)], "out"),
        "scale": ([f(6), 2.0, f(6)], "out"),
        "axpy": ([2.0, f(6), f(6)], "y"),
        "moving_average": ([f(6), f(6), 0.9], "moving"),
        "sum_squares": ([f(6), f(1)], "out"),
        "range_test": ([f(6), 0.0, 1.0], ""),
        "extent": ([f(6), f(1)], "out"),
        "bfloat16_narrow": ([f(6), f(6, dtype=np.uint16)], "out"),
        "bfloat16_widen": ([f(6, dtype=np.uint16), f(6)], "out"),
        "bfloat16_round": ([f(6), f(6)], "out"),
        "normalize_range": ([f(6), f(6)], "out"),
        "standardize": ([f(2, 3), f(2, 3), 1.0], "out"),
        "transpose": ([f(2, 3, 4), f(2, 4, 3)], "out"),
        "column_sums": ([f(2, 3), f(3)], "out"),
        "matmul": ([f(2, 2, 3), f(2, 3, 4), f(2, 2, 4), room()], "out scratch"),
        "strided_copy": ([*f(2, 3, 4)], "out"),
        "strided_combine": (["add", *f(3, 3, 4)], "out"),
        "strided_sum": ([*f(2, 3, 4)], "out"),
        "take_forward": ([f(3, 3, 3, 2), f(3, 3, 3, 4), 3, f(3, 3, 3, 4)], "out"),
        "take_derivative": ([f(3, 3, 3, 4), f(3, 3, 3, 4), 3, f(3, 3, 3, 2)], "dx"),
        "gemm": ([f(2, 3), f(3, 4), f(2, 4), room()], "out scratch"),
        "conv2d_forward": ([f(*image), f(*filters), f(3), f(*small), HALVE, room()], "out scratch"),
        "conv2d_derivative": ([f(*small), f(*filters), f(*image), HALVE, room()], "dx scratch"),
        "conv2d_gradient": (
            [f(*image), f(*small), f(*filters), f(3), HALVE, room()],
            "dfilters dbias scratch",
        ),
        "grouped_conv2d_forward": (
            [f(2, 4, 4, 6), f(2, 2, 2, 3), f(3), f(*small), HALVE, 3, room()],
            "out scratch",
        ),
        "grouped_conv2d_derivative": (
            [f(*small), f(2, 2, 2, 3), f(2, 4, 4, 6), HALVE, 3, room()],
            "dx scratch",
        ),
        "grouped_conv2d_gradient": (
            [f(2, 4, 4, 6), f(*small), f(2, 2, 2, 3), f(3), HALVE, 3, room()],
            "dfilters dbias scratch",
        ),
        "winograd_forward": (
            [f(*image), f(3, 3, 3, 3), f(3), f(*small), VALID, f(2**19, dtype=np.uint8)],
            "out scratch",
        ),
        "winograd_derivative": (
            [f(*small), f(3, 3, 3, 3), f(*image), VALID, f(2**19, dtype=np.uint8)],
            "dx scratch",
        ),
        "winograd_gradient": (
            [f(*image), f(*small), f(3, 3, 3, 3), f(3), VALID, f(2**19, dtype=np.uint8)],
            "dfilters dbias scratch",
        ),
        "add_channel_bias": ([f(3), f(3)], "images"),
        "upsample_forward": ([f(*small), f(*image), (2, 2), True], "out"),
        "upsample_derivative": ([f(*image), f(*small), (2, 2), True], "dx"),
        "flip_images": ([f(*image), f(2, 2), f(*image), True, True], "out"),
        "translate_images": ([f(*image), f(2, 2), f(*image)], "out"),
        "l2_normalize": ([f(2, 3), f(2, 3), 0.1], "out"),
        "centroid_update": ([f(2, 3), f(2, 4), f(4, 3), f(4)], "means counts"),
        "centroid_scores": ([f(2, 3), f(4, 3), f(4), f(2, 4)], "out"),
        "max_pool_forward": ([f(*image), f(*small), f(*small, dtype="u1"), HALVE], "out indices"),
        "max_pool_derivative": ([f(*small), f(*small, dtype="u1"), f(*image), HALVE], "dx"),
        "average_pool_forward": ([f(*image), f(*small), HALVE], "out"),
        "average_pool_derivative": ([f(*small), f(*image), HALVE], "dx"),
        "global_max_derivative": ([f(*image), f(2, 3), f(2, 3), f(*image)], "dx"),
        "batch_norm_statistics": ([f(*cube), f(3), f(3), room()], "mean variance scratch"),
        "batch_norm_forward": ([f(*cube), *f(4, 3), 0.1, f(*cube), room()], "out scratch"),
        "batch_norm_backward": (
            [*f(2, *cube), *f(3, 3), 0.1, f(*cube), *f(2, 3), room()],
            "dx dgamma dbeta scratch",
        ),
        "batch_norm_frozen_derivative": ([f(*cube), *f(2, 3), 0.1, f(*cube), room()], "dx scratch"),
        "batch_norm_fold": ([*f(4, 3), 0.1, *f(3, 3)], "scale shift"),
        "channelwise": (
            [*f(2, 4, 30), *f(2, 30), f(4, 30), "relu", f(4, 4, dtype=np.uint8)],
            "out mask",
        ),
        "apply_mask": ([f(4, 4, dtype=np.uint8), *f(2, 4, 30)], "dx"),
        "activation_forward": (["relu", f(6), f(6)], "out"),
        "activation_derivative": (["relu", f(6), f(6), f(6)], "dx"),
        "clamp_forward": ([f(6), 0.0, 1.0, f(6)], "out"),
        "clamp_derivative": ([f(6), 0.0, 1.0, f(6), f(6)], "dx"),
        "softmax_forward": ([*f(2, 2, 3)], "out"),
        "softmax_derivative": ([*f(3, 2, 3)], "dx"),
        "sgd_update": ([f(6), f(6), 0.1, f(6), 0.9], "weight velocity"),
        "mark_equal": ([f(6), 0.0, 1.0, f(6)], "out"),
        "take_rows": ([f(4, 3), f(2, dtype="i4"), f(2, 3)], "out"),
        "put_rows": ([f(2, 3), f(2, dtype="i4"), f(4, 3)], "table"),
        "adam_update": ([*f(4, 6), 0.1, 0.9, 0.99, 1e-7], "weight m v"),
        "dropout": ([f(2, 3), f(2, 3), 0.5, 1], "out"),
        "random_uniform": ([f(6), 0.0, 1.0, 1], "out"),
        "random_normal": ([f(6), 1.0, 1], "out"),
        "shuffled_indices": ([f(6, dtype=np.int64), 0, 6, 1], "out"),
        "recurrent_forward": (
            [LSTM, f(2, 3, 8), f(8, 2), f(8), f(2, 3, 2), room(), *f(3, 2, 2), f(2, 3, 2)],
            "gates out scratch last_c recalled",
        ),
        "recurrent_backward": (
            [
                LSTM,
                f(2, 3, 8),
                f(8, 2),
                f(2, 3, 2),
                f(2, 3, 8),
                *f(2, 2, 3, 2),
                room(),
                *f(3, 2, 2),
                f(2, 3, 2),
                *f(2, 2, 2),
            ],
            "dgates previous extra scratch dfirst_h dfirst_c",
        ),
        "zoneout": ([f(6), 0.5, *f(3, 6)], "out"),
    }
    sets, gamma = (4, 3, 2, 5), f(2, 3, 5)
    calls["normalization_forward"] = ([f(*sets), gamma, f(30), 0.1, f(*sets)], "out")
    calls["normalization_backward"] = (
        [*f(2, *sets), gamma, 0.1, f(*sets), *f(2, 30), room()],
        "dx dgamma dbeta scratch",
    )
    heads, maps = (2, 4, 3, 5), (2, 3, 4, 4)
    attending = [*f(3, *heads), f(*maps), kernels.Attending(), f(*heads), f(*maps)]
    calls["attention_forward"] = ([*attending, room()], "out weights scratch")
    calls["attention_backward"] = (
        [*attending, *f(3, *heads), f(*maps), room()],
        "dquery dkey dvalue dmask scratch",
    )
    mixing = [f(2, 3, 2), f(2, 2), f(2, 4, 5), f(2), f(2, 5), f(2, 2)]
    calls["mixture_attention_backward"] = (
        [*mixing, f(2, 3, 2), f(2, 2), f(2, 4, 5), room()],
        "dparameters dstate dvalue scratch",
    )
    calls["mixture_attention_forward"] = ([*mixing, room()], "out means scratch")
    calls["add_positions"] = ([*f(2, *cube)], "out")
    for loss in ("mse", "cross_sigmoid", "cross_softmax", "kld"):
        calls[f"{loss}_forward"] = ([f(2, 3), f(2, 3), f(2)], "loss")
        calls[f"{loss}_derivative"] = ([*f(3, 2, 3)], "dx")
    return calls


def parameters(name):
    return inspect.signature(getattr(kernels, name)).parameters


COMPUTING = [
    name
    for name in kernels.__all__
    if name.islower() and "threads" in parameters(name) and not name.endswith("_bytes")
]


@pytest.fixture(params=COMPUTING)
def call(request):
    return GoodCall(request.param)


class GoodCall:
    def __init__(self, name):
        values, written = good_calls()[name]
        self.name, self.written = name, written.split()
        self.arguments = dict(zip(parameters(name), values, strict=False))
        self.arrays = {k: v for k, v in self.arguments.items() if isinstance(v, np.ndarray)}
        result = getattr(kernels, name)(**self.arguments)
        assert callable(result) if name == "range_test" else result is None

    def refuses(self, message, **changes):
        with pytest.raises(Error, match=f"^{self.name}: .*{message}"):
            getattr(kernels, self.name)(**{**self.arguments, **changes})


def test_wrong_types_and_layouts(call):
    for name, array in call.arrays.items():
        call.refuses("float64", **{name: array.astype(np.float64)})
        call.refuses("list", **{name: array.tolist()})
        if array.size > 1:
            call.refuses("contiguous", **{name: np.flip(array)})
        if array.itemsize > 1:
            odd = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
            call.refuses("aligned", **{name: odd})


# The axes that are summed away, and so may have any length.
FREE_AXES = {"sum_squares": [0], "column_sums": [0], "batch_norm_statistics": [0, 2]}
FREE_AXES["extent"] = [0]


def test_arrays_that_are_too_short(call):
    if len(call.arrays) == 1:
        return
    for name, array in call.arrays.items():
        free = FREE_AXES.get(call.name, []) if name == "x" else []
        if (call.name, name) in (("take_forward", "x"), ("take_derivative", "dx")):
            free = [3]  # the indexed one, which only the indices' values limit
        if (call.name, name) == ("mixture_attention_forward", "value"):
            free = [1]
        free = [0] if name == "table" else free  # a number outside it picks no row
        for axis in set(range(array.ndim)) - set(free):
            shorter = array[:64] if name == "scratch" else np.delete(array, 0, axis)
            call.refuses("must have", **{name: np.ascontiguousarray(shorter)})


def test_only_outputs_need_be_writable(call):
    for name, array in call.arrays.items():
        locked = array.copy()
        locked.flags.writeable = False
        if name in call.written:
            call.refuses(f"{name} is read-only", **{name: locked})
        else:
            getattr(kernels, call.name)(**{**call.arguments, name: locked})


def test_an_output_may_share_no_byte_with_another_array(call):
    for output in call.written:
        for other in call.arrays.keys() - {output}:
            for first, second in [(output, other), (other, output)]:
                a, b = call.arrays[first], call.arrays[second]
                memory = np.zeros(a.nbytes + b.nbytes, np.uint8)
                moved = {
                    first: memory[: a.nbytes].view(a.dtype).reshape(a.shape),
                    second: memory[a.nbytes - 4 : -4].view(b.dtype).reshape(b.shape),
                }
                call.refuses("overlaps", **moved)


@pytest.mark.parametrize("threads", [0, -1, kernels.MAX_THREADS + 1, 2.0, None])
def test_bad_thread_counts(call, threads):
    call.refuses("threads is", threads=threads)


SQUARE, IMAGE = f(4, 4), f(1, 4, 4, 1)
WIDE = f(4, 8)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (kernels.gemm, (SQUARE, f(4, 4), SQUARE, room()), "out overlaps a"),
        (kernels.gemm, (WIDE[:, :4], SQUARE, WIDE[2:].reshape(4, 4), room()), "out overlaps a"),
        (kernels.gemm, (WIDE[:, ::2], SQUARE, f(4, 4), room()), r"a has strides \(32, 8\)"),
        (kernels.gemm, (f(4), SQUARE, f(4), room()), "must have 2 axes"),
        (
            lambda *a: kernels.gemm(*a, bias=f(3)),
            (SQUARE, SQUARE, f(4, 4), room()),
            "bias has shape",
        ),
        (kernels.transpose, (IMAGE[..., 0], IMAGE[..., 0]), "out overlaps x"),
        (kernels.mse_derivative, (f(4, 4), SQUARE, SQUARE), "dx overlaps t"),
        (kernels.mse_forward, (f(2, 0), f(2, 0), f(2)), "at least one value"),
        (kernels.softmax_forward, (f(), f()), "at least one axis"),
        (kernels.copy, (f(2, dtype=object), f(2, dtype=object)), "must hold numbers"),
        (kernels.fill, (f(2), "1"), "kind of number"),
        (kernels.activation_forward, ("rleu", f(2), f(2)), "Did you mean 'relu'"),
        (kernels.sgd_update, (f(2), f(2), 0.1, None, 0.9), "needs a velocity"),
        (kernels.batch_norm_statistics, (f(0, 2, 1), f(2), f(2), room()), "at least one value"),
        (kernels.dropout, (f(2), f(2), 1.5, 0), "rate is 1.5"),
        (kernels.dropout, (f(2), f(2), 0.5, 2**64), "key is"),
        (kernels.dropout, (f(2), f(2), 0.5, 0, -1), "first_sample is -1"),
        (kernels.random_uniform, (f(2), 1, 0, 0), "must rise"),
        (kernels.random_normal, (f(2), np.nan, 0), "std is nan"),
        (kernels.shuffled_indices, (f(3, dtype=np.int64), 1, 3, 0), "do not fit"),
        (kernels.average_pool_forward, (IMAGE, f(1), Window((5, 1))), "does not fit"),
        (kernels.average_pool_forward, (IMAGE, f(1), Window((2, 2), dilation=(2, 1))), "dilation"),
        (
            kernels.average_pool_forward,
            (IMAGE, f(1), Window((3, 2), padding=(0, 0, 0, 2))),
            "smaller",
        ),
        (kernels.average_pool_forward, (IMAGE, f(1), (2, 2)), "must be a Window"),
        (kernels.conv2d_scratch_bytes, ("back", (1, 4, 4, 1), 1, HALVE, 1), "phase is 'back'"),
        (kernels.conv2d_scratch_bytes, ("forward", (4, 4, 1), 1, HALVE, 1), "whole numbers"),
        (kernels.gemm_scratch_bytes, (1, -1, 1, 1), "whole numbers"),
        (kernels.batch_norm_scratch_bytes, ((1, 1, 1), 0), "threads is 0"),
        (Window, ((0, 1),), "size is"),
        (Window, (3,), "size is"),
        (Window, ((1, 1), (1, 2**40)), "stride is"),
        (Window, ((1, 1), (1, 1), (1, 1), (1, 1)), "padding is"),
    ],
)
def test_particular_mistakes(function, arguments, message):
    with pytest.raises(Error, match=message):
        function(*arguments)
