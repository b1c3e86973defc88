"""Each operation against ONNX Runtime. The files have a batch of one, and we run three."""

import math
from random import Random

import numpy as np
import pytest
from onnx import TensorProto

import nntrainer_core as nn
from tests.plugins.backbones.onnx_import.nets import Net, types

FLOAT, BOOL, INT64 = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64


def functions(n, x):
    plain = "Abs Cos Elu Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg Relu Selu Sigmoid"
    positive = n.Add(n.Mul(x, x), 0.5)
    return [
        *(getattr(n, name)(x) for name in [*plain.split(), "Sin", "Softplus", "Tanh", "Dropout"]),
        n.Gelu(x, approximate="tanh"),
        n.LeakyRelu(x, alpha=0.2),
        n.PRelu(x, n.weight(4, 1, 1)),
        n.Tan(n.Tanh(x)),
        *(n.Sqrt(positive), n.Reciprocal(positive), n.Pow(positive, -1.5)),
        *(n.Clip(x, -0.5, 1.0), n.Clip(x, "", 0.3), n.Clip(x, 0.2), n.Clip(x, 1.0, -1.0)),
        *(n.Max(x, 0.1), n.Min(0.1, x), n.Max(x, n.weight(6)), n.Min(x, positive, n.Neg(x))),
    ]


def arithmetic(n, x):
    row, column = n.Add(n.Abs(n.input(1, 1, 6)), 1.0), n.Add(n.Abs(n.input(4, 5, 1)), 1.0)
    pairs = [
        (x, row),
        (x, 2.5),
        (2.5, row),
        (row, column),
        (x, n.weight(values=[[2], [3], [4], [5], [6]])),
    ]
    pairs += [(n.weight(2, 1, 4, 1, 6), column), (row, n.Add(n.Abs(x), 1.0))]
    made = [getattr(n, name)(*pair) for name in ("Add", "Sub", "Mul", "Div") for pair in pairs]
    return [*made, n.Sum(x, row, column)]


def logic(n, x):
    whole = n.input(values=n.rng.integers(-2, 3, (3, 6)))
    tests = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    truths = [getattr(n, name)(whole, 1) for name in tests]
    a, b = n.Cast(whole, to=BOOL), n.Greater(x, 0.3)
    truths += [a, n.Not(a), n.And(a, b), n.Or(a, b), n.Or(a, np.arange(6) > 3)]
    choices = [n.Where(a, x, 2.0), n.Where(b, 0.0, x), n.Where(a, 1.0, -3.0), n.Where(True, x, 0.0)]
    choices += [n.Where(np.arange(6) > 2, x, n.Neg(x)), n.CastLike(whole, x)]
    return choices + [n.Cast(each, to=FLOAT) for each in truths]


def reductions(n, x):
    return [
        *(n.ReduceMean(x, axes) for axes in ([1], [2, 3], [-1], [1, 3])),
        *(n.ReduceSum(x, [2], keepdims=0), n.ReduceSum(x), n.ReduceL2(x, [1])),
        n.ReduceSum(x, noop_with_empty_axes=1),
        *(n.Softmax(x, axis=axis) for axis in (1, 2, -1)),
        *(n.CumSum(x, 2), n.CumSum(x, -1, exclusive=1, reverse=1)),
        *(n.GlobalAveragePool(x), n.GlobalMaxPool(x)),
    ]


def picking(n, x):
    index = n.input(values=n.rng.integers(0, 4, (3, 2, 3)))
    return [
        *(n.Gather(x, i, axis=2) for i in (-1, [0, 2, 4], [3, 0, 0], [[0, 1], [1, 2]])),
        *(
            n.Gather(x, index, axis=3),
            n.Gather(n.weight(4, 3), index),
            n.Gather(n.weight(4), index),
        ),
        n.GatherElements(n.Gather(x, 0, axis=1), index, axis=2),
        n.Gather(n.weight(4, 3), n.Cast(n.Mul(n.Sigmoid(x), 4.0), to=INT64)),
        n.GatherND(x, [[0, 1], [0, -1], [0, 0]]),
        *(n.Slice(x, [1, -4], [9, -1], [1, 3]), n.Slice(x, [-1], [-99], [2], [-2])),
        *n.Split(x, [1, 4], axis=2, outputs=2),
        *n.Split(x, axis=2, num_outputs=3, outputs=3),
        *(n.Concat(x, n.Relu(x), axis=axis) for axis in (0, 1, 2, -1)),
        *(n.Tile(x, [1, 2, 1, 3]), n.Flatten(x, axis=2), n.Squeeze(n.Unsqueeze(x, [-1, 2]), [0])),
        n.Reshape(n.Transpose(x), [0, -1]),
    ]


