import random
import time
import warnings

import pytest

import nntrainer_core as nn
from nntrainer_plugins.formats import ini
from tests.plugins.formats.reading import refusal, values

CLEAN = """\
[Model]
loss = cross
batch_size = 4

[Optimizer]
type = sgd
learning_rate = 0.5

[in]
type = input
input_shape = 1:1:6

[out]
type = fully_connected
unit = 3
activation = softmax
"""
CLEAN_VALUES = {
    "model": {"loss": "cross", "batch_size": "4"},
    "optimizer": {"type": "sgd", "learning_rate": "0.5"},
    "in": {"type": "input", "input_shape": "1:1:6"},
    "out": {"type": "fully_connected", "unit": "3", "activation": "softmax"},
}
LAYER = "[in]\ntype = input\ninput_shape = 6\n"


def in_model(line):
    return CLEAN.replace("[Model]", f"[Model]\n{line}")


class Tagged(nn.Layer):
    tag: str = ""
    print: bool = False
    backbone: str = ""

    def forward(self, ctx):
        ctx.output[...] = ctx.input


@pytest.fixture
def app():
    app = nn.AppContext()
    app.register(Tagged)
    return app


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param("\ufeff" + CLEAN, id="byte-order mark"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(CLEAN.replace("\n", "\r"), id="cr"),
        pytest.param(CLEAN.replace(" ", "\t").replace("\n", " \n\t"), id="tabs and indents"),
        pytest.param(CLEAN.replace("unit", "UNIT").replace("[out]", "[ Out ]"), id="case"),
        pytest.param(CLEAN.replace("\n", " # it's [a] = b\n"), id="comments everywhere"),
        pytest.param(CLEAN.replace("= 3", "=3;three"), id="comment without a space"),
        pytest.param(b"# caf\xe9\n" + CLEAN.encode(), id="latin-1 comment"),
        pytest.param("My model\nunit = 9\n" + CLEAN, id="title and key above"),
        pytest.param(CLEAN.replace("= 3", '= "3" ; x').replace("sgd", "'sgd'"), id="quotes"),
        pytest.param(CLEAN.replace("= 3", "= \\\n  3").replace("1:6", "1\\ \n:6"), id="joined"),
        pytest.param(CLEAN.replace("3\nactivation =", "3|Activation="), id="bar"),
        pytest.param(CLEAN.replace("unit = 3", "unit = 9\nunit = 3"), id="repeated key"),
        pytest.param(CLEAN.replace("= 4", "= 9") + "[MODEL]\nbatch_size = 4", id="section twice"),
        pytest.param(CLEAN.rstrip() + "\\", id="backslash at the very end"),
    ],
)
def test_a_file_reads_the_same_however_it_was_typed(write, text):
    assert list(values(write(text)).items()) == list(CLEAN_VALUES.items())


@pytest.mark.parametrize(
    ("typed", "path"),
    [
        ("my data/[1] a=b.dat", "my data/[1] a=b.dat"),
        ("a|v=2/b.dat", "a|v=2/b.dat"),
        ("a.dat | buffer_size = 4", "a.dat"),
        ('"a #1; | b = c.dat" # comment', "a #1; | b = c.dat"),
        (r'"say \"a\"\\b\c"', r'say "a"\b\c'),
    ],
)
def test_paths_stay_intact(write, typed, path):
    file = write(f"{CLEAN}[train_set]\ntype = file\npath = {typed}\n")
    queue = {"buffer_size": "4"} if "buffer_size" in typed else {}
    assert values(file)["train_set"] == {"type": "file", "path": path, **queue}


