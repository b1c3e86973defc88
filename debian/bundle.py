"""Installs the wheel in a folder, with the dependencies that Debian lacks or has too old.

    bundle.py WHEEL SITE_PACKAGES LICENCES

It copies their licences to LICENCES, and prints the package's relations as dpkg's substvars.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

LICENCE = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)


def debian_relation(need: Requirement) -> str | None:
    """A dependency on the package that apt would install, if its version suffices."""
    package = f"python3-{canonicalize_name(need.name)}"
    command = ["apt-cache", "show", "--no-all-versions", package]
    record = subprocess.run(command, capture_output=True, text=True).stdout
    found = re.search(r"^Version: (\d+:)?(\d+(?:\.\d+)*)", record, re.MULTILINE)
    if found and found[2] in need.specifier:
        return f"{package} (>= {found[1] or ''}{found[2]})"
    return None


def install(what: str, name: str, site: Path) -> Distribution:
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", site, what], stdout=sys.stderr, check=True)
    shutil.rmtree(site / "bin", ignore_errors=True)
    (installed,) = distributions(name=name, path=[str(site)])
    return installed


def requirements(distribution: Distribution) -> list[Requirement]:
    needs = map(Requirement, distribution.requires or [])
    return [need for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]


def copy_licences(distribution: Distribution, licences: Path) -> None:
    files = [file for file in distribution.files or [] if file.parts[0].endswith(".dist-info")]
    files = [file for file in files if LICENCE.search(str(Path(*file.parts[1:])))]
    if not files:
        sys.exit(f"{distribution.name} comes with no licence, so it cannot be bundled")
    for file in files:
        copy = Path(licences, f"{distribution.name}-{distribution.version}", *file.parts[1:])
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file.locate(), copy)


def main(wheel: Path, site: Path, licences: Path) -> None:
    python = f"python{sysconfig.get_python_version()}"
    depends, bundled = {"python3", python, f"lib{python}"}, {}
    pending = requirements(install(str(wheel), "nntrainer-core", site))
    while pending:
        need = pending.pop(0)
        name = canonicalize_name(need.name)
        if name in bundled:
            if bundled[name].version not in need.specifier:
                sys.exit(f"{need} is needed, but {bundled[name].version} has been bundled")
        elif relation := debian_relation(need):
            depends.add(relation)
        else:
            bundled[name] = install(f"{name}{need.specifier}", name, site)
            copy_licences(bundled[name], licences)
            pending += requirements(bundled[name])

    for info in site.glob("*.dist-info"):
        # With no RECORD, pip refuses to remove or replace these files, which are dpkg's.
        for file in ("RECORD", "REQUESTED", "direct_url.json"):
            (info / file).unlink(missing_ok=True)
        (info / "INSTALLER").write_text("dpkg\n")
    print(f"python:Depends={', '.join(sorted(depends))}")
    print(f"python:Recommends=lib{python}-dev")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
