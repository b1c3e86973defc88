"""Federated training with Flower, which does all the sending, sampling and averaging."""

from importlib.util import find_spec

import nntrainer_core as nn

if find_spec("flwr") is None:
    raise nn.Error("fleets need Flower: pip install 'nntrainer-core[flower]'")

from nntrainer_flower._arrays import get_arrays, set_arrays
from nntrainer_flower._client import client_app

__all__ = ["client_app", "get_arrays", "set_arrays"]
