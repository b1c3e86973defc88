"""Compiles the kernel library and its cffi binding. Everything else is in pyproject.toml."""

import os
import shlex
from pathlib import Path

from cffi import FFI
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

MODULE = "nntrainer_core.kernels._native"
SOURCES = Path("nntrainer_core/kernels/c")

# Contraction is off so that only the multiply-adds which the source names are fused: uniform
# random numbers must have the same bits on every instruction set.
FLAGS = ["-std=c11", "-O2", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden"]
# CFLAGS goes before those flags on the command line, so it cannot override them. This can.
FLAGS += shlex.split(os.environ.get("NNTRAINER_CFLAGS", ""))


class BuildWithBinding(build_ext):
    """Generates the binding from the library's own header, so that the two cannot disagree."""

    def build_extension(self, ext: Extension) -> None:
        lines = (SOURCES / "kernels.h").read_text().splitlines()
        ffi = FFI()
        ffi.cdef("\n".join(line for line in lines if not line.startswith("#")))
        ffi.set_source(MODULE, '#include "kernels.h"')
        binding = Path(self.build_temp, "binding.c")
        binding.parent.mkdir(parents=True, exist_ok=True)
        ffi.emit_c_code(str(binding))
        sources = ext.sources
        ext.sources = [*sources, str(binding)]
        try:
            super().build_extension(ext)
        finally:
            ext.sources = sources


setup(
    ext_modules=[
        Extension(
            MODULE,
            sources=sorted(path.as_posix() for path in SOURCES.rglob("*.c")),
            depends=sorted(path.as_posix() for path in SOURCES.rglob("*.h")),
            include_dirs=[str(SOURCES)],
            libraries=["m"],
            extra_compile_args=[*FLAGS, "-pthread"],
            extra_link_args=["-pthread"],
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildWithBinding},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
