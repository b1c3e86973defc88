"""Every built-in layer, and every property of it, reaches an export or is known not to.

The conformance suite exports each type's own examples. These cases add what those leave out.
"""

import os
import subprocess
import sys
from fnmatch import fnmatchcase
from typing import Literal, get_args, get_origin, get_type_hints

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_plugins.layers.activation import ActivationName
from nntrainer_sdk.conformance.suite import check, collect
from tests.oracle import trial
from tests.oracle.generator import generate
from tests.oracle.plugins import PLUGINS
from tests.plugins.formats.exporting.agreeing import FORMATS, assert_agrees, random_inputs, shaken
from tests.support import source

APP = nn.AppContext.default()
BUILT_IN = {
    provider.name: provider.load()
    for provider in APP.providers(nn.Layer.plugin_group)
    if provider.distribution == "nntrainer-core"
}

# The types that have no export, and the values that one refuses. docs/exporting.md has them too.
NOT_EXPORTED = {"litert": "it holds a whole TFLite file, which only LiteRT can look into"}
REFUSED = {("cast", "tensor_dtype", "FP16"): ["tflite"]}
# Properties that cannot change a prediction, given the weights.
IRRELEVANT = [
    *("*_initializer", "*_decay", "weight_regularizer*", "momentum", "winograd", "keep_means"),
    *("dropout_rate", "*_zoneout_rate", "flip_direction", "random_translate", "max_timestep"),
    "fixed_weights",
]

SEQUENCE, CELL = "1:4:3", "7,5,5"
ODD = {"hidden_state_activation": "relu", "recurrent_activation": "tanh"}
UNROLLED = {"hidden_state_activation": "selu", "recurrent_activation": "hard_sigmoid"}
BOTH_WAYS = {"unit": 2, "bidirectional": True}
ONE_BIAS, NO_BIAS = {"integrate_bias": True}, {"disable_bias": True}
ZONEOUT = {"unit": 5, "max_timestep": 1, "timestep": 0}
CASES = [
    *(("activation", "2:3:4", {"activation": name}) for name in get_args(ActivationName)[5:]),
    ("activation", "2:3:4", {"activation": "sigmoid"}),
    ("batch_normalization", "2:3:4", {"axis": 3, "epsilon": 0.5}),
    ("cast", "7", {"tensor_dtype": "FP16"}),
    ("concat", "1:3:4,1:3:4", {}),
    ("conv1d", "2:1:7", {"filters": 1, "kernel_size": 2, "keep_bias": True, **NO_BIAS}),
    ("conv2d", "1:7:6", {"filters": 1, "kernel_size": 3, "stride": 2, "padding": "same"}),
    ("conv2d", "2:7:6", {"filters": 6, "groups": 2, "kernel_size": 2, "dilation": (2, 3)}),
    ("conv2dtranspose", "2:3:4", {"filters": 2, "kernel_size": 2, "stride": 3, **NO_BIAS}),
    ("embedding", "2", {"in_dim": 3, "out_dim": 2, "indices": "uint32"}),
    ("flatten", "2:3:4", {"start_dimension": 2}),
    ("fully_connected", "1:4:3", {"unit": 2, "distribute": True, "activation": "tanh"}),
    ("group_normalization", "4:2:3", {"groups": 4, "epsilon": 0.5}),
    ("gru", SEQUENCE, BOTH_WAYS | ODD | ONE_BIAS),
    ("gru", SEQUENCE, BOTH_WAYS | UNROLLED | NO_BIAS | {"reset_after": False}),
    ("grucell", "7,5", {"unit": 5, "reset_after": False, **ODD, **ONE_BIAS}),
    ("grucell", "7,5", {"unit": 5, **NO_BIAS}),
    ("input", "2:3:4", {"standardization": True, "unit_variance": True}),
    ("layer_normalization", "1:3:4", {"axis": 3, "epsilon": 0.5}),
    ("layer_normalization", "2:3:4", {"axis": (1, 2, 3), "epsilon": 0.5}),
    ("lstm", SEQUENCE, BOTH_WAYS | ODD | NO_BIAS | {"full_reverse_state": True}),
    ("lstm", SEQUENCE, BOTH_WAYS | UNROLLED | {"return_sequences": True}),
    ("lstm", SEQUENCE, {"unit": 2, "distribute": True}),
    ("lstmcell", CELL, {"unit": 5, **ODD, **ONE_BIAS}),
    ("lstmcell", CELL, {"unit": 5, **NO_BIAS}),
    ("matmul", "2:3:4,1:4:1", {}),
    ("mol_attention", "5,4:6,3", {"unit": 4, "mol_k": 3, **NO_BIAS}),
    ("multi_head_attention", "2:3:4,2:5:4,2:5:2,4:3:5", {
        "num_heads": 2, "return_attention_weight": "before", "average_attention_weight": False,
    }),
    ("multi_head_attention", "3:4,2:5,2:2", {"lora_rank": 2, "lora_projections": "key"}),
    ("multi_head_attention", "2:3:4,2:5:4,2:5:2,2:1:5", {"num_heads": 2}),
    ("pooling2d", "2:5:4", {"pooling": "average", "pool_size": 3, "padding": (2, 0, 1, 2)}),
    ("pooling2d", "2:5:4", {"pooling": "max", "pool_size": 1, "stride": 2}),
    ("pow", "7", {"exponent": 3}),
    ("reduce_mean", "2:3:4", {}),
    ("rmsnorm", "3:4", {"epsilon": 0.5}),
    ("rnn", SEQUENCE, {"unit": 2, "hidden_state_activation": "sigmoid", **ONE_BIAS}),
    ("rnn", SEQUENCE, {"unit": 2, "hidden_state_activation": "none", "return_sequences": True}),
    ("rnncell", "7,5", {"unit": 5, "hidden_state_activation": "elu", **ONE_BIAS}),
    ("rnncell", "7,5", {"unit": 5, **NO_BIAS}),
    ("weight", "1", {"dim": "1", "weight_name": "w", "tensor_dtype": "FP32", **NO_BIAS}),
    ("zoneout_lstmcell", CELL, ZONEOUT | ODD | ONE_BIAS),
    ("zoneout_lstmcell", CELL, ZONEOUT | NO_BIAS | {"test": True}),
    ("embedding", "2", {"in_dim": 3, "out_dim": 2, **NO_BIAS}),
]  # fmt: skip


