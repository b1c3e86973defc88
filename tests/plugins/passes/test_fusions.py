"""Fusing changes the passes over memory, and nothing that a user can see but rounding."""

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_plugins.layers.activation import Activation
from tests.support import ROOT, dense, source

IMAGE = "3:5:4"


def conv(name, **properties):
    defaults = {"filters": 3, "kernel_size": 3, "padding": "same"}
    return nn.layer("conv2d", name=name, **defaults | properties)


def norm(name, **properties):
    return nn.layer("batch_normalization", name=name, momentum=0.5, **properties)


def total(name, inputs, **properties):
    return nn.layer("addition", name=name, input_layers=inputs, **properties)


def relu(name, **properties):
    return nn.layer("activation", name=name, activation="relu", **properties)


def block(activation="relu", **changes):
    """A residual block. A keyword gives further properties of the layer of that name."""
    layers = [
        source(IMAGE, name="x"),
        conv("c1"),
        norm("n1", activation=activation),
        conv("c2"),
        norm("n2"),
        total("sum", "n2, n1", activation=activation),
    ]
    return [layer.with_properties(**changes.get(layer.name, {})) for layer in layers]


def rows(distributed_sum):
    return [
        source("1:4:6"),
        dense(6, name="a"),
        norm("n", distribute=True),
        total("sum", "n, a", activation="relu", distribute=distributed_sum),
    ]


FROZEN, CLIPPED = {"trainable": False}, {"clip_grad_by_norm": 0.01}
MODELS = {
    **{name: block(name) for name in (*nn.kernels.FUSED_ACTIVATIONS, "tanh", "none")},
    "a frozen front": block(c1=FROZEN, n1=FROZEN),
    "frozen normalizations": block(n1=FROZEN, n2=FROZEN),
    "frozen convolutions": block(c1=FROZEN, c2=FROZEN),
    "only the residual learns": [
        *(source(IMAGE, name="x"), conv("a"), conv("c", input_layers="x", **FROZEN)),
        *(norm("n", **FROZEN), total("sum", "a, n", activation="relu6")),
    ],
    "two normalized branches": [
        *block()[:-1],
        *(conv("c3", input_layers="x"), norm("n3"), total("sum", "n2, n3", activation="relu")),
    ],
    "fan-out from a convolution": [*block(), total("all", "sum, c2")],
    "fan-out from a normalization": [*block(), total("all", "sum, n2, c1", activation="relu")],
    "a loss in the middle": [*block(), nn.loss("mse", input_layers="n2")],
    "a value added to itself": [*block()[:-1], total("sum", "n2, n2", activation="relu")],
    "a residual that is also x": [*block()[:-1], total("sum", "n2, c2", activation="relu")],
    "shared weights": block(c2={"shared_from": "c1"}, n2={"shared_from": "n1"}),
    "shared statistics out of turn": [
        *(source(IMAGE, name="x"), conv("c1"), norm("n1"), conv("c2", input_layers="x")),
        *(norm("n2", shared_from="n1"), conv("c3"), total("sum", "n1, c3", activation="relu")),
    ],
    "clipping": block(c1=CLIPPED, n2=CLIPPED),
    "decay": block(n1={"weight_decay": 0.5}, c2={"weight_regularizer": "l2norm"}),
    "other axes": block(n1={"axis": 2}, n2={"axis": 3}),
    "one filter": [source(IMAGE), conv("c", filters=1), norm("n", activation="relu")],
    "depthwise": block("relu6", c2={"groups": 3, "disable_bias": True}),
    "conv1d": [
        *(source("2:1:9"), nn.layer("conv1d", filters=3, kernel_size=2, activation="relu")),
        *(nn.layer("conv1d", filters=2, kernel_size=3), norm("n", activation="relu")),
    ],
    "data entering at a convolution": [conv("c", input_shape=IMAGE), norm("n", activation="relu")],
    "relu before pooling": [
        *(source(IMAGE), conv("c", activation="relu")),
        nn.layer("pooling2d", pooling="max", pool_size=2),
    ],
    "distribute": rows(True),
    "distribute in part": rows(False),
}


def build(layers, **settings):
    optimizer = nn.optimizer("sgd", learning_rate=0.1)
    model = nn.Model(layers, loss="mse", optimizer=optimizer, batch_size=4, threads=1, **settings)
    rng = np.random.default_rng(0)
    for name, values in model.weights.items():
        low = 0.5 if name.endswith(("variance", "gamma")) else -0.5
        model.weights[name] = rng.uniform(low, low + 1, values.shape)
    return model


def life(model):
    """All that comes of training, with a change of batch and of what is frozen."""
    rng, results = np.random.default_rng(1), []
    first = next(iter(model.weights)).partition("/")[0]
    for samples, freeze in (4, False), (3, False), (4, True):
        if freeze:
            model.set_trainable(first, False)
        x, y = (
            [rng.normal(size=(samples, *port.shape[1:])) for port in ports]
            for ports in (model.inputs, model.labels)
        )
        results.append(model.train_step(x, y))
    return [*results, model.evaluate(x, y).loss, model.predict(x), *model.weights.values()]


