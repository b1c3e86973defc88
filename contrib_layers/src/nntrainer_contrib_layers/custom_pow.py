from typing import Any

import nntrainer_core as nn
from nntrainer_contrib_layers import LIBRARY


class CustomPow(nn.native_type(LIBRARY, "custom_pow")):  # type: ignore[misc]
    examples = (
        nn.Example(exponent=3, input_shape="2:3:4"),
        nn.Example(exponent=0.5, input_shape="7", input_range=(0.5, 2)),
        nn.Example(exponent=-1.5, input_shape="7", input_range=(0.5, 2)),
    )

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.input**self.exponent
