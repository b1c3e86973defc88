"""One direction of a recurrent layer: its tensors, and the kernels of its two passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import nntrainer_core as nn
from nntrainer_core import kernels


@dataclass(frozen=True)
class Direction:
    """Runs a cell over the last `steps` rows of the first input: all of them, or one.

    The backward pass keeps only the gates' values, and one more row a step for a GRU that resets
    after its product. The reverse direction's weights begin with `reverse_`, and it fills the
    second half of the output.
    """

    recurrence: kernels.Recurrence
    unit: int
    steps: int
    has_backward: bool

    @property
    def prefix(self) -> str:
        return "reverse_" if self.recurrence.reverse else ""

    def flops(self, x: nn.Shape) -> int:
        gates = x.batch * self.steps * self.recurrence.gate_count * self.unit
        return 2 * gates * (x.width + self.unit)

    def request_tensors(self, ctx: nn.InitContext) -> None:
        """The forward direction goes first, and asks for the scratch of both."""
        shape, cell, unit = ctx.input_shapes[0], self.recurrence.cell, self.unit
        rows, width = shape.batch * self.steps, self.recurrence.gate_count * unit

        def request(name: str, columns: int, lifespan: Any) -> None:
            ctx.request_tensor(name, (self.steps, columns), lifespan=lifespan, per_sample=True)

        def gemm_bytes(*sizes: tuple[int, int, int]) -> int:
            return max(kernels.gemm_scratch_bytes(*each, ctx.threads) for each in sizes)

        ctx.request_scratch(
            kernels.recurrent_scratch_bytes(self.recurrence, shape.batch, unit, ctx.threads)
        )
        ctx.request_scratch(gemm_bytes((rows, width, shape.width)), "forward")
        if not self.has_backward:
            if not self.prefix:
                request("gates", width, "forward")
            return
        request(f"{self.prefix}gates", width, "saved")
        if cell == "gru":
            request(f"{self.prefix}recalled", unit, "saved")
        if not self.prefix:
            request("dgates", width, "backward")
            request("previous", unit, "backward")
            if cell != "rnn":
                request("extra", unit, "backward")
        elif self.steps < shape.height and ctx.needs_derivative:
            request("last_derivative", shape.width, "backward")
        products = (shape.width, width, rows), (width, unit, rows), (rows, shape.width, width)
        ctx.request_scratch(gemm_bytes(*products), "backward")

    def forward(
        self,
        ctx: nn.RunContext,
        out: nn.Array,
        first: Sequence[nn.Array] = (),
        last_c: nn.Array | None = None,
    ) -> None:
        """`first` is the h, or the h and c, to start from."""
        weights, prefix = ctx.weights, self.prefix
        gates = self._tensor(ctx, f"{prefix}gates" if self.has_backward else "gates")
        kernels.gemm(
            self._input_rows(ctx),
            weights[f"{prefix}weight_ih"],
            _rows(gates),
            ctx.scratch,
            bias=weights.get(f"{prefix}bias_ih", weights.get(f"{prefix}bias_h")),
            threads=ctx.threads,
        )
        kernels.recurrent_forward(
            self.recurrence,
            gates,
            weights[f"{prefix}weight_hh"],
            weights.get(f"{prefix}bias_hh"),
            out[:, 0],
            ctx.scratch,
            *_states(*first),
            last_c=_states(last_c)[0],
            recalled=ctx.tensors.get(f"{prefix}recalled"),
            **self._settings(ctx),
        )

    def backward(
        self,
        ctx: nn.RunContext,
        dy: nn.Array,
        first: Sequence[nn.Array] = (),
        dlast_c: nn.Array | None = None,
    ) -> None:
        """Writes the gradients and the inputs' derivatives. The reverse direction adds to x's."""
        dgates, previous = self._tensor(ctx, "dgates"), self._tensor(ctx, "previous")
        first_h, first_c = _states(*first)
        dfirst_h, dfirst_c = _states(*ctx.input_grads[1:])
        kernels.recurrent_backward(
            self.recurrence,
            ctx.tensors[f"{self.prefix}gates"],
            ctx.weights[f"{self.prefix}weight_hh"],
            dy[:, 0],
            dgates,
            previous,
            self._tensor(ctx, "extra") if "extra" in ctx.tensors else None,
            ctx.scratch,
            first_h=first_h,
            first_c=first_c,
            dlast_c=_states(dlast_c)[0],
            recalled=ctx.tensors.get(f"{self.prefix}recalled"),
            dfirst_h=dfirst_h,
            dfirst_c=dfirst_c,
            **self._settings(ctx),
        )
        if ctx.grads[f"{self.prefix}weight_ih"] is not None:
            self._input_gradients(ctx, _rows(dgates))
            self._recurrent_gradient(ctx, _rows(dgates), _rows(previous))
        if ctx.input_grads[0] is not None:
            self._input_derivative(ctx, _rows(dgates))

    def _recurrent_gradient(self, ctx: nn.RunContext, dgates: nn.Array, previous: nn.Array) -> None:
        grad, cut = ctx.grads[f"{self.prefix}weight_hh"], 2 * self.unit
        if self.recurrence.cell.startswith("gru"):
            extra = _rows(self._tensor(ctx, "extra"))
            pair = (extra, previous) if self.recurrence.cell == "gru" else (dgates[:, cut:], extra)
            products = [(dgates[:, :cut], previous, grad[:cut]), (*pair, grad[cut:])]
        else:
            products = [(dgates, previous, grad)]
        for a, b, out in products:
            kernels.gemm(a.T, b, out, ctx.scratch, threads=ctx.threads)

    def _input_gradients(self, ctx: nn.RunContext, dgates: nn.Array) -> None:
        """Of the input's weight, and of the biases."""
        x, dweight = self._input_rows(ctx), ctx.grads[f"{self.prefix}weight_ih"]
        grad = ctx.grads.get(f"{self.prefix}bias_ih", ctx.grads.get(f"{self.prefix}bias_h"))
        kernels.gemm(x.T, dgates, dweight, ctx.scratch, b_sums=grad, threads=ctx.threads)
        hidden = ctx.grads.get(f"{self.prefix}bias_hh")
        if grad is not None and hidden is not None:
            kernels.copy(grad, hidden)
            if self.recurrence.cell == "gru":
                extra = _rows(self._tensor(ctx, "extra"))
                kernels.column_sums(extra, hidden[2 * self.unit :], threads=ctx.threads)

    def _input_derivative(self, ctx: nn.RunContext, dgates: nn.Array) -> None:
        dx, weight = ctx.input_grads[0], ctx.weights[f"{self.prefix}weight_ih"].T
        if self.steps == dx.shape[2]:
            adds = self.recurrence.reverse
            kernels.gemm(
                dgates, weight, _rows(dx), ctx.scratch, accumulate=adds, threads=ctx.threads
            )
            return
        parts = _rows(ctx.tensors["last_derivative"])
        kernels.gemm(dgates, weight, parts, ctx.scratch, threads=ctx.threads)
        for part, last in zip(parts, dx[:, 0, -1], strict=True):
            kernels.add(last, part, last)

    def _input_rows(self, ctx: nn.RunContext) -> nn.Array:
        x = ctx.inputs[0]
        return _rows(x) if self.steps == x.shape[2] else x[:, 0, -1]

    def _tensor(self, ctx: nn.RunContext, name: str) -> nn.Array:
        """As much of a tensor as this direction's steps need, from its start."""
        whole: nn.Array = ctx.tensors[name]
        return _rows(whole)[: len(whole) * self.steps].reshape(len(whole), self.steps, -1)

    def _settings(self, ctx: nn.RunContext) -> dict[str, Any]:
        second = int(self.recurrence.reverse)
        return {
            "column": second * self.unit,
            "key": ctx.random_key(second) if self.recurrence.dropout_rate else 0,
            "first_sample": ctx.first_sample,
            "threads": ctx.threads,
        }


def has_backward(ctx: nn.InitContext) -> bool:
    """A frozen layer is not training, but may still have to pass a derivative."""
    return ctx.training or ctx.needs_derivative


def _rows(batch: nn.Array) -> nn.Array:
    return batch.reshape(-1, batch.shape[-1])


def _states(
    h: nn.Array | None = None, c: nn.Array | None = None
) -> tuple[nn.Array | None, nn.Array | None]:
    return None if h is None else _rows(h), None if c is None else _rows(c)
