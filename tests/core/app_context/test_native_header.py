"""The header: it compiles cleanly, the loader mirrors it, and version 1 stays as it is."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

import nntrainer_sdk
from nntrainer_core.app_context.native import abi
from tests.support import ROOT

HEADER = Path(nntrainer_sdk.get_include(), "nntrainer_plugin.h")
STRUCTS = [
    abi.Shape,
    abi.Value,
    abi.Request,
    abi.Init,
    abi.Run,
    abi.Property,
    abi.Type,
    abi.Library,
]


def compile_checks(conditions):
    lines = [f'_Static_assert({each}, "{each}");' for each in conditions]
    source = "\n".join(["#include <nntrainer_plugin.h>", *lines])
    command = ["cc", "-fsyntax-only", f"-I{HEADER.parent}", "-xc", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_the_loaders_structs_are_the_headers():
    conditions = []
    for struct in STRUCTS:
        name = f"nn_{struct.__name__.lower()}"
        conditions.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
        for field, kind in struct._fields_:
            conditions.append(f"offsetof({name}, {field}) == {getattr(struct, field).offset}")
            conditions.append(f"sizeof((({name} *)0)->{field}) == {ctypes.sizeof(kind)}")
    compile_checks(conditions)


def test_the_loaders_constants_are_the_headers():
    dtypes = {"f": "FLOAT", "i": "INT", "u": "UINT"}
    lifespans = {"forward": "FORWARD_SCRATCH", "backward": "BACKWARD_SCRATCH"}
    reads = {"input": "INPUTS", "output": "OUTPUTS"}
    values = {
        "ABI_VERSION": abi.VERSION,
        "MAX_AXES": abi.MAX_AXES,
        "MESSAGE_BYTES": abi.MESSAGE_BYTES,
        **{f"{dtypes[x[0]]}{8 * int(x[1])}": i for i, x in enumerate(abi.DTYPES)},
        **{lifespans.get(x, x): i for i, x in enumerate(abi.LIFESPANS)},
        **{f"ASK_{x}": i for i, x in enumerate(abi.ASKS)},
        **{x: 1 << i for i, x in enumerate(abi.PHASES)},
        **{x.replace("any", "ANY_LAYOUT"): 1 << i for i, x in enumerate(abi.PROMISES)},
        **{reads.get(x, x): 1 << i for i, x in enumerate(abi.READS) if x},
    }
    compile_checks(f"NN_{name.upper()} == {value}u" for name, value in values.items())


@pytest.mark.skipif(ctypes.sizeof(ctypes.c_void_p) != 8, reason="the offsets are for 64 bits")
def test_the_fields_of_version_1_have_not_moved():
    """Released libraries have these offsets compiled in. Add fields after the ones named here."""
    last_fields = {
        "nn_request, high": 144,
        "nn_init, gemm_scratch_bytes": 120,
        "nn_run, random_uniform": 328,
        "nn_property, below": 56,
        "nn_type, backward": 80,
        "nn_library, types": 32,
    }
    sizes = ["sizeof(nn_shape) == 32", "sizeof(nn_value) == 24"]
    compile_checks([*sizes, *(f"offsetof({field}) == {at}" for field, at in last_fields.items())])


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c99"), ("c++", "c++11")])
def test_it_compiles_without_warnings_and_exports_a_plain_name(compiler, standard, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    source = "#include <nntrainer_plugin.h>\nstatic nn_type nothing;\nNN_PLUGINS(&nothing)\n"
    flags = ["-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror", "-fvisibility=hidden"]
    language = ["-x", standard[:-2], f"-std={standard}", f"-I{HEADER.parent}"]
    command = [compiler, *flags, *language, "-shared", "-fPIC", "-", "-o", tmp_path / "lib.so"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert hasattr(ctypes.CDLL(str(tmp_path / "lib.so")), abi.ENTRY)


def test_contribs_copy_is_the_same():
    assert (ROOT / "contrib_layers/c" / HEADER.name).read_bytes() == HEADER.read_bytes()