def is_refused(type_name, properties, suffix):
    return any(suffix in REFUSED.get((type_name, k, str(v)), ()) for k, v in properties.items())


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(("type_name", "shapes", "properties"), CASES, ids=str)
def test_a_layer_gives_what_it_predicts(type_name, shapes, properties, suffix, tmp_path):
    layer = nn.layer(type_name, input_shape=shapes, **properties)
    model, path = shaken(nn.Model([layer], batch_size=2, threads=1)), tmp_path / f"m.{suffix}"
    if is_refused(type_name, properties, suffix):
        with pytest.raises(nn.Error, match="1 layer cannot be exported"):
            model.save(path)
        return
    bounds = {"activation": (-8, 8), "embedding": (0, 2.9)}.get(type_name)
    inputs = random_inputs(model, 3, bounds)
    if properties.get("indices") == "uint32":
        inputs = [x.astype(np.uint32).view(np.float32) for x in inputs]
    assert_agrees(model, path, inputs)


def test_each_type_is_exported_or_listed_with_its_reason():
    lacking = {name for name, cls in BUILT_IN.items() if cls.export is nn.Layer.export}
    lacking -= {name for name, cls in BUILT_IN.items() if issubclass(cls, nn.Composite)}
    assert lacking == NOT_EXPORTED.keys() & BUILT_IN.keys()


def test_no_built_in_inherits_the_export_of_another_forward():
    for name in BUILT_IN.keys() - NOT_EXPORTED.keys():
        owner = next(c for c in BUILT_IN[name].__mro__ if {"export", "forward"} & vars(c).keys())
        assert "export" in vars(owner), f"{owner.__name__} has a forward, but no export"


def test_each_property_is_tried_in_an_export_or_cannot_matter():
    """A new property or choice fails here until the export knows it, and a case shows that."""
    untried = []
    for name in BUILT_IN.keys() - NOT_EXPORTED.keys():
        cls, hints = BUILT_IN[name], get_type_hints(BUILT_IN[name])
        cases = [example.properties for example in cls.examples]
        cases += [given for type_name, _, given in CASES if type_name == name]
        for key, declared in cls.declared_properties().items():
            if declared.owner is nn.Layer or any(fnmatchcase(key, each) for each in IRRELEVANT):
                continue
            tried = [case[key] for case in cases if key in case]
            untried += [] if tried else [f"{name}.{key}"]
            # A cell's functions are the activation layer's, all of which are tried there.
            if get_origin(hints[key]) is Literal and not key.endswith("_activation"):
                choices = {*get_args(hints[key])} - {*tried, declared.options.default}
                untried += (f"{name}.{key} = {choice}" for choice in choices)
    assert sorted(untried) == []


