"""Whole models: what their files hold, and what is refused."""

import json
import runpy
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import nntrainer_core as nn
from nntrainer_core.cli import main
from nntrainer_plugins.formats.exporting import tracing
from nntrainer_plugins.layers.fully_connected import FullyConnected
from tests.plugins.formats.exporting.agreeing import (
    FORMATS,
    assert_agrees,
    metadata,
    operators,
    random_inputs,
    shaken,
    tflite_model,
)
from tests.support import ROOT, Gain, dense, small_classifier, small_data, source


@pytest.fixture(params=FORMATS)
def path(request, tmp_path):
    return tmp_path / f"m.{request.param}"


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def cifar(network):
    layers = example("cifar/train.py")[network](2)
    return nn.Model([source("3:32:32"), *layers, dense(10, activation="softmax")], batch_size=2)


EXAMPLES = {
    "lenet": lambda: nn.Model.load(ROOT / "examples/mnist/lenet.ini"),
    "logistic": lambda: nn.Model.load(ROOT / "examples/logistic/logistic.ini"),
    "ratings": lambda: nn.Model.load(ROOT / "examples/ratings/ratings.ini"),
    "vgg16": lambda: cifar("vgg16"),
    "resnet18": lambda: cifar("resnet18"),
    "cartpole": lambda: example("cartpole.py")["q_network"](10, 0),
    "characters": lambda: example("characters.py")["network"](20, 8, 10, 1),
    "custom": lambda: nn.Model(
        [dense(8, input_shape=1), example("custom.py")["Snake"](), dense(1)]
    ),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_agrees_in_the_runtime(name, path):
    model = shaken(EXAMPLES[name]())
    inputs = random_inputs(model, 3, (0, 19) if name in ("ratings", "characters") else None)
    assert np.ptp(model.predict(inputs), axis=0).max() > 1e-3  # or the layers would not show
    assert_agrees(model, path, inputs)
    if name in ("lenet", "vgg16", "resnet18"):
        assert not {"transpose", "mul"} & {each.lower() for each in operators(path)}


@pytest.mark.parametrize("name", ["lenet", "ratings"])
def test_an_onnx_export_can_be_imported_again(name, tmp_path):
    model = EXAMPLES[name]()
    model.save(tmp_path / "m.onnx")
    inputs, again = random_inputs(model, 3, (0, 19)), nn.Model.load(tmp_path / "m.onnx")
    np.testing.assert_allclose(again.predict(inputs), model.predict(inputs), atol=1e-6)


def test_a_normalized_convolution_trained_at_batch_8_runs_at_batch_1(tmp_path):
    layers = [
        source("3:5:7", name="image"),
        nn.layer("conv2d", filters=4, kernel_size=(2, 3)),
        nn.layer("batch_normalization", momentum=0.5),
        nn.layer("activation", activation="relu"),
        nn.layer("flatten"),
        dense(6, name="scores"),
    ]
    model, rng = (
        nn.Model(layers, loss="mse", optimizer="adam", batch_size=8),
        np.random.default_rng(0),
    )
    x = rng.normal(2, 3, size=(24, 3, 5, 7)).astype(np.float32)
    model.fit(x, rng.normal(size=(24, 6)), epochs=3)
    assert np.abs(model.weights["batch_normalization0/moving_variance"] - 1).min() > 0.5
    wanted = model.predict(x[:1])

    model.save(tmp_path / "m.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["scores"], {"image": x[:1]})
    np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)
    assert operators(tmp_path / "m.onnx") == ["Conv", "Relu", "Reshape", "Gemm"]

    model.save(tmp_path / "m.tflite")
    run = Interpreter(str(tmp_path / "m.tflite")).get_signature_runner()
    assert run.get_input_details()["image"]["shape"].tolist() == [1, 5, 7, 3]
    found = run(image=x[:1].transpose(0, 2, 3, 1))["scores"]
    np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)
    assert operators(tmp_path / "m.tflite") == ["CONV_2D", "RESHAPE", "FULLY_CONNECTED"]


def test_a_normalization_is_kept_where_another_layer_reads_its_input(path):
    layers = [
        nn.layer("conv2d", name="conv", input_shape="2:4:5", filters=3, kernel_size=2),
        nn.layer("batch_normalization", name="norm"),
        nn.layer("addition", input_layers="conv, norm", activation="relu"),
        nn.layer("batch_normalization"),
    ]
    model = shaken(nn.Model(layers))
    assert_agrees(model, path, random_inputs(model, 2))
    assert [each.lower() for each in operators(path)].count("mul") == 2


