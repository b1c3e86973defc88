"""The one walk over a model's arrays that saving, loading and copying use."""

from collections.abc import Iterator

from nntrainer_core.context import Array
from nntrainer_core.manager.indirect import Indirect, piece_indexes
from nntrainer_core.manager.swap import drop_pages


def array_pieces(array: Array) -> Iterator[Array]:
    """Views of at most 256 KiB each, which cover an array of any strides in row-major order.

    A format touches a `Snapshot`'s values only through these, and is done with each piece when it
    asks for the next. So no array is copied whole, or needs to be resident at once.
    """
    held: object = array
    if isinstance(held, Indirect):
        yield from held.pieces()
        return
    for index in piece_indexes(array.shape, array.itemsize):
        yield (piece := array[index])
        drop_pages(piece)


def copy_in_pieces(source: Array, target: Array) -> None:
    for values, piece in zip(array_pieces(source), array_pieces(target), strict=True):
        piece[...] = values
