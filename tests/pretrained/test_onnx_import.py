"""What PyTorch's exporters write, against PyTorch, and a published encoder against ONNX Runtime."""

import os
import subprocess
from collections import Counter
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import pytest

import nntrainer_core as nn
from tests.plugins.backbones.onnx_import.gradients import gradients

BUILD = Path(__file__).parents[2] / "build" / "pretrained" / "onnx"
MINILM = "Xenova/all-MiniLM-L6-v2"

CONVOLUTIONAL = [
    "resnet-script-9",
    "resnet-dynamo-18-free",
    "timm_resnet-script-17",
    "mobilenet_v2-script-10",
    "mobilenet_v2-dynamo-20",
    "mobilenet_v3-script-11",
    "mobilenet_v3-unfolded-17-free",
    "mobilenet_v3-dynamo-20",
    "efficientnet-script-13",
    "efficientnet-dynamo-18",
    "timm_efficientnet-script-13",
]
ENCODERS = [
    "vit-script-14",
    "vit-script-20-free",
    "vit-dynamo-18",
    "timm_vit-script-14",
    "timm_vit-dynamo-20-free",
    "timm_vit-dynamo-23",
    "encoder-script-17",
    "bert-script-14-free",
    "bert-dynamo-18-free",
    "bert-dynamo-23",
    "eager_bert-script-17",
    "eager_bert-dynamo-20",
    "distilbert-script-17-free",
    "roberta-script-17-free",
]
CASES = CONVOLUTIONAL + ENCODERS


@pytest.fixture(scope="module", autouse=True)
def exported():
    if missing := [case for case in CASES if not (BUILD / f"{case}.npz").exists()]:
        if not (python := os.environ.get("NNTRAINER_VISION_PYTHON")):
            pytest.skip("NNTRAINER_VISION_PYTHON names no interpreter with timm and transformers")
        BUILD.mkdir(parents=True, exist_ok=True)
        script = Path(__file__).with_name("write_onnx.py")
        subprocess.run([python, script, BUILD, *missing], check=True)


def opened(case):
    with np.load(BUILD / f"{case}.npz") as file:
        arrays = dict(file)
    keys = {"sizes": "sequence=7"} if "bert" in case and case.endswith("free") else {}
    return BUILD / f"{case}.onnx", keys, [arrays[x] for x in ("x0", "x1") if x in arrays], arrays


def layer_types(model):
    return Counter(type(layer).__name__ for layer in model.description.layers)


def assert_near(found, expected, share, name=""):
    """Within a share of the largest value."""
    limit = share * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=limit, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_a_batch_of_three_gives_pytorchs_outputs(case):
    path, keys, xs, arrays = opened(case)
    model = nn.Model.load(path, batch_size=3, threads=1, **keys)
    assert_near(model.predict(xs), arrays["y"], 1e-4)
    types = layer_types(model)
    assert not types.keys() & {"MatMul", "Pow", "Sqrt", "Divide"} or "roberta" in case
    assert types["MultiHeadAttention"] == 2 * (case in ENCODERS)


def pytorch_parameters(arrays):
    """Each parameter and its gradient, with packed projections apart."""
    for key in (key.removeprefix("weight:") for key in arrays if key.startswith("weight:")):
        pair = arrays[f"weight:{key}"], arrays[f"gradient:{key}"]
        count = 3 if "in_proj" in key or "qkv" in key else 1
        for weight, gradient in zip(*(np.split(each, count) for each in pair), strict=True):
            yield key, weight, gradient


@pytest.mark.parametrize("case", [case for case in ENCODERS if "bert-dynamo-2" not in case])
def test_an_encoder_trains_pytorchs_parameters_with_its_gradients(case):
    """They are paired by their values. Left out: files with lookups folded by the exporter."""
    path, keys, xs, arrays = opened(case)
    ours = gradients(path, xs, arrays["dy"], **keys)
    theirs = list(pytorch_parameters(arrays))
    floor = 1e-6 * max(np.abs(gradient).max() for *_, gradient in theirs)
    for key, weight, gradient in theirs:
        if weight.ndim == 2 and "embeddings" not in key:
            weight, gradient = weight.T, gradient.T
        (name,) = (n for n, (w, _) in ours.items() if np.array_equal(w.ravel(), weight.ravel()))
        found = ours.pop(name)[1].reshape(gradient.shape)
        if "embeddings" in key and gradient.ndim == 2:
            # PyTorch leaves the padding token's row alone, and the file does not say which it is.
            found, gradient = (each[gradient.any(1)] for each in (found, gradient))
        limit = 1e-4 * np.abs(gradient).max() + floor
        np.testing.assert_allclose(found, gradient, rtol=0, atol=limit, err_msg=key)
    assert not ours


@pytest.mark.parametrize("case", CONVOLUTIONAL)
def test_a_convolutional_network_has_pytorchs_gradients(case):
    """A folded normalization multiplies a filter and divides its gradient by the same number.

    So their product stays, and the folded bias has the gradient of the normalization's.
    """
    path, keys, xs, arrays = opened(case)
    ours = gradients(path, xs, arrays["dy"], **keys)
    theirs = list(pytorch_parameters(arrays))
    floor = 1e-6 * max(np.abs(gradient).max() for *_, gradient in theirs)
    for index, (key, weight, gradient) in enumerate(theirs):
        if weight.ndim == 1:
            continue
        module = key.removesuffix(".weight")
        w, dw = ours.pop(f"{module}/filter" if weight.ndim == 4 else f"{module}/weight")
        assert_near(w * dw if weight.ndim == 4 else (w * dw).T, weight * gradient, 1e-3, key)
        if bias := ours.pop(f"{module}/bias", None):
            expected = next(g for name, _, g in theirs[index:] if name.endswith(".bias"))
            limit = 1e-3 * np.abs(expected).max() + floor
            np.testing.assert_allclose(bias[1], expected, rtol=0, atol=limit, err_msg=key)
    assert not ours


def test_a_module_path_cuts_a_network_and_its_logits_train():
    path, _, (x,), _ = opened("resnet-script-9")
    front = nn.Model([nn.backbone(path, output_layer="layer2")], threads=1, batch_size=3)
    assert front.predict(x).shape == (3, 128, 8, 8)
    adam = nn.optimizer("adam", learning_rate=1e-4)
    model = nn.Model.load(path, loss="cross_softmax", optimizer=adam, threads=1, batch_size=3)
    losses = [model.train_step(x, np.array([1, 5, 7])) for _ in range(5)]
    assert losses[-1] < losses[0] / 2


def test_minilm_gives_onnx_runtimes_embeddings():
    path = huggingface_hub.hf_hub_download(MINILM, "onnx/model.onnx")
    mask = (np.arange(24) < np.array([[4], [24], [13]])).astype(np.int64)
    words = np.random.default_rng(0).integers(1000, 30000, mask.shape)
    xs = [words * mask, mask, mask * (np.arange(24) > 9)]
    session = onnxruntime.InferenceSession(path)
    (expected,) = session.run(
        None, {i.name: x for i, x in zip(session.get_inputs(), xs, strict=True)}
    )
    model = nn.Model.load(path, sizes={"sequence_length": 24}, batch_size=3, threads=1)
    np.testing.assert_allclose(model.predict(xs), expected, rtol=0, atol=1e-4)
    assert layer_types(model)["MultiHeadAttention"] == 6