@pytest.mark.parametrize("suffix", FORMATS)
def test_edges_that_random_inputs_miss(suffix, tmp_path):
    path, flat = tmp_path / f"m.{suffix}", np.float32([0, 0.1]).repeat(7).reshape(2, 1, 1, 7)
    assert_agrees(nn.Model([source(7, standardization=True)]), path, [flat])
    assert_agrees(nn.Model([source(7, normalization=True)]), path, [flat[1:]])
    assert_agrees(nn.Model([nn.layer("preprocess_l2norm", input_shape=7, epsilon=0)]), path, [flat])
    nearest = nn.Model([nn.layer("centroid_knn", input_shape=7, num_class=3)], batch_size=2)
    nearest.train_step(flat, [0, 2])
    assert_agrees(nearest, path, [flat])


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_mixtures_length_may_be_the_bits_of_an_integer(suffix, tmp_path):
    model = nn.Model([nn.layer("mol_attention", input_shape="4,5:4,2,1", unit=3, mol_k=2)])
    inputs = random_inputs(model, 3)
    inputs[3].view(np.uint32).flat = [0, 1, 3]
    assert_agrees(model, tmp_path / f"m.{suffix}", inputs)


def test_a_runtime_that_flushes_an_indexs_bits_to_zero_fails_aloud(tmp_path):
    layer = nn.layer("embedding", name="x", input_shape=1, in_dim=3, out_dim=2, indices="uint32")
    nn.Model([layer]).save(tmp_path / "m.onnx")
    code = """
import numpy as np, onnxruntime as ort  # in a process of its own, as the setting outlives a session
(options := ort.SessionOptions()).add_session_config_entry("session.set_denormal_as_zero", "1")
ort.InferenceSession("m.onnx", options).run(None, {"x": np.uint32([[2]]).view(np.float32)})
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert b"out of data bounds" in done.stderr


@pytest.mark.parametrize("suffix", FORMATS)
def test_images_times_themselves(suffix, tmp_path):
    model = nn.Model([source("3:4:4", name="x"), nn.layer("matmul", input_layers="x, x")])
    assert_agrees(model, tmp_path / f"m.{suffix}", random_inputs(model, 2))


class Turned(nn.Layer):
    def finalize(self, ctx):
        ctx.set_output((3, 4, 2))

    def forward(self, ctx):
        ctx.output = ctx.input.transpose(0, 2, 3, 1)

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.output_grad.transpose(0, 3, 1, 2)

    def export(self, ctx):
        return ctx.pool(ctx.input, "max", (1, 1)).transpose(0, 2, 3, 1)


def test_the_checks_follow_an_output_that_is_channels_last():
    results = check(Turned, [{"input_shape": "2:3:4"}]).results
    assert [each.status for each in results if each.check.startswith("exports")] == ["passed"] * 2


def test_the_checks_still_run_after_all_the_others():
    results = check("fully_connected", [{"unit": 1, "input_shape": 1}]).results
    assert [each.status for each in results if each.check.startswith("exports")] == ["passed"] * 2


def test_a_missing_runtime_is_a_skip_that_says_so(monkeypatch):
    monkeypatch.setattr("nntrainer_sdk.conformance.layer_exports.find_spec", lambda name: None)
    results = [item.run() for item in collect("sin") if item.check.name.startswith("exports")]
    assert [result.status for result in results] == ["skipped"] * 2
    assert "not installed: pip install onnx onnxruntime" in results[0].message


@pytest.mark.filterwarnings("ignore:.*this loss (takes logits|is always 0)")
def test_random_graphs(tmp_path):
    """NNTRAINER_RANDOM_EXPORTS=1000 runs more of them."""
    wanted, seed = int(os.environ.get("NNTRAINER_RANDOM_EXPORTS", 6)), -1
    while wanted:
        recipe = generate(seed := seed + 1)
        if any(n.type in PLUGINS and not n.is_loss for n in recipe.nodes):
            continue
        wanted, model, data = wanted - 1, trial.build(recipe), recipe.calls[0].inputs
        inputs = [np.float32(x) for x in trial.in_declared_order(recipe, data)]
        inputs = [x[: model.batch_size] for x in inputs]  # a layer may look at its whole batch
        for suffix in FORMATS:
            if not any(is_refused(n.type, n.properties, suffix) for n in recipe.nodes):
                try:
                    assert_agrees(model, tmp_path / f"m.{suffix}", inputs)
                except Exception as error:
                    error.add_note(f"in {suffix}: {recipe}")
                    raise
