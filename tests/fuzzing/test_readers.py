"""Damaged files give only `nn.Error`. NNTRAINER_FUZZ_CASES sets the cases of each kind."""

import json
import os
import subprocess
import sys

from tests.fuzzing.cases import CASES
from tests.support import ROOT

COUNT = int(os.environ.get("NNTRAINER_FUZZ_CASES", "20"))


def test_a_damaged_file_is_refused_or_runs(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "tests.fuzzing.cases", "0", str(COUNT), *CASES],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    lines = done.stdout.splitlines()
    assert done.returncode == 0, f"case {lines[-1:]}: {done.stderr}"
    results = (json.loads(line) for line in lines if line.startswith("{"))
    for kind, result in zip(CASES, results, strict=True):
        assert result["faults"] == {}, kind
        assert result["outcomes"].keys() >= {"refused", "stepped"}, kind
