"""Arrays that notice misuse, and the comparison that every kernel goes through."""

import ctypes
import math
import mmap
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from nntrainer_core import kernels

THREADS = (1, 2, 3, 5)

# Either side of every vector width (4, 8, 16) and panel width (8, 16, 64).
EDGES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 48, 63, 64, 65)

# Long enough to be cut into five tasks, and odd.
LONG = 100_003

_GUARD_BYTES = 256
_POISON = 0xFF  # Four of these are a NaN, so reading a guard or an unwritten output shows too.

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Bench:
    """Makes arrays that end at an unreadable page and follow guard bytes."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self._guards = []

    def output(self, *shape, dtype=np.float32, spare_bytes=0):
        size = math.prod(shape) * np.dtype(dtype).itemsize + spare_bytes
        end = math.ceil((size + _GUARD_BYTES) / mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
        assert _mprotect(memory.ctypes.data + end, mmap.PAGESIZE, 0) == 0
        start, stop = end - size, end - spare_bytes
        memory[start - _GUARD_BYTES : end] = _POISON
        self._guards += [memory[start - _GUARD_BYTES : start], memory[stop:end]]
        return memory[start:stop].view(dtype).reshape(shape)

    def scratch(self, size):
        """Starts one byte past a cache line, which leaves a kernel the least room."""
        return self.output(size, dtype=np.uint8, spare_bytes=(-size - 1) % 64)

    def writable(self, values, dtype=np.float32):
        array = self.output(*np.shape(values), dtype=dtype)
        array[...] = values
        return array

    def input(self, values, dtype=np.float32):
        array = self.writable(values, dtype)
        array.flags.writeable = False
        return array

    def normal(self, *shape):
        return self.input(self.rng.standard_normal(shape))

    def check_guards(self):
        assert all((guard == _POISON).all() for guard in self._guards), "a guard was overwritten"
        self._guards.clear()

    def compare(self, run, *expected, tolerance=1e-6, threads=THREADS):
        """`run(threads)` returns results. On every instruction set and thread count they must be
        the plain twin's, and those must be the float64 values `expected`.

        The tolerance is relative to a result's largest value. The default is 8 units in its last
        place, which allows a few roundings and nothing else.
        """

        def results(isa, count):
            with kernels.use_isa(isa):
                got = run(count)
            return got if isinstance(got, tuple) else (got,)

        twins = results("plain", 1)
        for twin, wanted in zip(twins, expected, strict=True):
            assert_close(twin, wanted, tolerance, "plain")
        for isa in kernels.available_isas():
            for count in threads:
                for got, twin in zip(results(isa, count), twins, strict=True):
                    assert_close(got, twin, tolerance, f"{isa} on {count} threads")
        self.check_guards()


def exact(array):
    return array.astype(np.float64)


def assert_close(got, wanted, tolerance, what=""):
    assert got.shape == np.shape(wanted), what
    error = np.abs(exact(got) - wanted).max(initial=0)
    allowed = tolerance * float(np.abs(wanted).max(initial=0))
    assert error <= allowed, f"{what}: shape {got.shape} is off by {error:.3g} > {allowed:.3g}"


def run_python(code, **environment):
    """The output of a fresh interpreter that imports the same build of the kernels."""
    root = Path(kernels.__file__).parents[2]
    prelude = "import numpy as np\nfrom nntrainer_core import kernels\n"
    done = subprocess.run(
        [sys.executable, "-c", prelude + code],
        cwd=root,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **environment},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
