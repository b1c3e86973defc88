"""The Debian package, as `make deb` builds it.

With NNTRAINER_TEST_INSTALL_DEB=1, root installs it on this machine, and then purges it with the
packages that it brought along.
"""

import os
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from tests.packages.support import MODEL, SMOKE, Installation, make, run
from tests.support import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("dh"), reason="debhelper is not installed")

NAME = "nntrainer-core"
PREFIX = Path("/usr/lib", NAME)
PYTHON = PREFIX / "bin/python"
APT = ["apt-get", "--yes", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    (file,) = make("deb", tmp_path_factory.mktemp("deb")).glob("*.deb")
    return file


@pytest.fixture(scope="module")
def files(deb, tmp_path_factory):
    """Where the package puts each of its files and links."""
    root = tmp_path_factory.mktemp("unpacked")
    run("dpkg-deb", "--extract", deb, root)
    found = (file for file in root.rglob("*") if file.is_symlink() or file.is_file())
    return {"/" / file.relative_to(root) for file in found}


def field(deb, name):
    return run("dpkg-deb", "--field", deb, name).stdout.strip()


def bundled(files):
    infos = {file.parent.stem for file in files if file.parent.suffix == ".dist-info"}
    return {info.replace("_", "-") for info in infos} - {f"{NAME}-{PROJECT['version']}"}


def test_its_version_is_the_projects(deb):
    assert field(deb, "Version") == PROJECT["version"]


def test_each_dependency_is_debians_or_is_bundled_with_its_licence(deb, files):
    from_debian = set(re.findall(r"python3-([\w-]+)", field(deb, "Depends")))
    own = {each.rpartition("-")[0] for each in bundled(files)}
    assert not own & from_debian
    assert own | from_debian >= {re.match(r"[\w-]+", need)[0] for need in PROJECT["dependencies"]}
    licences = Path("/usr/share/doc", NAME, "bundled")
    folders = {file.relative_to(licences).parts[0] for file in files if licences in file.parents}
    assert {folder.replace("_", "-") for folder in folders} == bundled(files)


def test_only_the_command_the_c_api_and_the_element_lie_outside_its_own_folders(files):
    own = {PREFIX, Path("/usr/share/doc", NAME)}
    assert {file.name for file in files if not own & set(file.parents)} == {
        "nntrainer",
        "nntrainer.h",
        "nntrainer_plugin.h",
        "libcapi-nntrainer.so",
        "capi-ml-training.pc",
        "nntrainer_element.py",
        NAME,  # lintian's overrides
    }


@pytest.mark.skipif(not shutil.which("lintian"), reason="lintian is not installed")
def test_lintian_finds_no_error(deb):
    run("lintian", "--fail-on", "error", deb)


@pytest.fixture(scope="module")
def installed(deb, files, tmp_path_factory):
    if os.environ.get("NNTRAINER_TEST_INSTALL_DEB") != "1" or os.geteuid() != 0:
        pytest.skip("installing it takes root and NNTRAINER_TEST_INSTALL_DEB=1")
    assert not PREFIX.exists(), f"{NAME} is installed already, and this test would purge it"
    plan = run(*APT, "--simulate", "--no-remove", "install", deb).stdout
    new = re.findall(r"^Inst (\S+) \(", plan, re.MULTILINE)  # an upgrade has [its version] first
    try:
        run(*APT, "--no-remove", "install", deb)
        yield Installation(Path("/usr/bin"), tmp_path_factory.mktemp("work"))
    finally:
        run(*APT, "purge", *new)
    left = [*files, PREFIX, Path("/usr/include/nntrainer")]
    left += Path("/usr/lib").glob("*/gstreamer-1.0/python/__pycache__/nntrainer*")
    assert [file for file in left if os.path.lexists(file)] == []


def pkg_config():
    return run("pkg-config", "--cflags", "--libs", "capi-ml-training").stdout.split()


def test_the_command_trains(installed):
    assert installed.trains("model", MODEL)
    assert not any(each["error"] for each in installed.nntrainer("plugins")["plugins"])


def test_its_python_trains_and_debians_sees_nothing_of_it(installed):
    assert PREFIX in Path(installed.run(PYTHON, SMOKE).stdout.splitlines()[-1]).parents
    assert "No module" in installed.run("python3", "-c", "import nntrainer_core", status=1).stderr


def test_a_c_program_built_with_pkg_config_trains(installed):
    assert installed.trains_from_c(pkg_config())


def test_gstreamer_finds_the_element_with_no_variables(installed):
    variables = {"PATH": os.defpath, "HOME": str(installed.work)}
    loaders = Path("/usr/lib").glob("*/gstreamer-1.0/libgstpython.so")
    if not (shutil.which("gst-launch-1.0") and any(loaders)):
        pytest.skip("GStreamer's Python loader is not installed")
    assert installed.trains("shown", MODEL)
    (installed.work / "frame").write_bytes(bytes(36))
    pipeline = (
        "filesrc location=frame ! other/tensors,format=static,num_tensors=1,dimensions=6:6:1:1,"
        "types=uint8,framerate=0/1 ! nntrainer model=shown.safetensors ! text/x-raw ! fdsink"
    )
    shown = installed.run("gst-launch-1.0", "-q", *pipeline.split(), env=variables).stdout
    assert re.fullmatch(r"class \d, score 0\.\d+\n", shown)


def test_pip_adds_a_plugin_for_the_command_and_for_c(installed):
    installed.nntrainer("new", "optimizer", "my_rule")
    installed.run(PYTHON, "-m", "pip", "install", "./my_rule")
    assert installed.trains_from_c(pkg_config(), MODEL.replace("adam", "my_rule"))


def test_pip_adds_an_extra_and_leaves_the_packages_files_alone(installed):
    installed.run(PYTHON, "-m", "pip", "install", f"{NAME}[images]")
    installed.run(PYTHON, "-c", "import nntrainer_plugins.producers.image_file")
    installed.run(PYTHON, "-m", "pip", "uninstall", "--yes", NAME, status=1)
    changed = run("dpkg", "--verify", NAME).stdout.splitlines()
    assert [line for line in changed if "/usr/share/" not in line] == []  # slim images drop docs
