"""The time loop of recurrent layers, for B samples, T steps, U units and G gates.

The products with the inputs, and the weights' gradients, cover all steps at once and are left to
`gemm`. `weight` is the recurrent matrix transposed, (G U, U), so that each gate's part of it is
contiguous. A state that is None is zero, and a result that is None is not wanted.
"""

from dataclasses import dataclass

from nntrainer_core.errors import Error, suggestion
from nntrainer_core.kernels._activations import ACTIVATIONS, ELEMENTWISE, _kind
from nntrainer_core.kernels._call import (
    NULL,
    Array,
    Call,
    Pointer,
    Shape,
    check_sizes,
    check_threads,
)
from nntrainer_core.kernels._native import lib

# Each cell's number in C, and its count of gates.
_CELLS: dict[str, tuple[int, int]] = {
    "rnn": (lib.NNK_RNN, 1),
    "lstm": (lib.NNK_LSTM, 4),
    "lstm_fgio": (lib.NNK_LSTM_FGIO, 4),
    "gru": (lib.NNK_GRU, 3),
    "gru_reset_before": (lib.NNK_GRU_RESET_BEFORE, 3),
}

# Only the gates' values are kept, so an activation's derivative must follow from its output.
_ACTIVATIONS = ("none", *(name for name in ACTIVATIONS if ELEMENTWISE[name].reads == "output"))

# Scratch grows as the square of the units, and its size must not overflow.
_MAX_UNITS = 2**24


@dataclass(frozen=True)
class Recurrence:
    """A cell, and how to run it.

    cell             rnn; lstm (gates i, f, g, o) or lstm_fgio; gru or gru_reset_before (z, r, g)
    activation       of the candidate, and of an LSTM's c
    gate_activation  of the other gates
    reverse          go from the last position to the first
    dropout_rate     masks each new h as `dropout` would mask the (B, T, U) array of them all
    """

    cell: str
    activation: str = "tanh"
    gate_activation: str = "sigmoid"
    reverse: bool = False
    dropout_rate: float = 0.0

    def __post_init__(self) -> None:
        for what, name, known in (
            ("cell", self.cell, _CELLS),
            ("activation", self.activation, _ACTIVATIONS),
            ("gate_activation", self.gate_activation, _ACTIVATIONS),
        ):
            if name not in known:
                raise Error(f"Recurrence: {what} is {name!r}. {suggestion(str(name), known)}")
        if not 0 <= self.dropout_rate <= 1:
            raise Error(f"Recurrence: dropout_rate is {self.dropout_rate}, but must be from 0 to 1")

    @property
    def gate_count(self) -> int:
        return _CELLS[self.cell][1]


def recurrent_scratch_bytes(recurrence: Recurrence, batch: int, units: int, threads: int) -> int:
    """Enough for either direction. It grows with the batch only up to 48 samples a thread."""
    name = "recurrent_scratch_bytes"
    batch, units = check_sizes(name, (batch, units), 2)
    if units > _MAX_UNITS or batch * units >= 2**48:
        raise Error(f"{name}: {batch} samples of {units} units are too many to address")
    cell, threads = _CELLS[recurrence.cell][0], check_threads(name, threads)
    return int(lib.nnk_recurrent_scratch_bytes(cell, batch, units, threads))


class _RecurrentCall(Call):
    """What the two directions check alike. `fields` are their common arguments."""

    def __init__(
        self, function: str, threads: int, recurrence: Recurrence, gates: Array, weight: Array
    ) -> None:
        super().__init__(function, threads)
        if not isinstance(recurrence, Recurrence):
            raise self.error(f"recurrence is {recurrence!r}, but must be a Recurrence")
        cell, count = _CELLS[recurrence.cell]
        batch, steps, _ = self.shape("gates", gates, 3)
        _, units = self.shape("weight", weight, 2)
        if not steps or not units:
            raise self.error(f"there are {steps} steps of {units} units, but it must have some")
        self.state_shape, self.steps_shape = (batch, units), (batch, steps, units)
        self.gates_shape = (batch, steps, count * units)
        self.fields = {
            "weight": self.reads("weight", weight, (count * units, units)),
            "batch": batch,
            "steps": steps,
            "units": units,
            "cell": cell,
            "activation": self._activation(recurrence.activation),
            "gate_activation": self._activation(recurrence.gate_activation),
            "reverse": bool(recurrence.reverse),
            "rate": recurrence.dropout_rate,
        }
        self.scratch_bytes = lib.nnk_recurrent_scratch_bytes(cell, batch, units, threads)

    def _activation(self, name: str) -> int:
        return int(lib.NNK_NO_ACTIVATION) if name == "none" else _kind(self, name)

    def may_read(self, name: str, array: Array | None, shape: Shape) -> Pointer:
        return NULL if array is None else self.reads(name, array, shape)

    def may_write(self, name: str, array: Array | None, shape: Shape) -> Pointer:
        return NULL if array is None else self.writes(name, array, shape)

    def output_column(self, name: str, array: Array, column: int) -> int:
        """Checks the shape of the output or its derivative, and notes it in `fields`."""
        batch, steps, units = self.steps_shape
        samples, out_steps, width = self.shape(name, array, 3)
        column = self.unsigned("column", column)
        if samples != batch or out_steps not in (1, steps) or width < column + units:
            raise self.error(
                f"{name} has shape {array.shape}, but must have shape "
                f"({batch}, {steps} or 1, at least {column + units})"
            )
        self.fields |= {"out_steps": out_steps, "out_width": width}
        return column


