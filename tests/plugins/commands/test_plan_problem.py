from pathlib import Path

import pytest

import nntrainer_core as nn
from nntrainer_plugins.commands import problem_file
from nntrainer_plugins.planners.unshared import Unshared

HEADER = "id,lower,upper,size\n"
PROBLEM = HEADER + "a,0,2,1001\nb,1,3,7\nc,2,4,1001\nd,3,3,5\ne,0,4,0\n"


@pytest.fixture
def plan(run):
    def plan(text, *words):
        Path("p.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return run("plan", "p.csv", "--json", *words)

    return plan


def test_sizes_are_not_padded_and_offsets_are_in_row_order(plan):
    assert plan(PROBLEM).json == {
        "arena_bytes": 1008,
        "lower_bound_bytes": 1008,
        "unshared_bytes": 2014,
        "offsets": [0, 1001, 0, 0, 0],
    }
    assert plan(PROBLEM, "--planner", "unshared").json["offsets"] == [0, 1001, 1008, 2009, 2014]
    assert plan(HEADER).json["arena_bytes"] == 0


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PROBLEM.replace("\n", "\r\n"),
        "sep=;\n" + PROBLEM.replace(",", ";").replace("1001", "1.001"),
        PROBLEM.replace(",", ";").replace("1001", "1001,00"),
        PROBLEM.replace(",", "\t").replace("1001", "1 001"),
        PROBLEM.replace("1001", '"1,001"'),
        PROBLEM.replace("1001", "1001.0"),
        "Buffers,,,\n,,,\n" + PROBLEM.upper().replace("\n", ",\n\n"),
        "Size , Upper,Lower\n1001,2,0\n7,3,1\n1001,4,2\n5,3,3\n0,4,0",
    ],
)
def test_a_spreadsheets_file_gives_the_same_result(plan, text):
    assert plan(text).json == plan(PROBLEM).json


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a,0,1,8\n\nb,0,x,8", "row 4, column 'upper': found 'x'"),
        (HEADER + "a,0,1", "row 2, column 'size': found nothing"),
        (HEADER + "a,0,1,-8", "row 2, column 'size': found '-8'"),
        (HEADER + "a,0,1,1.024", "row 2, column 'size': found '1.024'"),
        (HEADER + "a,0,1,TRUE", "row 2, column 'size': found 'TRUE'"),
        (HEADER + "a,0,1,1.04858E+06", "may have been rounded"),
        (HEADER + 'a,0,1,"1,000"', "'1,000' could be 1000 or 1"),
        (HEADER + f"a,0,1,{2**40 + 1}", "from 0 to 1,099,511,627,776"),
        (HEADER + "a,0,1," + "9" * 5000, "row 2, column 'size'"),
        (HEADER + "a,5,4,8", "row 2, column 'upper': found 4, which is before lower"),
        (HEADER + "a,0,1,1,024", "row 2 has 5 cells"),
        ("id,lower,upper\na,0,1", "needs 'size' once"),
        ("size,lower,upper,size\n1,0,1,2", "needs 'size' once"),
        (PROBLEM + "Total,6,16,2014", "row 7 holds the totals"),
        ("", "no rows"),
        (PROBLEM.encode("utf-16"), "Save it as CSV in UTF-8."),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_a_bad_file_is_refused_with_its_place(plan, text, message):
    error = plan(text).error
    assert "p.csv: " in error
    assert message in error


def test_rows_are_limited_and_other_columns_are_not_ignored_in_silence(plan, monkeypatch):
    assert "ignored: 'alignment'" in plan("lower,upper,size,alignment\n0,1,8,4").err
    assert "is placed as a buffer too" in plan(PROBLEM + "Gesamt,6,16,2014").err
    monkeypatch.setattr(problem_file, "MAX_BUFFERS", 4)
    assert "limit of 4 buffers" in plan(PROBLEM).error


def test_options_are_checked(plan, run):
    assert "--memory-budget is for a model" in plan(PROBLEM, "--memory-budget", "1m").error
    assert "--bfloat16 is for a model" in plan(PROBLEM, "--bfloat16", "activations").error
    assert "only planner.KEY" in plan(PROBLEM, "--set", "fc.unit=1").error
    assert "[planner] effort" in plan(PROBLEM, "--set", "planner.effort=-1").error
    assert "Did you mean 'packed'" in plan(PROBLEM, "--planner", "paked").error
    assert "cannot be read" in run("plan", "absent.csv").error


def test_a_planners_faults_are_caught(plan, monkeypatch):
    monkeypatch.setattr(Unshared, "place", lambda self, buffers: [0] * len(buffers))
    assert "the layout overlaps 'b'" in plan(PROBLEM, "--planner", "unshared").error
    monkeypatch.setattr(Unshared, "place", lambda self, buffers: 1 / 0)
    assert "place raised ZeroDivisionError" in plan(PROBLEM, "--planner", "unshared").error


def test_a_model_takes_the_planner_too(run):
    found = run("plan", "bare.ini", "--planner", "unshared", "--json").json
    assert found["arena_bytes"] > nn.Model.load("bare.ini").plan().arena_bytes