def test_images_stay_channels_last_from_one_convolution_to_the_next(tmp_path):
    def conv(name, **more):
        return nn.layer("conv2d", name=name, filters=4, kernel_size=3, padding=1, **more)

    layers = [
        conv("a", input_shape="1:6:5", activation="hard_swish"),
        nn.layer("group_normalization", groups=2),
        nn.layer("channel_shuffle", split_number=2),
        nn.layer("layer_normalization", axis=1),
        conv("b", groups=4),
        nn.layer("pooling2d", pooling="global_average", flatten=True),
        dense(4, activation="sigmoid"),
        nn.layer("reshape", name="gate", target_shape="4:1:1"),
        nn.layer("multiply", name="gated", input_layers="b, gate"),
        nn.layer("concat", input_layers="a, gated", axis=1),
        nn.layer("upsample2d", upsample="bilinear", kernel_size=2),
        conv("c", stride=2),
    ]
    model, path = shaken(nn.Model(layers)), tmp_path / "m.tflite"
    assert_agrees(model, path, random_inputs(model, 2))
    assert "TRANSPOSE" not in operators(path)
    interpreter = Interpreter(str(path))
    ports = *interpreter.get_input_details(), *interpreter.get_output_details()
    assert [port["shape"].tolist() for port in ports] == [[2, 6, 5, 1], [2, 6, 5, 4]]


def test_an_imported_tflite_file_keeps_its_input_in_a_second_export(tmp_path):
    layers = [nn.layer("conv2d", input_shape="3:5:7", filters=2, kernel_size=2, flatten=True)]
    nn.Model([*layers, dense(2)]).save(tmp_path / "first.tflite")
    model, path = nn.Model.load(tmp_path / "first.tflite"), tmp_path / "second.tflite"
    assert_agrees(model, path, random_inputs(model, 1))
    assert Interpreter(str(path)).get_input_details()[0]["shape"].tolist() == [1, 5, 7, 3]
    assert "TRANSPOSE" not in operators(path)


@pytest.mark.parametrize("activation", ["relu", "softmax"])
def test_an_image_that_is_already_channels_last_leaves_as_it_is(activation, tmp_path):
    layers = [
        nn.layer("conv2d", name="x", input_shape="3:5:7", filters=2, kernel_size=2),
        nn.layer("permute", name="y", direction="2,3,1", activation=activation),
    ]
    model = nn.Model(layers)
    model.save(tmp_path / "m.tflite")
    (x,) = random_inputs(model, 1)
    run = Interpreter(str(tmp_path / "m.tflite")).get_signature_runner()
    found = run(x=x.transpose(0, 2, 3, 1))["y"]
    np.testing.assert_allclose(found, model.predict(x), atol=1e-5, strict=True)


def test_several_ports_keep_their_names_and_order_and_shared_weights_are_stored_once(path):
    layers = [
        dense(64, name="left", input_shape=64),
        dense(64, name="right", input_shape=64, shared_from="left"),
        nn.layer("subtract", name="gap", input_layers="left, right"),
        nn.layer("identity", name="same", input_layers="gap"),
        nn.layer("identity", name="again", input_layers="gap"),
        source("3:2", name="alone"),
    ]
    model = shaken(nn.Model(layers, input_layers="right, alone, left"))
    assert_agrees(model, path, random_inputs(model, 2))
    assert path.stat().st_size < 1.2 * 64 * 64 * 4
    if path.suffix == ".onnx":
        graph = onnx.load(path).graph
        names = [port.name for port in (*graph.input, *graph.output)]
    else:
        signature = tflite_model(path).signatureDefs[0]
        names = [port.name.decode() for port in (*signature.inputs, *signature.outputs)]
    assert names == ["right", "alone", "left", "same", "again", "alone_output"]


