import subprocess
import sys

import pytest

import nntrainer_core as nn
from tests.support import Gain, dense, source

DOUBLE = """
import nntrainer_core as nn

class Double(nn.Layer):
    def forward(self, ctx):
        ctx.output[...] = {factor} * ctx.input
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a distribution on the path as pip would, with one module and its entry points."""
    modules = []

    def install(name, code, entry_points, folder="site"):
        module = name.replace("-", "_")
        info = tmp_path / folder / f"{module}-1.2.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(entry_points.replace("MODULE", module))
        (info.parent / f"{module}.py").write_text(code)
        monkeypatch.syspath_prepend(info.parent)
        modules.append(module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)


LAYER = "[nntrainer.layers]\ndouble = MODULE:Double\n"


def predicts(app, type_name):
    model = nn.Model([source(1), app.create(nn.Layer, type_name)], app_context=app)
    return model.predict([[1]]).item()


def test_an_installed_type_is_imported_only_when_used(install):
    install("doubler", DOUBLE.format(factor=2), LAYER)
    app = nn.AppContext()
    assert "double" in [provider.name for provider in app.providers("nntrainer.layers")]
    assert "doubler" not in sys.modules
    assert predicts(app, "DOUBLE") == 2


def test_a_plain_model_imports_no_plugin_that_it_does_not_use():
    code = (
        "import sys, nntrainer_core as nn\n"
        "assert not any(m.startswith('nntrainer_plugins') for m in sys.modules)\n"
        "nn.Model([nn.layer('input', input_shape=2)]).plan()\n"
        "assert 'nntrainer_plugins.layers.convolution' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_two_distributions_with_one_name_need_the_distribution(install):
    install("plug-a", DOUBLE.format(factor=2), LAYER)
    install("plug-b", DOUBLE.format(factor=3), LAYER)
    app = nn.AppContext()
    with pytest.raises(nn.Error, match="Write plug-a:double or plug-b:double"):
        app.find(nn.Layer, "double")
    assert predicts(app, "Plug_B:double") == 3
    assert app.name_of(app.find(nn.Layer, "plug-a:double")) == "plug-a:double"


def test_one_distribution_listed_twice_is_no_clash(install):
    install("doubler", DOUBLE.format(factor=2), LAYER)
    install("doubler", DOUBLE.format(factor=2), LAYER, folder="checkout")
    assert predicts(nn.AppContext(), "double") == 2


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import missing_package", "ModuleNotFoundError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("Double = 3", "not a subclass"),
        ("from nntrainer_core import Optimizer as Double", "belongs in the group"),
        (DOUBLE.format(factor=2) + "    api_version = 999", "needs version 999"),
    ],
)
def test_a_broken_plugin_harms_only_the_model_that_asks_for_it(install, code, cause):
    install("broken", code, LAYER)
    app = nn.AppContext()
    with pytest.raises(nn.Error, match=f"'double' from broken 1.2 .*{cause}"):
        app.find(nn.Layer, "double")
    assert predicts(app, "flatten") == 1


def test_a_failure_in_a_step_names_the_distribution(install):
    install("doubler", DOUBLE.format(factor="1 / 0"), LAYER)
    with pytest.raises(nn.Error, match=r"\[double0\]: Double.forward .*of doubler 1\.2"):
        predicts(nn.AppContext(), "double")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("def forward", "def other"), "Double has no forward method"),
        (
            ("    def forward", "    def __init__(self, size): ...\n    def forward"),
            "__init__ raised",
        ),
    ],
)
def test_a_fault_that_the_core_finds_names_the_distribution(install, change, words):
    install("doubler", DOUBLE.format(factor=2).replace(*change), LAYER)
    with pytest.raises(nn.Error, match=rf"{words}.*of doubler 1\.2"):
        predicts(nn.AppContext(), "double")


def test_hooks_register_types_and_broken_hooks_are_left_out(install):
    code = DOUBLE.format(factor=2) + "\ndef register_plugins(app):\n    app.register(Double)"
    install("hooked", code, "[nntrainer]\nhooks = MODULE\n")
    install("broken", "1 / 0", "[nntrainer]\nhooks = MODULE\n")
    with pytest.warns(UserWarning, match="hooks of broken:hooks are left out"):
        assert predicts(nn.AppContext(), "double") == 2


def test_a_private_context_keeps_its_registrations_and_directory(tmp_path):
    app = nn.AppContext(working_directory=tmp_path)
    app.register(Gain)
    nn.Model([source(1), Gain(initial=4)], app_context=app).save("m.ini")
    assert nn.Model.load("m.ini", app_context=app).predict([[2]]).item() == 8
    with pytest.raises(nn.Error, match="there is no layer 'gain'"):
        nn.Model.load(tmp_path / "m.ini")


def test_a_name_is_never_taken_over_in_silence(tmp_path):
    class Dropout(Gain):
        pass

    app = nn.AppContext()
    with pytest.raises(nn.Error, match="replace=True"):
        app.register(Dropout)
    with pytest.raises(nn.Error, match="would be saved as 'dropout', which is another type"):
        nn.Model([source(1), Dropout(), dense(1)]).save(tmp_path / "m.ini")
    app.register(Dropout, replace=True)
    assert app.find(nn.Layer, "dropout") is Dropout


def test_an_unknown_type_suggests_the_nearest():
    with pytest.raises(nn.Error, match=r"no layer 'conv2'. Did you mean 'conv2d'"):
        nn.layer("conv2")


def test_a_new_kind_needs_no_change_in_the_registry():
    class Metric(nn.Plugin):
        plugin_kind, plugin_group = "metric", "nntrainer.metrics"

    class TopK(Metric):
        k: int = 1

    app = nn.AppContext()
    app.register(TopK)
    assert app.create(Metric, "top_k", k="5").k == 5
    assert "nntrainer.metrics" in app.groups()