def recurrent_forward(
    recurrence: Recurrence,
    gates: Array,
    weight: Array,
    bias: Array | None,
    out: Array,
    scratch: Array,
    first_h: Array | None = None,
    first_c: Array | None = None,
    last_c: Array | None = None,
    recalled: Array | None = None,
    *,
    column: int = 0,
    key: int = 0,
    first_sample: int = 0,
    threads: int = 1,
) -> None:
    """Run the cell over a sequence, from the (B, U) states `first_h` and `first_c`.

    gates     (B, T, G U): x W_ih + b_ih, which is replaced by the gates' values
    out       (B, T, width) for every h, or (B, 1, width) for the final one, in U columns from
              `column`. The other columns are left alone.
    recalled  (B, T, U): the candidate's part of h W + bias, which the backward pass of gru needs
    """
    call = _RecurrentCall("recurrent_forward", threads, recurrence, gates, weight)
    column = call.output_column("out", out, column)
    call.run(
        "recurrent_forward",
        bias=call.may_read("bias", bias, call.gates_shape[2:]),
        first_h=call.may_read("first_h", first_h, call.state_shape),
        first_c=call.may_read("first_c", first_c, call.state_shape),
        gates=call.writes("gates", gates, call.gates_shape),
        out=call.writes("out", out) + column,
        last_c=call.may_write("last_c", last_c, call.state_shape),
        recalled=call.may_write("recalled", recalled, call.steps_shape),
        scratch=call.scratch(scratch, call.scratch_bytes),
        key=call.unsigned("key", key),
        first_sample=call.unsigned("first_sample", first_sample),
        **call.fields,
    )


def recurrent_backward(
    recurrence: Recurrence,
    gates: Array,
    weight: Array,
    dy: Array,
    dgates: Array,
    previous: Array,
    extra: Array | None,
    scratch: Array,
    first_h: Array | None = None,
    first_c: Array | None = None,
    dlast_c: Array | None = None,
    recalled: Array | None = None,
    dfirst_h: Array | None = None,
    dfirst_c: Array | None = None,
    *,
    column: int = 0,
    key: int = 0,
    first_sample: int = 0,
    threads: int = 1,
) -> None:
    """From what `recurrent_forward` was given and left, and dy, which is shaped as its `out`:

    dgates    (B, T, G U): the derivative of x W_ih + b_ih
    previous  (B, T, U): the h that each step began with
    extra     (B, T, U), which rnn does without. For an LSTM, the c that each step began with.

    The gradient of `weight` is dgatesᵀ previous, but for a GRU's candidate. There `extra` takes
    the place of dgates in gru, and of `previous` in gru_reset_before.
    """
    call = _RecurrentCall("recurrent_backward", threads, recurrence, gates, weight)
    column = call.output_column("dy", dy, column)
    if extra is None and recurrence.cell != "rnn":
        raise call.error(f"extra is None, but {recurrence.cell} needs it")
    if recalled is None and recurrence.cell == "gru":
        raise call.error("recalled is None, but gru needs it")
    call.run(
        "recurrent_backward",
        gates=call.reads("gates", gates, call.gates_shape),
        dy=call.reads("dy", dy) + column,
        first_h=call.may_read("first_h", first_h, call.state_shape),
        first_c=call.may_read("first_c", first_c, call.state_shape),
        dlast_c=call.may_read("dlast_c", dlast_c, call.state_shape),
        recalled=call.may_read("recalled", recalled, call.steps_shape),
        dgates=call.writes("dgates", dgates, call.gates_shape),
        previous=call.writes("previous", previous, call.steps_shape),
        extra=call.may_write("extra", extra, call.steps_shape),
        dfirst_h=call.may_write("dfirst_h", dfirst_h, call.state_shape),
        dfirst_c=call.may_write("dfirst_c", dfirst_c, call.state_shape),
        scratch=call.scratch(scratch, call.scratch_bytes),
        key=call.unsigned("key", key),
        first_sample=call.unsigned("first_sample", first_sample),
        **call.fields,
    )


def zoneout(
    levels: Array,
    rate: float,
    fresh: Array | None,
    old: Array | None,
    out: Array,
    *,
    threads: int = 1,
) -> None:
    """out = old where levels < rate, and elsewhere fresh. out may be either of the two."""
    call = Call("zoneout", threads)
    call.run(
        "zoneout",
        levels=call.reads("levels", levels),
        fresh=NULL if fresh is None else call.reads("fresh", fresh, levels.size),
        old=NULL if old is None else call.reads("old", old, levels.size),
        out=call.writes("out", out, levels.size, ("fresh", "old")),
        count=levels.size,
        rate=rate,
    )
