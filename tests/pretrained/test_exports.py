"""Networks from the hub, adapted and then exported."""

import json

import numpy as np
import pytest
from PIL import Image

import nntrainer_core as nn
from nntrainer_core.cli import main
from tests.plugins.formats.exporting.agreeing import (
    FORMATS,
    assert_agrees,
    metadata,
    operators,
    random_inputs,
)


@pytest.mark.parametrize("method", [[], ["--simpleshot"]], ids=["head", "simpleshot"])
def test_a_personalised_resnet(method, tmp_path):
    rng = np.random.default_rng(0)
    for i in range(10):
        (folder := tmp_path / "data" / ("dark", "light")[i % 2]).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(100, size=(32, 32, 3), dtype=np.uint8) + 150 * (i % 2)
        Image.fromarray(pixels).save(folder / f"{i}.png")
    saved, backbone = tmp_path / "m.safetensors", "timm/resnet18.a1_in1k"
    words = ["--backbone", backbone, "--data", tmp_path / "data", "-o", saved, "--threads", 1]
    assert main(["personalize", *map(str, words), *method]) == 0
    model = nn.Model.load(saved, batch_size=2, optimizer=None, threads=1)
    for suffix in FORMATS:
        assert_agrees(model, path := tmp_path / f"m.{suffix}", random_inputs(model, 2, (0, 1)))
        assert json.loads(metadata(path)["class_names"]) == ["dark", "light"]
        assert "transpose" not in map(str.lower, operators(path))


def test_minilm_tuned_with_lora(tmp_path):
    layers = [
        nn.backbone("sentence-transformers/all-MiniLM-L6-v2", input_shape=12),
        nn.layer("fully_connected", unit=2, activation="softmax"),
    ]
    optimizer = nn.optimizer("adam", learning_rate=0.003)
    model = nn.Model(layers, loss="cross", optimizer=optimizer, lora="backbone/*", batch_size=3)
    ids = np.random.default_rng(0).integers(1000, 9000, (3, 1, 1, 12)).astype(np.float32)
    ids[0, ..., 4:] = ids[1, ..., 9:] = 0
    for _ in range(3):
        model.train_step(ids, [0, 1, 0])
    factors = [values for name, values in model.weights.items() if "lora" in name]
    assert factors
    assert all(values.any() for values in factors)
    assert np.abs(model.predict(ids) - 0.5).max() < 0.499  # a saturated softmax would hide a fault
    for suffix in FORMATS:
        assert_agrees(model, path := tmp_path / f"m.{suffix}", [ids])
        assert "tokenizer" in metadata(path)["data_notes"]