def test_what_the_model_learnt_from_its_data_goes_along_with_no_warning(path, tmp_path):
    rows = [f"{100 + i},{i % 3 / 50},{'ja' if i % 2 else 'née'}\n" for i in range(8)]
    (tmp_path / "rows.csv").write_text("a,b,answer\n" + "".join(rows), encoding="utf-8")
    data = nn.producer("csv", path=tmp_path / "rows.csv", standardize=True)
    model = nn.Model([dense(2, input_shape=2, activation="softmax")], loss="cross", optimizer="sgd")
    model.fit(data)
    assert_agrees(model, path, [np.float32([[101, 0], [106, 0.04]]).reshape(2, 1, 1, 2)])
    found = {key: json.loads(text) for key, text in metadata(path).items()}
    assert found == {
        "class_names": ["ja", "née"],
        "data_notes": model.description.settings.data_notes,
    }


def test_scaling_is_by_channel_and_pixels_are_noted(path):
    scaling = [{"mean": [[[0.2]], [[0.7]]], "std": [[[0.5]], [[2]]], "pixels": True}]
    model = small_classifier(input_scaling=scaling)
    assert_agrees(model, path, random_inputs(model, 2, (0, 1)))
    assert metadata(path) == {"pixel_inputs": '["image"]'}


@pytest.mark.parametrize("held", ["bfloat16", "swapped"])
def test_weights_that_are_no_arrays(held, path):
    settings = {"bfloat16": "frozen_weights"}
    if held == "swapped":
        settings = {"memory_budget": "min", "swap_dir": path.parent}
    layers = [dense(99, input_shape=99, trainable=False), dense(99), dense(99), dense(2)]
    model = shaken(nn.Model(layers, loss="mse", optimizer="sgd", batch_size=2, **settings))
    assert held != "swapped" or model.plan().swap_file_bytes
    assert_agrees(model, path, random_inputs(model, 2))


