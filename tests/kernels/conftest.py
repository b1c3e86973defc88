import pytest

from nntrainer_core import kernels
from tests.kernels.harness import Bench


@pytest.fixture
def bench():
    """Seeded, guarded arrays, whose guards are checked when the test ends."""
    made = Bench()
    yield made
    made.check_guards()


@pytest.fixture(params=[*kernels.available_isas(), "plain"])
def isa(request):
    """Runs a test on every instruction set, and on the plain twins."""
    with kernels.use_isa(request.param):
        yield request.param
