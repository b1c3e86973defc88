from typing import Any

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.recurrent.cells import finalize_cell
from nntrainer_plugins.layers.recurrent.kinds import LstmKind

_MASKS = ("hidden_state_zoneout_mask", "cell_state_zoneout_mask")


class ZoneoutLstmCell(LstmKind):
    """`lstmcell`, but in training each unit may keep its old h or c (Krueger et al., 2017).

    Nothing is rescaled. In inference, and when frozen, it is the plain cell.

    x (B:1:1:W), h and c (B:1:1:U) to h' and c'.
    Weights: `weight_ih` (W, 4U), `weight_hh` (U, 4U), `bias_ih` and `bias_hh` (4U). With `test`,
    also `hidden_state_zoneout_mask` and `cell_state_zoneout_mask` (max_timestep B, U).
    """

    replayable = True

    hidden_state_zoneout_rate: float = nn.prop(
        default=0.0, at_least=0, at_most=1, help="The chance that a unit keeps its old h."
    )
    cell_state_zoneout_rate: float = nn.prop(
        default=0.0, at_least=0, at_most=1, help="The chance that a unit keeps its old c."
    )
    max_timestep: int = nn.prop(at_least=1, help="How many steps the cell is written out for.")
    timestep: int = nn.prop(at_least=0, help="Which of them this is, from 0.")
    test: bool = nn.prop(
        default=False,
        help="Read the masks (1 takes the new value) from two fixed weights, B rows for each step.",
    )

    examples = (
        nn.Example(
            unit=5,
            hidden_state_zoneout_rate=0.3,
            cell_state_zoneout_rate=0.5,
            max_timestep=2,
            timestep=1,
            input_shape="7,5,5",
        ),
    )

    def validate(self) -> None:
        if self.timestep >= self.max_timestep:
            raise nn.Error(
                f"found {self.timestep}, but it needs less than max_timestep, {self.max_timestep}",
                key="timestep",
            )

    def finalize(self, ctx: nn.InitContext) -> None:
        self._direction = finalize_cell(self, ctx)
        self._batch = ctx.input_shapes[0].batch
        self._rates = (self.hidden_state_zoneout_rate, self.cell_state_zoneout_rate)
        if self.test:
            shape = (self.max_timestep * self._batch, self.unit)
            for name in _MASKS:
                ctx.request_state(name, shape, init=1.0)
        self._zones = ctx.training and (self.test or any(self._rates))
        if self._zones:
            for name in ("dh", "dc"):
                ctx.request_tensor(name, (1, 1, self.unit), lifespan="backward", per_sample=True)
            if not self.test:
                ctx.request_tensor("levels", (self.unit,), lifespan="scratch", per_sample=True)

    def forward(self, ctx: nn.RunContext) -> None:
        self._direction.forward(ctx, ctx.outputs[0], ctx.inputs[1:], ctx.outputs[1])
        for i, state in enumerate(ctx.outputs if self._zones else ()):
            self._mix(ctx, i, state, ctx.inputs[1 + i], state)

    def backward(self, ctx: nn.RunContext) -> None:
        if not self._zones:
            self._direction.backward(ctx, ctx.output_grads[0], ctx.inputs[1:], ctx.output_grads[1])
            return
        parts = ctx.tensors["dh"], ctx.tensors["dc"]
        for i, part in enumerate(parts):
            self._mix(ctx, i, ctx.output_grads[i], None, part)
        self._direction.backward(ctx, parts[0], ctx.inputs[1:], parts[1])
        for i, part in enumerate(parts):
            if (derivative := ctx.input_grads[1 + i]) is not None:
                self._mix(ctx, i, None, ctx.output_grads[i], part)
                kernels.add(derivative, part, derivative, threads=ctx.threads)

    def _mix(
        self,
        ctx: nn.RunContext,
        state: int,
        fresh: nn.Array | None,
        old: nn.Array | None,
        out: nn.Array,
    ) -> None:
        """Choose by the mask of h (state 0) or of c. A random one is drawn again at each use."""
        if self.test:
            first = self.timestep * self._batch + ctx.first_sample
            levels, rate = ctx.states[_MASKS[state]][first : first + len(out)], 0.5
        else:
            levels, rate = ctx.tensors["levels"], self._rates[state]
            ctx.random_uniform(levels, state)
        kernels.zoneout(levels, rate, fresh, old, out, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        from nntrainer_plugins.layers.recurrent import exporting

        return exporting.step(ctx, self.recurrence(), *ctx.inputs)
