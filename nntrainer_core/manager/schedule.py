"""A schedule: steps, each with the tensors that it reads and writes. It is plain data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, TypeVar

from nntrainer_core.tensor import Tensor

T = TypeVar("T")

# "update" takes no batch. It applies the gradients that "train" has accumulated, if it does so.
Mode = Literal["train", "evaluate", "predict", "update"]

# What a tensor is to a step: ("input", 0), ("weight", "bias").
Role: TypeAlias = tuple[str, int | str]

# A step that reads a GATE runs only if that holds a true value, and otherwise touches nothing. With
# a GRAD_GATE that is shut, a "backward" still runs, but is asked for no gradients.
GATE: Role = ("gate", 0)
GRAD_GATE: Role = ("grad_gate", 0)

Operation = Literal[
    # A method of the node's layer.
    "forward",
    "gradient",
    "derivative",
    "backward",
    # The optimizer, on one weight; a chunk at a time if the step reads grad_rows.
    "update",
    # The core's own.
    "feed",  # the caller has written the inputs and labels
    "fetch",  # the caller will read the outputs
    "check",  # total the loss; in training, stop here unless it is finite
    "read",  # start to bring a tensor in from an offset of the swap file
    "write",  # start to put it there
    "await",  # wait until that is done
    "copy",
    "commit",  # a copy into running statistics
    "transpose",
    "narrow",  # to bfloat16
    "widen",  # back to float32
    "round",  # both at once
    "sum",
    "zero",
    "average",  # divide by the number of samples
    "densify",  # add the parts of a row-sparse gradient into their rows
    "squares",  # their sum
    "norm",  # the root of a sum of such sums
    "clip",  # scale a gradient down if that norm exceeds a limit
    "decay",  # add factor * weight to its gradient
    "accumulate",  # add a gradient, times the number of samples, to a persistent sum
    "count",  # add the batch to the counts of its group
    "mean",  # divide a sum by the samples in the group
    "close",  # count the group's update, and begin the next group
    "tally",  # count an update of some weights
    "measure",  # the root mean square or the largest magnitude of a whole tensor
    "decide",  # from such measures, open or shut a layer's gate, and count that
]

PHASES = ("forward", "gradient", "derivative", "backward")
TRANSFERS = ("read", "write", "await")


@dataclass(frozen=True, slots=True)
class Step:
    """A tensor that is changed in place stands in both `reads` and `writes`.

    `views` and `in_place` are offers, as (written, read) pairs, which the lifetimes may take up. A
    step that offers views does nothing else, and is skipped if they are granted.

    A step of a micro-batch works on the samples in `batch` alone. One that writes part of a
    weight's gradient has the rows in `part`. One that is run `again` brings back dropped values.
    """

    operation: Operation
    node: str
    reads: Mapping[Role, Tensor] = field(default_factory=dict)
    writes: Mapping[Role, Tensor] = field(default_factory=dict)
    views: tuple[tuple[Tensor, Tensor], ...] = ()
    in_place: tuple[tuple[Tensor, Tensor], ...] = ()
    constants: tuple[float, ...] = ()
    batch: range | None = None
    part: range | None = None
    again: bool = False

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.reads.values(), *self.writes.values())

    def renamed(
        self, new: Callable[[Tensor], Tensor], *, batch: range | None = None, again: bool = False
    ) -> "Step":
        """The same step on other tensors. `new` is asked once for each."""
        names = {tensor: new(tensor) for tensor in dict.fromkeys(self.tensors)}
        # In full, since `replace` takes twice as long and a budget's search makes many steps.
        return Step(
            self.operation,
            self.node,
            {role: names[tensor] for role, tensor in self.reads.items()},
            {role: names[tensor] for role, tensor in self.writes.items()},
            self.views and tuple((names[a], names[b]) for a, b in self.views),
            self.in_place and tuple((names[a], names[b]) for a, b in self.in_place),
            self.constants,
            batch or self.batch,
            self.part,
            again or self.again,
        )

    @property
    def changes_model(self) -> bool:
        """Whether its effect outlasts the batch."""
        written = () if self.operation in TRANSFERS else self.writes.values()
        return any(tensor.original.kind.persistent for tensor in written)


@dataclass(frozen=True)
class Schedule:
    """Only running statistics, gradients and the wholes of windows are written more than once."""

    mode: Mode
    steps: tuple[Step, ...]


def numbered(slots: Mapping[Role, T], kind: str) -> list[T]:
    """The tensors that have one kind of role, in order."""
    return [tensor for (each, _), tensor in slots.items() if each == kind]
