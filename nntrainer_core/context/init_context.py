"""What a layer sees in `finalize`: shapes, and no memory."""

import dataclasses
import itertools
import operator
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar, get_args

import numpy as np
from numpy.typing import DTypeLike

from nntrainer_core.context.contract import (
    Contract,
    Lifespan,
    Phase,
    Port,
    TensorRequest,
    WeightRequest,
)
from nntrainer_core.errors import Error, PluginError, suggestion
from nntrainer_core.tensor import Layout, Shape, Tensor, TensorKind, checked_axes, initializer

T = TypeVar("T")

MAX_OUTPUTS = 4096
_READS = ("input", "output", "weights")


class InitContext:
    """Takes a layer's requests and declarations.

    name              the node's name
    input_shapes      logical shapes, with the planned batch
    training          the node's own mode: false in inference, and in a frozen layer with weights
    needs_derivative  whether `calc_derivative` will be asked for
    outputs_used      how many outputs other layers read, counting up to the highest
    threads           for `nn.kernels`
    lean              memory is short: if less scratch can give the same bits, ask for less
    """

    def __init__(
        self,
        name: str,
        input_shapes: Sequence[Shape],
        *,
        training: bool,
        needs_derivative: bool,
        outputs_used: int,
        threads: int,
        lean: bool = False,
        trains: Mapping[str, bool] | None = None,
    ) -> None:
        self.name = name
        self.input_shapes = tuple(input_shapes)
        self.training = training
        self.needs_derivative = needs_derivative
        self.outputs_used = outputs_used
        self.threads = threads
        self._lean = lean
        self._trains = trains or {}
        self.contract = Contract()

    @property
    def lean(self) -> bool:
        self.contract.heeds_lean = True
        return self._lean

    @property
    def input_shape(self) -> Shape:
        """The shape of the only input. To ask for it is to refuse several."""
        return only_input(self.input_shapes)

    def trains(self, weight: str, *, default: bool = True) -> bool:
        """Whether a pattern has this weight trained, or `default` if none has a say in it.

        Pass the answer as `trainable`, and a frozen weight's gradient is None while the others are
        wanted. A layer that does not ask writes that gradient into scratch.
        """
        return self._trains.get(weight, default)

    def set_output(self, shape: Sequence[int]) -> None:
        """Give the only output's shape. Axes align right, so the batch may be left out."""
        self.set_outputs([shape])

    def set_outputs(self, shapes: Iterable[Sequence[int]]) -> None:
        listed = list(itertools.islice(shapes, MAX_OUTPUTS + 1))
        if len(listed) > MAX_OUTPUTS:
            raise Error(f"it would have more than {MAX_OUTPUTS:,} outputs, which is the limit")
        self.contract.output_shapes = tuple(map(self._batched, listed))

    def request_label(
        self,
        shape: Sequence[int],
        *,
        dtype: DTypeLike = np.float32,
        bounds: tuple[float, float] | None = None,
    ) -> None:
        """For a loss: take one more label. The core refuses values outside `bounds`."""
        labels = self.contract.labels
        labels.append(Port(self.name, self._batched(shape), checked_dtype(dtype), bounds))

    def request_weight(
        self,
        name: str,
        shape: Sequence[int],
        *,
        init: str | float = "xavier_uniform",
        trainable: bool = True,
        order: Sequence[int] | None = None,
        l2: float = 0.0,
        decay: float = 0.0,
    ) -> None:
        """Ask for `ctx.weights[name]` and `ctx.grads[name]`.

        init   an initializer's name, or a constant
        order  the axes as the layer wants them in memory, as for `np.transpose`; users and files
               still see `shape`
        l2     adds l2 / 2 * sum(w^2) to the loss, and so l2 * w to the gradient
        decay  adds decay * w to the gradient alone
        """
        tensor = self._persistent(name, TensorKind.WEIGHT, shape, init, order)
        self.contract.weights[name] = WeightRequest(tensor, trainable, l2, decay)

    def request_state(self, name: str, shape: Sequence[int], *, init: str | float = 0.0) -> None:
        """Ask for `ctx.states[name]`: running statistics, saved with the weights.

        They are writable in `forward` while `ctx.training`, and the change is kept only if the
        step's loss is finite.
        """
        tensor = self._persistent(name, TensorKind.STATE, shape, init, None)
        self.contract.weights[name] = WeightRequest(tensor)

    def request_tensor(
        self,
        name: str,
        shape: Sequence[int],
        *,
        dtype: DTypeLike = np.float32,
        lifespan: Lifespan = "saved",
        per_sample: bool = False,
    ) -> None:
        """Ask for `ctx.tensors[name]`. If `per_sample`, a batch axis is put in front of `shape`.

        saved     written in `forward`, read-only in the backward phases
        scratch   in every phase, and undefined when each begins
        forward   scratch for `forward` alone
        backward  scratch for the backward phases alone
        """
        check_new_name(name, self.contract.tensors)
        _check_choice("lifespan", lifespan, get_args(Lifespan))
        axes = checked_axes(shape)
        if per_sample:
            axes = checked_axes((self.input_shapes[0].batch, *axes))
        kind = TensorKind.SAVED if lifespan == "saved" else TensorKind.SCRATCH
        tensor = Tensor(
            f"{self.name}:{name}", self.name, kind, axes, checked_dtype(dtype), per_sample
        )
        self.contract.tensors[name] = TensorRequest(tensor, lifespan)

    def request_scratch(self, size_bytes: int, phase: Phase | None = None) -> None:
        """Make `ctx.scratch`, the bytes that kernels work in, this large in one phase or in all."""
        sizes = self.contract.scratch_bytes
        for each in get_args(Phase) if phase is None else [phase]:
            _check_choice("phase", each, get_args(Phase))
            sizes[each] = max(sizes.get(each, 0), operator.index(size_bytes))

    def declare(
        self,
        *,
        gradient_reads: Collection[str] | None = None,
        derivative_reads: Collection[str] | None = None,
        in_place: bool | None = None,
        derivative_in_place: bool | None = None,
        view: bool | None = None,
        passes_derivative: bool | None = None,
        gradient_parts: Mapping[str, int] | None = None,
        layout: Layout | Literal["any"] | None = None,
        independent_samples: bool | None = None,
        fixed_inputs: Collection[int] | None = None,
        row_sparse: Mapping[str, int] | None = None,
        flops: int | None = None,
        outside_bytes: int | None = None,
    ) -> None:
        """Make promises that let the core spend less. It may use them or not.

        gradient_reads, derivative_reads
            all that the phase reads, out of "input", "output" and "weights"; "input(1)" is one
            input. Incoming derivatives, labels, states and saved tensors are always there.
            `backward` gets the reads of whichever of its two halves are wanted.
        in_place             `forward` is right even if output i lies on input i
        derivative_in_place  the derivative is right even if input_grad i lies on output_grad i
        view                 each output holds the values of its (matching, or only) input in their
                             order, so the core may skip `forward` and `calc_derivative`
        passes_derivative    each input_grad equals the (only, or the matching) output_grad, so
                             the core may skip `calc_derivative`
        gradient_parts       for a requested weight, how many of its rows (as stored) are best done
                             at once. `calc_gradient` may then be called for each run of rows,
                             after `calc_derivative`: `ctx.grads[name]` holds the rows
                             `ctx.grad_parts[name]`, and the other gradients are None
        layout               "nhwc" for arrays shaped (batch, height, width, channel), or "any"
                             for whichever the inputs already have (see `ctx.layout`)
        independent_samples  a sample's results do not depend on the rest of its batch
        fixed_inputs         indexes of the inputs that have no derivative, such as token numbers
        row_sparse           for a requested weight, the most rows n that a sample uses. Then
                             `ctx.grads[name]` holds (batch, n) parts, each shaped like a row, and
                             `ctx.grad_rows[name]` the row that each adds to, or -1 for none
        flops                the arithmetic of `forward` on the planned batch, with a multiply-add
                             as two. The gradient and the derivative each count as much again
        outside_bytes        about how much memory it takes outside the arena, as another runtime
                             does. The plan says so, and a memory budget warns of it
        """
        for key, n in {"flops": flops, "outside_bytes": outside_bytes}.items():
            if n is not None and not (isinstance(n, int | np.integer) and n >= 0):
                raise PluginError(f"declared {key}={n!r}, but it needs a whole number, at least 0")
        if layout is not None:
            _check_choice("layout", layout, ("nchw", "nhwc", "any"))
        given: dict[str, Any] = {
            "gradient_reads": _reads(gradient_reads),
            "derivative_reads": _reads(derivative_reads),
            "in_place": in_place,
            "derivative_in_place": derivative_in_place,
            "view": view,
            "passes_derivative": passes_derivative,
            "gradient_parts": gradient_parts and self._part_rows(gradient_parts),
            "layout": layout,
            "independent_samples": independent_samples,
            "fixed_inputs": None if fixed_inputs is None else frozenset(fixed_inputs),
            "row_sparse": None if row_sparse is None else self._row_counts(row_sparse),
            "flops": None if flops is None else int(flops),
            "outside_bytes": None if outside_bytes is None else int(outside_bytes),
        }
        changes = {key: value for key, value in given.items() if value is not None}
        self.contract.declarations = dataclasses.replace(self.contract.declarations, **changes)

    def _part_rows(self, counts: Mapping[str, int]) -> dict[str, int]:
        for name, count in counts.items():
            _check_choice("requested weight", name, self.contract.weights)
            if operator.index(count) < 1:
                raise Error(f"gradient_parts gives {count} rows of '{name}', but needs at least 1")
        return {name: operator.index(count) for name, count in counts.items()}

    def _row_counts(self, counts: Mapping[str, int]) -> dict[str, int]:
        requests = self.contract.weights.items()
        weights = {name: w.tensor for name, w in requests if w.tensor.kind is TensorKind.WEIGHT}
        for name, count in counts.items():
            _check_choice("requested weight", name, weights)
            if weights[name].order or weights[name].shape[0] >= 2**31:
                raise Error(f"a row-sparse '{name}' needs no `order`, and fewer than 2^31 rows")
            if operator.index(count) < 1:
                raise Error(f"row_sparse gives {count} rows of '{name}', but needs at least 1")
        return {name: operator.index(count) for name, count in counts.items()}

    def _batched(self, axes: Sequence[int]) -> Shape:
        batch = self.input_shapes[0].batch
        shape = Shape.parse(axes)
        if shape.batch not in (1, batch):
            raise PluginError(
                f"gave the shape {tuple(shape)}, but its batch must be the input's, {batch}"
            )
        return shape if shape.batch == batch else Shape.parse(shape.replace(batch=batch))

    def _persistent(
        self,
        name: str,
        kind: TensorKind,
        shape: Sequence[int],
        init: str | float,
        order: Sequence[int] | None,
    ) -> Tensor:
        check_new_name(name, self.contract.weights)
        axes = checked_axes(shape)
        if order is not None and sorted(order) != list(range(len(axes))):
            raise PluginError(f"gave '{name}' the order {tuple(order)}, not each of its axes once")
        return Tensor(
            f"{self.name}/{name}",
            self.name,
            kind,
            axes,
            order=None if order is None else tuple(order),
            initializer=initializer(init, axes),
        )


def only_input(inputs: Sequence[T]) -> T:
    if len(inputs) != 1:
        raise Error(f"found {len(inputs)} inputs, but this layer takes one", key="input_layers")
    return inputs[0]


def check_new_name(name: str, taken: Collection[str]) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.\-]*", name):
        raise PluginError(f"called a tensor {name!r}: use letters, digits and - _ .")
    if name.lower() in map(str.lower, taken):
        raise PluginError(f"requested the tensor '{name}' twice")


def checked_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    checked = np.dtype(dtype)
    if checked.kind not in "biuf":
        raise PluginError(f"asked for {checked}, but a tensor holds numbers or booleans")
    return checked


def _check_choice(what: str, found: str, choices: Collection[str]) -> None:
    if found not in choices:
        raise PluginError(f"gave an unknown {what}, {found!r}. {suggestion(str(found), choices)}")


def _reads(names: Collection[str] | None) -> frozenset[str] | None:
    if names is None:
        return None
    reads = frozenset([names] if isinstance(names, str) else names)
    for name in reads:
        if name not in _READS and not re.fullmatch(r"(input|output)\(\d+\)", name):
            _check_choice("read", name, _READS)
    return reads
