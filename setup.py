"""Compiles the kernels and the C API's library. Everything else is in pyproject.toml."""

import os
import runpy
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cffi import FFI
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

MODULE = "nntrainer_core.kernels._native"
SOURCES = Path("nntrainer_core/kernels/c")
C_API = "nntrainer_capi.libcapi-nntrainer"
C_API_FILE = "libcapi-nntrainer.so"

# Contraction is off so that only the multiply-adds which the source names are fused: uniform
# random numbers must have the same bits on every instruction set.
FLAGS = ["-std=c11", "-O2", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden"]
# CFLAGS goes before those flags on the command line, so it cannot override them. This can.
FLAGS += shlex.split(os.environ.get("NNTRAINER_CFLAGS", ""))


class BuildWithBinding(build_ext):
    """Generates the binding from the library's own header, so that the two cannot disagree."""

    def get_ext_filename(self, fullname: str) -> str:
        """Programs link the C API's library by a name that has no Python version in it."""
        filename = super().get_ext_filename(fullname)
        is_c_api = fullname in (C_API, C_API.rpartition(".")[2])
        return str(Path(filename).with_name(C_API_FILE)) if is_c_api else filename

    def build_extensions(self) -> None:
        # Nothing of Python's is linked, so its run-time path would only name the builder's disk.
        linker = self.compiler.linker_so
        linker[:] = [word for word in linker if not word.startswith("-Wl,-rpath,")]
        compile_in_turn = self.compiler.compile

        def compile_side_by_side(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda one: compile_in_turn([one], **options)[0], sources))

        self.compiler.compile = compile_side_by_side
        super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        if ext.name == C_API:
            runpy.run_path("capi/generate.py")["generate"](Path(self.build_temp))
            ext.include_dirs.append(self.build_temp)
            super().build_extension(ext)
            return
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
        ),
        # It leaves libpython to the program, so that one wheel serves every Python.
        Extension(
            C_API,
            sources=["capi/c/library.c", "capi/c/support.c"],
            depends=[
                "capi/c/support.h",
                "capi/generate.py",
                "capi/nntrainer_capi/include/nntrainer.h",
            ],
            include_dirs=["capi/c", "capi/nntrainer_capi/include"],
            libraries=["dl"],
            extra_compile_args=["-std=c11", "-Os", "-g0", "-fvisibility=hidden", "-pthread"],
            # Python keeps pointers into the library, so dlclose must not unload it.
            extra_link_args=["-pthread", f"-Wl,-soname,{C_API_FILE}", "-Wl,-z,nodelete"],
            py_limited_api=True,
        ),
    ],
    cmdclass={"build_ext": BuildWithBinding},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