def test_a_comment_that_swallows_a_key_is_pointed_out(write):
    with pytest.warns(UserWarning, match=r"m\.ini:18: ignored, because the comment above"):
        found = values(write(CLEAN + "# see C:\\data\\\ntrainable = false\n"))
    assert found == CLEAN_VALUES


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("unit: 3", "m.ini:15: [Out]: found 'unit: 3', but it needs key = value"),
        ("unit = # none", "m.ini:15: [Out] unit: no value follows"),
        ('unit = "3', 'm.ini:15: [Out] unit: the value opens with ", but nothing closes it'),
        ('input_layers = "a", "b"', "m.ini:15: [Out] input_layers: found ', \"b\"' after"),
        ("[next", "m.ini:15: found '[next', but a section starts with [name]"),
        ("unit = \\\n three", "m.ini:15: [Out] unit: found 'three', but it needs a whole number"),
        ("unti = 3", "m.ini:15: [Out] unti: there is no such property. Did you mean 'unit'?"),
        ("", "m.ini:13: [Out] unit: no value was given"),
    ],
)
def test_an_error_names_file_line_section_and_key(write, line, message):
    text = CLEAN.replace("[out]", "[Out]").replace("unit = 3", line)
    assert refusal(write(text)).startswith(message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "m.ini: found no section, but it needs a [Model] section"),
        ("[Modle]\n" + LAYER, "m.ini: found [Modle], [in], but it needs a [Model] section"),
        ("[Model]\n[Optimizer]\n", "m.ini: found no layer"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        ("# nntrainer-core: format version 2\n[?", "format version 2, but this nntrainer-core"),
        (in_model("optimizer = adam"), "[Model] optimizer: the file has an [Optimizer] section"),
        ("[Model]\noptimizer = adan\n" + LAYER, "m.ini:2: [Model] optimizer: there is no"),
        (CLEAN + "[DataSet]\nValidData = a", "[DataSet] traindata: no value was given"),
    ],
)
def test_a_file_that_is_no_model_is_refused(write, text, message):
    assert message in refusal(write(text))


def test_defaults_are_nntrainers(write):
    model = nn.Model.load(write("[Model]\nloss = none\n[Optimizer]\n" + LAYER))
    assert model.batch_size == 1
    assert model.description.loss is None
    assert type(model.description.optimizer).__name__ == "Adam"


@pytest.mark.parametrize(("name", "kept"), [("adam", {"beta1": "0.8"}), ("sgd", {})])
def test_the_optimizer_may_stand_in_the_model_section(write, name, kept):
    found = values(write(f"[Model]\nOptimizer={name}\nLearning_Rate=0.1\nbeta1=0.8\n{LAYER}"))
    assert found["optimizer"] == {"type": name, "learning_rate": "0.1", **kept}
    assert found["model"] == {"batch_size": "1"}


def test_a_rate_in_the_wrong_section_is_pointed_out(write):
    with pytest.warns(UserWarning, match=r"\[Model\] learning_rate: ignored"):
        assert values(write(in_model("learning_rate = 9"))) == CLEAN_VALUES


def test_the_dataset_section_names_raw_files_beside_the_model(write):
    path = write(
        f"{CLEAN}[DataSet]\nBufferSize=9\nTrainData=a.dat\nValidData=b.dat\nLabelData=names\n"
        "[valid_set]\ntype = file\npath = c.dat\n"
    )
    sets = nn.Model.load(path).description.data_sets
    assert {name: producer.path for name, producer in sets.items()} == {
        "train_set": path.parent / "a.dat",
        "valid_set": path.parent / "c.dat",
    }


def test_keys_that_mean_nothing_here_are_dropped(write):
    text = in_model("type = NeuralNetwork\nfsu = false\nloss_scale = 1.0\ntensor_format = nchw")
    text += "print = true | packed = true | inplace = true | inplace_direction = left\n"
    found = values(write(text + "[flat]\ntype = flatten\ntarget_shape = 1:1:1:3"))
    assert found == {**CLEAN_VALUES, "flat": {"type": "flatten"}}


@pytest.mark.parametrize(
    ("text", "where"),
    [
        (in_model("model_tensor_type = FP16-FP16"), "[Model] model_tensor_type"),
        (in_model("loss_scale = nan"), "[Model] loss_scale"),
    ],
)
def test_keys_that_would_change_results_are_refused_by_name(write, text, where):
    message = refusal(write(text))
    assert where in message
    assert "does not support yet" in message


