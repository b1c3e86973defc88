"""Keys of [Model] that a third party declares."""

import subprocess
import sys
from dataclasses import replace

import pytest

import nntrainer_core as nn
from tests.support import dense, source


class Widen(nn.ModelKeys):
    widen: int = nn.prop(default=1, at_least=1)
    widen_extra: int = 0

    def rewrite(self, graph, description):
        def wider(layer):
            return layer.with_properties(unit=layer.unit * self.widen + self.widen_extra)

        return nn.Graph(
            replace(node, layer=wider(node.layer)) if hasattr(node.layer, "unit") else node
            for node in graph.nodes
        )


@pytest.fixture
def app(tmp_path):
    app = nn.AppContext(tmp_path)
    app.register(Widen)
    return app


def model(app, **keys):
    return nn.Model([source(2), dense(3)], app_context=app, **keys)


@pytest.mark.parametrize("name", ["m.ini", "m.safetensors"])
def test_they_are_typed_saved_and_overridden_like_the_rest(app, name):
    model(app, widen="2").save(name)

    skipped = {} if name.endswith("ini") else {"skip": "*"}

    def width(**keys):
        return nn.Model.load(name, app_context=app, **skipped, **keys).outputs[0].shape.width

    assert width() == 6
    assert width(widen_extra=1) == 7
    assert width(overrides={"model.widen": 3}) == 9


def test_an_error_names_the_line(app, tmp_path):
    (tmp_path / "m.ini").write_text("[Model]\nwiden = 0\n[x]\ntype = input\ninput_shape = 2\n")
    with pytest.raises(nn.Error, match=r"m.ini:2: \[Model\] widen: found '0'"):
        nn.Model.load("m.ini", app_context=app)


@pytest.mark.parametrize(("key", "meant"), [("widne", "widen"), ("widen_xtra", "widen_extra")])
def test_a_misspelt_one_gets_a_suggestion(app, key, meant):
    with pytest.raises(nn.Error, match=f"no such property. Did you mean '{meant}'"):
        model(app, **{key: 2})


def test_they_are_fixed_once_the_model_is_made(app):
    with pytest.raises(nn.Error, match="it is fixed"):
        model(app).widen = 2


def test_a_type_cannot_take_the_key_of_another(app):
    class Greedy(nn.ModelKeys):
        greedy: bool = True
        seed: int = 1

    app.register(Greedy)
    with pytest.raises(nn.Error, match="Greedy declares the key 'seed'"):
        model(app, greedy=True)


def test_a_model_without_them_imports_none():
    code = (
        "import sys, nntrainer_core as nn\n"
        "nn.Model([nn.layer('fully_connected', unit=2, input_shape=2)], seed=1).plan()\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "nntrainer_plugins.passes.losses" in modules
    assert not [m for m in modules if m.endswith(("passes.lora", "passes.winograd", ".adapters"))]
