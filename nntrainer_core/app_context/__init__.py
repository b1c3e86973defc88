"""The registry of plugins, their discovery through entry points, and the hooks."""

from nntrainer_core.app_context.hooks import Pass, hookimpl, listeners
from nntrainer_core.app_context.registry import AppContext, Provider

__all__ = ["AppContext", "Pass", "Provider", "hookimpl", "listeners"]
