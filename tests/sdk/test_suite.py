"""The suite as authors call it: from Python, from pytest and from the command line."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.cli import main
from nntrainer_sdk import Example, Golden, check
from nntrainer_sdk.conformance.suite import collect
from tests.sdk.broken_layers import Squares
from tests.support import Gain

SOURCE = """
import nntrainer_core as nn

class Double(nn.Layer):
    examples = [nn.Example(input_shape=4)]

    def forward(self, ctx):
        ctx.output = 2 * ctx.input

    def calc_derivative(self, ctx):
        ctx.input_grad = {derivative}
"""


def names(subject, cases=None):
    return {item.check.name for item in collect(subject, cases)}


def test_checks_follow_the_declarations():
    assert {"in_place", "any_layout"} <= names("activation")
    assert "gradient" not in names("activation")
    assert not {"in_place", "views", "any_layout", "independent_samples"} & names(Gain)


def test_without_examples_the_defaults_run_on_a_few_shapes():
    assert len({item.case for item in collect(Gain)}) == 3

    class Needy(Gain):
        size: int

    with pytest.raises(nn.Error, match=r"size: no value was given.*examples = \["):
        check(Needy)


def test_a_skip_needs_a_reason_and_a_run_needs_a_check():
    report = check("constant", skip={"valid_rates": "it is slow"})
    assert [(r.check, r.message) for r in report.results if r.status == "skipped"] == [
        ("valid_rates", "it is slow")
    ]
    with pytest.raises(nn.Error, match="needs a reason"):
        check("constant", skip={"valid_rates": " "})
    with pytest.raises(nn.Error, match="Did you mean 'valid_rates'"):
        check("constant", skip={"valid_rate": "why"})
    with pytest.raises(nn.Error, match="no check would run"):
        check("constant", skip=dict.fromkeys(names("constant"), "why"))
    with pytest.raises(nn.Error, match="no check would run"):
        check("constant", [])


def test_a_name_that_two_kinds_share_needs_the_kind():
    app = nn.AppContext()
    app.register(Gain, "constant")
    with pytest.raises(nn.Error, match="a layer and a scheduler"):
        check("constant", app_context=app)
    assert check("constant", kind="scheduler", app_context=app).passed
    assert [p.name for p in app.providers("nntrainer.planners")] == ["packed", "unshared"]


def test_an_example_that_the_plugin_refuses_fails():
    report = check("fully_connected", [Example(unit=0, input_shape=3)])
    assert not report.passed
    assert "unit: found 0" in report.failures[0].message


GAIN = {
    "input_0": [[1, 2], [3, 4]],
    "weight_0": [2, -1],
    "output_grad_0": [[1, 0], [1, 1]],
    "output_0": [[2, -2], [6, -4]],
    "input_grad_0": [[2, 0], [2, -1]],
    "weight_grad_0": [4, 4],
}


@pytest.mark.parametrize(
    ("cls", "arrays", "words"),
    [
        (Gain, GAIN, ""),
        (Gain, GAIN | {"weight_grad_0": [4, 4.01]}, "weight_grad_0 differs in 1 of 2 values"),
        (Gain, GAIN | {"output_1": [0]}, "the layer gives none"),
        (Gain, GAIN | {"outputs": [0]}, "the key 'outputs'"),
        (Gain, {"input_0": [[1]], "weight_0": [1]}, "at least one expected array"),
        (Squares, {"input_0": [[3], [0]], "label_0": [[1], [1]], "loss": [4, 1]}, ""),
        (Squares, {"input_0": [[3], [0]], "label_0": [[1], [1]], "input_grad_0": [4, -2]}, ""),
    ],
)
def test_golden_cases(tmp_path, cls, arrays, words):
    np.savez(tmp_path / "case.npz", **arrays)
    report = check(cls, [Golden(tmp_path / "case.npz")])
    assert report.passed == (not words)
    assert words in report.results[0].message


@pytest.mark.parametrize(
    ("derivative", "status", "words"),
    [
        ("2 * ctx.output_grad", 0, "0 failed"),
        ("ctx.output_grad", 1, "Usual cause: a lost factor"),
        ("ctx.output_grad @ undefined", 1, 'double.py", line 11, in calc_derivative'),
    ],
)
def test_the_command(tmp_path, capsys, derivative, status, words):
    (tmp_path / "double.py").write_text(SOURCE.format(derivative=derivative))
    assert main(["check", f"{tmp_path}/double.py:Double", "--json"]) == status
    *lines, last = capsys.readouterr().out.splitlines()
    assert "\n".join(lines).count(words) == 1
    assert (json.loads(last)["type"], json.loads(last)["ok"]) == ("double", status == 0)


def test_the_command_needs_no_pytest():
    code = "import sys; sys.modules['pytest'] = None; import nntrainer_core.cli as c; "
    subprocess.run([sys.executable, "-c", code + "sys.exit(c.main(['check', 'sgd']))"], check=True)


def test_pytest_shows_one_named_test_for_each_check_and_times_each_phase(tmp_path):
    (tmp_path / "test_double.py").write_text(
        SOURCE.format(derivative="ctx.output_grad")
        + "from nntrainer_sdk import benchmark_tests, conformance_tests\n"
        + "test_double = conformance_tests(Double)\n"
        + "test_speed = benchmark_tests(Double)\n"
    )
    command = [sys.executable, "-m", "pytest", "-v", "--benchmark-max-time=0.01"]
    # pytest-benchmark times nothing in what it takes for a worker of a parallel run.
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert "test_double[shapes-input_shape=4] PASSED" in output
    assert "test_double[derivative-input_shape=4] FAILED" in output
    assert "test_speed[calc_derivative-input_shape=4] PASSED" in output
    assert "benchmark: 2 tests" in output