def test_a_layer_keeps_such_keys_if_it_declares_them(write, app):
    path = write(CLEAN + "[own]\ntype = tagged\nprint = true\nbackbone = b\npacked = true")
    layer = nn.Model.load(path, app_context=app).description.layers[-1]
    assert layer.given_properties() == {"print": True, "backbone": "b", "name": "own"}


@pytest.mark.parametrize(
    "tag",
    ["", " a ", "a # b", "a;b", "'a'", '"', "a\\", '\\"#', "a | print = true", "[b]", "é\u2028x=1"],
)
def test_any_value_survives_saving(tmp_path, app, tag):
    nn.Model([Tagged(input_shape=2, tag=tag)], app_context=app).save(tmp_path / "m.ini")
    (layer,) = nn.Model.load(tmp_path / "m.ini", app_context=app).description.layers
    assert (layer.tag, layer.print) == (tag, False)


@pytest.mark.parametrize("tag", ["a\n[other]", "a\rprint = true"])
def test_a_value_with_a_line_break_is_not_written(tmp_path, app, tag):
    with pytest.raises(nn.Error, match=r"\[own\] tag: the value holds a line break"):
        nn.Model([Tagged(name="own", tag=tag)], app_context=app).save(tmp_path / "m.ini")
    assert list(tmp_path.iterdir()) == []


def test_saved_text_has_its_version_and_other_distributions_in_comments(tmp_path):
    sections = [
        nn.Section("model", {"batch_size": "2"}),
        nn.Section("a", {"type": "input"}, distribution="nntrainer-core"),
        nn.Section("b", {"type": "gain"}, distribution="my-layers"),
    ]
    with open(tmp_path / "m.ini", "wb") as file:
        ini.Ini().write(file, nn.Snapshot(sections, {}, None, {}, nn.Progress()))
    assert (tmp_path / "m.ini").read_text() == (
        "# nntrainer-core: format version 1\n\n[Model]\nbatch_size = 2\n\n[a]\ntype = input\n\n"
        "[b]\n# nntrainer-core: provided by my-layers\ntype = gain\n"
    )
    read = ini.Ini().read_description(tmp_path / "m.ini")
    assert [section.distribution for section in read] == [None, None, "my-layers"]


def test_load_save_load_gives_the_same_model(write, tmp_path):
    first = nn.Model.load(
        write(
            in_model("epochs = 3\nsave_path = 'out #1.safetensors'")
            + "[LearningRateScheduler]\ntype = exponential\nlearning_rate = 0.5\n"
            + "decay_rate = 0.123456789012\ndecay_steps = 7\n[test_set]\ntype=file\npath=d/t.dat"
        )
    )
    (tmp_path / "elsewhere").mkdir()
    first.save(tmp_path / "again.ini")
    assert repr(nn.Model.load(tmp_path / "again.ini").description) == repr(first.description)
    first.save(tmp_path / "elsewhere" / "m.ini")
    assert values(tmp_path / "elsewhere" / "m.ini")["test_set"]["path"] == "../d/t.dat"


def test_a_file_past_the_limit_is_refused(write):
    assert "larger than 16 MiB" in refusal(write(b"#" * (ini.MAX_BYTES + 1)))


@pytest.mark.parametrize("start", ["", "[", "k = ", 'k = "', "# nntrainer-core:"])
@pytest.mark.parametrize("filler", [" ", "| ", "|a", "|a=1", "\\\n", "\\", "a"])
def test_a_long_line_takes_no_quadratic_time(write, start, filler):
    path = write(f"{CLEAN}{start}{filler * 50_000}x")
    begin = time.process_time()
    try:
        assert values(path)["out"]["unit"] == "3"
    except nn.Error as error:
        assert len(error.cause) < 300  # noqa: PT017 (either outcome is right)
    assert time.process_time() - begin < 1  # 0.05 s if linear; 2.5e9 steps if not


def test_mangled_files_give_only_errors_of_ours(write):
    rng, outcomes = random.Random(0), set()
    for _ in range(400):
        data = bytearray(CLEAN.encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 2)] = [rng.choice(b"[]=|#;\\\"'\n :,.-9a\xff")]
        with warnings.catch_warnings(action="ignore"):
            try:
                outcomes.add(type(nn.Model.load(write(bytes(data)))))
            except nn.Error as error:
                outcomes.add(type(error))  # a crash in the reader would be a subclass
    assert outcomes == {nn.Model, nn.Error}


