"""`nntrainer config`."""

import argparse
import os
import re
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nntrainer_core as nn
from nntrainer_capi.gstreamer import pipeline_variables

PACKAGE = Path(__file__).resolve().parent
LIBRARY = PACKAGE / "libcapi-nntrainer.so"

# What a shell would split at or expand. Escaped as pkg-config does, any other path suits $(...).
_SPECIAL = re.compile(r"""[\s!"#$&'()*;<>?\[\\\]`{|}]""")


class Config(nn.Command):
    """Print the flags that compile and link a C program against nntrainer.h.

    cc program.c $(nntrainer config --cflags --libs)

    Or print the environment in which GStreamer finds the element `nntrainer`:

    env $(nntrainer config --gstreamer) gst-launch-1.0 ...

    If a path has a space in it, put `eval` in front. No option means --cflags --libs.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--cflags", action="store_true", help="the flags for compiling")
        parser.add_argument("--libs", action="store_true", help="the flags for linking")
        parser.add_argument(
            "--gstreamer", action="store_true", help="instead, the variables for a pipeline"
        )

    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        flags = {}
        if args.gstreamer:
            if args.cflags or args.libs:
                raise nn.Error("--gstreamer is for env, so it goes without --cflags and --libs")
            flags["gstreamer"] = [f"{name}={value}" for name, value in pipeline_variables().items()]
        if args.cflags or not (args.libs or args.gstreamer):
            flags["cflags"] = compiler_flags()
        if args.libs or not (args.cflags or args.gstreamer):
            flags["libs"] = linker_flags()
        line = " ".join(_SPECIAL.sub(r"\\\g<0>", word) for each in flags.values() for word in each)
        sys.stdout.flush()
        sys.stdout.buffer.write(os.fsencode(f"{line}\n"))  # a compiler needs a path's own bytes
        return flags


def compiler_flags() -> list[str]:
    flags = [f"-I{PACKAGE / 'include'}"]
    if not _library_finds_python():
        flags.append(f"-DNNTRAINER_PYTHON={','.join(map(str, os.fsencode(sys.executable)))}")
    return flags


def linker_flags() -> list[str]:
    if not LIBRARY.exists():
        raise nn.Error(f"{LIBRARY} is missing. Install nntrainer-core again, which builds it.")
    libraries = [LIBRARY, _shared_python()]
    flags = []
    for folder in (str(library.parent) for library in libraries):
        if ":" in folder:
            raise nn.Error(f"a program cannot be told to load from {folder}, which has a colon")
        # The usual form is split at commas.
        whole = ["-Xlinker", "-rpath", "-Xlinker", folder]
        flags += whole if "," in folder else [f"-Wl,-rpath,{folder}"]
    # The program itself calls nothing in libpython, so a linker might leave that out.
    return [*flags, "-Wl,--push-state,--no-as-needed", *map(str, libraries), "-Wl,--pop-state"]


def _library_finds_python() -> bool:
    """Whether the search in library.c ends at this interpreter."""
    name = f"python{sysconfig.get_python_version()}"
    found = next((up / "bin" for up in LIBRARY.parents if os.path.exists(up / "bin" / name)), None)
    return found == Path(sys.executable).parent.resolve()


def _shared_python() -> Path:
    """Debian's and conda's interpreters are static, and still have a shared library beside them."""
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so"
    built_for = Path(sysconfig.get_config_var("LIBDIR") or "")
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    folders = [Path(sys.base_prefix, "lib"), built_for, built_for / multiarch]
    for path in (folder / file for folder in folders for file in (f"{name}.1.0", name)):
        if path.is_absolute() and path.is_file():
            return path
    raise nn.Error(
        f"a C program needs Python as a shared library, but {sys.executable} has no {name} in "
        f"{built_for}. Install it (on Debian, libpython{sysconfig.get_python_version()}), or use "
        "a Python that was built with --enable-shared."
    )
