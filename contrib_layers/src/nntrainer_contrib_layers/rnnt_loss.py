import numpy as np

import nntrainer_core as nn
from nntrainer_contrib_layers import LIBRARY


def _valid_labels(rng: np.random.Generator, inputs: list[nn.Array], labels: list[nn.Array]) -> None:
    """Random lengths, and targets that are neither the first class nor the last."""
    _, frames, nodes, classes = inputs[0].shape
    targets, input_lengths, target_lengths = labels
    targets[...] = rng.integers(1, classes - 1, targets.shape)
    input_lengths[...] = rng.integers(1, frames + 1, input_lengths.shape)
    target_lengths[...] = rng.integers(0, nodes, target_lengths.shape)
    input_lengths[0], target_lengths[0] = frames, nodes - 1


class RnntLoss(nn.native_type(LIBRARY, "rnnt_loss")):  # type: ignore[misc]
    examples = (
        nn.Example(input_shape="4:3:5", prepare=_valid_labels),
        nn.Example(blank=-1, input_shape="2:5:4", prepare=_valid_labels),
    )