def test_our_own_keys_are_saved_only_where_they_are_used(tmp_path):
    def saved(**keywords):
        layers = [nn.layer("input", input_shape=(2, 3, 3), unit_variance=bool(keywords["seed"]))]
        layers.append(nn.layer("conv2d", filters=1, kernel_size=3, trainable=False))
        nn.Model(layers, **keywords).save(tmp_path / "m.ini")
        return (tmp_path / "m.ini").read_text().split("\n", 1)[1]

    assert saved(seed=0, drop_last=False, planner="packed", loss="none") == (
        "\n[Model]\nbatch_size = 32\n\n[input0]\ntype = input\ninput_shape = 2:3:3\n\n"
        "[conv2d0]\ntype = conv2d\nfilters = 1\nkernel_size = 3,3\ntrainable = false\n"
    )
    used = saved(seed=1, drop_last=True).split("\n")
    assert {"seed = 1", "drop_last = true", "unit_variance = true"} <= set(used)


def test_such_a_key_is_kept_where_it_has_no_default(tmp_path, app):
    class Grouped(nn.Layer):
        groups: int

    app.register(Grouped)
    nn.Model([Grouped(groups=1)], app_context=app).save(tmp_path / "m.ini")
    assert nn.Model.load(tmp_path / "m.ini", app_context=app).description.layers[0].groups == 1


@pytest.mark.parametrize(
    ("target", "shape"),
    [("1:1:1:24", "1:1:24"), ("1:1:6:4", "1:6:4"), ("1:2:1:12", "2:1:12"), ("1:2:3:4", "2:3:4")],
)
def test_a_saved_flatten_joins_the_axes_that_its_target_shape_shows(write, target, shape):
    text = f"[Model]\n[flat]\ntype = flatten\ninput_shape = 2:3:4\ntarget_shape = {target}"
    assert str(nn.Model.load(write(text)).outputs[0].shape) == shape


def test_a_step_scheduler_saved_among_the_optimizers_keys_is_found(write):
    found = values(write(CLEAN.replace("= 0.5", "= 0.5,0.1\niteration = 7")))
    assert found["optimizer"] == {"type": "sgd"}
    rates = {"type": "step", "learning_rate": "0.5,0.1", "iteration": "7"}
    assert found["learningratescheduler"] == rates


def test_a_saved_falling_rate_is_cosine_unless_the_user_says_otherwise(write):
    keys = "max_learning_rate = 1\nmin_learning_rate = 0\ndecay_steps = 4"
    path = write(CLEAN.replace("learning_rate = 0.5", keys))
    with pytest.warns(UserWarning, match="read as a cosine schedule"):
        assert nn.Model.load(path).description.scheduler.rate(1) == pytest.approx(0.8535534)
    linear = nn.Model.load(path, overrides={"LearningRateScheduler.type": "linear"})
    assert linear.description.scheduler.rate(1) == 0.75


def test_an_ending_is_dropped_from_a_number_only_if_it_cannot_change_it(write):
    text = CLEAN.replace("= 0.5", "= 0.5f").replace("= 3", "= 3.00").replace("= 4", "= [4]")
    assert values(write(text)) == CLEAN_VALUES
    for typed in ("3.5", "1e3", "3,0"):
        assert f"unit: found '{typed}'" in refusal(write(CLEAN.replace("= 3", f"= {typed}")))


def test_time_dist_is_refused_with_the_way_out(write):
    message = refusal(write(CLEAN + "[each]\ntype = Time_Dist"))
    assert message.startswith("m.ini:18: [each] type: 'time_dist'")
    assert "distribute = true" in message


def test_a_shape_too_large_to_address_is_refused_on_loading(write):
    message = refusal(write(CLEAN.replace("1:1:6", "99999:99999:99999")))
    assert message.startswith("m.ini:11: [in] input_shape: the shape 99999:99999:99999 is too")
