import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, source

X, Y = np.random.default_rng(0).normal(size=(2, 8, 64))


def adapted(**properties):
    layers = [source(64), dense(64, name="fc", bias_initializer="ones", **properties)]
    return nn.Model(layers, loss="mse", optimizer="adam", batch_size=8)


def test_it_starts_as_the_plain_layer_and_trains_only_the_thin_matrices():
    model = adapted(lora_rank=2, weight_decay=0.1, bias_decay=0.1)
    before = dict(model.weights)
    assert list(before) == ["fc/weight", "fc/bias", "fc/loraA", "fc/loraB"]
    np.testing.assert_array_equal(model.predict(X), adapted().predict(X))
    model.fit(X, Y, epochs=3)
    moved = [name for name, w in model.weights.items() if not np.array_equal(w, before[name])]
    assert moved == ["fc/loraA", "fc/loraB"]


def test_the_fixed_weights_have_no_gradient_and_no_optimizer_state():
    sizes, thin_bytes = adapted(lora_rank=2).plan().bytes_by_kind, 2 * 64 * 2 * 4
    assert sizes[nn.TensorKind.GRADIENT] == thin_bytes
    assert sizes[nn.TensorKind.OPTIMIZER] == 2 * thin_bytes


def test_an_alpha_needs_a_rank():
    with pytest.raises(nn.Error, match="lora_alpha: found 4, but it needs lora_rank"):
        adapted(lora_alpha=4)
