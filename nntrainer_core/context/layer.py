"""The base classes of layers and losses."""

from typing import Any, ClassVar

from nntrainer_core.context.export_context import ExportContext
from nntrainer_core.context.init_context import InitContext
from nntrainer_core.context.names import Connection
from nntrainer_core.context.plugin import Computing
from nntrainer_core.context.properties import prop
from nntrainer_core.context.run_context import RunContext
from nntrainer_core.tensor import Shape


class Layer(Computing):
    """A node of the graph.

    One that declares nothing may read its inputs, outputs and weights in every phase, and must
    overwrite its results. `calc_gradient` runs before `calc_derivative`, and either may be
    skipped. A layer whose two share their work writes `backward` instead.
    """

    plugin_kind: ClassVar[str] = "layer"
    plugin_group: ClassVar[str] = "nntrainer.layers"

    name: str | None = prop(default=None, help="By default its type and a counter.")
    input_layers: tuple[Connection, ...] = prop(
        default=(), help="What it reads, as `name` or `name(output)`. By default the layer before."
    )
    input_shape: tuple[Shape, ...] = prop(
        default=(), help="One sample's channel:height:width. Needed where data enters the model."
    )
    activation: str | None = prop(default=None, help="An activation to apply to the output.")
    flatten: bool = prop(default=False, help="Flatten the output, after any activation.")
    trainable: bool = prop(default=True, help="False freezes the weights and running statistics.")
    shared_from: Connection | None = prop(default=None, help="Use the weights of this layer.")
    distribute: bool = prop(
        default=False, help="Run on each row of 1:T:W inputs as if it were a sample of 1:1:W."
    )
    clip_grad_by_norm: float = prop(
        default=0.0,
        at_least=0,
        help="Scale its gradients down if the norm of all clipped ones exceeds this. 0 is off.",
    )

    # True for a layer that learns from labels by itself. It has none in prediction.
    takes_labels: ClassVar[bool] = False
    # True if freezing leaves it in training mode, so that its states still move.
    learns_when_frozen: ClassVar[bool] = False

    def finalize(self, ctx: InitContext) -> None:
        """Give the output shapes and request tensors. By default the output is like the input.

        It runs on a fresh copy of the layer for each mode, batch size and thread count, so what
        it works out may be kept on `self`.
        """
        ctx.set_output(ctx.input_shape)

    def forward(self, ctx: RunContext) -> None:
        """Write `ctx.outputs`."""
        raise NotImplementedError

    def calc_gradient(self, ctx: RunContext) -> None:
        """Write `ctx.grads`, summed over the batch."""
        raise NotImplementedError

    def calc_derivative(self, ctx: RunContext) -> None:
        """Write `ctx.input_grads`."""
        raise NotImplementedError

    def backward(self, ctx: RunContext) -> None:
        """Write those of `ctx.grads` and `ctx.input_grads` that are not None."""
        raise NotImplementedError

    def export(self, ctx: ExportContext) -> Any:
        """Return what `forward` gives in inference, for an .onnx or .tflite file.

        Several outputs are a list. Raise `nn.Error` for a case that cannot be exported. A subclass
        with a `forward` of its own needs an `export` of its own.
        """
        raise NotImplementedError


class Loss(Layer):
    """Compares its inputs with labels.

    `forward` writes one value per sample into `ctx.loss`, and `calc_derivative` the derivative of
    each sample's own value. The core averages both over the batch.
    """

    plugin_kind: ClassVar[str] = "loss"
    plugin_group: ClassVar[str] = "nntrainer.losses"

    takes_labels: ClassVar[bool] = True
    # "softmax" or "sigmoid" to be given the logits. The model still predicts probabilities.
    logits_of: ClassVar[str | None] = None

    def finalize(self, ctx: InitContext) -> None:
        """Request the labels. By default there is one, shaped like the input."""
        ctx.request_label(ctx.input_shape)


def implements(layer: Layer, method: str) -> bool:
    return getattr(type(layer), method) is not getattr(Layer, method)
