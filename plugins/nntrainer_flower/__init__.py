"""Federated training with Flower, which does all the sending, sampling and averaging."""

from nntrainer_plugins.extras import require_extra

require_extra("flower", "federated training", "flwr")

from nntrainer_flower._arrays import get_arrays, set_arrays  # noqa: E402
from nntrainer_flower._client import client_app  # noqa: E402

__all__ = ["client_app", "get_arrays", "set_arrays"]
