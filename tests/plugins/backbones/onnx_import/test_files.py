"""Loading, cutting and sizing, the command line, and files that are wrong."""

import json
import os
import tracemalloc

import numpy as np
import onnx
import pytest

import nntrainer_core as nn
from nntrainer_core.cli import main
from tests.plugins.backbones.onnx_import.nets import types

EXTERNAL = {"save_as_external_data": True, "location": "net.data", "size_threshold": 0}


def classifier(n, declared=None):
    """Its features and its logits."""
    x = n.input(2, 4, 4, name="image", declared=declared)
    x = n.Conv(x, n.weight(3, 2, 3, 3), n.weight(3), name="/body/body.0/conv/Conv")
    features = n.GlobalAveragePool(n.Relu(x, name="/body/body.0/act/Relu"), name="/pool/Pool")
    flat = n.Reshape(features, [1, -1])
    return features, n.Gemm(flat, n.weight(4, 3, name="fc.weight"), n.weight(4), transB=1)


def test_a_file_trains_on_its_logits_and_its_checkpoint_stands_alone(net, tmp_path):
    net.check(logits := classifier(net)[1])
    model = net.load(logits, loss="cross_softmax", optimizer=nn.optimizer("sgd", learning_rate=0.1))
    assert list(model.weights) == ["body.0.conv/filter", "body.0.conv/bias", "fc/weight", "fc/bias"]
    x = net.data["image"]
    losses = [model.train_step(x, np.array([0, 3, 1])) for _ in range(10)]
    assert losses[-1] < 0.7 * losses[0]
    net.path.unlink()
    model.save(saved := tmp_path / "m.safetensors")
    np.testing.assert_array_equal(nn.Model.load(saved).predict(x), model.predict(x))


@pytest.mark.parametrize("cut", ["t2_0", "/pool/Pool", "pool"])
def test_a_backbone_is_frozen_and_what_lies_behind_its_cut_does_not_matter(net, tmp_path, cut):
    features, logits = classifier(net)
    net.save(net.Hardmax(logits))
    (tmp_path / "m.ini").write_text(f"[Model]\n[net]\nbackbone = net.onnx\noutput_layer = {cut}\n")
    model = nn.Model.load(tmp_path / "m.ini", threads=1)
    (expected,) = net.expected(features)
    np.testing.assert_allclose(model.predict(net.data["image"]), expected[:, 0], 1e-5, 1e-6)
    assert not any(layer.trainable for layer in model.description.layers)


def test_cuts_at_a_block_and_at_a_layer_and_at_nothing(net):
    logits = net.Relu(classifier(net)[1])
    assert types(net.load(logits, output_layer="body")) == {"conv2d": 1, "relu": 1}
    assert net.load(logits, output_layer="fc").description.layers[-1].name == "fc"
    with pytest.raises(nn.Error, match=r"output_layer.*'pol'.*'pool'"):
        net.load(logits, output_layer="pol")


def test_free_sizes_are_fixed_by_name_or_by_shape(net):
    logits = classifier(net, ["batch", 2, "side", "side"])[1]
    for keys in ({"sizes": "side=4"}, {"sizes": {"side": 4}}, {"input_shape": "2:4:4"}):
        net.check(logits, **keys)
    for keys, message in [
        ({}, "'image' leaves a size free.* 2:side:side.* sizes = side=N or input_shape"),
        ({"sizes": "sid=4"}, "no input has a free size 'sid'.*'side'"),
        ({"sizes": "side=0"}, "a name and a length"),
        ({"sizes": "side=9999999999"}, r"2\^40"),
        ({"input_shape": "3:4:4"}, "takes 2 channels, but its input has 3"),
        ({"input_shape": "2:4:4,2:4:4"}, "2 shapes, but the inputs are image"),
    ]:
        with pytest.raises(nn.Error, match=message):
            net.load(logits, **keys)


def test_a_batch_that_is_fixed_above_one(net):
    x = net.Reshape(net.input(2, 4, declared=[3, 2, 4]), [3, -1])
    net.check(net.Softmax(x), together=True)
    with pytest.raises(nn.Error, match="Transpose across a batch that is fixed at 3"):
        net.load(net.Transpose(x))