def products(n, x):
    flat, stack = n.Flatten(x), n.input(4, 6, 2)
    return [
        *(n.MatMul(x, b) for b in (n.weight(6, 3), n.weight(6), n.weight(4, 6, 2), stack)),
        *(n.MatMul(n.weight(2, 5), x), n.MatMul(n.weight(5), x), n.MatMul(n.input(1, 5, 6), stack)),
        n.Gemm(flat, n.weight(3, 120), n.weight(3), transB=1),
        n.Gemm(flat, n.weight(120, 3), n.weight(1, 3), alpha=0.5, beta=2.0),
        n.Gemm(flat, flat, transB=1),
        n.Gemm(n.Reshape(x, [10, 12]), n.weight(10, 2), transA=1),
        n.LayerNormalization(x, n.weight(6), n.weight(6)),
        n.LayerNormalization(x, n.weight(5, 6), axis=2, epsilon=0.1),
    ]


def windows(n, x):
    signal, statistics = n.input(4, 9), [n.weight(4) for _ in range(3)]
    statistics.append(n.weight(values=[1, 2, 3, 4]))
    pools = [
        {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 0, 1]},
        {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
        {"kernel_shape": [2, 2], "auto_pad": "SAME_LOWER"},
    ]
    padded = n.Pad(x, [0, 0, 1, 0, 0, 0, 2, 1])
    return [
        n.Conv(x, n.weight(3, 4, 3, 2), n.weight(3), strides=[2, 1], pads=[1, 0, 2, 1]),
        n.Conv(x, n.weight(6, 2, 2, 2), group=2, dilations=[2, 1]),
        *(
            n.Conv(x, n.weight(2, 4, 2, 3), strides=[2, 2], auto_pad=p)
            for p in ("SAME_UPPER", "SAME_LOWER")
        ),
        *(n.Conv(signal, n.weight(2, 4, 3), pads=[2, 0]), n.MaxPool(signal, kernel_shape=[2])),
        *(n.MaxPool(x, **keys) for keys in pools),
        *(n.AveragePool(x, count_include_pad=c, **keys) for keys in pools for c in (0, 1)),
        *(padded, n.Conv(padded, n.weight(2, 4, 3, 3), pads=[1, 1, 0, 0])),
        *(n.Pad(x, [1, 2], 1.5, [1]), n.Pad(signal, [0, 0, 1, 0, 0, 2])),
        *(n.BatchNormalization(each, *statistics) for each in (x, signal, n.input(4))),
    ]


def shape_arithmetic(n, x):
    shape = n.Shape(x)
    height = n.Gather(shape, 2)
    numbers = [
        n.Div(n.Sub(2, n.Size(x)), 7),
        n.Mod(n.Neg(height), 3),
        n.ReduceProd(n.Shape(x, start=-2)),
        n.Slice(shape, [-1], [-9], [0], [-1]),
        n.Range(height, 0, -2),
        n.Cast(n.Clip(n.Ceil(n.Sqrt(n.Cast(height, to=FLOAT))), 0.0), to=INT64),
        n.Where(n.Equal(shape, 4), n.Tile([7, 8], [2]), shape),
        n.Cast(n.Trilu(n.Add(n.ConstantOfShape([2, 3]), 1.0), 1), to=INT64),
        n.GatherElements(n.Expand(shape, [2, 1]), [[3], [1]], axis=1),
        n.Split(shape, [1, 3], outputs=2)[1],
    ]
    joined = n.Concat(*(n.Reshape(each, [-1]) for each in numbers), axis=0)
    return [n.Mul(n.Unsqueeze(x, [-1]), n.Cast(joined, to=FLOAT))]


@pytest.mark.parametrize(
    "family",
    [functions, arithmetic, logic, reductions, picking, products, windows, shape_arithmetic],
)
def test_operations_match_onnx_runtime(net, family):
    net.opset = 22
    net.check(*family(net, net.input(4, 5, 6)))


def test_old_opsets_have_attributes_for_inputs(net):
    net.opset, x = 9, net.input(4, 5, 6)
    net.check(
        net.Clip(x, min=0.0, max=0.5),
        net.Slice(x, starts=[1], ends=[3], axes=[2]),
        net.Squeeze(net.Unsqueeze(x, axes=[2]), axes=[0]),
        net.Pad(x, pads=[0, 0, 1, 1, 0, 0, 0, 2], value=-1.0),
        net.ReduceMean(x, axes=[1], keepdims=0),
        net.Softmax(x, axis=2),
        *net.Split(x, axis=1, split=[3, 1], outputs=2),
    )


