from pathlib import Path

import pytest

import nntrainer_core as nn
from nntrainer_core.model import summary


def test_it_reports_the_plan_with_no_data_files(run):
    Path("train.dat").unlink()
    found, plan = run("plan", "model.ini", "--json").json, nn.Model.load("model.ini").plan()
    for key in ("arena_bytes", "lower_bound_bytes", "unshared_bytes"):
        assert found[key] == getattr(plan, key)
    assert sum(found["peak_bytes_by_kind"].values()) == plan.lower_bound_bytes


def test_the_tables_give_each_layer_and_kind(run):
    out = run("plan", "bare.ini", "--set", "head.unit=1024").out
    rows = [" ".join(line.split()) for line in out.splitlines()]
    # 4 x 1024 weights and 1024 biases of 4 bytes each, and twice as much for Adam.
    assert rows[3].startswith("head fully_connected 1:1:1024 5,120 20.0 KiB 40.0 KiB")
    assert "optimizer 40.0 KiB 40.0 KiB" in rows


def test_every_kind_of_tensor_has_a_column():
    """But for the copies that a budget makes, since the table by layer is of the plan without."""
    shown = [kind for kinds in summary._COLUMNS.values() for kind in kinds]
    assert sorted([*shown, nn.TensorKind.SWAPPED]) == sorted(nn.TensorKind)


def test_inference_has_no_memory_for_training(run):
    found = run("plan", "bare.ini", "--inference", "--json").json
    assert not found["training"]
    assert found["bytes_by_kind"]["weight"] > 0
    assert [found["bytes_by_kind"][k] for k in ("optimizer", "gradient", "derivative")] == [0] * 3


def test_flags_overrule_set_which_overrules_the_file(run):
    sets = ["plan", "bare.ini", "--json", "--set", "model.batch_size=2", "--set", "Head.Unit = 5"]
    found = run(*sets).json
    assert (found["batch_size"], found["parameters"]) == (2, 25)
    found = run(*sets, "--batch-size", 3, "--threads", 5).json
    assert (found["batch_size"], found["threads"]) == (3, 5)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "head.unit"], "needs section.key=value"),
        (["--set", "haed.unit=2"], "Did you mean 'head'?"),
        (["--set", "head.units=2"], "Did you mean 'unit'?"),
        (["--batch-size", "0"], "--batch-size: found '0'"),
        (["--threads", "100000"], "threads"),
    ],
)
def test_a_bad_option_is_refused(run, flags, cause):
    assert cause in run("plan", "bare.ini", *flags).error
