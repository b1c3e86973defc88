"""Keras's networks, written by TensorFlow's own converter, against LiteRT. -s shows the figures."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import nntrainer_core as nn
from tests.plugins.backbones.tflite_files import litert
from tests.support import ROOT

FOLDER = ROOT / "build" / "pretrained"
FEATURES = "global_average_pooling2d"


def written(name):
    """The file, and pictures in the range that it takes."""
    if not (path := FOLDER / f"{name}.tflite").exists():
        if not (python := os.environ.get("NNTRAINER_KERAS_PYTHON")):
            pytest.skip("NNTRAINER_KERAS_PYTHON names no interpreter with TensorFlow")
        FOLDER.mkdir(parents=True, exist_ok=True)
        subprocess.run([python, Path(__file__).with_name("write_tflite.py"), FOLDER], check=True)
    x = np.load(FOLDER / "tflite_pictures.npy")[:8]
    return path, x if name.startswith(("mobilenet_v1", "mobilenet_v2")) else (x + 1) * 127.5


def ours(path, x, **keys):
    model = nn.Model([nn.backbone(path, **keys)], batch_size=3, threads=1)
    assert bool(model.plan().outside_bytes) == ("litert" in keys)
    return model.predict(x)


def distance(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize(
    "name",
    [
        *("mobilenet_v2_float", "mobilenet_v2_half"),
        *("mobilenet_v1_float", "mobilenet_v3_float", "efficientnet_float"),
    ],
)
def test_a_float_network_gives_the_outputs_of_litert(name):
    path, x = written(name)
    found, expected = ours(path, x), litert(path, x)
    print(f"{name}: at most {np.abs(found - expected).max():.1e} from LiteRT")
    assert expected.std(axis=0).mean() > 1e-3  # the answer depends on the picture
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["mobilenet_v2_int8", "mobilenet_v2_uint8", "mobilenet_v2_dynamic", "mobilenet_v3_int8"]
)
def test_a_quantised_network_is_nearer_to_its_original_than_litert_gets(name):
    (path, x), (original, _) = written(name), written(f"{name.rpartition('_')[0]}_float")
    found, integers, exact = ours(path, x), litert(path, x), litert(original, x)
    apart, lost = distance(found, integers), distance(integers, exact)
    print(
        f"{name}: ours to LiteRT's {apart:.1%}, at most {np.abs(found - integers).max():.3f}; "
        f"to the float file's, ours {distance(found, exact):.1%} and LiteRT's {lost:.1%}"
    )
    assert distance(found, exact) < lost


@pytest.mark.parametrize("name", ["mobilenet_v2_int8", "mobilenet_v2_uint8"])
def test_before_roundings_add_up_they_are_half_a_step(name):
    path, x = written(name)
    x = ours(path, x, output_layer="tfl.quantize", litert=True)  # onto the input's grid
    found, integers = (
        ours(path, x, output_layer="Conv1_relu", **k) for k in ({}, {"litert": True})
    )
    step = np.diff(np.unique(integers)).min()
    assert np.abs(found - integers).max() < 0.52 * step


@pytest.mark.parametrize("name", ["mobilenet_v2_int8", "mobilenet_v2_uint8"])
def test_litert_itself_gives_the_integers_exactly(name):
    path, x = written(name)
    runner = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.AUTO)
    runner.allocate_tensors()
    (source,), (result,) = runner.get_input_details(), runner.get_output_details()
    scale, zero = source["quantization"]
    stored = np.rint(x[:1].astype(float) / scale + zero).clip(0, 255) if scale else x[:1]
    runner.set_tensor(source["index"], stored.astype(source["dtype"]))
    runner.invoke()
    scale, zero = result["quantization"]
    expected = (runner.get_tensor(result["index"]).astype(np.float32) - zero) * (scale or 1)
    np.testing.assert_array_equal(ours(path, x, litert=True)[:1], expected)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("mobilenet_v2_float", {}),
        ("mobilenet_v2_int8", {}),
        ("mobilenet_v2_int8", {"litert": True}),
    ],
)
def test_a_head_trains_on_its_features(name, keys):
    """Is the picture's red brighter than its blue? The score is on pictures held out."""
    path, _ = written(name)
    rng = np.random.default_rng(0)
    labels = np.arange(48) % 2
    x = rng.uniform(-0.5, 0.5, (48, 6, 6, 3)).repeat(16, 1).repeat(16, 2)
    x += np.multiply.outer(labels - 0.5, [0.8, 0, -0.8])[:, None, None]
    layers = [
        nn.backbone(path, output_layer=FEATURES, **keys),
        nn.layer("batch_normalization", momentum=0.5),  # random features differ little
        nn.layer("fully_connected", unit=2, activation="softmax"),
    ]
    adam = nn.optimizer("adam", learning_rate=0.003)
    model = nn.Model(layers, loss="cross", optimizer=adam, batch_size=8, threads=1, seed=1)
    model.fit(x[:32], labels[:32], epochs=4)
    assert model.evaluate(x[32:], labels[32:]).accuracy > 0.9
