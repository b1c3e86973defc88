"""Damaged files give only `nn.Error`. NNTRAINER_FUZZ_CASES sets the cases of each kind."""

import json
import os
import subprocess
import sys

import pytest

from tests.fuzzing.cases import CASES
from tests.support import ROOT

COUNT = int(os.environ.get("NNTRAINER_FUZZ_CASES", "30"))


@pytest.mark.parametrize("kind", CASES)
def test_a_damaged_file_is_refused_or_runs(kind, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "tests.fuzzing.cases", kind, "0", str(COUNT)],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    last = done.stdout.splitlines()[-1:]
    assert done.returncode == 0, f"case {last}: {done.stderr}"
    result = json.loads(last[0])
    assert result["faults"] == {}
    assert result["outcomes"].keys() >= {"refused", "stepped"}
