"""Compiles the C plugins. Everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

# The library uses nothing of Python's, and is never imported. Calling it an extension makes
# setuptools put it inside the package, in a wheel and in an editable install alike; the limited
# API's tag lets one wheel serve every version of Python.
library = Extension(
    "nntrainer_contrib_layers.libcontrib",
    sources=sorted(glob("c/*.c")),
    depends=sorted(glob("c/*.h")),
    libraries=["m"],
    extra_compile_args=["-std=c11", "-O2", "-g0", "-fvisibility=hidden"],
    py_limited_api=True,
)

setup(ext_modules=[library], options={"bdist_wheel": {"py_limited_api": "cp311"}})
