"""The types of nntrainer-contrib-layers, so that a model which names one says what to install.

NNTrainer's own example files name some of them, and record no distribution.
"""

import nntrainer_core as nn

DISTRIBUTION = "nntrainer-contrib-layers"
TYPES = {
    "nntrainer.layers": {"centering", "custom_pow", "residual_block", "squeeze_excite"},
    "nntrainer.losses": {"focal_loss", "mae_loss", "rnnt_loss"},
    "nntrainer.optimizers": {"lion"},
}


@nn.hookimpl
def distribution_for(group: str, name: str) -> str | None:
    return DISTRIBUTION if name in TYPES.get(group, ()) else None
