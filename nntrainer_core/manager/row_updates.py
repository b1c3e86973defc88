"""Row-sparse gradients: parts, each with the number of the weight's row that it adds to.

Every path sums a row's parts from zero and in their order, so all of them give the same bits.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from nntrainer_core import kernels
from nntrainer_core.context import Array, ArrayDict, OptimizerInitContext, UpdateContext
from nntrainer_core.errors import Error
from nntrainer_core.kernels.recording import spoil
from nntrainer_core.manager.finalize import FinalNode
from nntrainer_core.manager.forward_steps import like
from nntrainer_core.manager.schedule import Role, Step
from nntrainer_core.tensor import Tensor, TensorKind

# A chunk of gradient stays in the cache until the optimizer has read it, and is still enough work
# to hide the calls. A small table is cut in four, so that it never costs its own size again.
_CHUNK_FLOATS = 2**17
_FEWEST_CHUNKS = 4


def gradient_tensors(final: FinalNode, name: str) -> dict[Role, Tensor]:
    """What a layer writes as the gradient of one of its weights."""
    weight = final.contract.weights[name].tensor
    grad = like(weight, f"{weight.name}:grad", TensorKind.GRADIENT)
    count = final.contract.declarations.row_sparse.get(name)
    if count is None:
        return {("grad", name): grad}
    axes = (final.input_shapes[0].batch, *([final.rows] if final.rows else []), count)
    parts = replace(grad, name=f"{grad.name}_parts", per_sample=True)
    rows = replace(parts, name=f"{grad.name}_rows", shape=axes, dtype=np.dtype(np.int32))
    return {
        ("grad", name): replace(parts, shape=(*axes, *weight.shape[1:])),
        ("grad_rows", name): rows,
    }


def densification(weight: Tensor, parts: Tensor, rows: Tensor) -> Step:
    reads: dict[Role, Tensor] = {("source", 0): parts, ("source", 1): rows}
    grad = like(weight, f"{weight.name}:grad", TensorKind.GRADIENT)
    return Step("densify", weight.node, reads, {("result", 0): grad})


def runs_in_chunks(requests: OptimizerInitContext) -> bool:
    """A state of another shape, such as a counter, belongs to no chunk."""
    tensors = (*requests.states.values(), *requests.tensors.values())
    return requests.elementwise and all(tensor.shape == requests.shape for tensor in tensors)


def update_by_rows(
    weight: Tensor, parts: Tensor, rows: Tensor, requests: OptimizerInitContext
) -> Step:
    """An update that builds the gradient one chunk of rows at a time."""
    length, width = weight.shape[0], weight.size // weight.shape[0]
    chunk_rows = max(1, min(_CHUNK_FLOATS // width, length // _FEWEST_CHUNKS))
    if requests.ignores_zeros:
        chunk_rows = min(chunk_rows, rows.size)

    def chunk(whole: Tensor, kind: TensorKind = TensorKind.SCRATCH) -> Tensor:
        return replace(like(whole, f"{whole.name}:chunk", kind), shape=(chunk_rows, width))

    changed: dict[Role, Tensor] = {("weight", 0): weight}
    changed |= {("state", key): state for key, state in requests.states.items()}
    writes = changed | {("tensor", key): chunk(each) for key, each in requests.tensors.items()}
    writes["grad_chunk", 0] = chunk(weight, TensorKind.GRADIENT)
    if requests.ignores_zeros:
        writes |= {(f"{kind}_chunk", key): chunk(each) for (kind, key), each in changed.items()}
        for kind in ("distinct", "places"):
            writes[kind, 0] = like(rows, f"{rows.name}:{kind}", TensorKind.SCRATCH)
        size = (kernels.distinct_rows_scratch_bytes(rows.size),)
        writes["scratch", 0] = Tensor(
            f"{rows.name}:scratch", weight.node, TensorKind.SCRATCH, size, np.dtype(np.uint8)
        )
    return Step(
        "update", weight.node, changed | {("grad", 0): parts, ("grad_rows", 0): rows}, writes
    )


def densify(parts: Array, rows: Array, grad: Array, *, first: int, threads: int) -> None:
    """The rows of the dense gradient from `first` on, as many as `grad` holds."""
    kernels.fill(grad, 0.0, threads=threads)
    kernels.put_rows(parts, rows, _table(grad), accumulate=True, first=first, threads=threads)


def check_rows(weight: Tensor, rows: Array) -> None:
    """The kernels would skip such a row, and its part would be lost in silence."""
    spoil()
    if (highest := rows.max()) >= weight.shape[0]:
        raise Error(
            f"grad_rows names row {highest} of '{weight.name}', which has {weight.shape[0]} rows"
        )


class RowUpdate:
    """Runs the step that `update_by_rows` made. `context` lends all but its arrays."""

    def __init__(
        self,
        update: Callable[[UpdateContext], None],
        context: UpdateContext,
        arrays: Mapping[Role, Array],
    ) -> None:
        self._update, self._context, self._arrays = update, context, arrays
        self._parts, self._rows = arrays["grad", 0], arrays["grad_rows", 0]
        self._chunk = arrays["grad_chunk", 0]
        self._tables = {r: _table(a) for r, a in arrays.items() if r[0] in ("weight", "state")}

    def __call__(self) -> None:
        if ("distinct", 0) in self._arrays:
            self._update_rows_used()
        else:
            self._update_all_rows()

    def _update_all_rows(self) -> None:
        for first in range(0, len(self._tables["weight", 0]), len(self._chunk)):
            stretch = slice(first, first + len(self._chunk))
            self._run({role: t[stretch] for role, t in self._tables.items()}, self._rows, first)

    def _update_rows_used(self) -> None:
        arrays, threads = self._arrays, self._context.threads
        distinct, places = arrays["distinct", 0].reshape(-1), arrays["places", 0]
        count = kernels.distinct_rows(self._rows, distinct, places, arrays["scratch", 0])
        for first in range(0, count, len(self._chunk)):
            rows = distinct[first : min(count, first + len(self._chunk))]
            taken = {(k, key): arrays[f"{k}_chunk", key][: len(rows)] for k, key in self._tables}
            for role, table in self._tables.items():
                kernels.take_rows(table, rows, taken[role], threads=threads)
            self._run(taken, places, first)
            for role, table in self._tables.items():
                kernels.put_rows(taken[role], rows, table, threads=threads)

    def _run(self, pieces: Mapping[Role, Array], numbers: Array, first: int) -> None:
        """Update one chunk, whose rows `numbers` count from `first`."""
        weight, context = pieces["weight", 0], self._context
        grad = self._chunk[: len(weight)]
        densify(self._parts, numbers, grad, first=first, threads=context.threads)
        self._update(
            replace(
                context,
                weight=weight.reshape(-1),
                grad=grad.reshape(-1),
                states=ArrayDict({key: pieces["state", key].reshape(-1) for key in context.states}),
                tensors=ArrayDict({key: t[: weight.size] for key, t in context.tensors.items()}),
            )
        )


def _table(array: Array) -> Array:
    return array.reshape(len(array), -1)
