"""From exceptions to error codes."""

import errno
from collections.abc import Iterator

import nntrainer_core as nn
from nntrainer_capi._native import lib

_MAX_TEXT_BYTES = 4000


class Unsupported(nn.Error):
    """The call would have been right before the model was compiled."""


class Failed(nn.Error):
    """Work went wrong, where any other `nn.Error` is about the arguments."""


def report(error: BaseException) -> int:
    """Record the text for `ml_error`, and give the code."""
    text = str(error) if isinstance(error, nn.Error) else f"{type(error).__name__}: {error}"
    whole_characters = c_text(text)[:_MAX_TEXT_BYTES].decode(errors="ignore").encode()
    return int(lib.nnc_fail(_code(error), whole_characters))


def c_text(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def _code(error: BaseException) -> int:
    for cause in _chain(error):
        if isinstance(cause, MemoryError) or getattr(cause, "errno", None) == errno.ENOMEM:
            return int(lib.ML_ERROR_OUT_OF_MEMORY)
        if isinstance(cause, PermissionError):
            return int(lib.ML_ERROR_PERMISSION_DENIED)
    if isinstance(error, Unsupported):
        return int(lib.ML_ERROR_NOT_SUPPORTED)
    if isinstance(error, nn.Error) and not isinstance(error, Failed):
        return int(lib.ML_ERROR_INVALID_PARAMETER)
    return int(lib.ML_ERROR_UNKNOWN)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__
