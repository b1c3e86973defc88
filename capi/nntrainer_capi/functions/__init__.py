"""The functions of nntrainer.h. The library imports this as it starts, which registers them."""

import sys
import warnings

from nntrainer_capi._native import lib
from nntrainer_capi.functions import models, parts, tensors

__all__ = ["models", "parts", "tensors"]


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if sys.stderr:
        print(f"nntrainer: warning: {message}", file=sys.stderr, flush=True)


if lib.nnc_owns_python():
    warnings.showwarning = _show_warning
    # The interpreter is never shut down, so nothing would flush what a plugin has printed.
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(line_buffering=True)
