"""The libraries that are installed only on request."""

import importlib.util

import nntrainer_core as nn


def missing_extra(extra: str, purpose: str) -> nn.Error:
    """pip adds an extra to the distribution that is installed, wherever that came from."""
    return nn.Error(f"{purpose} needs the extra '{extra}': pip install 'nntrainer-core[{extra}]'")


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """It imports none of them."""
    if not all(map(importlib.util.find_spec, modules)):
        raise missing_extra(extra, purpose)
