import nntrainer_core as nn
from nntrainer_core import kernels


class ConstantDerivative(nn.Loss):
    """Sends back a derivative of 1 for every value, as the sum of the whole batch would.

    It reports a loss of 1, and ignores its label. It is for testing the layers in front of it.
    """

    replayable = True

    # By design the derivative is not that of the reported loss, so it cannot be checked against it.
    examples = (nn.Example(input_shape="2:3:4", fixed_inputs=[0]),)

    def validate(self) -> None:
        if self.distribute:  # it treats all rows alike already
            self.distribute = False

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.request_label(ctx.input_shape)
        ctx.declare(derivative_reads=[])

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.fill(ctx.loss, 1)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        # The core divides by the number of samples.
        kernels.fill(ctx.input_grad, ctx.input_shape.batch, threads=ctx.threads)
