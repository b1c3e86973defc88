"""The sdist and the wheel, as `make wheel` builds them."""

import platform
import re
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.packages.support import MODEL, TOOLS, Environment, make, run
from tests.support import ROOT

PACKAGES = [
    ROOT / "nntrainer_core",
    ROOT / "plugins/nntrainer_plugins",
    ROOT / "plugins/nntrainer_flower",
    ROOT / "sdk/nntrainer_sdk",
    ROOT / "capi/nntrainer_capi",
]
LIBRARIES = ["nntrainer_core/kernels/_native.abi3.so", "nntrainer_capi/libcapi-nntrainer.so"]


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    return make("wheel", tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def wheel(dist):
    (file,) = dist.glob("*.whl")
    return file


@pytest.fixture(scope="module")
def sdist(dist):
    (file,) = dist.glob("*.tar.gz")
    return file


def test_the_wheel_is_under_3_mib(wheel):
    assert wheel.stat().st_size < 3 * 2**20


def test_the_wheel_keeps_the_promises_of_its_tags(wheel):
    report = " ".join(run(TOOLS / "auditwheel", "show", wheel).stdout.split())
    tag = re.search(r'consistent with the following platform tag: "(manylinux_\w+)"', report)[1]
    assert "-cp311-abi3-" in wheel.name
    assert tag in wheel.name
    run(TOOLS / "abi3audit", "--strict", wheel)


def test_the_wheel_holds_the_packages_and_nothing_else(wheel):
    wanted = {
        str(file.relative_to(package.parent))
        for package in PACKAGES
        for file in package.rglob("*")
        if file.is_file()
        and file.suffix not in (".pyc", ".so")
        and not file.is_relative_to(ROOT / "nntrainer_core/kernels/c")
    }
    with zipfile.ZipFile(wheel) as archive:
        files = {each.filename for each in archive.infolist() if not each.is_dir()}
    assert {file for file in files if ".dist-info/" not in file} == {*wanted, *LIBRARIES}
    assert files >= {f"{package.name}/py.typed" for package in PACKAGES}
    assert {Path(file).name for file in files} >= {"nntrainer.h", "nntrainer_plugin.h", "LICENSE"}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_library_needs_only_glibc_and_names_no_folder(wheel, library, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        section = run("readelf", "--dynamic", archive.extract(library, tmp_path)).stdout
    needed = set(re.findall(r"\(NEEDED\).*\[(?!ld-linux)(\w+)", section))
    assert {"libc"} <= needed <= {"libc", "libm", "libdl", "libpthread"}
    assert not re.search(r"\(R(UN)?PATH\)", section)


def test_the_wheel_installs_with_no_compiler_and_trains(wheel, tmp_path):
    clean = Environment(tmp_path)
    clean.install("--only-binary", ":all:", wheel)
    assert clean.passes_the_smoke_test()
    assert clean.trains("model", MODEL)
    flags = clean.nntrainer("config")
    assert clean.trains_from_c([*flags["cflags"], *flags["libs"]])


def test_the_wheel_trains_with_the_oldest_dependencies_that_it_allows(wheel, tmp_path):
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [need.replace(">=", "==") for need in needs]
    if platform.python_version_tuple()[1] not in ("11", "12"):
        pytest.skip("the oldest NumPy has no wheel for this Python")
    clean = Environment(tmp_path)
    clean.install(wheel, *oldest)
    assert clean.passes_the_smoke_test()
    flags = clean.nntrainer("config")
    assert clean.trains_from_c([*flags["cflags"], *flags["libs"]])


def test_the_sdist_holds_no_product_of_a_build(sdist):
    with tarfile.open(sdist) as archive:
        files = [Path(each.name) for each in archive if each.isfile()]
    assert not {file.suffix for file in files} & {".so", ".o", ".pyc", ".whl", ".deb"}
    folders = {file.parts[1] for file in files if len(file.parts) > 2}
    sources = {package.relative_to(ROOT).parts[0] for package in PACKAGES}
    assert folders == {*sources, "debian", "docs", "nntrainer_core.egg-info"}


def test_the_sdist_installs_and_trains(sdist, tmp_path):
    clean = Environment(tmp_path)
    clean.install("--no-cache-dir", sdist)
    assert clean.passes_the_smoke_test()
    assert clean.trains("model", MODEL)


def test_cibuildwheel_reads_its_settings_and_picks_both_processors():
    command = [TOOLS / "cibuildwheel", "--print-build-identifiers", "--platform", "linux"]
    builds = run(*command, cwd=ROOT).stdout.split()
    assert {build.partition("-")[2] for build in builds} == {
        "manylinux_x86_64",
        "manylinux_aarch64",
    }
    assert builds[0].startswith("cp311-")  # the oldest Python builds the wheel
