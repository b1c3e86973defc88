from typing import Any, Literal

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.weighted import WeightedLayer


def _as_bits(rng: np.random.Generator, inputs: list[nn.Array], labels: list[nn.Array]) -> None:
    inputs[0].view(np.uint32)[...] = rng.integers(0, 5, inputs[0].shape)


class Embedding(WeightedLayer):
    """y[l] = Embedding[x[l]]: B:1:1:L indices to B:1:L:out_dim. They have no derivative.

    Weights: `Embedding` (in_dim, out_dim), whose gradient holds only the rows used. There is no
    bias. Floats count exactly up to 2^24, so a longer table needs `indices = uint32`.
    """

    replayable = True

    in_dim: int = nn.prop(at_least=1, below=2**31, help="The number of rows.")
    out_dim: int = nn.prop(at_least=1, help="The width of a row.")
    indices: Literal["current", "from_one", "uint32"] = nn.prop(
        default="current",
        help="current: floats from 0, with fractions dropped. from_one (NNTrainer 0.2 and 0.3): "
        "floats from 1, and 0 is padding, which gives zeros. uint32 (0.4 and 0.5): each cell's "
        "four bytes are an integer from 0, as x.astype(np.uint32).view(np.float32) gives.",
    )

    examples = (
        nn.Example(in_dim=9, out_dim=17, input_shape="4", input_range=(0, 8.9)),
        nn.Example(in_dim=3, out_dim=2, indices="from_one", input_shape="7", input_range=(0, 3.9)),
        nn.Example(in_dim=5, out_dim=3, indices="uint32", input_shape="2", prepare=_as_bits),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        if shape.sample_size != shape.width:
            raise nn.Error(f"found the input {shape}, but it needs 1:1:L, a row of indices")
        ctx.set_output((shape.width, self.out_dim))
        self.request_weight(ctx, "Embedding", (self.in_dim, self.out_dim))
        ctx.request_tensor("rows", (shape.width,), dtype=np.int32, per_sample=True)
        ctx.declare(
            gradient_reads=[],
            derivative_reads=[],
            fixed_inputs=[0],
            row_sparse={"Embedding": shape.width},
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        rows = ctx.tensors["rows"]
        from_one, bits = self.indices == "from_one", self.indices == "uint32"
        bad = kernels.row_numbers(ctx.input, rows, self.in_dim, from_one=from_one, bits=bits)
        if bad is not None:
            raise self._out_of_range(ctx, bad)
        kernels.take_rows(ctx.weights["Embedding"], rows, ctx.output, threads=ctx.threads)

    def calc_gradient(self, ctx: nn.RunContext) -> None:
        kernels.copy(ctx.output_grad, ctx.grads["Embedding"], threads=ctx.threads)
        kernels.copy(ctx.tensors["rows"], ctx.grad_rows["Embedding"])

    def _out_of_range(self, ctx: nn.RunContext, at: int) -> nn.Error:
        sample, position = divmod(at, ctx.input_shape.width)
        cell = ctx.input.reshape(-1)[at]
        found, needed = str(cell).removesuffix(".0"), f"from 0 to {self.in_dim - 1}"
        if self.indices == "from_one":
            needed = f"from 1 to {self.in_dim}, or 0 for padding"
        elif self.indices == "uint32":
            found = f"{cell.view(np.uint32)} (the bits of the float {found})"
            needed += ". From Python, pass x.astype(np.uint32).view(np.float32)"
        # A distributed layer sees the rows of all the samples as its batch.
        unit = "row" if self.distribute else "sample"
        return nn.Error(
            f"{unit} {ctx.first_sample + sample} of the batch has the index {found} at position "
            f"{position}, but in_dim = {self.in_dim} needs one {needed}"
        )

    def export(self, ctx: nn.ExportContext) -> Any:
        table, rows = ctx.weights["Embedding"], ctx.input[:, 0]
        if self.indices == "uint32":
            if self.in_dim > 2**24:
                raise nn.Error("an export counts rows in floats, up to 2^24", key="in_dim")
            rows = rows.view(np.uint32)
        if self.indices == "from_one":
            table = np.pad(table, [(1, 0), (0, 0)])
        return ctx.lookup(table, rows)
