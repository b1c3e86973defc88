"""The benchmark's tables, with a stand-in for PyTorch."""

import argparse
import runpy
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.fixture(autouse=True)
def bench_modules(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")


def table(script, tmp_path, monkeypatch, capsys):
    peer = tmp_path / "python"
    peer.write_text(
        '#!/bin/sh\ncase "$*" in *nhwc*) ms=111;; *checkpoint*) ms=444;; *) ms=222;; esac\n'
        'echo "{\\"step_ms\\": $ms, \\"peak_mib\\": 333, \\"import_mib\\": 300}"\n'
    )
    peer.chmod(0o755)
    words = ["lenet", "--peer-python", str(peer), "--rounds", "1", "--seconds", "0"]
    monkeypatch.setattr(sys, "argv", [script, *words])
    runpy.run_path(str(ROOT / "bench" / script), run_name="__main__")
    lines = (line for line in capsys.readouterr().out.splitlines() if line.startswith("| lenet"))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def test_the_comparison_takes_medians_against_the_faster_layout():
    compare = runpy.run_path(str(ROOT / "bench/compare.py"))
    sizes = {"arena_bytes": 21 << 20, "lower_bound_bytes": 20 << 20}
    runs = {
        "nntrainer": [{"step_ms": ms, "peak_mib": 50, **sizes} for ms in (2, 90, 4)],
        "torch": [{"step_ms": ms, "peak_mib": 100} for ms in (1, 8, 9)],
        "torch-nhwc": [{"step_ms": ms, "peak_mib": 200} for ms in (7, 6, 5)],
    }
    args = argparse.Namespace(keras_python=None)
    row = compare["row"]("m", compare["Results"](runs), args)
    assert " ".join(row.values()) == "m 4 6 1.50 50 200 0.25 21.0 1.050"


def test_the_comparison_runs_each_contender(tmp_path, monkeypatch, capsys):
    (row,) = table("compare.py", tmp_path, monkeypatch, capsys)
    assert (row[2], row[5]) == ("111", "333")


def test_the_memory_table_gives_the_growth_after_the_import(tmp_path, monkeypatch, capsys):
    ours, plain, checkpointed = table("budgets.py", tmp_path, monkeypatch, capsys)
    assert 0 < float(ours[4]) < float(ours[3])
    assert plain[1:7] == ["PyTorch", "-", "333", "33", "111", "1.00"]
    assert checkpointed[5:7] == ["444", "4.00"]


def test_the_gain_of_threads_is_the_ratio_of_their_turns():
    command = [sys.executable, ROOT / "bench/scaling.py", "activity", "--rounds", "1"]
    table = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    name, one, several, gain = table.splitlines()[-1].split("|")[1:5]
    assert name.strip() == "activity"
    assert float(gain) == pytest.approx(float(one) / float(several), rel=2e-3, abs=0.01)
