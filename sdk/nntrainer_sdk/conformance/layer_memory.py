"""Checks that a layer or loss is safe in a shared arena, and that its declarations are true."""

import tracemalloc
from collections.abc import Callable
from dataclasses import replace

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance import memory
from nntrainer_sdk.conformance.checks import Checks, Skipped, compare, same
from nntrainer_sdk.conformance.common import fingerprint, require_unchanged
from nntrainer_sdk.conformance.layer_mathematics import ROUNDING
from nntrainer_sdk.conformance.layer_rig import (
    BATCH,
    INFERENCE,
    TRAINING,
    Data,
    LayerRig,
    Setting,
    is_own,
    outputs_of,
    per_sample,
)

MEMORY = Checks[LayerRig]()


def _declares(*names: str) -> Callable[[LayerRig], bool]:
    return lambda rig: any(getattr(each, name) for each in rig.declarations for name in names)


@MEMORY.add(
    "adding into a result (+=) without clearing it, or leaving part of it unwritten; the arena "
    "hands over bytes that another tensor has just used"
)
def overwrites_results(rig: LayerRig) -> None:
    """Every phase overwrites all of its results, whatever they held."""
    for setting in rig.settings():
        rig.run(setting, watcher=memory.results_over_nan)
        _compare_watched(rig, setting, _results_over(1e30), "with 1e30 in the results beforehand")


@MEMORY.add(
    "reading something that ctx.declare left out of the phase's reads, expecting scratch to hold "
    "zeros or an earlier phase's values (use lifespan='saved'), or reading past an array's end"
)
def reads_as_declared(rig: LayerRig) -> None:
    """A phase reads nothing but what it declares, and no scratch that it has not written."""
    for setting in rig.settings():
        for poison in memory.POISONS:
            _compare_watched(rig, setting, memory.poisoned(poison), "with all other bytes poisoned")


@MEMORY.add("an index past the end, a size meant for a full batch, or an input used as scratch")
def writes_as_declared(rig: LayerRig) -> None:
    """A phase changes no byte outside its results and its own tensors."""
    for setting in rig.settings():
        for samples in (BATCH, BATCH - 1):
            rig.run(setting, rig.data(samples), memory.writes_guarded)


@MEMORY.add(
    "a value kept for the backward pass; ask for it with ctx.request_tensor or request_state"
)
def nothing_on_self(rig: LayerRig) -> None:
    """Nothing that changes at run time lives on the layer or its class."""

    def watcher(view: nn.StepView, run: memory.Run) -> None:
        layer = view.plan.routes[view.mode].network.nodes[view.step.node].layer
        before = fingerprint(layer)
        run()
        require_unchanged(layer, before, memory.where(view))

    for setting in (TRAINING, INFERENCE):
        rig.run(setting, watcher=watcher, model=rig.loaded(setting))


@MEMORY.add(
    "a global variable, or a random generator of its own; use ctx.random_uniform or ctx.random_key"
)
def repeats(rig: LayerRig) -> None:
    """The answer is the same in a new model, when a phase runs twice, and beside another model."""

    def interleaved(view: nn.StepView, run: memory.Run) -> None:
        rig.run(TRAINING, rig.data(seed=7))
        run()

    for setting in (TRAINING, INFERENCE):
        second = rig.run(setting, model=rig.loaded(setting))
        compare(second, rig.expected(setting), f"{setting}, in a second model")
        _compare_watched(rig, setting, memory.twice, "with each phase run twice")
    _compare_watched(rig, TRAINING, interleaved, "with another model stepping between the phases")


@MEMORY.add(
    "writing part of the result before all of the array under it has been read; drop the "
    "declaration, or finish with each value before moving on",
    when=_declares("in_place", "derivative_in_place"),
)
def in_place(rig: LayerRig) -> None:
    """A result that is declared in place is the same when it does lie on its source."""
    _compare_aliased(rig, "in place")


@MEMORY.add(
    "view or passes_derivative on a layer that changes or reorders values in some mode",
    when=_declares("view", "passes_derivative"),
)
def views(rig: LayerRig) -> None:
    """Skipping a phase that is declared a view gives what running it gives."""
    _compare_aliased(rig, "with the declared views skipped")


@MEMORY.add(
    "layout='any' on a layer that treats the axes differently; declare one, or look at ctx.layout",
    when=lambda rig: any(each.layout == "any" for each in rig.declarations),
)
def any_layout(rig: LayerRig) -> None:
    """A layer that takes any layout gives the same logical results in NCHW and NHWC."""
    # Random values follow the order in memory, so only a mode without them can be compared.
    settings = [s for s in (TRAINING, INFERENCE) if same(rig.run(replace(s, seed=1)), rig.run(s))]
    if not settings:
        raise Skipped("it is random in both modes, and random values follow the layout")
    for setting in settings:
        turned = replace(setting, channels_last=True)
        compare(rig.run(turned), rig.run(setting), str(turned), tolerance=ROUNDING)


