"""The LoRA example at a small size, and its adapter on the base that it came from."""

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.cli import main
from tests.support import script

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.filterwarnings("ignore:.*lost the end")
def test_the_examples_adapter_finds_its_base_by_name_and_merges(tmp_path, capsys):
    sizes = "--train", 4, "--test", 1, "--epochs", 2, "--threads", 1
    script("examples/lora.py", "--folder", tmp_path, *sizes)
    assert "LoRA: " in capsys.readouterr().out
    adapter, plain = tmp_path / "adapter.safetensors", tmp_path / "plain.safetensors"
    assert adapter.stat().st_size < 2**20

    keys, texts = {"batch_size": 2, "threads": 1}, ["Real programmers write Fortran.", "Ah, love!"]
    model = nn.Model.load(ENCODER, adapter=adapter, **keys)
    assert sum(model.weights[name].any() for name in model.weights.trainable) == 6 * 4 + 2
    assert main(["convert", ENCODER, str(plain), "--adapter", str(adapter), "--merge"]) == 0
    merged = nn.Model.load(plain, **keys)
    assert merged.class_names == ("computers", "definitions", "people", "songs-poems")
    assert not any("lora" in name for name in merged.weights)
    np.testing.assert_allclose(merged.predict(texts), model.predict(texts), atol=1e-5)
