"""The environment of a pipeline. GStreamer's loader embeds the system's Python, not this one."""

import os
import shutil
import site
import sys
import sysconfig
from importlib.resources import files
from pathlib import Path

import nntrainer_core as nn


def pipeline_variables() -> dict[str, str]:
    python = _system_python()
    plugins = str(files("nntrainer_plugins") / "gstreamer")
    known = {site.getusersitepackages(), *site.getsitepackages()}
    # An install with pip's --target, or from a system package, is in no site folder.
    own = Path(__file__).resolve().parents[1]
    sites = [each for each in sys.path if each in known or Path(each).resolve() == own]
    for folder in (plugins, *sites):
        if ":" in folder:
            raise nn.Error(f"GStreamer cannot be told to load from {folder}, which has a colon")
    path, registry = _in_use("GST_PLUGIN_PATH"), _in_use("GST_REGISTRY")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    usual = os.environ.get(registry) or f"{cache}/gstreamer-1.0/registry.{os.uname().machine}.bin"
    return {
        path: ":".join(filter(None, [plugins, os.environ.get(path)])),
        "NNTRAINER_SITE": ":".join(sites),
        # An embedded Python takes itself for the first python3 on PATH, which in an activated
        # environment has no bindings for GStreamer.
        "PYTHONHOME": str(python.parents[1]),
        "PYTHONEXECUTABLE": str(python),
        # If that has ever happened, the usual list of plugins has the loader down as broken.
        registry: f"{usual}.nntrainer",
    }


def _in_use(name: str) -> str:
    """Where a variable is set with a version in its name, GStreamer does not read the plain one."""
    return f"{name}_1_0" if f"{name}_1_0" in os.environ else name


def _system_python() -> Path:
    if not (found := shutil.which("python3", path=os.defpath)):
        raise nn.Error(
            "the system has no Python for GStreamer to embed. On Debian, install python3-gst-1.0 "
            "and gstreamer1.0-python3-plugin-loader."
        )
    python, version = Path(found).resolve(), sysconfig.get_python_version()
    if python.name != f"python{version}":
        raise nn.Error(
            f"GStreamer embeds {python}, which cannot load packages that were installed for "
            f"Python {version}. Install nntrainer-core in an environment from '{python} -m venv'."
        )
    return python
