"""The suite as pytest tests. pytest is imported on use, because `nntrainer check` needs none."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

import nntrainer_core as nn
from nntrainer_sdk.conformance.layer_rig import TRAINING, LayerRig, is_own
from nntrainer_sdk.conformance.memory import METHODS, Run
from nntrainer_sdk.conformance.suite import Cases, Item, Subject, collect, rigs


def conformance_tests(
    subject: Subject,
    cases: Cases | None = None,
    *,
    kind: str | None = None,
    skip: Mapping[str, str] | None = None,
    app_context: nn.AppContext | None = None,
) -> Callable[..., None]:
    """A test function with one test for each check and case. The arguments are those of `check`.

    test_gain = conformance_tests("gain", [Example(initial=2, input_shape="2:3:4")])
    """
    import pytest

    items = collect(subject, cases, kind=kind, skip=skip, app_context=app_context)

    @pytest.mark.parametrize("item", items, ids=[f"{i.check.name}-{i.case}" for i in items])
    def test(item: Item) -> None:
        __tracebackhide__ = True
        result = item.run()
        if result.status == "skipped":
            pytest.skip(result.message)
        if result.error:
            raise AssertionError(result.message) from result.error.__cause__ or result.error
        if result.status == "failed":
            pytest.fail(result.message, pytrace=False)
        if result.message:
            print(result.message)  # pytest shows it with -rP

    return test


def benchmark_tests(
    subject: Subject,
    cases: Cases | None = None,
    *,
    batch_size: int = 32,
    threads: int = 1,
    app_context: nn.AppContext | None = None,
) -> Callable[..., None]:
    """A test function that times each phase of a layer or loss alone, through pytest-benchmark."""
    import pytest

    setting, timed = replace(TRAINING, batch_size=batch_size, threads=threads), []
    for rig in rigs(subject, cases, None, app_context):
        if not isinstance(rig, LayerRig):
            raise nn.Error("only layers and losses can be timed")
        steps = rig.plan.routes["train"].schedule.steps
        own = (step.operation for step in steps if is_own(step.node))
        phases = dict.fromkeys(each for each in own if each in METHODS and each != "update")
        timed += [pytest.param(rig, p, id=f"{METHODS[p]}-{rig.case.example}") for p in phases]

    @pytest.mark.parametrize(("rig", "phase"), timed)
    def test(benchmark: Any, rig: LayerRig, phase: str) -> None:
        runs: list[Run] = []

        def watcher(view: nn.StepView, run: Run) -> None:
            run()
            if view.step.operation == phase:
                runs.append(run)

        # No tensor shares its bytes here, so each phase can run again after the step.
        rig.run(setting, rig.data(batch_size), watcher)
        benchmark(lambda: [run() for run in runs])

    return cast(Callable[..., None], test)
