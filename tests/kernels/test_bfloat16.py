import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import EDGES, LONG
from tests.oracle.bfloat16 import rounded


def check(bench, x):
    x, wanted = bench.input(x), rounded(x)
    numbers = ~np.isnan(wanted)
    for isa in kernels.available_isas():
        for threads in 1, 3:
            bits, wide = bench.output(x.size, dtype=np.uint16), bench.output(x.size)
            apart, in_place = bench.output(x.size), bench.writable(x)
            with kernels.use_isa(isa):
                kernels.bfloat16_narrow(x, bits, threads=threads)
                kernels.bfloat16_widen(bits, wide, threads=threads)
                kernels.bfloat16_round(x, apart, threads=threads)
                kernels.bfloat16_round(in_place, in_place, threads=threads)
            assert np.array_equal(np.isnan(wide), ~numbers), isa
            assert wide[numbers].tobytes() == wanted[numbers].tobytes(), isa
            assert wide.tobytes() == apart.tobytes() == in_place.tobytes(), isa
    bench.check_guards()


@pytest.mark.parametrize("size", [0, *EDGES, LONG])
def test_every_length(bench, size):
    check(bench, bench.normal(size))


def test_every_bfloat16_and_both_sides_of_every_tie(bench):
    """That takes in zeros, subnormals, infinities, and NaNs with only low bits set."""
    upper = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    lower = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    check(bench, (upper | lower).view(np.float32).ravel())
