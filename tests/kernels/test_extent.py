import numpy as np
import pytest

from nntrainer_core import kernels
from nntrainer_core.errors import Error
from tests.kernels.harness import EDGES, LONG, exact


@pytest.mark.parametrize("size", [0, *EDGES, LONG])
@pytest.mark.parametrize("divided", [False, True])
def test_root_mean_square_and_largest(bench, size, divided):
    x, divisor = bench.normal(size), bench.normal(size) if divided else None

    def run(threads):
        root, most = bench.output(1), bench.output(1)
        kernels.extent(x, root, divisor=divisor, threads=threads)
        kernels.extent(x, most, divisor=divisor, largest=True, threads=threads)
        return root, most

    values = exact(x) / exact(divisor) if divided else exact(x)
    root = np.sqrt((values**2).sum(keepdims=True) / max(size, 1))
    bench.compare(run, root, np.abs(values).max(initial=0, keepdims=True))


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("value", [0.0, -1.0, np.nan])
def test_a_zero_divisor_gives_infinity(bench, isa, largest, value):
    for at in 0, 7, 36:
        x, divisor, out = np.ones(37, np.float32), np.ones(37, np.float32), bench.output(1)
        x[at], divisor[at] = value, 0
        kernels.extent(x, out, divisor=divisor, largest=largest)
        assert out[0] == np.inf


def test_a_divisor_of_another_size_is_refused(bench):
    with pytest.raises(Error, match="divisor has shape"):
        kernels.extent(bench.normal(5), bench.output(1), divisor=bench.normal(4))
