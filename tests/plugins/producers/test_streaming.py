"""Resident memory does not grow with the data."""

import subprocess
import sys

import numpy as np
import pytest

SCRIPT = """
import re, nntrainer_core as nn
layer = nn.layer("fully_connected", input_shape=3072, unit=10, activation="softmax")
for kind, suffix in ("npy", "npz"), ("cifar", "bin"), ("csv", "csv"):
    for size in "small", "large":
        model = nn.Model([layer], loss="cross", optimizer="sgd", threads=1)
        model.fit(nn.producer(kind, path=f"{size}.{suffix}", standardize=True))
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_larger_file_takes_no_more_memory(tmp_path):
    for size, count in ("small", 400), ("large", 4000):
        np.savez(tmp_path / size, x=np.zeros((count, 3072), np.uint8), y=np.zeros(count))
        (tmp_path / f"{size}.bin").write_bytes(bytes(3073 * count))
        (tmp_path / f"{size}.csv").write_text(("1," * 3072 + "0\n") * (count // 4))
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    peaks_kib = np.array(done.stdout.split(), int).reshape(3, 2)
    # Each large file would add more than 10 MiB if it were held.
    assert (np.diff(peaks_kib) < 3 << 10).all(), peaks_kib
