"""A schedule as the evictor sees it: numbered values, and the actions that need and make them."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from nntrainer_core.manager.lifetimes import same_bytes
from nntrainer_core.manager.schedule import PHASES, Step, numbered
from nntrainer_core.tensor import Tensor, TensorKind

_REPEATABLE = ("forward", "narrow", "widen", "round")


class Action(NamedTuple):
    """`needs` must be in memory first, and `changes` are those of them that it writes.

    Each pair in `in_place` is a value that it makes, and a needed one whose bytes that may take.
    As a way to make a value again, it is good only before the step numbered `expires`.
    """

    steps: tuple[Step, ...]
    needs: tuple[int, ...]
    makes: tuple[int, ...]
    changes: tuple[int, ...]
    in_place: tuple[tuple[int, int], ...]
    seconds: float
    expires: float = math.inf


def prepared(steps: Sequence[Step], *, aliasing: bool) -> list[Step]:
    """The same work, with views turned into windows, and running statistics committed last.

    A forward step that runs again then still finds the statistics that it started from.
    """
    commits = [step for step in steps if step.operation == "commit"]
    newest = {step.writes["result", 0]: step.reads["source", 0] for step in commits}
    windows: dict[Tensor, Tensor] = {}
    result = []
    for step in steps:
        if aliasing and step.views:
            for view, source in step.views:
                windows[view] = replace(view, whole=windows.get(source, source).base)
        elif step.operation != "commit":
            if step.operation in PHASES[1:] and numbered(step.reads, "state"):
                step = step.renamed(lambda tensor: newest.get(tensor, tensor))
            if not windows.keys().isdisjoint(step.reads.values()):
                step = step.renamed(lambda tensor: windows.get(tensor, tensor))
            result.append(step)
    return result + commits


class Values:
    """A value is a transient tensor with its windows, or a persistent one that is `swapped`.

    One of the latter that is only ever used through windows is a value for each of them.
    """

    def __init__(
        self, steps: Sequence[Step], seconds: Sequence[float], swapped: Collection[Tensor]
    ) -> None:
        self.tensors: list[Tensor] = []
        self.number_of: dict[Tensor, int] = {}  # by the tensors that the steps name
        self._number(steps, swapped)
        self.sizes = [tensor.size_bytes for tensor in self.tensors]
        self.at_home = [tensor.kind.persistent for tensor in self.tensors]

        self.actions: list[Action] = []
        self.uses: list[list[int]] = [[] for _ in self.tensors]
        made = [*self.at_home]
        for index, step in enumerate(steps):
            self.actions.append(action := self._action(step, made, seconds[index]))
            for value in action.needs:
                self.uses[value].append(index)
        self.remakers = self._remakers(steps)
        # The caller reads labels where it wrote them.
        fetched = numbered(steps[-1].reads, "label") if steps[-1].operation == "fetch" else []
        self.fixed = {self.number_of[tensor] for tensor in fetched}
        self.last_uses = [uses[-1] if uses else -1 for uses in self.uses]
        self.floor_bytes = max(map(self._least_bytes, self.actions))

    def _number(self, steps: Sequence[Step], swapped: Collection[Tensor]) -> None:
        named = dict.fromkeys(tensor for step in steps for tensor in step.tensors)
        spans = defaultdict[Tensor, set[tuple[int, int]]](set)
        for tensor in named:
            if tensor.base in swapped:
                spans[tensor.base].add((tensor.offset, tensor.offset + tensor.size))
        in_pieces = {
            whole
            for whole, pieces in spans.items()
            if len(pieces) > 1 and all(a[1] <= b[0] for a, b in pairwise(sorted(pieces)))
        }
        numbers: dict[tuple[Tensor, int], int] = {}
        for tensor in named:
            if not tensor.kind.persistent or tensor.base in swapped:
                owner = tensor if tensor.base in in_pieces else tensor.base
                number = numbers.setdefault((owner.base, owner.offset), len(numbers))
                self.number_of[tensor] = number
                if number == len(self.tensors):
                    self.tensors.append(owner)

    def _action(self, step: Step, made: list[bool], seconds: float) -> Action:
        number_of = self.number_of
        read = [number_of[t] for t in step.reads.values() if t in number_of]
        written = {number_of[t]: None for t in step.writes.values() if t in number_of}
        changes, makes = list[int](), list[int]()
        for value in written:
            (changes if made[value] else makes).append(value)
            made[value] = True
        in_place = [
            (number_of[result], number_of[source])
            for result, source in step.in_place
            if same_bytes(result, source) and read.count(number_of[source]) == 1
        ]
        needs = tuple(dict.fromkeys([*read, *changes]))
        return Action((step,), needs, tuple(makes), tuple(changes), tuple(in_place), seconds)

    def _remakers(self, steps: Sequence[Step]) -> dict[int, Action]:
        """For each value that a forward step alone writes, how to run that step again."""
        first_update: dict[Tensor, int] = {}
        for index, step in enumerate(steps):
            for tensor in step.writes.values():
                if tensor.kind.persistent:
                    first_update.setdefault(tensor.base, index)
        changed = {value for action in self.actions for value in action.changes}
        maker = {value: action for action in self.actions for value in action.makes}
        remakers: dict[int, Action] = {}
        for step, action in zip(steps, self.actions, strict=True):
            if step.operation not in _REPEATABLE and not _transposes_a_value(step):
                continue
            states = [self.number_of[tensor] for tensor in numbered(step.writes, "state")]
            if {*action.changes} != {*states}:
                continue
            # Running statistics move in spare copies, which are then thrown away.
            before = [maker[state] for state in states]
            again = (*(each.steps[0] for each in before), step)
            needs = (v for each in (*before, action) for v in each.needs if v not in states)
            read = (tensor.base for each in again for tensor in each.reads.values())
            remaker = action._replace(
                steps=again,
                needs=tuple(dict.fromkeys(needs)),
                makes=(*action.makes, *states),
                changes=(),
                expires=min((first_update.get(t, math.inf) for t in read), default=math.inf),
            )
            remakers |= {value: remaker for value in action.makes if value not in changed}
        return remakers

    def _least_bytes(self, action: Action) -> int:
        shared = {source for _, source in action.in_place}
        return sum(self.sizes[v] for v in (*action.needs, *action.makes) if v not in shared)


def _transposes_a_value(step: Step) -> bool:
    return step.operation == "transpose" and step.writes["result", 0].kind is TensorKind.ACTIVATION
