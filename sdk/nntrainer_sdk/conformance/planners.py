"""The checks of planners."""

import random
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from numbers import Integral

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import Broken, Checks, compare
from nntrainer_sdk.conformance.common import COMMON, Rig

PLANNER_CHECKS = Checks[Rig](*COMMON)


def _problems() -> Iterator[tuple[str, tuple[nn.Buffer, ...]]]:
    def problem(*rows: tuple[int, int, int]) -> tuple[nn.Buffer, ...]:
        return tuple(nn.Buffer(f"b{i}", 64 * n, *span) for i, (n, *span) in enumerate(rows))

    yield "no buffers", ()
    yield "one buffer", problem((1, 0, 1))
    yield "equal buffers", problem(*[(2, 0, 3)] * 4)
    yield "buffers that meet for one step", problem(*((1 + i % 3, i, i + 2) for i in range(9)))
    yield "a stack", problem(*((1 + i % 4, i, 24 - i) for i in range(12)))
    yield "buffers past 4 GiB", problem(*((1 << 25, i, i + 4) for i in range(6)))
    rng = random.Random(0)
    for number in range(40):
        starts = [rng.randrange(30) for _ in range(rng.randint(2, 60))]
        rows = [(rng.choice([1, 2, 3, 8, 100]), s, s + rng.choice([1, 2, 5, 20])) for s in starts]
        yield f"random problem {number}", problem(*rows)


def _require_valid(name: str, buffers: Sequence[nn.Buffer], offsets: Sequence[int]) -> None:
    if len(offsets) != len(buffers):
        raise Broken(f"for {name}, there are {len(offsets)} offsets for {len(buffers)} buffers")
    placed = list(zip(buffers, offsets, strict=True))
    for buffer, offset in placed:
        if not isinstance(offset, Integral) or offset < 0 or offset % 64:
            raise Broken(f"for {name}, {buffer} is at {offset!r}, which is no multiple of 64")
    for (a, at), (b, bt) in combinations(placed, 2):
        shared = min(at + a.size_bytes, bt + b.size_bytes) - max(at, bt)
        if shared > 0 and a.start < b.end and b.start < a.end:
            raise Broken(f"for {name}, {a} at {at} and {b} at {bt} share {shared} bytes")


@PLANNER_CHECKS.add(
    "looking only at the neighbouring buffer, ending a life one step early, "
    "or returning offsets in sorted order instead of the buffers' order"
)
def valid_layouts(rig: Rig) -> str:
    """Offsets are aligned, and no two buffers that are live together overlap."""
    ratios = []
    for name, buffers in _problems():
        _require_valid(name, buffers, offsets := list(rig.case.make().place(buffers)))
        if buffers:
            ratios.append(nn.height_bytes(buffers, offsets) / nn.lower_bound_bytes(buffers))
    return f"its layouts average {np.mean(ratios):.2f} times the lower bound"


@PLANNER_CHECKS.add(
    "place_within squeezing buffers under the limit; return a valid layout above it instead",
    when=lambda rig: getattr(rig.case.cls, "place_within", None) is not nn.Planner.place_within,
)
def within_a_limit(rig: Rig) -> None:
    """`place_within` gives valid layouts too, whether or not they can keep to the limit."""
    for name, buffers in islice(_problems(), 1, 16):
        bound = nn.lower_bound_bytes(buffers)
        for limit_bytes in (bound // 2, bound, 2 * bound):
            offsets = list(rig.case.make().place_within(buffers, limit_bytes))
            _require_valid(f"{name} within {limit_bytes} bytes", buffers, offsets)


@PLANNER_CHECKS.add("unseeded randomness, a limit on time instead of on work, or state on self")
def repeats(rig: Rig) -> None:
    """One problem always gets one layout, so that a plan can be trusted before the run."""
    used = rig.case.make()
    for name, buffers in _problems():
        first, second = list(used.place(buffers)), list(rig.case.make().place(buffers))
        if first != second:
            raise Broken(f"for {name}, it gave {first[:8]} and then {second[:8]}")


@PLANNER_CHECKS.add("a layout that is not valid")
def trains(rig: Rig) -> None:
    """A model with a branch trains to the very weights that it gets when nothing is shared."""
    app, planner = rig.case.app.clone(), rig.case.make()

    class Configured(nn.Planner):
        allows_aliasing = planner.allows_aliasing
        place = planner.place

    app.register(Configured, "sdk_configured")
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((10, 2, 5, 5)), rng.standard_normal((10, 3))

    def trained(name: str) -> dict[str, nn.Array]:
        def layer(type_name: str, **properties: object) -> nn.Layer:
            return app.create(nn.Layer, f"nntrainer-core:{type_name}", **properties)

        layers = [
            layer("conv2d", name="a", input_shape="2:5:5", filters=3, kernel_size=1),
            layer("conv2d", name="b", filters=3, kernel_size=3, padding=1, activation="relu"),
            layer("addition", input_layers="a,b", flatten=True),
            layer("fully_connected", unit=3),
        ]
        model = nn.Model(
            layers, loss="mse", optimizer="adam", batch_size=4, planner=name, app_context=app
        )
        model.fit(x, y)
        return dict(model.weights)

    compare(trained("sdk_configured"), trained("sdk_apart"), "after an epoch")
