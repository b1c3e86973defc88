"""The product as pip delivers it, in one clean environment and away from the checkout.

pip clones the repository, so these tests see committed work only. They need a package index.
"""

import shutil
from pathlib import Path

import pytest

from tests.packages.support import MODEL, Environment
from tests.support import ROOT, SCAFFOLDS

IN_GIT = (ROOT / ".git").exists() and shutil.which("git") is not None
CONTRIB = "nntrainer-contrib-layers"

CONTRIB_MODEL = """
[Model]
loss = mae_loss
batch_size = 8
epochs = 5
[Optimizer]
type = lion
learning_rate = 0.003
[train_set]
type = random
num_samples = 32
[block]
type = residual_block
input_shape = 2:4:4
filters = 2
flatten = true
[squared]
type = custom_pow
exponent = 2
[head]
type = fully_connected
unit = 3
"""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """What pip is given for the core and for contrib. It builds neither in the checkout."""
    if IN_GIT:
        url = f"git+{ROOT.as_uri()}"
        return url, f"{url}#subdirectory=contrib_layers"
    copy = tmp_path_factory.mktemp("copy") / "source"
    products = shutil.ignore_patterns(".*", "build", "*.egg-info", "*.so", "__pycache__")
    shutil.copytree(ROOT, copy, ignore=products)
    return copy, copy / "contrib_layers"


@pytest.fixture(scope="module")
def clean(tmp_path_factory, sources):
    environment = Environment(tmp_path_factory.mktemp("clean"))
    environment.install(sources[0], "pytest")
    return environment


@pytest.mark.skipif(not IN_GIT, reason="this is not a git checkout, so it has no git URL")
def test_the_git_url_installs_a_product_that_trains(clean):
    packages = "nntrainer_core, nntrainer_plugins, nntrainer_sdk, numpy"
    code = f"import {packages}\nfor each in {packages}: print(each.__file__)"
    files = clean.run("python", "-c", code).stdout.splitlines()
    assert [Path(file).is_relative_to(clean.venv) for file in files] == [True] * 4
    assert clean.trains("model", MODEL)
    assert clean.nntrainer("eval", "model.safetensors", "--on", "train")["samples"] == 32
    assert [each["error"] for each in clean.nntrainer("plugins")["plugins"] if each["error"]] == []


def test_a_c_program_finds_the_environment_that_it_was_compiled_in(clean):
    flags = clean.nntrainer("config")
    assert len(flags["cflags"]) == 1  # the library's own place is enough
    assert clean.trains_from_c([*flags["cflags"], *flags["libs"]])


def test_contrib_works_from_a_wheel_and_is_asked_for_once_it_is_gone(clean, sources):
    clean.run("pip", "wheel", "--no-deps", "--wheel-dir", "wheels", sources[1])
    clean.install(*(clean.work / "wheels").glob("*.whl"))
    assert clean.trains("contrib", CONTRIB_MODEL)
    assert clean.nntrainer("check", "rnnt_loss")["ok"]  # the wheel holds its C library

    clean.run("pip", "uninstall", "--yes", CONTRIB)
    (clean.work / "loss.ini").write_text(MODEL.replace("loss = cross", "loss = mae_loss"))
    for file in ("contrib.ini", "contrib.safetensors", "loss.ini"):
        (message,) = clean.run("nntrainer", "plan", file, status=2).stderr.splitlines()
        assert file in message
        assert f"'pip install {CONTRIB}'" in message


def project_name(words):
    return f"my_{words[-1].lstrip('-')}"


@pytest.fixture(scope="module")
def with_projects(clean):
    for words in SCAFFOLDS:
        clean.nntrainer("new", *words, project_name(words))
    clean.install(*(f"./{project_name(words)}" for words in SCAFFOLDS))
    return clean


@pytest.mark.parametrize("words", SCAFFOLDS, ids=" ".join)
def test_a_new_project_installs_and_passes_with_no_edit(with_projects, words):
    with_projects.run("pytest", "-W", "error", inside=project_name(words))
    assert with_projects.nntrainer("check", project_name(words))["ok"]
