"""Libraries by path, by directory and from NNTRAINER_PATH, and all that can be wrong with one."""

import os
import subprocess
import sys

import numpy as np
import pytest

import nntrainer_core as nn
import nntrainer_sdk

DOUBLING = """
#include <nntrainer_plugin.h>
static const char *forward(const nn_run *run) {
    for (size_t i = 0; i < nn_size(run->input_shape); i++) run->output[i] = 2 * run->input[i];
    return NULL;
}
"""


def build(path, source):
    command = ["cc", "-shared", "-fPIC", f"-I{nntrainer_sdk.get_include()}", "-xc", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def one_type(fields, listing="NN_PLUGINS(&it)"):
    return f"{DOUBLING} static const nn_type it = {{{fields}}};\n{listing}"


def named(name):
    return one_type(f'.name = "{name}", .doc = "Doubles.", .forward = forward')


def with_property(fields):
    listed = f"(const nn_property[]){{{{{fields}}}, {{0}}}}"
    return one_type(f'.name = "it", .forward = forward, .properties = {listed}')


def by_hand(version, type_size="sizeof(nn_type)", fields=""):
    listing = f"""
    const nn_library *nntrainer_plugin_library(void) {{
        static const nn_type *const types[] = {{&it, NULL}};
        static const nn_library library =
            {{{version}, sizeof library, {type_size}, sizeof(nn_property), types}};
        return &library;
    }}"""
    return one_type(f'.name = "it", .forward = forward, {fields}', listing)


def doubles(app, name):
    model = nn.Model([app.create(nn.Layer, name, input_shape=3)], app_context=app)
    return np.array_equal(model.predict([[1, 2, 3]]), [[2, 4, 6]])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    build(folder / "libtwice.so", named("twice"))
    build(folder / "libdouble.so", named("Double"))
    (folder / "notes.txt").write_text("not a library")
    return folder


def test_a_library_gives_its_types_to_one_context_alone(folder):
    app = nn.AppContext(folder)
    assert app.load_library("libtwice.so") == ["twice"]
    assert app.load_library("libtwice") == ["twice"]
    assert doubles(app, "twice")
    with pytest.raises(nn.Error, match="there is no layer 'twice'"):
        nn.AppContext().find(nn.Layer, "twice")


def test_a_directory_gives_the_types_of_all_its_libraries(folder):
    app = nn.AppContext()
    assert app.load_directory(folder) == ["double", "twice"]
    assert doubles(app, "double")
    with pytest.raises(nn.Error, match=r"cannot list the libraries in .*absent"):
        app.load_directory(folder / "absent")


def test_a_clash_names_both_sides_and_registers_nothing(tmp_path):
    build(tmp_path / "a.so", named("first"))
    build(tmp_path / "b.so", named("dropout"))
    app = nn.AppContext()
    with pytest.raises(nn.Error, match=r"b\.so: 'dropout' is already the type .*:Dropout"):
        app.load_directory(tmp_path)
    assert "first" not in [provider.name for provider in app.providers("nntrainer.layers")]


def test_native_type_gives_a_class_to_build_on(folder):
    class Twice(nn.native_type(folder / "libtwice", "twice")):
        pass

    assert nn.Model([Twice(input_shape=1)]).predict([[4]]) == [[8]]
    with pytest.raises(nn.Error, match=r"has no type 'twise'\. Did you mean 'twice'"):
        nn.native_type(folder / "libtwice", "twise")


def test_a_saved_model_names_the_type_and_never_the_library(folder, tmp_path):
    app = nn.AppContext()
    app.load_directory(folder)
    model = nn.Model([app.create(nn.Layer, "twice", input_shape=1)], app_context=app)
    model.save(path := tmp_path / "model.safetensors")
    assert b"libtwice" not in path.read_bytes()
    assert nn.Model.load(path, app_context=app).predict([[4]]) == [[8]]
    with pytest.raises(nn.Error, match="twice"):
        nn.Model.load(path, app_context=nn.AppContext())


def test_the_search_path_skips_what_is_broken_with_a_warning(folder, tmp_path, monkeypatch):
    (tmp_path / "a_broken.so").write_bytes(b"x" * 100)
    build(tmp_path / "good.so", named("good"))
    entries = [tmp_path, "", tmp_path / "absent", folder / "libtwice.so"]
    monkeypatch.setenv("NNTRAINER_PATH", os.pathsep.join(map(str, entries)))
    monkeypatch.setattr(nn.AppContext, "_default", None)
    with pytest.warns(UserWarning, match="NNTRAINER_PATH: cannot load") as caught:
        app = nn.AppContext.default()
    broken, absent = (str(warning.message) for warning in caught)
    assert "a_broken.so" in broken
    assert "absent: there is no such file" in absent
    assert doubles(app, "good")
    assert doubles(app, "twice")
    with pytest.raises(nn.Error, match="there is no layer 'good'"):
        nn.AppContext().find(nn.Layer, "good")


def python(*arguments, search_path):
    environment = os.environ | {"NNTRAINER_PATH": str(search_path)}
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


def test_the_plugins_command_shows_a_type_with_its_file(folder):
    shown = python("-m", "nntrainer_core", "plugins", "twice", search_path=folder)
    assert str(folder.resolve() / "libtwice.so") in shown
    assert "Doubles." in shown


def test_the_loader_is_imported_only_on_use_and_parses_no_c(folder):
    script = (
        "import sys, nntrainer_core as nn; nn.layer('flatten'); "
        "print('nntrainer_core.app_context.native' in sys.modules, 'pycparser' in sys.modules)"
    )
    assert python("-c", script, search_path="").split() == ["False", "False"]
    assert python("-c", script, search_path=folder).split() == ["True", "False"]


def test_fields_past_the_size_of_an_older_struct_are_not_read(tmp_path):
    older = by_hand(1, "offsetof(nn_type, backward)", ".backward = forward")
    cls = nn.native_type(build(tmp_path / "older.so", older), "it")
    assert cls.backward is nn.Layer.backward


def refusal(path):
    with pytest.raises(nn.Error) as caught:
        nn.AppContext().load_library(path)
    assert str(caught.value).startswith(f"cannot load the library {path}: ")
    return str(caught.value)


def test_a_file_that_is_no_whole_library_is_refused(folder, tmp_path):
    assert "there is no such file" in refusal(tmp_path / "absent.so")
    assert "it is a directory" in refusal(tmp_path)
    whole, path = (folder / "libtwice.so").read_bytes(), tmp_path / "lib.so"
    path.write_bytes(b"")
    assert "too short" in refusal(path)
    path.write_text(named("source_code"))
    assert "exports no nntrainer_plugin_library" in refusal(path)
    if whole.startswith(b"\x7fELF"):
        path.write_bytes(whole[:2000])
        assert f"cut short: it has 2000 of its {len(whole)} bytes" in refusal(path)


LISTING = "const nn_library *nntrainer_plugin_library(void) { return NULL; }"
BROKEN = {
    "exports no nntrainer_plugin_library": "int helper(void) { return 1; }",
    "a C++ plugin for NNTrainer itself": "void *ml_train_layer_pluggable[2];",
    "returned NULL": DOUBLING + LISTING,
    "version 2 of nntrainer_plugin.h, and this nntrainer-core knows up to 1": by_hand(2),
    "its nn_library is malformed": by_hand(1, type_size=0),
    "lists no types": DOUBLING + "NN_PLUGINS(NULL)",
    "'it' twice": one_type('.name = "it", .forward = forward', "NN_PLUGINS(&it, &it)"),
    "number 1 is malformed: it needs a name": one_type(".forward = forward"),
    "'it' is malformed: it has no forward": one_type('.name = "it"'),
    "its kind is 7": one_type('.name = "it", .kind = 7'),
    "would never run": one_type(
        '.name = "it", .forward = forward, .backward = forward, .derivative = forward'
    ),
    "logits_of is for a loss": one_type('.name = "it", .forward = forward, .logits_of = "softmax"'),
    "'Size' cannot name a property": with_property('"Size", NN_INT'),
    "'trainable': that name is taken": with_property('"trainable", NN_BOOL'),
    "size: its type is 0": with_property('"size"'),
    "size: found 'big', but it needs a whole number": with_property('"size", NN_INT, "big"'),
    "size: found 0, but it needs a whole number, at least 1": with_property(
        '"size", NN_INT, "0", .at_least = "1"'
    ),
    "only a number can have bounds": with_property('"mode", NN_TEXT, .above = "1"'),
}


@pytest.mark.parametrize("problem", BROKEN)
def test_a_malformed_library_is_one_clear_error(problem, tmp_path):
    assert problem in refusal(build(tmp_path / "lib.so", BROKEN[problem]))