def moved_at_random(n, x, shape, random):
    axis = random.randrange(len(shape))
    match random.choice(["transpose", "transpose", "reshape", "slice", "expand", "compute"]):
        case "transpose":
            order = random.sample(range(len(shape)), len(shape))
            return n.Transpose(x, perm=order), [shape[i] for i in order]
        case "reshape":
            left, target = math.prod(shape), []
            for _ in range(random.randint(0, 4)):
                target.append(random.choice([d for d in range(1, 7) if left % d == 0]))
                left //= target[-1]
            return n.Reshape(x, [*target, -1]), [*target, left]
        case "slice":
            start, step = random.randrange(-(-shape[axis] // 2)), random.choice([1, 1, 2, 3])
            end = max(shape[axis] - random.randint(0, 1), start + 1)
            kept = [*shape[:axis], len(range(start, end, step)), *shape[axis + 1 :]]
            return n.Slice(x, [start], [end], [axis], [step]), kept
        case "expand":
            wider = [*shape[:axis], 2, *shape[axis:]]
            return n.Expand(n.Unsqueeze(x, [axis]), wider), wider
    other = n.weight(*(random.choice([1, length]) for length in shape))
    return random.choice([n.Tanh(x), n.Sub(other, x), n.Mul(x, other), n.Mul(x, -2.0)]), shape


@pytest.mark.parametrize("seed", range(3))
def test_random_runs_of_views_match(tmp_path, seed):
    net, random, ends = Net(tmp_path), Random(seed), []
    start = net.input(4, 5, 6)
    for _ in range(15):
        x, shape = start, [1, 4, 5, 6]
        for _ in range(7):
            x, shape = moved_at_random(net, x, shape, random)
        ends.append(x)
    net.check(*ends)


def test_views_that_undo_each_other_cost_nothing(net):
    x = net.Transpose(net.Reshape(net.input(4, 6), [1, 4, 2, 3]), perm=[3, 1, 0, 2])
    assert types(net.check(net.Tanh(net.Transpose(x, perm=[2, 1, 3, 0])))) == {"tanh": 1}


def test_a_small_floor_is_not_lost_beside_the_values_below_it(net):
    x = net.input(5)
    net.check(net.Reciprocal(net.Clip(x, 1e-9)), net.Reciprocal(net.Min(x, -1e-9)))


def test_the_length_of_zeros_has_a_derivative(net):
    x = net.input(4, values=np.zeros((3, 4), np.float32))
    y = net.ReduceL2(net.MatMul(x, net.weight(4, 2)), axes=[1])
    model = net.check(y, loss="mse", optimizer="sgd")
    model.train_step(net.data[x], np.ones((3, 1)))
    assert all(np.isfinite(values).all() for values in model.weights.values())


def test_a_backbone_of_five_axes_follows_a_layer(net):
    path = net.save(net.Relu(net.input(2, 3, 4, 5)))
    model = nn.Model([nn.layer("input", input_shape="6:4:5"), nn.backbone(path)])
    x = net.normal(3, 6, 4, 5)
    np.testing.assert_array_equal(model.predict(x), x.clip(0))


@pytest.mark.parametrize(
    "across",
    [
        lambda n, x: n.Sub(x, n.ReduceMean(x, axes=[0])),
        lambda n, x: n.Gather(x, [0]),
        lambda n, x: n.CumSum(x, 0),
        lambda n, x: n.Transpose(x, perm=[1, 0, 2]),
    ],
)
def test_a_fixed_batch_may_not_be_crossed(net, across):
    y = across(net, net.input(1, 4, declared=(3, 1, 4)))
    with pytest.raises(nn.Error, match="across a batch that is fixed at 3"):
        net.load(y)


def test_a_sequence_in_the_place_of_the_batch_gets_a_warning(net):
    y = net.Softmax(net.input(1, 4, declared=("tokens", 1, 4)), axis=0)
    with pytest.warns(UserWarning, match="batch first"):
        net.load(y)


def test_a_backbones_outputs_keep_the_files_order(net):
    x = net.input(4)
    first, second = (net.MatMul(x, net.weight(4, width)) for width in (2, 3))
    model = nn.Model([nn.backbone(net.save(second, first))])
    assert [port.shape.width for port in model.outputs] == [3, 2]
