"""What `nntrainer new` writes. `make test-packages` installs the projects and runs their tests."""

import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import nntrainer_core as nn
from nntrainer_sdk import check, get_include
from nntrainer_sdk.scaffold.names import MAX_LENGTH
from tests.plugins.commands.running import runner
from tests.support import SCAFFOLDS

IN_PYTHON = [words for words in SCAFFOLDS if "--c" not in words]
STABLE = nn.__all__[: nn.__all__.index("Command")]

# A README's sections are added to this. A repeated section joins the first.
MODEL = """
[Model]
loss = mse
batch_size = 8
[Optimizer]
type = sgd
[train_set]
type = random
[fc]
type = fully_connected
input_shape = 6
unit = 3
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return runner(capsys)


def provided(folder):
    """The name and the class that a project's one entry point gives."""
    project = tomllib.loads(Path(folder, "pyproject.toml").read_text())["project"]
    ((group, entries),) = project["entry-points"].items()
    ((name, target),) = entries.items()
    package, _, attribute = target.partition(":")
    cls = runpy.run_path(f"{folder}/src/{package}/__init__.py")[attribute]
    assert cls.plugin_group == group
    return name, cls


@pytest.mark.parametrize("words", IN_PYTHON, ids=" ".join)
def test_the_example_conforms_and_trains_as_its_readme_shows(run, words):
    assert run("new", *words, "mine").status == 0
    name, cls = provided("mine")
    assert cls.examples
    assert check(cls).failures == []

    app = nn.AppContext()
    app.register(cls, name)
    if cls.plugin_kind == "callback":
        assert "--callback mine goal=" in Path("mine/README.md").read_text()
        return
    usage = re.search(r"```ini\n(.*?)```", Path("mine/README.md").read_text(), re.DOTALL)[1]
    if cls.plugin_kind == "backbone":
        cls.examples[0].setup(Path())["source"].rename("net.mine")
        usage = usage.replace("net.mine", "net.mine\ntrainable = true")
    assert re.search(r"= (net\.)?mine\n", usage)
    Path("model.ini").write_text(MODEL + usage)
    history = nn.Model.load("model.ini", app_context=app).fit(epochs=3)
    assert history[-1].loss < history[0].loss


def test_projects_are_ruff_clean_and_use_only_stable_names(run, tmp_path):
    for i, words in enumerate(SCAFFOLDS):
        for name in ("abcdefghijk"[i], f"w{i}".ljust(MAX_LENGTH, "w")):
            assert run("new", *words, name).status == 0
    ours = ["--select", "B,C4,E,F,I,PIE,PT,RET,RUF,SIM,UP,W"]
    for arguments in (["check"], ["check", *ours], ["format", "--diff"]):
        command = [sys.executable, "-m", "ruff", *arguments, "--no-cache", "."]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    code = "".join(path.read_text() for path in tmp_path.rglob("*.py"))
    assert set(re.findall(r"\bnn\.(\w+)", code)) - set(STABLE) == set()


def test_the_c_example_builds_on_its_own_header_with_no_warning_and_conforms(run):
    package = run("new", "layer", "my-gain", "--c", "--json").json["package"]
    header = "nntrainer_plugin.h"
    assert Path("my-gain/c", header).read_bytes() == Path(get_include(), header).read_bytes()
    flags = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-shared", "-fPIC"]
    library = f"my-gain/src/{package}/libplugin.so"
    subprocess.run(["cc", *flags, "my-gain/c/layer.c", "-o", library], check=True)
    assert check(provided("my-gain")[1]).failures == []


def test_it_tells_what_it_wrote_and_what_comes_next(run, tmp_path):
    outcome = run("new", "loss", "mine", "--json")
    folder = Path(outcome.json["path"])
    written = [str(path.relative_to(folder)) for path in tmp_path.rglob("*") if path.is_file()]
    assert sorted(outcome.json["files"]) == sorted(written)
    assert {".gitignore", "README.md", "tests/test_mine.py"} < set(written)
    for step in ("cd mine", "pip install", "pytest", "nntrainer check mine\n"):
        assert step in outcome.out


@pytest.mark.parametrize(
    ("text", "type_name", "class_name"),
    [
        ("soft_plus", "soft_plus", "SoftPlus"),
        ("Soft-Plus2", "soft-plus2", "SoftPlus2"),
        ("numpy", "numpy", "Numpy"),
        ("core", "core", "Core"),
        ("class", "class", "Class"),
        ("none", "none", "NonePlanner"),
        ("sequence", "sequence", "SequencePlanner"),
    ],
)
def test_an_awkward_name_is_made_safe(run, text, type_name, class_name):
    package = run("new", "planner", text, "--json").json["package"]
    assert package.isidentifier()
    assert package not in {*sys.modules, *sys.stdlib_module_names}
    name, cls = provided(text)
    assert (name, cls.__name__) == (type_name, class_name)


def test_a_name_that_another_kind_has_is_checked_with_its_kind(run):
    assert "nntrainer check random --kind layer" in run("new", "layer", "random").out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        *(
            (["layer", name], "cannot name a layer")
            for name in ("", "3d", "a b", "../a", "é", "a_")
        ),
        (["layer", "a" * (MAX_LENGTH + 1)], f"up to {MAX_LENGTH}"),
        (["layer", "Dropout"], "nntrainer-core already has the layer 'dropout'"),
        (["layer", "mse"], "already has the loss 'mse'"),
        (["producer", "random"], "already has the producer 'random'"),
        (["loss", "cross"], "a meaning of its own"),
        (["loss", "mine", "--c"], "--c is for layers"),
        (["planner", "mine", "--composite"], "--composite is for layers"),
        (["layer", "mine", "--c", "--composite"], "not allowed with"),
        (["metric", "mine"], "invalid choice"),
    ],
)
def test_bad_input_is_one_error_and_writes_nothing(run, tmp_path, words, cause):
    assert cause in run("new", *words).error
    assert list(tmp_path.iterdir()) == []


def test_an_installed_package_is_not_hidden(run, tmp_path, monkeypatch):
    (tmp_path / "nntrainer_layer_a_b.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert "nntrainer_layer_a_b is already installed" in run("new", "layer", "a-b").error


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch, lambda path: path.symlink_to("nowhere")])
def test_nothing_is_overwritten(run, tmp_path, make):
    make(tmp_path / "mine")
    assert "./mine already exists" in run("new", "layer", "mine").error
    assert list(tmp_path.rglob("*")) == [tmp_path / "mine"]


@pytest.mark.parametrize(
    ("failure", "status"), [(OSError(28, "No space left"), 2), (KeyboardInterrupt(), 130)]
)
def test_a_failed_write_leaves_no_half_project(run, tmp_path, monkeypatch, failure, status):
    write_text = Path.write_text

    def failing(path, *arguments):
        if path.suffix == ".py":
            raise failure
        write_text(path, *arguments)

    monkeypatch.setattr(Path, "write_text", failing)
    assert run("new", "layer", "mine").status == status
    assert list(tmp_path.iterdir()) == []
