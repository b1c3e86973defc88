import os
from pathlib import Path

import numpy as np
import pytest

from nntrainer_core import kernels
from nntrainer_core.errors import Error
from nntrainer_core.kernels import _machine
from tests.kernels.harness import run_python


def test_the_best_isa_is_the_default_and_the_environment_can_force_another():
    assert run_python("print(kernels.isa())", NNTRAINER_ISA="") == kernels.available_isas()[0]
    assert run_python("print(kernels.isa())", NNTRAINER_ISA="Portable") == "portable"


def test_an_unknown_isa_is_an_error_on_first_use():
    code = """
try:
    kernels.fill(np.zeros(1, np.float32), 1)
except Exception as error:
    print(type(error).__name__, error)
"""
    message = run_python(code, NNTRAINER_ISA="mmx")
    assert message.startswith("Error NNTRAINER_ISA asks for the instruction set 'mmx'")
    assert "portable" in message


def test_use_isa_lasts_for_its_block():
    before = kernels.isa()
    with kernels.use_isa("plain"):
        assert kernels.isa() == "plain"
        with pytest.raises(Error, match="'mmx'"), kernels.use_isa("mmx"):
            pass
    assert kernels.isa() == before


def test_importing_is_light():
    loaded = run_python("import sys; print(*sys.modules)").split()
    assert "pycparser" not in loaded
    # Before version 2, NumPy itself imports its random module.
    assert "numpy.random" not in loaded or np.__version__.startswith("1.")


@pytest.mark.skipif("NNTRAINER_TEST_SANITIZED" not in os.environ, reason="only for make sanitize")
def test_make_sanitize_tests_the_sanitized_build():
    assert b"__asan_report" in Path(kernels._native.__file__).read_bytes()
    assert "wide" in kernels.available_isas()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity here")
def test_default_threads_follow_affinity():
    code = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(kernels.default_threads())
"""
    assert run_python(code) == "1"


def test_default_threads_follow_the_tightest_quota(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(500), raising=False)
    monkeypatch.setattr(_machine, "cgroup_limits", lambda *_: [7, 3])
    assert kernels.default_threads() == 3
    monkeypatch.setattr(_machine, "cgroup_limits", lambda *_: [])
    assert kernels.default_threads() == kernels.MAX_THREADS


@pytest.mark.parametrize(
    ("files", "limits"),
    [
        ({}, []),
        ({"self": "0::/", "cpu.max": "max 100000"}, []),
        ({"self": "0::/a/b", "a/b/cpu.max": "250000 100000", "a/cpu.max": "5000 100000"}, [3, 1]),
        ({"self": "0::/hidden", "cpu.max": "200000 100000"}, [2]),
        (
            {
                "self": "3:cpu,cpuacct:/",
                "cpu/cpu.cfs_quota_us": "40",
                "cpu/cpu.cfs_period_us": "10",
            },
            [4],
        ),
        ({"self": "3:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, []),
        ({"self": "3:cpuset:/", "cpu.max": "1 1"}, []),
    ],
)
def test_quotas_are_read_from_both_versions_of_cgroups(tmp_path, files, limits):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(_machine.cgroup_limits(tmp_path / "self", tmp_path)) == limits
