"""Which weights a model has from its base, and which are its own and so belong in an adapter."""

from collections.abc import Iterable

from nntrainer_core.manager import Plan


class Provenance:
    """`pretrained` names, in lower case, the weights that a runner supplied."""

    def __init__(self, pretrained: Iterable[str]) -> None:
        self.pretrained = frozenset(pretrained)
        self._changed: set[str] = set()  # no longer as the base has them
        self._trained: tuple[str, ...] = ()  # known to be among those

    def note_changed(self, names: Iterable[str]) -> None:
        self._changed.update(names)

    def note_trained(self, plan: Plan) -> None:
        """It is called for every step, so it does its work once for each plan."""
        if plan.trainable is not self._trained:
            self._trained = plan.trainable
            self._changed.update(self._trained)

    def note_whole_file(self, plan: Plan) -> None:
        """After a whole save or load. If nothing of an earlier base is left, this is the base."""
        if len(self.apart_from_base(plan)) == len(plan.weights):
            self._changed, self._trained = set(), ()

    def apart_from_base(self, plan: Plan) -> set[str]:
        """The weights that training may change, and those that a base cannot give as they are."""
        names = {weight.name for weight in plan.weights}
        fresh = {name for name in names if self.pretrained and name.lower() not in self.pretrained}
        return names & self._changed | fresh | {*plan.trainable}
