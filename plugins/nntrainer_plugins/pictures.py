"""What the plots share. Matplotlib is loaded only when one is drawn."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import nntrainer_core as nn
from nntrainer_plugins.extras import require_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".svg", ".pdf")

_STYLE = {
    # Names are text, whatever signs they hold, and can be searched for in an SVG.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "nntrainer",  # with no date, one picture always has the same bytes
    "axes.spines.top": False,
    "axes.spines.right": False,
    "hatch.linewidth": 0.5,
}
_NO_DATE = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def check_picture(path: Path) -> None:
    """Refuse before the work, if the picture could not be drawn or saved after it."""
    if path.suffix.lower() not in SUFFIXES:
        raise nn.Error(f"found {path}, but a plot needs {' or '.join(SUFFIXES)}")
    require_extra("plot", "a plot", "matplotlib")
    nn.check_writable(path)


@contextmanager
def picture(path: Path, width_inches: float, height_inches: float) -> Iterator["Figure"]:
    """A figure to draw on, which then replaces `path` whole. The user's own style is left out."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(width_inches, height_inches), dpi=120, layout="constrained")
        yield figure
        kind = path.suffix[1:].lower()
        with nn.atomic_write(path) as file:
            figure.savefig(file, format=kind, metadata=_NO_DATE[kind])


def printable(text: str) -> str:
    """With control characters as escapes, since XML cannot hold them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
