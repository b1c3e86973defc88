"""Layers and losses from shared libraries that are built against `nntrainer_plugin.h`.

Nothing imports this package until a library is asked for.
"""

from nntrainer_core.app_context.native.library import libraries_in, library_types

__all__ = ["libraries_in", "library_types"]
