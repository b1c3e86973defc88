"""What changes from one batch to the next, shared by all the contexts of a model."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

from nntrainer_core.context.randomness import random_key

_UNTIMED = nullcontext()


class Timer(Protocol):
    def step(self, view: Any, run: Callable[[], None]) -> None: ...

    def timed(self, layer: str, phase: str, mode: str | None) -> AbstractContextManager[None]: ...

    def report(self) -> None: ...


@dataclass
class Clock:
    seed: int = 0
    iteration: int = 0  # batches trained on
    updates: int = 0  # fewer, if they are accumulated
    rate: float = 0.0
    profiler: Timer | None = None

    def random_key(self, name: str, stream: int) -> int:
        return random_key(self.seed, self.iteration, name, stream)

    def current_rate(self, factor: float) -> float:
        return self.rate * factor

    def steps_from(self, first_iteration: int) -> int:
        """Counting the one at hand."""
        return self.iteration - first_iteration + 1

    def timed(self, layer: str, name: str, mode: str | None = None) -> AbstractContextManager[None]:
        return self.profiler.timed(layer, str(name), mode) if self.profiler else _UNTIMED
