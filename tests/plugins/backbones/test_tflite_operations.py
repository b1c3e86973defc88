"""Each operation, as our layers, against LiteRT."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.plugins.backbones.tflite_files import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    Net,
    litert,
    samples,
)

CLAMPED = {"fusedActivationFunction": RELU_N1_TO_1}
WINDOW = {"filterHeight": 3, "filterWidth": 2, "strideH": 2, "strideW": 1}


def unary(kind, table=None, **options):
    return lambda n, x: n.op(kind, [x], (), table, **options)


def positive(kind):
    return lambda n, x: n.op(kind, [n.op("LOGISTIC", [x])])


def with_integers(kind, *values, table=None, **options):
    return lambda n, x: n.op(kind, [x, *(n.integers(*v) for v in values)], (), table, **options)


def with_constant(kind, *shape, swapped=False):
    def make(n, x):
        inputs = [n.op("LOGISTIC", [x]), n.constant(n.rng.uniform(0.3, 0.7, shape))]
        table = kind.title() if len(kind) == 3 else None
        return n.op(kind, inputs[::-1] if swapped else inputs, (), table)

    return make


def depthwise(n, x):
    options = {"strideH": 1, "strideW": 2, "depthMultiplier": 2, "dilationHFactor": 2, **CLAMPED}
    inputs = [x, n.random(1, 2, 3, 8), n.random(8)]
    return n.op("DEPTHWISE_CONV_2D", inputs, (), "DepthwiseConv2D", **options)


def transposed(padding, height, width):
    def make(n, x):
        inputs = [n.integers(1, height, width, 2), n.random(2, 3, 4, 4), x, n.random(2)]
        options = {"padding": padding, "strideH": 2, "strideW": 3, **CLAMPED}
        return n.op("TRANSPOSE_CONV", inputs, (), "TransposeConv", **options)

    return make


def padded(n, x):
    return n.op("PAD", [x, n.constant([[0, 0], [0, 1], [2, 3], [0, 0]], "int32")])


def excited(n, x):
    gate = n.reshape(n.dense(with_integers("MEAN", (1, 2), table="Reducer")(n, x), 4, 4), 1, 1, 4)
    return n.op("MUL", [gate, x], (), "Mul", fusedActivationFunction=RELU)


def halves(n, x):
    weights = n.op("DEQUANTIZE", [n.constant(n.rng.normal(size=(3, 120)), "float16")])
    n.graph.tensors[weights].shape = [3, 120]
    return n.op("FULLY_CONNECTED", [x, weights, -1], (), "FullyConnected")


def swapped_halves(n, x):
    a, b = n.op("SPLIT", [n.constant(3, "int32"), x], (), "Split", outputs=2, numSplits=2)
    return n.op("CONCATENATION", [b, a], (), "Concatenation", axis=-2)


FUNCTIONS = "LOGISTIC TANH RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH ELU NEG SQUARE"
CASES = {
    **{kind: unary(kind) for kind in FUNCTIONS.split()},
    **{kind: positive(kind) for kind in ("SQRT", "RSQRT")},
    **{
        f"{kind} {len(s)}": with_constant(kind, *s)
        for kind in ("ADD", "SUB", "MUL", "DIV")
        for s in ((), (4,))
    },
    **{f"{kind} swapped": with_constant(kind, 1, 6, 1, 4, swapped=True) for kind in ("SUB", "DIV")},
    **{kind: with_constant(kind, swapped=True) for kind in ("MAXIMUM", "MINIMUM")},
    "gelu": unary("GELU", "Gelu"),
    "tanh gelu": unary("GELU", "Gelu", approximate=True),
    "leaky": unary("LEAKY_RELU", "LeakyRelu", alpha=0.2),
    "our leaky": unary("LEAKY_RELU", "LeakyRelu", alpha=0.01),
    "softmax": unary("SOFTMAX", "Softmax", beta=0.5),
    "l2": unary("L2_NORMALIZATION", "L2Norm"),
    "swish": lambda n, x: n.op("MUL", [n.op("LOGISTIC", [x]), x], (), "Mul"),
    "same": lambda n, x: n.conv(x, 4, strideH=2, strideW=3, fusedActivationFunction=RELU6),
    "dilated": lambda n, x: n.conv(x, 4, padding=VALID, dilationWFactor=2),
    "grouped": lambda n, x: n.conv(x, 2, 6),
    "one filter": lambda n, x: n.conv(x, 4, 1),
    "depthwise": depthwise,
    "transposed same": transposed(SAME, 12, 15),
    "transposed valid": transposed(VALID, 13, 16),
    "pad": padded,
    "pad and convolve": lambda n, x: n.conv(padded(n, x), 4, strideH=2),
    "pad and pool": lambda n, x: unary("MAX_POOL_2D", "Pool2D", **WINDOW)(n, padded(n, x)),
    "average": unary("AVERAGE_POOL_2D", "Pool2D", **WINDOW, **CLAMPED),
    "max": unary("MAX_POOL_2D", "Pool2D", padding=VALID, **WINDOW),
    "mean": with_integers("MEAN", (-1, 1), table="Reducer"),
    "sum": with_integers("SUM", (2,), table="Reducer", keepDims=True),
    "greatest": with_integers("REDUCE_MAX", (1, 2), table="Reducer"),
    "excited": excited,
    "residual": lambda n, x: n.op("ADD", [x, n.conv(x, 4)], (), "Add", **CLAMPED),
    "dense": lambda n, x: n.dense(x, 120, **CLAMPED),
    "dense rows": lambda n, x: n.dense(x, 4, keepNumDims=True),
    "float16": halves,
    "reshape": lambda n, x: n.conv(n.reshape(x, 10, 4, 3)),
    "three axes": lambda n, x: with_integers("TRANSPOSE", (0, 2, 1))(n, n.reshape(x, 15, 8)),
    "squeeze": lambda n, x: n.op(
        "SQUEEZE", [n.reshape(x, 1, 120)], (120,), "Squeeze", squeezeDims=[1]
    ),
    "expand": lambda n, x: n.op("EXPAND_DIMS", [n.dense(x, 120), n.integers(2)], (3, 1)),
    "channels first": with_integers("TRANSPOSE", (0, 3, 1, 2)),
    "turned": with_integers("TRANSPOSE", (0, 2, 3, 1)),
    "split": swapped_halves,
    "join": lambda n, x: n.op("CONCATENATION", [x, n.conv(x, 4)], (), "Concatenation", axis=3),
    "slice": lambda n, x: n.op(
        "SLICE", [x, n.integers(0, 1, 0, 2), n.integers(-1, 3, -1, 1)], (3, 5, 1)
    ),
    "strided": with_integers(
        "STRIDED_SLICE",
        (0, 1, 3, 1),
        (0, -1, 4, 0),
        [1] * 4,
        table="StridedSlice",
        beginMask=5,
        endMask=9,
    ),
    "nearest": with_integers("RESIZE_NEAREST_NEIGHBOR", (12, 15), table="ResizeNearestNeighbor"),
    "bilinear": with_integers(
        "RESIZE_BILINEAR", (12, 15), table="ResizeBilinear", halfPixelCenters=True
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_operation_gives_the_answers_of_litert(case, tmp_path):
    """Both straight on the input and after a convolution, where the channels have gone first."""
    net, x = Net(6, 5, 4), 2 * samples(6, 5, 4)
    path = net.save(
        tmp_path / "n.tflite", *(CASES[case](net, y) for y in (net.x, net.conv(net.x, 4)))
    )
    found = nn.Model.load(path, batch_size=3, threads=1).predict(x)
    for ours, theirs in zip(found, litert(path, x), strict=True):
        assert ours.shape[1:] == theirs.shape[-ours.ndim + 1 :]
        np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, rtol=1e-4, atol=2e-5)


def quantized_convolution(dtype, kind, result, **options):
    """int8 has a scale for each filter, and uint8 one scale and a zero point."""
    zero, axis = (0 if dtype == "int8" else 128), (0 if kind == "CONV_2D" else 3)
    net = Net(6, 5, 4, q=(dtype, 1 / 64, zero - 3))
    scale = np.array([0.004, 0.002, 0.008, 0.006]) if dtype == "int8" else np.array([0.005])
    stored = net.rng.integers(-120, 120, (4 if axis == 0 else 1, 3, 3, 4)) + zero
    weights = net.constant(stored, q=(dtype, scale, zero, axis))
    bias = net.constant([900, -4000, 0, 2500], q=("int32", scale / 64, 0))
    table, q = ("DepthwiseConv2D" if axis else "Conv2D"), (dtype, result[0], result[1] + zero)
    net.op(kind, [net.x, weights, bias], (), table, q=q, strideH=1, strideW=1, **options)
    return net


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D"])
@pytest.mark.parametrize(
    ("result", "options"),
    [((6 / 255, -128), {}), ((0.01, 20), {}), ((0.01, -128), {"fusedActivationFunction": RELU6})],
    ids=["the range implies relu6", "a narrow range", "a range within relu6"],
)
def test_a_quantised_operation_differs_only_by_rounding(dtype, kind, result, options, tmp_path):
    path = quantized_convolution(dtype, kind, result, **options).save(tmp_path / "n.tflite")
    x = np.rint(samples(6, 5, 4) * 128) / 64  # on the input's grid, and often past its ends
    found = nn.Model.load(path, threads=1).predict(x)
    # Half a step is the rounding itself, and LiteRT's fixed-point multiplier adds a little.
    np.testing.assert_allclose(found, litert(path, x), rtol=0, atol=0.52 * result[0])


def test_dynamic_range_weights_are_dequantised(tmp_path):
    net, x = Net(40), samples(40)
    stored, scale = net.rng.integers(-127, 128, (3, 40)), np.array([0.01, 0.02, 0.005])
    inputs = [net.x, net.constant(stored, q=("int8", scale, 0)), -1]
    net.op("FULLY_CONNECTED", inputs, (), "FullyConnected")
    found = nn.Model.load(net.save(tmp_path / "n.tflite")).predict(x)
    np.testing.assert_allclose(found, x @ (stored.T * scale), rtol=1e-4, atol=1e-5)


def test_bounds_hold_exactly_at_any_distance(tmp_path):
    net, x = Net(6), np.array([[-np.inf, -1e9, 1e-9, 0.7, 1e9, np.inf]], np.float32)
    others = net.constant(-5.0), net.constant(5.0), net.constant(np.arange(6.0))
    ends = [
        net.op(kind, [other, net.x])
        for kind in ("MAXIMUM", "MINIMUM")
        for other in (*others, net.op("NEG", [net.x]))
    ]
    unit = net.op("RELU_N1_TO_1", [net.x])
    ends += [unit, net.op("MINIMUM", [net.op("MAXIMUM", [unit, others[1]]), net.constant(2.0)])]
    path = net.save(tmp_path / "n.tflite", *ends)
    for ours, theirs in zip(nn.Model.load(path).predict(x), litert(path, x), strict=True):
        np.testing.assert_array_equal(ours, theirs)
