"""The producers npy and cifar."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, source

X, Y = np.arange(42).reshape(7, 2, 3), np.arange(7) % 3


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("how", [(1, 0), (2, 0), (3, 0), np.savez, np.savez_compressed])
def test_numpys_files_give_their_arrays(tmp_path, delivered, how, order):
    x, y = np.asarray(X, ">f8", order), np.asarray(np.stack([Y, 2 - Y], 1), "u1", order)
    if callable(how):
        how(tmp_path / "a.npz", x=x, truth=y)
        producer = nn.producer("npy", path=tmp_path / "a.npz", y="truth")
    else:
        for name, array in ("x", x), ("y", y):
            with open(tmp_path / name, "wb") as file:
                np.lib.format.write_array(file, array, how)
        producer = nn.producer("npy", path=tmp_path / "x", labels=tmp_path / "y")
    inputs, labels = delivered(producer, shape="2:3")
    np.testing.assert_array_equal(inputs[:, 0], X)
    np.testing.assert_array_equal(labels[:, 0], np.eye(3)[y])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_refused_or_harmless(tmp_path, classifier, save):
    save(path := tmp_path / "a.npz", x=X, y=Y)
    model, whole, refused = classifier(6), path.read_bytes(), 0
    expected = model.evaluate(X.reshape(7, 6), Y)
    for at in range(0, len(whole), 5):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 12]) + whole[at + 1 :])
        try:
            outcome = model.evaluate(nn.producer("npy", path=path))
        except nn.Error as error:
            outcome = type(error)
            refused += 1
        assert outcome in (expected, nn.Error)
    assert refused


@pytest.mark.parametrize(
    ("classes", "files", "names"),
    [
        (10, ["data_batch_1.bin", "data_batch_2.bin"], "batches.meta.txt"),
        (20, ["train.bin"], "coarse_label_names.txt"),
        (100, ["train.bin"], "fine_label_names.txt"),
    ],
)
def test_cifar_trains_as_its_arrays_do(tmp_path, classes, files, names):
    rng = np.random.default_rng(0)
    x = rng.integers(256, size=(6, 3, 32, 32), dtype=np.uint8)
    labels = {n: rng.integers(n, size=(6, 1)) for n in ([10] if classes == 10 else [20, 100])}
    records = np.hstack([*labels.values(), x.reshape(6, -1)]).astype(np.uint8)
    for name, part in zip(files, np.split(records, len(files)), strict=True):
        part.tofile(tmp_path / name)
    (tmp_path / names).write_text("".join(f"c{i}\n" for i in range(classes)) + "\n")
    layers = [source("3:32:32", flatten=True), dense(classes, activation="softmax")]
    a, b = (nn.Model(layers, loss="cross", optimizer="sgd", batch_size=4) for _ in "ab")
    producer = nn.producer("cifar", path=tmp_path, split="train")
    assert a.fit(producer).loss == b.fit(x / 255, labels[classes]).loss
    assert a.class_names == tuple(f"c{i}" for i in range(classes))
    (tmp_path / files[0]).write_bytes(bytes(5000))
    with pytest.raises(nn.Error, match="5,000 bytes"):
        a.fit(producer)
