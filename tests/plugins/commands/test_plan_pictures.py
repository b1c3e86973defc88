import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import nntrainer_core as nn
from nntrainer_plugins.commands.budgets import Point, draw_budgets

pytest.importorskip("matplotlib")

DEEP = "[Model]\nbatch_size = 64\nloss = mse\nmicro_batch = false\n[Optimizer]\ntype = adam\n"
DEEP += "[in]\ntype = input\ninput_shape = 64\n"
DEEP += "".join(
    f"[fc{i}]\ntype = fully_connected\nunit = 64\nactivation = tanh\n" for i in range(5)
)


def texts(path):
    return [each.text for each in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def test_the_arena_shows_names_kinds_and_what_the_budget_did(run):
    Path("deep.ini").write_text(DEEP)
    words = ["plan", "deep.ini", "--memory-budget", "min", "--json", "--plot", "a.svg"]
    found = run(*words).json
    assert {"fc0/weight", "activation", "recomputed"} <= {*texts("a.svg")}
    assert f"budget, {nn.size_text(found['arena_bytes'])}" in texts("a.svg")
    assert "read from swap" not in texts("a.svg")
    run(*words, "--swap-dir", ".")
    assert {"read from swap", "swapped weight or state"} <= {*texts("a.svg")}


def test_names_stay_text_and_appear_only_where_they_fit(run):
    rows = ["$\\frac{$ <b>&\x01,0,9,500", "thin,0,9,1", "far too long a name " * 4 + ",9,10,99"]
    Path("p.csv").write_text("\n".join(["id,lower,upper,size", *rows]))
    assert run("plan", "p.csv", "--plot", "p.svg").status == 0
    assert "$\\frac{$ <b>&\\x01" in texts("p.svg")
    assert not [text for text in texts("p.svg") if text.startswith(("thin", "far"))]


def test_an_empty_problem_is_drawn(run):
    Path("p.csv").write_text("id,lower,upper,size")
    assert run("plan", "p.csv", "--plot", "p.PNG").status == 0
    assert Path("p.PNG").read_bytes().startswith(b"\x89PNG")


def test_the_budgets_run_from_the_smallest_to_none(run):
    Path("deep.ini").write_text(DEEP)
    found = run("plan", "deep.ini", "--plot-budgets", "b.svg", "--json").json
    for swap in (False, True):
        least = nn.Model.load(
            "deep.ini", memory_budget="min", swap_dir="." if swap else None
        ).plan()
        points = [point for point in found["budgets"] if point["swap"] == swap]
        assert points[0]["budget_bytes"] == least.arena_bytes
        assert points[0]["slowdown"] == round(least.expected_slowdown, 3) > 1
        assert (points[-1]["budget_bytes"], points[-1]["slowdown"]) == (found["arena_bytes"], 1)
    assert {"expected, with swap", "expected, without swap"} <= {*texts("b.svg")}


def test_measured_points_are_drawn_beside_the_expected(tmp_path):
    draw_budgets(tmp_path / "b.svg", "m", [Point(99, False, 1)], [Point(50, True, 1.5)])
    assert "measured, with swap" in texts(tmp_path / "b.svg")


def test_a_picture_that_cannot_be_made_is_refused_before_the_work(run, monkeypatch):
    assert "needs .png or .svg" in run("plan", "absent.ini", "--plot", "a.gif").error
    assert "nowhere" in run("plan", "absent.ini", "--plot-budgets", "nowhere/a.svg").error
    assert "a file each" in run("plan", "x.ini", "--plot", "a.svg", "--plot-budgets", "a.svg").error
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "nntrainer-core[plot]" in run("plan", "absent.ini", "--plot", "a.svg").error
