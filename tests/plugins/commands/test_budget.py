"""A budget on the command line and in INI files, and what `plan` says of it."""

import re
from pathlib import Path

import pytest

import nntrainer_core as nn

DEEP = """
[Model]
batch_size = 256
loss = mse
micro_batch = false
{keys}
[Optimizer]
type = adam
[x]
type = input
input_shape = 64
""" + "".join(f"[fc{i}]\ntype = fully_connected\nunit = 64\nactivation = tanh\n" for i in range(6))


def write(keys=""):
    Path("deep.ini").write_text(DEEP.format(keys=keys))
    return "deep.ini"


def test_the_plan_says_what_was_recomputed(run):
    plain = run("plan", write(), "--json").json
    assert (plain["budget_bytes"], plain["expected_slowdown"], plain["recomputed"]) == (None, 1, [])
    assert "Budget" not in run("plan", write()).out
    assert "Budget: 1.0 GiB, met with no change" in run("plan", write("memory_budget = 1g")).out

    budget = plain["arena_bytes"] - 64 * 1024
    found = run("plan", write(), "--memory-budget", budget, "--json").json
    assert found["arena_bytes"] <= found["budget_bytes"] == budget
    assert found["expected_slowdown"] > 1
    assert found["swap_file_bytes"] == found["written_bytes"] == 0
    assert found["layers"] == plain["layers"]
    assert sum(found["peak_bytes_by_kind"].values()) == found["lower_bound_bytes"]
    text = run("plan", write(), "--memory-budget", budget).out
    assert re.search(r"Budget: .*, down from .*; a step should take 1\.\d\d times as long", text)
    assert re.search(rf"recomputes \d layers? \({found['recomputed'][0]}", text)


def test_the_plan_says_what_is_swapped_and_cut_and_makes_no_file(run):
    words = "plan", write(), "--memory-budget=min", "--swap-dir=absent", "--batch-size=2"
    words += ("--set=model.micro_batch=true", "--set=x.input_shape=32:32:64")
    found, text = run(*words, "--json").json, run(*words).out
    assert found["budget_bytes"] == found["arena_bytes"]
    assert found["swap_file_bytes"] >= 6 * 3 * 64 * 64 * 4 <= found["written_bytes"]
    assert found["micro_batch_size"] == 1
    assert "fc0" in found["micro_batched"]
    assert "micro-batches of 1 in" in text
    assert re.search(r"swaps to a file of .* in .*absent: a step reads .* and writes", text)


@pytest.mark.parametrize(
    ("budget", "cause"), [("1k", "The smallest budget for this model is"), ("lots", "64MiB")]
)
def test_a_bad_budget_is_one_line(run, budget, cause):
    assert cause in run("train", "model.ini", "--memory-budget", budget).error
    assert re.search(f"deep.ini:6: .*{cause}", run("plan", write(f"memory_budget={budget}")).error)


@pytest.mark.parametrize("key", ["fsu", "memory_swap"])
def test_the_keys_of_nntrainer_ask_for_swap(run, key):
    def settings(keys):
        found = nn.Model.load(write(keys)).description.settings
        return found.memory_budget and str(found.memory_budget), found.swap_dir

    assert settings(f"{key} = false\n{key}_path = there") == (None, None)
    assert settings(f"{key} = true") == ("min", Path.cwd())
    assert settings(f"{key} = true\n{key}_path = there") == ("min", Path.cwd() / "there")
    own = "memory_budget = 2MiB\nswap_dir = here"
    assert settings(f"{key} = true\n{own}") == ("2MiB", Path.cwd() / "here")
    text = run("plan", write(f"{key} = true")).out
    assert f"[Model] {key}: read as swap_dir" in text
    assert "swaps to a file" in text
    assert key in run("plan", write(f"{key} = perhaps")).error
