"""The real library in this process, called through the real header, and a C compiler for it."""

import functools
import re
import subprocess

import numpy as np
from cffi import FFI

from nntrainer_capi import config

HEADER = (config.PACKAGE / "include/nntrainer.h").read_text()

ffi = FFI()
ffi.cdef(
    HEADER[HEADER.index("/* ---- Errors") : HEADER.rindex("#ifdef __cplusplus")].replace(
        "NNTRAINER_ENDS_IN_NULL", ""
    )
    + "void free(void *);"
)
lib, libc = ffi.dlopen(str(config.LIBRARY)), ffi.dlopen(None)

INVALID, UNKNOWN, UNSUPPORTED = -22, -1073741824, -1073741822
TRAIN, VALID, TEST = range(3)
BIN, INI, INI_WITH_BIN, SAFETENSORS = 0, 1, 2, 6


def status(name, *arguments):
    """Text becomes C's, and a list of properties gets its NULL."""
    function = getattr(lib, f"ml_{name}" if name.startswith("tensors") else f"ml_train_{name}")
    texts = (str(a) if hasattr(a, "__fspath__") else a for a in arguments)
    words = [ffi.new("char[]", a.encode()) if isinstance(a, str) else a for a in texts]
    return function(*words, *[ffi.NULL] * ffi.typeof(function).ellipsis)


def last_error():
    return ffi.string(lib.ml_error()).decode()


def call(name, *arguments):
    assert status(name, *arguments) == 0, last_error()


def fails(code, pattern, name, *arguments):
    assert status(name, *arguments) == code, last_error()
    assert re.search(pattern, last_error()), last_error()


def result(name, *arguments, kind="void *"):
    """What the function writes where `...` stands."""
    out = ffi.new(f"{kind} *")
    call(name, *(out if each is ... else each for each in arguments))
    return out[0]


def text(name, *arguments):
    pointer = result(name, *arguments, kind="char *")
    copy = ffi.string(pointer).decode()
    libc.free(pointer)
    return copy


def part(kind, type_name, *properties):
    handle = result(f"{kind}_create_by_name", ..., type_name)
    call(f"{kind}_set_property", handle, *properties)
    return handle


def model_of(*layers, optimizer=None):
    model = result("model_construct", ...)
    for layer in layers:
        call("model_add_layer", model, part("layer", *layer))
    if optimizer:
        call("model_set_optimizer", model, optimizer)
    return model


_CALLBACKS = []  # C keeps only their addresses


class Samples:
    """A generator over lists of arrays. It notes each call's user data."""

    def __init__(self, inputs, labels, fail_at=None, during=None):
        self.calls = []

        def generate(input, label, last, user_data):
            row = len(self.calls) % len(inputs[0])
            self.calls.append(int(ffi.cast("uintptr_t", user_data)))
            if during:
                during()
            for buffers, arrays in (input, inputs), (label, labels):
                for i, array in enumerate(arrays):
                    ffi.memmove(buffers[i], values := np.float32(array[row]), values.nbytes)
            arrived_true, last[0] = last[0], row == len(inputs[0]) - 1
            return 7 if arrived_true or len(self.calls) - 1 == fail_at else 0

        self.callback = ffi.callback("ml_train_datagen_cb", generate, error=-1)
        _CALLBACKS.append(self.callback)

    def feed(self, model, *properties):
        dataset = result("dataset_create_with_generator", ..., self.callback, ffi.NULL, ffi.NULL)
        call("dataset_set_property", dataset, *properties)
        call("model_set_dataset", model, dataset)
        return dataset


def described(info):
    """Each tensor's name and dimensions."""
    found = {}
    for i in range(result("tensors_info_get_count", info, ..., kind="unsigned")):
        call("tensors_info_get_tensor_dimension", info, i, lengths := ffi.new("unsigned[16]"))
        found[text("tensors_info_get_tensor_name", info, i, ...)] = tuple(filter(None, lengths))
    return found


def arrays(data, info):
    found = {}
    for i, (name, shape) in enumerate(described(info).items()):
        raw, size = ffi.new("void **"), ffi.new("size_t *")
        call("tensors_data_get_tensor_data", data, i, raw, size)
        found[name] = np.frombuffer(ffi.buffer(raw[0], size[0]), np.float32).reshape(shape).copy()
    call("tensors_data_destroy", data)
    call("tensors_info_destroy", info)
    return found


def weights(model, layer):
    call("model_get_weight", model, layer, data := ffi.new("void **"), info := ffi.new("void **"))
    return arrays(data[0], info[0])


def tensor_data(*values):
    info = result("tensors_info_create", ...)
    call("tensors_info_set_count", info, len(values))
    for i, array in enumerate(values):
        kind = getattr(lib, f"ML_TENSOR_TYPE_{array.dtype.name.upper()}")
        call("tensors_info_set_tensor_type", info, i, kind)
        call("tensors_info_set_tensor_dimension", info, i, ffi.new("unsigned[16]", array.shape))
    data = result("tensors_data_create", info, ...)
    for i, array in enumerate(values):
        call("tensors_data_set_tensor_data", data, i, ffi.from_buffer(array), array.nbytes)
    return data


def predictions(model, *values):
    data, info = ffi.new("void **"), ffi.new("void **")
    call("model_predict", model, tensor_data(*values), data, info)
    return arrays(data[0], info[0])


@functools.cache
def flags():
    return [*config.compiler_flags(), *config.linker_flags()]


def compiled(source, folder, *options, compiler="cc"):
    program = folder / source.stem
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([compiler, *strict, *options, source, *flags(), "-o", program], check=True)
    return program


def run(program, *words, status=0):
    """With an empty environment."""
    done = subprocess.run([program, *words], env={}, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, f"{done.stdout}\n{done.stderr}"
    return done
