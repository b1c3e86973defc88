"""The formats that write inference models. All their work is imported when one is written."""

from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO, NoReturn

import nntrainer_core as nn


class Export(nn.Format):
    inference_only = True

    def list_weights(self, path: Path) -> NoReturn:
        raise nn.Error(
            f"a {path.suffix} file is a whole network, whose weights may be folded and have other "
            "names, so they cannot go into another model. Open it with nn.Model.load, or use it "
            "as a backbone."
        )


class Onnx(Export):
    """An inference model for ONNX runtimes, at any batch size. It needs the extra `onnx`."""

    def write(self, file: BinaryIO, snapshot: nn.Snapshot) -> None:
        _require("onnx", "onnx")
        from nntrainer_plugins.formats.exporting.onnx_file import write

        write(file, snapshot, self.app)


class Tflite(Export):
    """An inference model for LiteRT, with images as NHWC. It needs the extra `tflite`."""

    batch_size: int = nn.prop(
        default=1, at_least=1, below=2**31, help="The samples that the written model takes at once."
    )

    def write(self, file: BinaryIO, snapshot: nn.Snapshot) -> None:
        _require("tflite", "ai_edge_litert", "flatbuffers")
        from nntrainer_plugins.formats.exporting.tflite_file import write

        write(file, snapshot, self.app, self.batch_size)


def _require(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise nn.Error(f"writing it needs an extra: pip install 'nntrainer-core[{extra}]'")
