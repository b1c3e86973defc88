"""The one walk over a model's arrays that saving, loading and copying use."""

import math
from collections.abc import Iterator

from nntrainer_core.context import Array
from nntrainer_core.manager.swap import drop_pages

PIECE_BYTES = 1 << 18


def array_pieces(array: Array) -> Iterator[Array]:
    """Views of at most 256 KiB each, which cover an array of any strides in row-major order.

    A format touches a `Snapshot`'s values only through these, and is done with each piece when it
    asks for the next. So no array is copied whole, or needs to be resident at once.
    """
    for piece in _split(array):
        yield piece
        drop_pages(piece)


def copy_in_pieces(source: Array, target: Array) -> None:
    for values, piece in zip(array_pieces(source), array_pieces(target), strict=True):
        piece[...] = values


def _split(array: Array) -> Iterator[Array]:
    if array.nbytes <= PIECE_BYTES:
        yield array
    elif rows := PIECE_BYTES // (math.prod(array.shape[1:]) * array.itemsize):
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for row in array:
            yield from _split(row)
