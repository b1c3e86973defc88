"""What exporters take apart comes back as our layers, with the right things trainable."""

import math

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import nntrainer_core as nn
from nntrainer_plugins.personalizing.features import Features
from tests.plugins.backbones.onnx_import.gradients import gradients
from tests.plugins.backbones.onnx_import.nets import types

MASK = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1], [1, 0, 0, 0, 0]])


def erf_gate(n, x, root=2**0.5):
    return n.Add(n.Erf(n.Div(x, root)), 1.0)


def tanh_gate(n, x):
    inner = n.Add(x, n.Mul(0.044715, n.Pow(x, 3.0)))
    return n.Add(1.0, n.Tanh(n.Mul(inner, math.sqrt(2 / math.pi))))


@pytest.mark.parametrize(
    ("function", "written"),
    [
        ("gelu", lambda n, x: n.Mul(n.Mul(x, erf_gate(n, x)), 0.5)),
        ("gelu", lambda n, x: n.Mul(x, n.Mul(0.5, erf_gate(n, x)))),
        ("tanh_gelu", lambda n, x: n.Mul(n.Mul(0.5, x), tanh_gate(n, x))),
        ("sigmoid_gelu", lambda n, x: n.Mul(x, n.Sigmoid(n.Mul(x, 1.702)))),
        ("swish", lambda n, x: n.Mul(n.Sigmoid(x), x)),
        ("mish", lambda n, x: n.Mul(x, n.Tanh(n.Softplus(x)))),
        ("relu6", lambda n, x: n.Clip(x, 0.0, 6.0)),
        ("hard_sigmoid", lambda n, x: n.HardSigmoid(x, alpha=1 / 6)),
        ("hard_swish", lambda n, x: n.Mul(x, n.HardSigmoid(x, alpha=1 / 6))),
        ("hard_swish", lambda n, x: n.Div(n.Mul(x, n.Clip(n.Add(x, 3.0), 0.0, 6.0)), 6.0)),
    ],
)
def test_an_activation_is_recognised_however_it_is_written(net, function, written):
    x = net.Mul(net.input(40), 3.0)
    assert types(net.check(written(net, x))) == {"rescale": 1, function: 1}


def test_what_is_only_near_an_activation_is_not_taken_for_it(net):
    x = net.input(values=np.float32([[-1, 500], [0, 3], [2, 1e3]]))
    net.check(net.Clip(x, 0.0, 400.0), net.Reciprocal(net.Clip(net.Relu(x), 1e-9)))
    with pytest.raises(nn.Error, match="Erf outside a gelu"):
        net.load(net.Mul(net.Mul(x, erf_gate(net, x, 1.42)), 0.5))


def normalized(n, x, axes=(-1,)):
    centred = n.Sub(x, n.ReduceMean(x, axes=axes))
    return n.Div(centred, n.Sqrt(n.Add(n.ReduceMean(n.Pow(centred, 2.0), axes=axes), 1e-3)))


def test_a_layer_normalization_is_recognised(net):
    x = net.Transpose(net.input(6, 2, 3), perm=[0, 2, 3, 1])
    y = net.Add(net.Mul(normalized(net, x), net.weight(6, name="norm.weight")), net.weight(6))
    model = net.check(y)
    assert types(model) == {"permute": 1, "layer_normalization": 1}
    assert list(model.weights) == ["norm/gamma", "norm/beta"]
    net.check(normalized(net, x, [1]), normalized(net, x, [2, 3]), net.Add(normalized(net, x), y))


def test_a_product_that_is_also_read_without_its_bias_keeps_one_weight(net):
    product = net.MatMul(net.input(2, 4), net.weight(4, 3))
    model = net.check(net.Mul(net.Add(product, net.weight(3)), product))
    assert types(model) == {"fully_connected": 1, "weight": 1, "add": 1, "multiply": 1}


def heads(n, x, order=(0, 2, 1, 3)):
    return n.Transpose(n.Reshape(x, [1, 5, 2, 3]), perm=order)


def apart(n, x):
    return [heads(n, n.dense(x, 4, 6, f"block.{role}")) for role in "qkv"]


def packed(n, x):
    qkv = n.Transpose(
        n.Reshape(n.dense(x, 4, 18, "block.qkv"), [1, 5, 3, 2, 3]), perm=[2, 0, 3, 1, 4]
    )
    return [n.Squeeze(part, [0]) for part in n.Split(qkv, [1, 1, 1], outputs=3)]


def sequence_first(n, x):
    qkv = n.dense(n.Transpose(x, perm=[1, 0, 2]), 4, 18, "block.qkv")
    parts = (n.Reshape(n.Slice(qkv, [i], [i + 6], [2]), [5, 2, 3]) for i in (0, 6, 12))
    return [n.Unsqueeze(n.Transpose(part, perm=[1, 0, 2]), [0]) for part in parts]


def added_mask(n, scores):
    mask = n.Cast(n.Unsqueeze(n.input(values=MASK), [1, 2]), to=TensorProto.FLOAT)
    return n.Add(scores, n.Mul(n.Sub(1.0, mask), float(np.finfo(np.float32).min)))


def filled_mask(n, scores):
    hidden = n.Equal(n.Reshape(n.input(values=MASK), [1, 1, 1, 5]), 0)
    return n.Where(n.Expand(hidden, n.Shape(scores)), -np.inf, scores)


def causal_mask(n, scores):
    return n.Add(n.weight(values=np.triu(np.full((5, 5), -np.inf), 1)), scores)


