"""ml_tensors_info_* and ml_tensors_data_*."""

import sys
from itertools import takewhile

import numpy as np

import nntrainer_core as nn
from nntrainer_capi._native import ffi, lib
from nntrainer_capi.calling import Out, enum_name, exported
from nntrainer_capi.handles import Pointer
from nntrainer_capi.tensors import Data, Entry, Info, at

_TYPE_PREFIX = "ML_TENSOR_TYPE_"


@exported
def ml_tensors_info_create(info: Out) -> None:
    info.set(Info())


@exported
def ml_tensors_info_destroy(info: Info) -> None:
    info.destroy()


@exported
def ml_tensors_info_set_count(info: Info, count: int) -> None:
    if not 1 <= count <= lib.ML_TENSOR_SIZE_LIMIT:
        raise nn.Error(f"found {count} tensors, but it needs 1 to {lib.ML_TENSOR_SIZE_LIMIT}")
    info.entries = [*info.entries[:count], *(Entry() for _ in range(count - len(info.entries)))]


@exported
def ml_tensors_info_get_count(info: Info, count: Out) -> None:
    count.set(len(info.entries))


@exported
def ml_tensors_info_get_tensor_name(info: Info, index: int, name: Out) -> None:
    if (found := at(info.entries, index).name) is None:
        name.set(ffi.NULL)
    else:
        name.set_text(found)


@exported
def ml_tensors_info_set_tensor_type(info: Info, index: int, type: int) -> None:
    at(info.entries, index).type_name = enum_name("ml_tensor_type_e", type, _TYPE_PREFIX)


@exported
def ml_tensors_info_get_tensor_type(info: Info, index: int, type: Out) -> None:
    name = at(info.entries, index).type_name or "unknown"
    type.set(getattr(lib, _TYPE_PREFIX + name.upper()))


@exported
def ml_tensors_info_set_tensor_dimension(info: Info, index: int, dimension: Pointer) -> None:
    if not (dimension and dimension[0]):
        raise nn.Error("it needs at least one length above 0", key="dimension")
    lengths = (dimension[i] for i in range(lib.ML_TENSOR_RANK_LIMIT))
    at(info.entries, index).dimensions = tuple(takewhile(bool, lengths))


@exported
def ml_tensors_info_get_tensor_dimension(info: Info, index: int, dimension: Out) -> None:
    lengths, rank = at(info.entries, index).dimensions, lib.ML_TENSOR_RANK_LIMIT
    dimension.pointer[0:rank] = [*lengths, *[0] * (rank - len(lengths))]


@exported
def ml_tensors_info_get_tensor_size(info: Info, index: int, data_size: Out) -> None:
    data_size.set(_size_bytes(info.entries if index == -1 else [at(info.entries, index)]))


@exported
def ml_tensors_data_create(info: Info, data: Out) -> None:
    if not _size_bytes(info.entries):
        raise nn.Error("the tensor info has no tensors: call ml_tensors_info_set_count")
    data.set(Data(np.zeros(entry.dimensions, entry.type_name) for entry in info.entries))


@exported
def ml_tensors_data_destroy(data: Data) -> None:
    data.destroy()


@exported
def ml_tensors_data_get_tensor_data(data: Data, index: int, raw_data: Out, data_size: Out) -> None:
    array = at(data.arrays, index)
    raw_data.set(ffi.from_buffer(array))
    data_size.set(array.nbytes)


@exported
def ml_tensors_data_set_tensor_data(
    data: Data, index: int, raw_data: Pointer, data_size: int
) -> None:
    array = at(data.arrays, index)
    if not raw_data:
        raise nn.Error("it cannot be NULL", key="raw_data")
    if not 0 < data_size <= array.nbytes:
        raise nn.Error(f"found {data_size:,} bytes, but the tensor takes 1 to {array.nbytes:,}")
    ffi.memmove(array, raw_data, data_size)


def _size_bytes(entries: list[Entry]) -> int:
    if (size_bytes := sum(entry.size_bytes for entry in entries)) > sys.maxsize:
        raise nn.Error(f"the tensors take {size_bytes:,} bytes, more than can be addressed")
    return size_bytes
