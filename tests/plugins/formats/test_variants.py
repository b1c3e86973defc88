"""A model with a backbone, as editors save it, as people type it, and damaged at random."""

import random
import re
import shutil
import warnings
from pathlib import Path

import pytest

import nntrainer_core as nn
from tests.support import same_weights, small_classifier, small_data

SAMPLE = Path(__file__).parent / "sample"
FILES = ["model.ini", "parts/block.ini"]


def lines(pattern, replacement):
    return lambda text: re.sub(pattern, replacement, text, flags=re.MULTILINE)


VARIANTS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lines("\n", "\r\n"),
    "cr": lines("\n", "\r"),
    "mixed line ends": lines("\n\n", "\r\n\n"),
    "no last line end": str.rstrip,
    "lines of spaces": lines("^$", " \t "),
    "trailing spaces": lines("$", "  "),
    "indents": lines("^", "\t"),
    "tabs": lines(" = ", "\t=\t"),
    "no spaces": lines(" = ", "="),
    "no-break spaces": lines(" = ", "\u00a0=\u00a0"),
    "upper case": lines(r"^(?!.*\.(?:ini|bin|dat)).+", lambda line: line[0].upper()),
    "lower case": str.lower,
    "comments after values": lines("(?<=.)$", " ; größe = 5 # 侥"),
    "quotes": lines(" = (.+)", r' = "\1"'),
    "bracketed lists": lines(" = (.+,.+)", r" = [\1]"),
}


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(SAMPLE, tmp_path / "my modèls [1]"))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_sample_does(folder, variant):
    clean = nn.Model.load(folder / "model.ini")
    assert clean.description.data_sets["train_set"].path == folder / "my data" / "train 1.dat"
    assert [layer.name for layer in clean.plan().layers if layer.parameters] == [
        "features/first",
        "features/second",
        "classes",
    ]
    for file in FILES:
        (folder / file).write_bytes(VARIANTS[variant]((SAMPLE / file).read_text()).encode())
    typed = nn.Model.load(folder / "model.ini")
    for model, name in ((clean, "clean.ini"), (typed, "typed.ini")):
        model.save(folder / name)
    assert (folder / "typed.ini").read_text().lower() == (folder / "clean.ini").read_text().lower()
    assert same_weights(typed, clean)
    x, _ = small_data(2)
    assert typed.predict(x).tolist() == clean.predict(x).tolist()


def outcome(call, *arguments):
    with warnings.catch_warnings(action="ignore"):
        try:
            call(*arguments)
        except nn.Error as error:
            return type(error)  # a crash in a reader would be a subclass
    return None


KEYS = """type backbone dialect inputlayer outputlayer scalesize trainable input_shape input_layers
shared_from label_layers split_dimension dropout num_inputs weight_decay target_shape iteration
max_learning_rate decay_steps continue_train optimizer unit filters activation""".split()  # noqa: SIM905
VALUES = """0.2 0.3 0 -1 1e39 nan 2.0f ² 1,2 1.2.3 [] , "" image features first(1) sum,sum l2norm
model.ini parts/block.ini .ini ~nobody/a.ini output flatten split rnn lstm time_dist""".split()  # noqa: SIM905


def test_fuzzed_ini_files_give_only_errors_of_ours(folder):
    rng, outcomes = random.Random(0), set()
    for _ in range(200):
        texts = [(SAMPLE / file).read_bytes().split(b"\n") for file in FILES]
        texts[0].insert(2, b"dialect = " + rng.choice([b"0.2", b"0.3", b"current"]))
        for text in rng.choices(texts, k=rng.randint(1, 3)):
            at = rng.randrange(len(text))
            cut = rng.randint(0, len(text[at]))
            stray = text[at][:cut] + bytes([rng.choice(b'[]=|#\\"/:,.9\xff')]) + text[at][cut:]
            key = f"{rng.choice(KEYS)} = {rng.choice(VALUES)}".encode()
            text[at : at + 1] = rng.choice([[], [stray], [key], [text[at], key], [text[at], key]])
        for file, text in zip(FILES, texts, strict=True):
            (folder / file).write_bytes(b"\n".join(text))
        outcomes.add(outcome(lambda: nn.Model.load(folder / "model.ini").plan()))
    assert outcomes == {None, nn.Error}


def test_fuzzed_bin_files_load_whole_or_not_at_all(tmp_path):
    rng, path = random.Random(0), tmp_path / "m.bin"
    model, outcomes = small_classifier(), set()
    model.save(path)
    whole = path.read_bytes()

    def weights():
        return b"".join(each.tobytes() for each in model.weights.values())

    size = len(weights())
    for _ in range(150):
        near = rng.choice([0, size, len(whole), rng.randrange(len(whole))]) + rng.randint(-12, 12)
        data = (rng.randbytes(size) + whole[size:])[: max(near, 0)] + rng.randbytes(
            rng.choice([0, 8])
        )
        path.write_bytes(data)
        before = weights()
        outcomes.add(result := outcome(model.load_weights, path))
        assert weights() == (before if result else data[:size])
    assert outcomes == {None, nn.Error}
