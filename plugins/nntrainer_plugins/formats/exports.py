"""The formats that write inference models. All their work is imported when one is written."""

from pathlib import Path
from typing import BinaryIO, NoReturn

import nntrainer_core as nn
from nntrainer_plugins.extras import require_extra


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
        require_extra("onnx", "writing it", "onnx")
        from nntrainer_plugins.formats.exporting.onnx_file import write

        write(file, snapshot, self.app)


class Tflite(Export):
    """An inference model for LiteRT, with images as NHWC. It needs the extra `tflite`."""

    batch_size: int = nn.prop(
        default=1, at_least=1, below=2**31, help="The samples that the written model takes at once."
    )

    def write(self, file: BinaryIO, snapshot: nn.Snapshot) -> None:
        require_extra("tflite", "writing it", "ai_edge_litert", "flatbuffers")
        from nntrainer_plugins.formats.exporting.tflite_file import write

        write(file, snapshot, self.app, self.batch_size)
