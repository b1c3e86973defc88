"""A model whose types are not installed says what to install, and takes no namesake for them."""

import sys
import tomllib

import pytest

import nntrainer_core as nn
from nntrainer_plugins import contrib_types
from tests.support import ROOT, Gain, source

CODE = """
import nntrainer_core as nn

class Scale(nn.Layer):
    def forward(self, ctx):
        ctx.output[...] = {factor} * ctx.input

class Flat(nn.Loss):
    level: float = 1.0

    def forward(self, ctx):
        ctx.loss[...] = {factor} * self.level
"""
ENTRY_POINTS = "[nntrainer.layers]\nscale = {0}:Scale\n[nntrainer.losses]\nflat = {0}:Flat\n"
FACTORS = {"plug-two": 2, "plug-three": 3}
INSTALL = "comes from plug-two, which is not installed. Install it with 'pip install plug-two'"


@pytest.fixture
def having(tmp_path, monkeypatch):
    """Gives a registry for a machine that has just these of the two distributions."""
    path = list(sys.path)
    for name, factor in FACTORS.items():
        module = name.replace("-", "_")
        info = tmp_path / name / f"{module}-1.2.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(ENTRY_POINTS.format(module))
        (info.parent / f"{module}.py").write_text(CODE.format(factor=factor))

    def having(*names):
        monkeypatch.setattr(sys, "path", [*(str(tmp_path / name) for name in names), *path])
        return nn.AppContext(tmp_path)

    yield having
    for name in FACTORS:
        sys.modules.pop(name.replace("-", "_"), None)


# Each model's loss on the input 1 and the label 0 is the factor of the distribution in use.
USES = {
    "layer": lambda app: ([app.create(nn.Layer, "scale")], Absolute()),
    "loss as a layer": lambda app: ([app.create(nn.Loss, "flat")], None),
    "loss as text": lambda app: ([], "flat"),
    "loss as an object": lambda app: ([], app.create(nn.Loss, "flat")),
    "loss with a property": lambda app: ([], app.create(nn.Loss, "flat", level=1)),
}


class Absolute(nn.Loss):
    def forward(self, ctx):
        ctx.loss[...] = abs(ctx.input - ctx.label).ravel()


def save(app, use, file):
    layers, loss = USES[use](app)
    nn.Model([source(1), *layers], loss=loss, app_context=app).save(file)


def factor(app, file, **keywords):
    app.register(Absolute)
    return nn.Model.load(file, app_context=app, **keywords).evaluate([[1]], [[0]]).loss


@pytest.mark.parametrize("file", ["m.ini", "m.safetensors"])
@pytest.mark.parametrize("use", USES)
def test_a_saved_model_holds_to_the_distribution_that_it_was_made_with(having, use, file):
    save(having("plug-two"), use, file)
    assert factor(having("plug-two"), file) == 2
    assert factor(having("plug-three", "plug-two"), file) == 2
    with pytest.raises(nn.Error, match=rf"{file}.*\] (type|loss): the .* {INSTALL}"):
        factor(having(), file)
    with pytest.raises(nn.Error, match=f"{INSTALL}.* write plug-three:"):
        factor(having("plug-three"), file)


@pytest.mark.parametrize(
    ("use", "overrides"),
    [
        ("layer", {"scale0.type": "scale"}),
        ("loss as text", {"model.loss": "flat"}),
        ("loss with a property", {"model.loss": "flat"}),
    ],
)
def test_an_override_of_the_type_overrules_the_record(having, use, overrides):
    save(having("plug-two"), use, "m.ini")
    assert factor(having("plug-three"), "m.ini", overrides=overrides) == 3


def test_an_override_of_a_property_keeps_the_record(having):
    save(having("plug-two"), "loss as text", "m.ini")
    assert factor(having(*FACTORS), "m.ini", overrides={"model.loss.level": 5}) == 10


def test_a_spelled_out_distribution_or_a_registered_class_overrules_the_record(having, tmp_path):
    save(having("plug-two"), "layer", "m.ini")
    app = having()
    app.register(Gain, "scale")
    assert factor(app, "m.ini") == 1
    text = (tmp_path / "m.ini").read_text()
    (tmp_path / "m.ini").write_text(text.replace("type = scale", "type = plug-three:scale"))
    assert factor(having("plug-three"), "m.ini") == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Plug_Two:scale", INSTALL),
        ("plug-three:scales", "not in plug-three 1.2. Did you mean 'scale'?"),
        ("plug-three:other", "'pip install --upgrade plug-three'"),
        ("zzz", "install the plugin that provides it; 'nntrainer plugins' lists what is installed"),
    ],
)
def test_an_unknown_type_gives_the_way_out(having, name, message):
    with pytest.raises(nn.Error) as caught:
        having("plug-three").find(nn.Layer, name)
    assert message in str(caught.value)


@pytest.mark.parametrize("recorded", ["-e", "a; b", "./a", "a @ file:/b", "a\nb", "é", "a" * 999])
def test_only_the_name_of_a_distribution_goes_into_a_command(recorded):
    class Described(nn.Format):
        def read_description(self, path):
            return [nn.Section("a", {"type": "scale"}, distribution=recorded)]

    app = nn.AppContext()
    app.register(Described)
    with pytest.raises(nn.Error, match="cannot name a distribution") as caught:
        nn.Model.load("m.described", app_context=app)
    assert "pip" not in str(caught.value)


def test_a_hook_can_say_where_a_type_comes_from(having):
    class Catalogue:
        def distribution_for(self, group, name):
            return "plug-two" if (group, name) == ("nntrainer.losses", "flat") else None

    app = having()
    app.hooks.register(Catalogue())
    for kind in (nn.Loss, nn.Layer):
        with pytest.raises(nn.Error, match=INSTALL):
            app.find(kind, "Flat")
    with pytest.raises(nn.Error, match="there is no optimizer 'flat'"):
        app.find(nn.Optimizer, "flat")


@pytest.mark.parametrize(
    ("loss", "message"),
    [("cross.", r"Did you mean 'cross'\?"), ("zzz", "Choose from: constant_derivative, cross, ")],
)
def test_an_unknown_loss_offers_cross_too(loss, message):
    with pytest.raises(nn.Error, match=message):
        nn.Model([source(1)], loss=loss).plan()


def test_the_list_of_contrib_types_is_that_of_its_entry_points():
    project = tomllib.loads((ROOT / "contrib_layers/pyproject.toml").read_text())["project"]
    assert project["name"] == contrib_types.DISTRIBUTION
    listed = {group: set(names) for group, names in project["entry-points"].items()}
    assert listed == contrib_types.TYPES
