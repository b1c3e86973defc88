"""The cyclic collector waits while a model is built, and is left as it was found."""

import gc
import os

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.manager import paused_collector
from tests.support import source


@pytest.fixture(params=[True, False])
def enabled(request):
    (gc.enable if request.param else gc.disable)()
    yield request.param
    gc.enable()


def test_it_waits_only_for_planning_and_the_first_runs(enabled):
    seen = []

    class Spy(nn.Layer):
        def finalize(self, ctx):
            seen.append(gc.isenabled())
            ctx.set_output(ctx.input_shape)

        def forward(self, ctx):
            seen.append(gc.isenabled())
            ctx.output = ctx.input

    model = nn.Model([source(4), Spy()])
    seen.clear()
    for _ in range(3):
        model.predict(np.ones((1, 4)))
        assert gc.isenabled() == enabled
    assert (seen[:2], seen[-1]) == ([False, False], enabled)


def test_an_error_leaves_it_as_it_was(enabled):
    with pytest.raises(nn.Error, match="too little"):
        nn.Model([source(4)], memory_budget=1).plan()
    assert gc.isenabled() == enabled


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_forked_child_does_not_inherit_a_pause(enabled):
    with paused_collector():
        if not (child := os.fork()):
            os._exit(gc.isenabled())
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == enabled