def test_the_command_line(net, tmp_path, capsys):
    logits = classifier(net, ["batch", 2, "side", "side"])[1]
    source = [str(net.save(logits)), "--set", "backbone.sizes=side=4"]
    assert main(["plan", *source, "--json"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["parameters"] == 73
    np.save(x := tmp_path / "x.npy", net.data["image"])
    assert main(["predict", *source, str(x), "-o", str(tmp_path / "y.npy")]) == 0
    assert main(["convert", *source, str(tmp_path / "m.safetensors")]) == 0
    assert "no weights" not in capsys.readouterr().err
    converted = nn.Model.load(tmp_path / "m.safetensors").predict(net.data["image"])
    for found in (np.load(tmp_path / "y.npy"), converted):
        np.testing.assert_allclose(found, net.expected(logits)[0][:, 0], 1e-5, 1e-6)


def test_weights_are_read_one_at_a_time_and_none_is_kept(net):
    x, weight_bytes = net.input(256), 4 * 256 * 256
    for _ in range(16):
        x = net.MatMul(net.Tanh(x), net.Transpose(net.weight(256, 256)))
    net.load(x).predict(net.data["x0"])  # so that nothing is imported below
    tracemalloc.start()
    try:
        model = nn.Model.load(net.path, threads=1)
        model.predict(net.data["x0"])
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2 * weight_bytes
    assert peak < 4 * weight_bytes


def test_a_file_that_changes_before_its_weights_are_read(net):
    model = net.load(classifier(net)[1])
    net.path.write_bytes(b"other")
    with pytest.raises(nn.Error, match=r"net\.onnx: cannot read its weights: it has changed"):
        model.predict(net.data["image"])


def test_every_unsupported_operation_is_listed_at_once(net):
    x = net.Hardmax(net.Erf(net.input(2, 4, 4), name="bare"), name="first")
    x = net.Floor(net.Hardmax(net.Relu(x), name="second"), name="down")
    y = net.MaxPool(
        net.Cast("x0", to=onnx.TensorProto.INT8, name="cut"),
        kernel_shape=[2, 2],
        dilations=[2, 2],
        name="wide",
    )
    with pytest.raises(nn.Error) as raised:
        net.load(net.Relu(x, name="own", domain="com.example"), y)
    assert raised.value.cause.splitlines()[1:-1] == [
        "  Hardmax: 'first', 'second'",
        "  Floor of data: 'down'",
        "  MaxPool with dilation: 'wide'",
        "  com.example.Relu: 'own'",
        "  Erf outside a gelu: 'bare'",
        "  Cast to whole numbers that are not indices: 'cut'",
    ]


def stored_at(net, **entries):
    model = onnx.load(net.path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    (changed := net.path.with_name("changed.onnx")).write_bytes(model.SerializeToString())
    return changed


def test_external_data_must_be_a_plain_file_in_the_models_folder(net, tmp_path):
    (folder := tmp_path / "model").mkdir()
    net.path, logits = folder / "net.onnx", classifier(net)[1]
    found = nn.Model.load(net.save(logits, **EXTERNAL), threads=1).predict(net.data["image"])
    np.testing.assert_allclose(found, net.expected(logits)[0][:, 0], 1e-5, 1e-6)
    (outside := tmp_path / "other.data").write_bytes((folder / "net.data").read_bytes())
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    for location in ("../other.data", str(outside), "link", "up/other.data"):
        with pytest.raises(nn.Error, match="outside the model's folder"):
            nn.Model.load(stored_at(net, location=location))
    for entries, message in [
        ({"location": "gone"}, "'gone', which cannot be read"),
        ({"location": "pipe"}, "not a plain file"),
        ({"offset": "9999"}, "but it needs 10,215"),
        ({"offset": "-1"}, "no valid place"),
        ({"length": "8"}, "do not fill its shape"),
    ]:
        with pytest.raises(nn.Error, match=message):
            nn.Model.load(stored_at(net, **entries))


def test_a_model_and_its_data_may_be_links_into_one_folder(net, tmp_path):
    net.save(classifier(net)[1], **EXTERNAL)
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("net.onnx", "net.data"):
        (snapshot / name).symlink_to(tmp_path / name)
    assert nn.Model.load(snapshot / "net.onnx").predict(net.data["image"]).shape == (3, 4)


@pytest.mark.parametrize(
    "huge",
    [
        lambda n, x: n.ConstantOfShape([1 << 20, 1 << 20]),
        lambda n, x: n.Range(0.0, 1e15, 1.0),
        lambda n, x: n.Add(n.ConstantOfShape([1 << 20, 1]), n.ConstantOfShape([1 << 20])),
        lambda n, x: n.Sum(*(n.ConstantOfShape([1 << 26]) for _ in range(5))),
        lambda n, x: n.Tile([1.0], [1 << 40]),
        lambda n, x: n.Expand(x, [1 << 30, 1 << 30, 1]),
        lambda n, x: n.Reshape(x, [1] * 100),
    ],
)
def test_absurd_sizes_are_refused(net, huge):
    x = net.input(1)
    with pytest.raises(nn.Error, match=r"node 'n\d+'.*limit"):
        net.load(net.Add(x, huge(net, x)))


def test_damage_gives_a_model_or_one_clear_error(net):
    whole, refused = net.save(classifier(net)[1]).read_bytes(), []
    cases = [b"", b"<html>", *(whole[:end] for end in range(1, len(whole) - 8, 37))]
    for place in net.rng.integers(len(whole), size=int(os.environ.get("NNTRAINER_FUZZ_CASES", 40))):
        cases.append(whole[:place] + net.rng.bytes(1) + whole[place + 1 :])
    for case in cases:
        net.path.write_bytes(case)
        try:
            nn.Model.load(net.path, threads=1)
        except nn.Error as error:
            refused.append(error)
        else:
            assert len(case) == len(whole)
    assert {type(error) for error in refused} == {nn.Error}
    assert all(str(error).startswith(str(net.path)) for error in refused)
