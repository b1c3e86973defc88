"""Layers whose weights, or whose meaning, were not the same in every release of NNTrainer."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.plugins.formats.reading import ini
from tests.support import same_weights

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("kind", "gates"), [("rnn", 1), ("lstm", 4), ("gru", 3)])
@pytest.mark.parametrize("tail", [b"", bytes(8)], ids=len)
def test_a_file_with_one_bias_fits_a_layer_with_two(write, kind, gates, tail):
    text = ini(Model="", cell=f"type={kind} unit=3 input_shape=1:4:2 bias_initializer=ones")
    values = RNG.normal(size=(2 + 3 + 1) * gates * 3).astype("<f4")
    weights, path = write(values.tobytes() + tail, "old.bin"), write(text)
    old = nn.Model.load(path, dialect="0.3")
    new = nn.Model.load(path, overrides={"cell.reset_after": False} if kind == "gru" else {})
    for model in (old, new):
        model.load_weights(weights)
    assert np.array_equal(new.weights["cell/bias_ih"].ravel(), values[-gates * 3 :])
    assert not new.weights["cell/bias_hh"].any()
    x = RNG.normal(size=(2, 4, 2))
    np.testing.assert_allclose(new.predict(x), old.predict(x), atol=1e-6)


def test_an_old_gru_is_not_loaded_into_one_that_computes_otherwise(write):
    path = write(ini(Model="", cell="type=gru unit=3 input_shape=1:4:2"))
    model = nn.Model.load(path)
    with pytest.raises(nn.Error, match=r"dialect = 0\.3, or the layer reset_after = false"):
        model.load_weights(write(bytes(4 * 54), "old.bin"))
    assert same_weights(model, nn.Model.load(path))


def test_conv1d_has_its_bias_in_files_even_when_it_is_disabled(write, tmp_path):
    conv = "type=conv1d filters=3 kernel_size=2 input_shape=1:1:4 disable_bias=true keep_bias=no"
    text = ini(Model="loss=mse", Optimizer="", conv=conv, out="type=fully_connected unit=1")
    model = nn.Model.load(write(text))
    model.save(tmp_path / "m.bin")
    assert (tmp_path / "m.bin").stat().st_size == 12 * (6 + 3 + 4) + 12
    model.load_weights(tmp_path / "m.bin")
    values = np.arange(13, dtype="<f4")
    with pytest.warns(UserWarning, match="Set keep_bias = true"):
        model.load_weights(write(values.tobytes(), "m.bin"))
    assert model.weights["out/weight"].ravel().tolist() == [9, 10, 11]
    model.load_weights(write(values[:10].tobytes(), "m.bin"))
    assert model.weights["out/weight"].ravel().tolist() == [6, 7, 8]


def test_a_model_for_the_first_release_runs(write):
    text = ini(
        Model="",
        ids="type=input input_shape=1,1,2",
        cut="type=split split_dimension=3",
        user="type=embedding in_dim=3 out_dim=2 in_length=1",
        item="type=embedding in_dim=3 out_dim=2 input_layers=cut",
        both="type=concat input_layers=user,item",
        fan="type=output",
        out="type=addition input_layers=fan,fan",
    )
    model = nn.Model.load(write(text))
    item, user = tables = np.arange(12, dtype="<f4").reshape(2, 3, 2)
    model.load_weights(write(tables.tobytes(), "m.bin"))
    assert model.predict([[1, 3]]).tolist() == [[[list(2 * user[0])], [list(2 * item[2])]]]


def test_a_layer_with_an_adapter_has_state_for_its_fixed_weights_too(write):
    dense = "type=fully_connected unit=3 lora_rank=1 input_shape=2"
    model = nn.Model.load(write(ini(Model="loss=mse", Optimizer="", dense=dense)))
    fixed, adapter = 6 + 3, 2 + 3
    weights, state = (np.arange(n, dtype="<f4").tobytes() for n in (fixed + adapter, 2 * adapter))
    path = write(weights + b"adam" + bytes([1]) * 8 * fixed + state + bytes(8), "m.bin")
    model.load_weights(path)
    model.save(path)
    assert path.read_bytes() == weights + b"adam" + bytes(8 * fixed) + state + bytes(8)


def test_disable_bias_on_conv1d_means_in_a_file_what_it_does_in_nntrainer(tmp_path):
    path = tmp_path / "m.ini"
    conv = nn.layer("conv1d", name="c", input_shape=4, filters=1, kernel_size=2, disable_bias=True)
    nn.Model([conv]).save(path)
    assert list(nn.Model.load(path).weights) == ["c/filter"]
    path.write_text(path.read_text().replace("keep_bias = false", ""))
    theirs = nn.Model.load(path)
    assert list(theirs.weights) == ["c/filter", "c/bias"]
    theirs.save(path)
    assert "keep_bias" not in path.read_text()
