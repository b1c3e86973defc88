import stat
from pathlib import Path
from typing import Any

import numpy as np

import nntrainer_core as nn


def _write_feature(directory: Path) -> dict[str, Path]:
    np.linspace(-1, 2, 2 * 3 * 4, dtype="<f4").tofile(path := directory / "feature.bin")
    return {"feature_path": path}


class Centering(nn.Layer):
    """y = x - feature, where the feature is one sample's worth of values from a file.

    The feature is no weight: as in NNTrainer, weight files do not hold it, so theirs load as they
    are. A saved model names the file, and needs it wherever the model is loaded.
    """

    feature_path: Path = nn.prop(help="Raw little-endian float32, in channel:height:width order.")

    examples = (nn.Example(input_shape="2:3:4", setup=_write_feature),)

    def finalize(self, ctx: nn.InitContext) -> None:
        self._feature = self._read(ctx.input_shape)
        ctx.set_output(ctx.input_shape)
        ctx.declare(
            derivative_reads=[],
            in_place=True,
            derivative_in_place=True,
            passes_derivative=True,
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        np.subtract(ctx.input, self._feature, out=ctx.output)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        np.copyto(ctx.input_grad, ctx.output_grad)

    def _read(self, shape: nn.Shape) -> nn.Array:
        path, needed = self.feature_path, 4 * shape.sample_size

        def refusal(problem: str) -> nn.Error:
            return nn.Error(f"{path} {problem}", key="feature_path")

        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise refusal("is not a file")
            if status.st_size != needed:
                raise refusal(
                    f"has {status.st_size} bytes, but the input {shape} needs {needed}: "
                    f"{shape.sample_size} float32 values, with no header"
                )
            feature = np.frombuffer(path.read_bytes(), "<f4")
        except OSError as error:
            raise refusal(f"cannot be read: {error.strerror}") from None
        if not (finite := np.isfinite(feature)).all():
            at = int(finite.argmin())
            raise refusal(f"holds {feature[at]} as value {at}, but it needs finite numbers")
        return feature.reshape(shape.sample)

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.input - self._feature
