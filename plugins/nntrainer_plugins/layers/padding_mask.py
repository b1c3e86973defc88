from typing import Any

import nntrainer_core as nn
from nntrainer_core import kernels

# Finite, so that a sequence of padding alone gives numbers too.
_HIDDEN = -1e9


def _some_padding(rng: object, inputs: list[nn.Array], labels: list[nn.Array]) -> None:
    inputs[0][inputs[0] > 0] = 1


class PaddingMask(nn.Layer):
    """y = -1e9 where x is `padding_id`, and 0 elsewhere. Token ids have no derivative.

    From B:1:1:T ids it makes the mask that hides padded keys from `multi_head_attention`. Its
    softmax weighs the other tokens equally, so a `matmul` of that with B:1:T:W is their mean.
    """

    replayable = True

    padding_id: int = nn.prop(
        default=0, at_least=0, at_most=2**24, help="The token that fills up a short sequence."
    )

    examples = (nn.Example(padding_id=1, input_shape="7", prepare=_some_padding, fixed_inputs=[0]),)

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output(ctx.input_shape)
        ctx.declare(layout="any", derivative_reads=[], fixed_inputs=[0], independent_samples=True)

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.mark_equal(ctx.input, self.padding_id, _HIDDEN, ctx.output)

    def export(self, ctx: nn.ExportContext) -> Any:
        return (ctx.input == self.padding_id) * _HIDDEN
