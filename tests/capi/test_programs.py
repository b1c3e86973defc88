"""C programs, compiled with the flags of `nntrainer config` and run with no environment."""

import re
import shlex
import shutil
import struct
import subprocess
import sys
import sysconfig

import _cffi_backend
import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_capi import config
from nntrainer_core.cli import main
from tests.capi.binding import compiled, run
from tests.support import ROOT, same_weights

EXAMPLES = ROOT / "examples/c"
SHORT = "epochs=2 | threads=1"


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """Random images, where the example's INI file looks for MNIST."""
    top, rng, found = tmp_path_factory.mktemp("digits"), np.random.default_rng(0), {}
    shutil.copytree(ROOT / "examples/mnist", top / "examples/mnist")
    (top / "build/mnist").mkdir(parents=True)
    for part, count in ("train", 70), ("held-out", 10):
        for kind, top_value, shape in ("images", 256, (count, 28, 28)), ("labels", 10, (count,)):
            found[part, kind] = values = rng.integers(top_value, size=shape, dtype=np.uint8)
            header = struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape)
            (top / f"build/mnist/{part}-{kind}.idx").write_bytes(header + values.tobytes())
    return top, found


def holds_weights_of(path, model):
    (twin := model.clone()).load_weights(path)
    return same_weights(twin, model)


def test_the_ini_example_gets_pythons_weights(digits, tmp_path):
    ini = digits[0] / "examples/mnist/lenet.ini"
    done = run(compiled(EXAMPLES / "from_ini.c", tmp_path), ini, tmp_path / "c.bin", SHORT)
    model = nn.Model.load(ini, epochs=2, threads=1)
    history = model.fit()
    assert holds_weights_of(tmp_path / "c.bin", model)
    assert f"Epoch 2/2: loss {history[-1].loss:.4g}; validation" in done.stdout
    assert done.stderr == ""


def test_the_generator_example_gets_pythons_weights_and_prediction(digits, tmp_path):
    top, found = digits
    program = compiled(EXAMPLES / "from_calls.c", tmp_path, "-std=c99")
    done = run(program, top / "build/mnist", tmp_path / "c.bin", SHORT)
    model = nn.Model.load(ROOT / "bench/models/lenet.ini", threads=1)
    x, held_out = (found[part, "images"] / np.float32(255) for part in ("train", "held-out"))
    model.fit(x, found["train", "labels"], epochs=2, shuffle=False)
    assert holds_weights_of(tmp_path / "c.bin", model)
    (scores,) = model.predict(held_out[:1])
    assert f"is a {scores.argmax()} ({scores.max():.1%})" in done.stdout


@pytest.mark.parametrize(("compiler", "words"), [("cc", []), ("c++", ["with its own SIGINT"])])
def test_threads_work_and_the_host_keeps_its_signals_and_locale(tmp_path, compiler, words):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    program = compiled(ROOT / "tests/capi/host.c", tmp_path, "-pthread", compiler=compiler)
    environment = {} if words else {"LC_ALL": "C.UTF-8"}  # which Python would take up
    done = subprocess.run(
        [program, *words], env=environment, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert re.fullmatch(r"before\nEpoch 1/1: loss \S+\nafter\n", done.stdout)


def test_a_python_that_is_gone_or_lacks_the_product_is_an_error_code(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(python := tmp_path / "my é/bin/python"))
    monkeypatch.setattr("tests.capi.binding.flags", lambda: flags)
    flags = [*config.compiler_flags(), *config.linker_flags()]
    program = compiled(EXAMPLES / "from_ini.c", tmp_path)
    assert f"found no Python at {python}" in run(program, "a", "b", status=1).stderr
    monkeypatch.undo()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", python.parents[1]], check=True)
    (site,) = python.parents[1].glob("lib/*/site-packages")
    shutil.copy(_cffi_backend.__file__, site)
    cause = "ModuleNotFoundError: No module named 'nntrainer_capi'"
    assert f"does not start in {python}: {cause}" in run(program, "a", "b", status=1).stderr


def test_the_library_leaves_libpython_to_the_program_and_exports_only_the_api():
    dynamic = subprocess.check_output(["readelf", "-dW", "--dyn-syms", config.LIBRARY], text=True)
    assert "libpython" not in dynamic
    defined = re.findall(r"GLOBAL +DEFAULT +\d+ (\w+)", dynamic)
    assert {name for name in defined if not name.startswith("ml_")} == {"PyInit__native"}


def test_config_escapes_what_a_shell_would_split(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "it's a, $b é").mkdir()
    monkeypatch.setattr(config, "PACKAGE", folder)
    monkeypatch.setattr(config, "LIBRARY", folder / config.LIBRARY.name)
    config.LIBRARY.touch()
    assert main(["config", "--cflags", "--libs"]) == 0
    words = shlex.split(capsys.readouterr().out)
    assert {f"-I{folder}/include", str(folder), str(config.LIBRARY)} < set(words)


def test_config_says_when_python_has_no_shared_library(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    monkeypatch.setitem(sysconfig.get_config_vars(), "LIBDIR", str(tmp_path))
    assert main(["config", "--cflags"]) == 0
    assert main(["config", "--libs"]) == 2
    assert re.search("has no libpython3.*--enable-shared", capsys.readouterr().err)