def fused(model, mode):
    nodes = model.plan().routes[mode].network.nodes.values()
    return [
        [name.replace("/activation_realized", "/f") for name in f.parts] for f in nodes if f.parts
    ]


@pytest.mark.parametrize("name", MODELS)
def test_fused_and_unfused_agree(name, tmp_path):
    on, off = build(MODELS[name]), build(MODELS[name], fuse=False)
    assert fused(on, "predict") or name in ("other axes", "distribute in part")
    assert not fused(off, "predict")
    assert not fused(off, "train")

    def seen(model):
        model.save(tmp_path / "m.bin")
        table = [
            (r.name, r.output_shapes, r.parameters, r.trained_parameters)
            for r in model.plan().layers
        ]
        return list(model.weights), (tmp_path / "m.bin").read_bytes(), table, model.outputs

    assert seen(on) == seen(off)
    for actual, expected in zip(life(on), life(off), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_what_is_fused_depends_on_the_mode_and_on_what_is_frozen():
    model = build(block())
    folded = [["c1", "n1", "n1/f"], ["c2", "n2", "sum", "sum/f"]]
    assert fused(model, "predict") == folded
    assert fused(model, "train") == [["n1", "n1/f"], ["n2", "sum", "sum/f"]]
    model.set_trainable("?1", False)
    assert fused(model, "train") == [folded[0], ["n2", "sum", "sum/f"]]


def test_a_fold_follows_the_weights():
    x = np.ones((1, 3, 5, 4))
    on, off = build(block("none")), build(block("none"), fuse=False)
    before = on.predict(x)
    for model in on, off:
        model.weights["n2/moving_mean"] = [1, 2, 3]
    np.testing.assert_allclose(on.predict(x), off.predict(x), atol=1e-5)
    assert np.abs(on.predict(x) - before).min() > 0.1


def test_a_subclass_is_left_alone():
    class Mine(Activation):
        pass

    model = build([source(IMAGE), conv("c"), Mine(activation="relu")])
    assert fused(model, "predict") == fused(model, "train") == []


def test_errors_name_the_layer_at_fault():
    with pytest.raises(nn.Error, match=r"\[sum\].*one shape"):
        build(block(c2={"filters": 2}))
    model = build(block())
    model.weights["n2/moving_variance"] = [np.inf] * 3
    with pytest.raises(nn.Error, match=r"\[n2\].*running statistic"):
        model.train_step(np.ones((4, 3, 5, 4)), np.ones((4, 3, 5, 4)))


def test_two_plugins_cannot_fuse_one_layer():
    class Rival:
        def fusions(self, network):
            node = network.graph["n1"]
            return [nn.Fusion(node.layer, ("n1",), node.inputs)]

    app = nn.AppContext()
    app.hooks.register(Rival())
    with pytest.raises(nn.Error, match=r"\[n1\].*fuse = false"):
        build(block(), app_context=app)


def kept(model):
    """The per-sample tensors of the forward pass that the backward pass reads."""
    steps = model.plan().routes["train"].schedule.steps
    backward = (s for s in steps if s.operation in ("gradient", "derivative", "backward"))
    tensors = (tensor for step in backward for tensor in step.reads.values() if tensor.per_sample)
    return {tensor.name for tensor in tensors if tensor.kind in ("activation", "saved")}


def test_a_relu_keeps_bits_only_where_that_frees_its_output():
    pool = nn.layer("pooling2d", name="pool", pooling="average", pool_size=2)
    layers = [source(IMAGE), conv("c1"), relu("r1"), conv("c2"), relu("r2"), pool]
    assert {name for name in kept(build(layers)) if name[0] in "rc"} == {"r1:output0", "r2:mask"}


def test_a_normalization_keeps_its_input_and_at_most_bits():
    layers = [*block(), nn.layer("pooling2d", name="pool", pooling="global_average")]
    found = {name for name in kept(build(layers)) if name[0] in "cns"}
    assert found == {"c1:output0", "n1:output0", "c2:output0", "n2:mask"}


@pytest.mark.parametrize("name", ["resnet18", "finetune"])
def test_no_step_needs_more_than_three_activations(name):
    plan = nn.Model.load(ROOT / "bench" / "models" / f"{name}.ini", threads=2).plan()
    for route in plan.routes.values():
        largest = max(tensor.size_bytes for tensor in route.transients if tensor.per_sample)
        for step in route.schedule.steps:
            tensors = (*step.reads.values(), *step.writes.values())
            sizes = {route.lifetimes.buffer_of[t]: t.size_bytes for t in tensors if t.per_sample}
            assert sum(sizes.values()) <= largest * (3 + 1 / 32), step


def test_only_a_training_normalization_joins_its_samples():
    for route in build(block(c1=FROZEN, n1=FROZEN)).plan().routes.values():
        nodes = route.network.nodes.items()
        joined = [name for name, f in nodes if not f.contract.declarations.independent_samples]
        assert joined == (["n2"] if route.schedule.mode == "train" else [])