@pytest.mark.parametrize("normalized", [False, True])
def test_an_export_copies_only_the_weights_that_it_changes(normalized, path):
    block = [dense(512), *[nn.layer("batch_normalization")] * normalized]
    model, weights_bytes = shaken(nn.Model([source(512), *block * 6])), 6 * 512 * 512 * 4
    assert_agrees(model, path, random_inputs(model, 1))  # which also imports the libraries
    tracemalloc.start()
    try:
        model.save(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < (normalized + 0.4) * weights_bytes


def test_a_front_whose_features_were_cached_is_still_exported(path):
    model = small_classifier()
    for name in "conv", "norm":
        model.set_trainable(name, False)
    model.fit(*small_data(8), epochs=2)
    assert_agrees(model, path, random_inputs(model, 2))


def test_lora_is_merged(path):
    model = shaken(nn.Model([dense(5, input_shape=7, lora_rank=2, lora_alpha=3)]))
    assert_agrees(model, path, random_inputs(model, 2))
    assert len(operators(path)) == 1


def test_a_tflite_files_constants_are_aligned(tmp_path):
    small_classifier(class_names="a, b, c").save(path := tmp_path / "m.tflite")
    whole = np.frombuffer(data := path.read_bytes(), np.uint8)
    buffers = type(tflite_model(path)).InitFromPackedBuf(data, 0).buffers[1:]
    assert {(each.data.ctypes.data - whole.ctypes.data) % 16 for each in buffers} == {0}


class Arithmetic(nn.Layer):
    """Its one formula serves as its forward and as its export."""

    def forward(self, ctx):
        ctx.output = self.export(ctx)

    def export(self, ctx):
        x = ctx.input
        y = np.where((x > 0) * (x <= 1), np.log(abs(x)), np.sign(x)) + np.floor(x) + (x != x[:, :1])
        y = y + np.clip(x[:, ::-1, :, ::-1], -1, 0.5) + np.square(x).max(-1)[..., None] + (x >= 1)
        y = y + np.pad(x[..., 1::2], [(0, 0), (0, 0), (0, 0), (2, 0)], constant_values=3)
        y = (
            y
            + np.float32(np.eye(3)[::-1]) @ x
            + 2**x
            + np.swapaxes(x, 1, 3)[:, 0, 1, 1, None, None, None]
        )
        y = y + x.reshape(-1, 4).max(1).reshape(x.shape[0], -1).sum(1)[:, None, None, None]
        return y + np.concatenate([np.min(x, 2, keepdims=True), x[:, :, :2]], axis=2)


def test_a_plugin_states_its_export_in_numpy(path):
    model = nn.Model([Arithmetic(input_shape="2:3:4")])
    assert_agrees(model, path, random_inputs(model, 3))


class Doubled(FullyConnected):
    def forward(self, ctx):
        super().forward(ctx)
        ctx.output *= 2


class Softsign(nn.Layer):
    operator: str = "Softsign"

    def forward(self, ctx):
        ctx.output = ctx.input / (1 + abs(ctx.input))

    def export(self, ctx):
        return ctx.onnx(self.operator, ctx.input)


def test_a_plugin_may_name_an_onnx_operator(tmp_path):
    model = nn.Model([Softsign(input_shape="3:4", name="soft")])
    assert_agrees(model, tmp_path / "m.onnx", random_inputs(model, 2))
    with pytest.raises(nn.Error, match=r"soft \(Softsign: it needs ONNX's Softsign operator\)"):
        model.save(tmp_path / "m.tflite")
    with pytest.raises(nn.Error, match=r"not valid ONNX: .*Hardsign"):
        nn.Model([Softsign(input_shape=4, operator="Hardsign")]).save(tmp_path / "m.onnx")


class Refusing(Softsign):
    def export(self, ctx):
        raise nn.Error("not this one", key="mode")


def test_every_unsupported_layer_is_listed_at_once_and_nothing_is_written(path):
    layers = [
        Refusing(name="words", input_shape=3),
        Gain(name="first"),
        dense(3),
        Gain(name="second"),
        Doubled(name="twice", unit=2),
    ]
    path.write_text("earlier")
    with pytest.raises(nn.Error) as caught:
        nn.Model(layers).save(path)
    head, *lines = str(caught.value).splitlines()
    assert head == f"{path}: 4 layers cannot be exported to {path.suffix[1:]}:"
    assert lines == [
        "  words (Refusing: mode: not this one)",
        "  first, second (Gain: it has no export method)",
        "  twice (Doubled: Doubled has a forward of its own, but inherits its export)",
    ]
    assert [each.read_text() for each in path.parent.iterdir()] == ["earlier"]


@pytest.mark.parametrize("limit", [4000, 4200], ids=["by its weights", "by its file"])
def test_a_model_past_the_size_limit_writes_nothing(limit, path, monkeypatch):
    monkeypatch.setattr(tracing, "MAX_FILE_BYTES", limit)
    with pytest.raises(
        nn.Error, match=rf"the model takes .*, but a \{path.suffix} file holds less"
    ):
        nn.Model([dense(32, input_shape=31)]).save(path)
    assert not any(path.parent.iterdir())


def test_an_export_is_no_checkpoint(path):
    model = small_classifier()
    with pytest.raises(nn.Error, match=r"save_path: m.* would be an inference model"):
        model.fit(*small_data(4), save_path=path)
    assert model.iteration == 0
    model.save(path)
    with pytest.raises(nn.Error, match=r"is a whole network.*Open it with nn.Model.load"):
        model.load_weights(path)


def test_a_missing_library_names_the_extra(path, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(nn.Error, match=rf"pip install 'nntrainer-core\[{path.suffix[1:]}\]'"):
        small_classifier().save(path)


def test_convert_passes_a_formats_properties(tmp_path, capsys):
    small_classifier().save(checkpoint := tmp_path / "m.safetensors")
    convert = ["convert", str(checkpoint), str(tmp_path / "m.tflite"), "--option"]
    assert main([*convert, "batch_size=5"]) == 0
    assert tflite_model(tmp_path / "m.tflite").subgraphs[0].tensors[0].shape.tolist() == [
        5,
        6,
        6,
        2,
    ]
    for option, words in [
        ("batch=5", "Did you mean 'batch_size'?"),
        ("batch_size=0", "at least 1"),
        ("batch_size=100000000", "is too large"),
    ]:
        assert main([*convert, option]) == 2
        assert words in capsys.readouterr().err


def test_a_property_for_reading_is_not_ignored_in_a_save(tmp_path):
    with pytest.raises(nn.Error, match="dialect: it is for reading"):
        small_classifier().save(tmp_path / "m.ini", dialect="0.2")


def test_a_training_run_imports_nothing_of_the_exports():
    code = """
import sys, numpy as np, nntrainer_core as nn
model = nn.Model([nn.layer("lstm", input_shape="2:2", unit=1)], loss="mse", optimizer="sgd")
model.train_step(np.ones((1, 2, 2)), np.ones(1))
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    found = [name for name in modules if any(w in name for w in ("export", "onnx", "litert"))]
    assert found == ["nntrainer_core.context.export_context"]