@MEMORY.add(
    "independent_samples on a layer that takes a statistic over the batch",
    when=_declares("independent_samples"),
)
def independent_samples(rig: LayerRig) -> None:
    """Where samples are declared independent, changing one changes no result of another."""
    data, other = rig.data(), rig.data(seed=5)
    for setting in (TRAINING, INFERENCE, replace(TRAINING, frozen=True)):
        route = rig.plan_in(setting).routes["train" if setting.mode == "training" else "predict"]
        own = [f for name, f in route.network.nodes.items() if is_own(name)]
        if not all(final.contract.declarations.independent_samples for final in own):
            continue
        expected = per_sample(rig.run(setting, data))
        for kept in range(BATCH):
            row = (np.arange(BATCH) == kept).reshape(-1, 1, 1, 1)
            mixed = Data(
                [np.where(row, a, b) for a, b in zip(data.inputs, other.inputs, strict=True)],
                [np.where(row, a, b) for a, b in zip(data.labels, other.labels, strict=True)],
            )
            found = {k: v[kept] for k, v in per_sample(rig.run(setting, mixed)).items()}
            situation = f"{setting}, for sample {kept} with the other samples changed"
            compare(found, {k: v[kept] for k, v in expected.items()}, situation, tolerance=ROUNDING)
        # A count of the batch is the same whatever the other samples hold.
        alone = outputs_of(rig.run(setting, data.rows(slice(1))))
        first = {k: v[:1] for k, v in expected.items()}
        compare(alone, first, f"{setting}, for sample 0 alone", tolerance=ROUNDING)


@MEMORY.add(
    "a task that forgets where its range begins, tasks that share scratch or a sum, or scratch "
    "sized for one thread"
)
def threads(rig: LayerRig) -> None:
    """The thread count changes nothing but rounding, in a batch large enough to be split too."""

    def watcher(view: nn.StepView, run: memory.Run) -> None:
        memory.writes_guarded(view, lambda: memory.results_over_nan(view, run))

    # A sum over thousands of samples rounds by its order, far more than one over three.
    for samples, tolerance in (BATCH, ROUNDING), (rig.many_samples(), 50 * ROUNDING):
        alone, data = replace(TRAINING, batch_size=samples), rig.data(samples)
        found = rig.run(replace(alone, threads=3), data, watcher)
        compare(
            found, rig.run(alone, data), f"at batch {samples}, on 3 threads", tolerance=tolerance
        )


@MEMORY.add("NumPy arithmetic without out=")
def allocations(rig: LayerRig) -> str:
    """What a step allocates outside the arena is reported, because no plan can count it."""
    # Python's own objects take about the same at any batch size; arrays grow with it.
    sample_bytes = 4 * sum(shape.sample_size for shape in rig.input_shapes)
    samples = rig.many_samples()
    setting, data = replace(TRAINING, batch_size=samples), rig.data(samples)
    peaks: dict[str, int] = {}

    def watcher(view: nn.StepView, run: memory.Run) -> None:
        memory.twice(view, lambda: measure(memory.where(view), run))  # the first call may import

    def measure(name: str, run: memory.Run) -> None:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        run()
        peaks[name] = tracemalloc.get_traced_memory()[1] - before

    model, tracing = rig.loaded(setting), tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        rig.run(setting, data, watcher, model)
    finally:
        if not tracing:
            tracemalloc.stop()
    large = [f"{size / 1024:,.0f} KiB in {name}" for name, size in peaks.items() if size > 8192]
    return (
        f"outside the arena, for {samples * sample_bytes / 1024:,.0f} KiB of input: "
        f"{', '.join(large) or 'no arrays'}"
    )


def _results_over(value: float) -> memory.Watcher:
    def watcher(view: nn.StepView, run: memory.Run) -> None:
        for array in memory.results(view).values():
            array[...] = value
        run()

    return watcher


def _compare_watched(
    rig: LayerRig, setting: Setting, watcher: memory.Watcher, situation: str
) -> None:
    expected = rig.expected(setting)
    compare(rig.run(setting, watcher=watcher), expected, f"{setting}, {situation}")


def _compare_aliased(rig: LayerRig, situation: str) -> None:
    for plain in rig.settings():
        found = rig.run(replace(plain, aliasing=True))
        compare(found, rig.expected(plain), f"{plain}, {situation}", tolerance=ROUNDING)
