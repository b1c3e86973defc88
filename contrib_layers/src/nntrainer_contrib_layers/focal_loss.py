import nntrainer_core as nn
from nntrainer_contrib_layers import LIBRARY


class FocalLoss(nn.native_type(LIBRARY, "focal_loss")):  # type: ignore[misc]
    examples = (
        nn.Example(input_shape="7"),
        nn.Example(gamma=0.5, alpha=0.6, input_shape="2:3:4"),
        nn.Example(gamma=0, input_shape="1"),
    )