def attended(n, q, k, v, mask=None, scale=3**-0.5):
    scores = n.MatMul(n.Mul(q, scale), n.Transpose(k, perm=[0, 1, 3, 2]))
    weights = n.Softmax(mask(n, scores) if mask else scores)
    return n.MatMul(n.Where(n.IsNaN(weights), 0.0, weights), v)


def projected(n, y):
    return n.dense(n.Reshape(n.Transpose(y, perm=[0, 2, 1, 3]), [1, 5, 6]), 6, 4, "block.out")


@pytest.mark.parametrize(
    ("split", "mask", "scale"),
    [
        (apart, added_mask, 3**-0.5),
        (apart, filled_mask, 1.0),
        (packed, None, 3**-0.5),
        (sequence_first, causal_mask, 3**-0.5),
    ],
)
def test_attention_becomes_one_layer(net, split, mask, scale):
    y = projected(net, attended(net, *split(net, net.input(5, 4)), mask, scale))
    model = net.check(y, loss="mse", optimizer="sgd")
    assert types(model)["multi_head_attention"] == 1
    assert not types(model).keys() & {"fully_connected", "matmul", "permute", "softmax", "weight"}
    assert model.weights["block/query_fc_weight"].shape == (4, 6)


@pytest.mark.parametrize("mask", [None, added_mask, causal_mask])
def test_attention_between_other_things_than_projections(net, mask):
    q, k, v = apart(net, net.input(5, 4))
    found = types(net.check(projected(net, attended(net, net.Tanh(q), k, v, mask))))
    assert found["fully_connected"] == 4
    assert mask or found["attention"] == 1


def test_heads_that_are_joined_in_another_order_are_no_multi_head_attention(net):
    y = attended(net, *apart(net, net.input(5, 4)))
    assert "attention" in types(net.check(net.dense(net.Reshape(y, [1, 5, 6]), 6, 4, "out")))


def test_the_attention_operator(net):
    net.opset, x = 23, net.input(5, 4)
    q, k, v = (net.dense(x, 4, 6, role) for role in "qkv")
    mask = net.Expand(net.Cast(net.input(values=MASK), to=TensorProto.BOOL), [1, 1, 5, 5])
    plain = net.Attention(q, k, v, q_num_heads=2, kv_num_heads=2, is_causal=1)
    masked = net.Attention(*apart(net, x), mask, scale=0.4)
    model = net.check(net.dense(plain, 6, 4, "out"), projected(net, masked))
    assert types(model)["multi_head_attention"] == 2


def test_parameters_are_trained_and_constants_are_not(net):
    x = net.Sub(net.input(2, 4), net.weight(4, name="mean"))
    tokens = net.Expand(net.weight(1, 1, 3, name="token"), [1, 2, 3])
    x = net.Concat(tokens, net.dense(x, 4, 3, "fc"), axis=1)
    x = net.Add(x, net.Gather(net.weight(9, 3, name="places.weight"), [[0, 1, 2, 3]]))
    x = net.Mul(net.Mul(x, net.weight(3, name="gain")), [1.0, 2.0, 3.0])
    net.check(net.MatMul(normalized(net, x), net.normal(3, 2)))
    found = gradients(net.path, net.data["x0"], net.normal(3, 4, 2))
    assert set(found) == {"fc/weight", "fc/bias", "token/value", "places/Embedding", "gain/value"}


def test_the_dynamo_exporter_says_what_is_a_parameter(net):
    x = net.Mul(net.input(4), net.weight(1, name="gain"))
    model = net.proto(net.Add(net.Add(x, net.weight(4, name="table")), net.weight(4, name="val_1")))
    signature = "a: PARAMETER target='gain'\nb: PARAMETER target='token'\nc: BUFFER target='table'"
    model.graph.metadata_props.add(
        key="pkg.torch.export.ExportedProgram.graph_signature", value=signature
    )
    folded = model.graph.value_info.add(name="val_1")
    folded.metadata_props.add(
        key="pkg.onnxscript.optimizer.folded_from", value="['token', 'val_0']"
    )
    onnx.save(model, net.path)
    assert set(gradients(net.path, net.data["x0"], net.normal(3, 4))) == {
        "gain/value",
        "token/value",
    }


def test_a_weight_that_is_used_twice_gets_the_sum_of_its_gradients(net):
    w, values = net.weight(values=(matrix := net.normal(4, 4)), name="fc.weight"), net.normal(3, 4)
    net.check(net.Gemm(net.Gemm(net.input(values=values), w), w))
    ((_, found),) = gradients(net.path, values, dy := net.normal(3, 4)).values()
    np.testing.assert_allclose(found, (values @ matrix).T @ dy + values.T @ dy @ matrix.T, 1e-4)


def test_parameters_that_are_stored_once_only_for_being_equal_stay_apart(net):
    ones, w = net.weight(values=np.ones(4)), net.weight(4, 4)
    x = net.LayerNormalization(net.MatMul(net.input(4), w), ones)
    model = net.check(net.LayerNormalization(net.MatMul(x, net.Identity(w)), ones))
    assert not any(layer.shared_from for layer in model.description.layers)


def test_the_features_of_an_encoder_leave_out_what_its_attention_mask_hides(net):
    x, mask = net.input(5, 4), net.input(values=MASK, name="attention_mask")
    y = net.Add(net.Tanh(x), net.Unsqueeze(net.Cast(mask, to=TensorProto.FLOAT), [2]))
    found = Features.of(net.save(y), from_images=False).model([]).predict([*net.data.values()])
    kept = np.array(MASK, bool)[..., None]
    np.testing.assert_allclose(found, np.mean(np.tanh(net.data[x]) + 1, 1, where=kept), 1e-5)
