import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nntrainer_core as nn
from nntrainer_core import kernels

VALUES = np.random.default_rng(0).integers(256, size=(400, 100), dtype=np.uint8)


@pytest.fixture
def descriptor(tmp_path):
    (tmp_path / "records").write_bytes(b"abc" + VALUES.tobytes())
    with open(tmp_path / "records", "rb") as file:
        yield file.fileno()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("scale", [None, 0.3])
@pytest.mark.parametrize("sizes", [[1], [31, 32, 33], [65, 35], [100]])
@pytest.mark.parametrize("indices", [[399], np.arange(400), np.arange(37) * 7 % 11])
def test_records_are_dealt_out(descriptor, indices, sizes, scale, threads):
    guarded = [np.full((len(indices) + 2, n), 9, "f4" if scale else "u1") for n in sizes]
    outs = [each[1:-1] for each in guarded]
    assert kernels.RecordReader(descriptor, 3, 100, outs, scale=scale, threads=threads)(indices)
    assert_array_equal(np.hstack(outs), VALUES[indices, : sum(sizes)] * np.float32(scale or 1))
    assert (np.hstack(guarded)[[0, -1]] == 9).all()


def test_records_past_4_gib_are_read(tmp_path):
    with open(tmp_path / "sparse", "w+b", buffering=0) as file:
        file.seek(2**32 + 100 * 2**26)
        file.write(VALUES[0].tobytes())
        out = np.empty((1, 100), np.uint8)
        assert kernels.RecordReader(file.fileno(), 2**32, 100, [out])([2**26])
    assert_array_equal(out[0], VALUES[0])


def test_what_cannot_be_read_is_reported(descriptor):
    out = np.empty((1, 100), np.uint8)
    read = kernels.RecordReader(descriptor, 4, 100, [out])
    assert not read([399])
    with pytest.raises(OSError, match="Invalid argument"):
        read([-5])
    with pytest.raises(nn.Error, match="found 2 indices"):
        read([0, 1])
    for outs in ([out, out.copy()], [out[:, ::2]], [out[:0]], [out.astype(object)], []):
        with pytest.raises(nn.Error):
            kernels.RecordReader(descriptor, 0, 100, outs)


@pytest.mark.parametrize("size", [1, 31, 32, 33, 70])
def test_a_range_test_sees_each_value(size):
    x = np.linspace(0, 1, size, dtype=np.float32)
    within = kernels.range_test(x, 0, 1)
    for i, kept in enumerate(x.tolist()):
        for bad in (-1e-6, 1.001, np.nan):
            x[i] = bad
            assert not within()
        x[i] = kept
        assert within()


def test_a_range_test_on_several_threads_sees_the_ends_of_each_share():
    x = np.zeros(3 * 32 * 1000 + 5, np.float32)
    within = kernels.range_test(x, 0, 1, threads=3)
    assert within()
    for i in (0, 31_999, 32_000, 63_999, 64_000, 95_999, 96_004):
        x[i] = np.nan
        assert not within()
        x[i] = 0
