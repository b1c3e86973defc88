import gzip
import random
import re
import struct
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nntrainer_core as nn

IMAGES = np.arange(0, 240, 4, dtype=np.uint8).reshape(10, 2, 3)
LABELS = np.arange(10, dtype=np.uint8) % 3
CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


def encoded(array, shape=None):
    shape, kind = shape or array.shape, array.dtype.str[1:]
    header = struct.pack(f">HBB{len(shape)}I", 0, CODES[kind], len(shape), *shape)
    return header + array.astype(f">{kind}").tobytes()


@pytest.fixture
def idx(tmp_path):
    def idx(images=IMAGES, labels=LABELS, **properties):
        for key, data in {"images": images, "labels": labels}.items():
            if data is not None:
                properties[key] = tmp_path / f"{key}.idx"
                properties[key].write_bytes(data if isinstance(data, bytes) else encoded(data))
        return nn.producer("idx", **properties)

    return idx


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_bytes_arrive_scaled_whether_gzipped_or_not(delivered, idx, pack):
    inputs, labels = delivered(idx(pack(encoded(IMAGES)), pack(encoded(LABELS))), shape=6)
    assert_allclose(inputs.reshape(10, 2, 3), IMAGES / 255, rtol=2e-7)  # two float32 roundings
    assert_array_equal(labels.squeeze(), np.eye(6)[LABELS])


@pytest.mark.parametrize("kind", ["i1", "i2", "i4", "f4", "f8"])
def test_other_types_are_not_scaled(delivered, idx, kind):
    images = (IMAGES.astype(int) - 120).astype(kind)
    inputs, labels = delivered(idx(images, images[::-1]), shape="2:3")
    assert_array_equal(inputs.squeeze(), images)
    assert_array_equal(labels.squeeze(), images[::-1])


def test_shuffled_files_train_as_their_arrays_do(classifier, idx):
    history = classifier("2:3").fit(idx(scale=1 / 256), epochs=3)
    assert history.loss == classifier("2:3").fit(IMAGES / 256, LABELS, epochs=3).loss


def test_prediction_needs_no_labels(classifier, idx):
    model = classifier("2:3")
    assert_array_equal(model.predict(idx(labels=None, scale=1)), model.predict(IMAGES))


def test_labels_too_large_to_hold_are_read_from_the_file(delivered, idx):
    images = np.arange(6 * 100_000, dtype=np.int32).reshape(6, -1)
    inputs, labels = delivered(idx(images, -images), shape=100_000)
    assert_array_equal(inputs.squeeze(), images)
    assert_array_equal(labels.squeeze(), -images)


def test_a_gzipped_file_is_not_inflated_into_memory(classifier, idx):
    images = gzip.compress(encoded(np.zeros((400, 100, 200), np.uint8)), 1)
    model, data = classifier("100:200"), idx(images, np.zeros(400, np.uint8))
    model.predict(np.zeros((1, 100, 200)))
    tracemalloc.start()
    try:
        assert model.evaluate(data).samples == 400
        assert tracemalloc.get_traced_memory()[1] < 2 << 20  # of 8 MB
    finally:
        tracemalloc.stop()


WHOLE, ZIPPED = encoded(IMAGES), gzip.compress(encoded(IMAGES), mtime=0)
HUGE = encoded(IMAGES, (2**32 - 1, 2, 3))


@pytest.mark.parametrize(
    ("key", "data", "message"),
    [
        ("images", LABELS, "are images and labels swapped?"),
        ("images", IMAGES.reshape(10, 3, 2), "(10, 3, 2), but the input 'in' needs samples of"),
        ("images", b"", "it is empty"),
        ("images", b"\x89PNG\r\n", "it starts with the bytes 89 50 4e 47"),
        ("images", WHOLE[:10], "cut short inside its header"),
        ("images", WHOLE[:-1], "needs 60 bytes of values, but it has 59"),
        ("images", gzip.compress(WHOLE[:-1]), "needs 60 bytes of values, but it has 59"),
        ("images", gzip.compress(WHOLE + b"?"), "needs 60 bytes of values, but it has more"),
        ("images", ZIPPED[:-12], "cut short"),
        ("images", ZIPPED[:-8] + bytes(8), "gzip data is damaged"),
        ("images", HUGE, "25,769,803,770 bytes of values, but it has 60"),
        ("images", gzip.compress(HUGE), "25,769,803,770 bytes"),
        ("labels", IMAGES, "(10, 2, 3), but the label 'out' needs class numbers"),
        ("labels", LABELS[:9], "it holds 9 labels, but it needs 10"),
        ("labels", np.arange(10, dtype="u1") // 3, "sample 9 (counting from 0) has the label 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_before_the_first_step(classifier, idx, key, data, message):
    model = classifier("2:3")
    with pytest.raises(nn.Error, match=rf"\] {key}: .*{key}\.idx: .*{re.escape(message)}"):
        model.fit(idx(**{key: data}), shuffle=False)
    assert model.iteration == 0


def test_what_the_model_needs_and_idx_cannot_give_is_refused(classifier, two_branches, idx):
    with pytest.raises(nn.Error, match="labels: no file was given"):
        classifier("2:3").fit(idx(labels=None))
    with pytest.raises(nn.Error, match=r"has 2 input\(s\)"):
        two_branches().predict(idx())


def test_mangled_files_give_only_errors_of_ours(classifier, idx):
    rng, model, outcomes = random.Random(0), classifier("2:3"), set()
    for _ in range(300):
        data = bytearray(rng.choice([WHOLE, ZIPPED]))
        data[rng.randrange(24)] = rng.choice([0, 1, 9, 14, 255, rng.randrange(256)])
        try:
            outcomes.add(type(model.evaluate(idx(bytes(data)))))
        except nn.Error as error:
            outcomes.add(type(error))  # a crash in the reader would be a subclass
    assert outcomes == {nn.Score, nn.Error}
