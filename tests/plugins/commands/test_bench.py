import itertools
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from nntrainer_core import kernels
from nntrainer_plugins.commands import bench
from tests.plugins.commands.running import COMMAND
from tests.support import ROOT

MODELS = ROOT / "bench" / "models"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="resident memory is read in /proc")


def use_clock(monkeypatch, step_seconds):
    readings = itertools.chain.from_iterable((0.0, seconds) for seconds in step_seconds)
    monkeypatch.setattr(bench, "time", SimpleNamespace(perf_counter=lambda: next(readings)))


def test_the_step_time_is_the_median(run, monkeypatch):
    use_clock(monkeypatch, [0.9, 0.001, 0.004, 0.002])
    found = run("bench", "bare.ini", "--steps", 4, "--json").json
    assert (found["step_ms"], found["steps"], found["isa"]) == (3.0, 4, kernels.isa())


@pytest.mark.parametrize(("step_seconds", "steps"), [(10, 5), (0.125, 16), (0.001, 200)])
def test_seconds_set_the_steps_within_bounds(run, monkeypatch, step_seconds, steps):
    use_clock(monkeypatch, itertools.repeat(step_seconds))
    assert run("bench", "bare.ini", "--seconds", 2, "--json").json["steps"] == steps


@pytest.mark.parametrize("loss", ["cross", "mse"])
def test_the_steps_really_train(run, loss):
    words = ["bench", "bare.ini", "--set", f"model.loss={loss}", "--json", "--steps"]
    assert run(*words, 100).json["loss"] < 0.9 * run(*words, 1).json["loss"]


def test_a_model_that_cannot_train_is_refused(run):
    assert "no loss" in run("bench", "bare.ini", "--set", "model.loss=none").error


@linux_only
@pytest.mark.parametrize(("model", "steps"), [("lenet", 600), ("mlp", 8)])
def test_the_process_stays_flat_within_50_mib_of_the_arena(model, steps):
    words = ["bench", MODELS / f"{model}.ini", "--threads", "2", "--steps", str(steps), "--json"]
    out = subprocess.run([*COMMAND, *words], capture_output=True, check=True).stdout
    found = json.loads(out.splitlines()[-1])
    arena_mib = found["arena_bytes"] / 2**20
    assert 0.9 * arena_mib < found["peak_mib"] <= arena_mib + 50
    assert found["end_mib"] - found["warm_mib"] < 0.5


@linux_only
def test_train_stays_within_50_mib_of_the_arena_too(tmp_path):
    script = (
        "import sys; from nntrainer_core.cli import main; main(sys.argv[1:]); "
        "from nntrainer_plugins.commands.bench import _peak_mib; print(_peak_mib())"
    )
    words = ["train", MODELS / "mlp.ini", "-o", tmp_path / "mlp.safetensors", "--json"]
    words += ["--set", "train_set.type=random", "--set", "train_set.num_samples=130"]
    out = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, check=True)
    found, peak_mib = map(json.loads, out.stdout.splitlines()[-2:])
    (tmp_path / "mlp.safetensors").unlink()
    assert peak_mib <= found["arena_bytes"] / 2**20 + 50


@pytest.mark.parametrize("model", sorted(MODELS.glob("*.ini")), ids=lambda path: path.stem)
def test_each_benchmark_model_plans_within_5_percent_of_its_lower_bound(run, model):
    found = run("plan", model, "--threads", 2, "--json").json
    assert found["arena_bytes"] <= 1.05 * found["lower_bound_bytes"]
