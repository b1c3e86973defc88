import importlib_metadata
import pytest

import nntrainer_core as nn


@pytest.fixture
def app(monkeypatch):
    monkeypatch.setattr(nn.AppContext, "_default", nn.AppContext())
    return nn.AppContext.default()


@pytest.fixture
def broken(tmp_path, monkeypatch, app):
    """An installed distribution whose one layer cannot be imported."""
    info = tmp_path / "site" / "shaky_layers-2.5.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: shaky-layers\nVersion: 2.5\n")
    (info / "entry_points.txt").write_text("[nntrainer.layers]\nshaky = shaky_layers:Shaky\n")
    (info.parent / "shaky_layers.py").write_text("raise RuntimeError('no driver')\n")
    monkeypatch.syspath_prepend(info.parent)


def test_every_entry_point_is_listed_and_loads(run):
    entries = importlib_metadata.distribution("nntrainer-core").entry_points
    listed = run("plugins", "--json").json["plugins"]
    own = [each for each in listed if each["distribution"] == "nntrainer-core"]
    assert {(each["group"], each["name"], each["error"]) for each in own} == {
        (entry.group, entry.name, None) for entry in entries if entry.group.startswith("nntrainer.")
    }


def test_a_broken_type_is_listed_with_its_cause(run, broken):
    outcome = run("plugins")
    rows = [line.split() for line in outcome.out.splitlines()]
    assert outcome.status == 0
    assert ["layers", "shaky", "shaky-layers", "2.5", "BROKEN"] in rows
    assert "RuntimeError: no driver" in outcome.out
    assert "no driver (--traceback" in run("plugins", "shaky_layers:shaky").error
    assert 'shaky_layers.py", line 1' in run("plugins", "shaky", "--traceback").err


def test_a_type_shows_its_own_properties_apart_from_the_common_ones(run, app):
    @app.register
    class Scale(nn.Layer):
        """Multiplies.

        In detail."""

        offset: float = 0.5
        factor: int = nn.prop(at_least=2, help="By how much.")

    own, common = run("plugins", "SCALE").out.split("Properties common to its kind:\n")
    assert own.splitlines()[2:] == [
        "Multiplies.",
        "",
        "In detail.",
        "",
        "Properties:",
        "  factor: a whole number, at least 2; required",
        "      By how much.",
        "  offset: a finite number; default 0.5",
        "",
    ]
    assert "  trainable: true or false; default true" in common


def test_a_name_that_two_kinds_share_shows_both(run, app):
    app.register(type("Adam", (nn.Layer,), {}))
    layer, optimizer = run("plugins", "adam", "--json").json["plugins"]
    assert (layer["group"], layer["doc"]) == ("nntrainer.layers", "")
    assert (optimizer["group"], optimizer["doc"][:4]) == ("nntrainer.optimizers", "Adam")


def test_an_unknown_name_suggests_the_nearest(run):
    assert "Did you mean 'conv2d'?" in run("plugins", "conv2").error
