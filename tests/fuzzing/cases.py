"""Seeded damage to the files that we read: `python -m tests.fuzzing.cases FIRST END KIND...`.

It runs in a process of its own, so that a crash in C, a hang or a huge allocation ends that one
and not the test run. A case depends only on its kind and number.
"""

import faulthandler
import gzip
import json
import random
import re
import resource
import signal
import struct
import sys
import traceback
import warnings
import zlib
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

import nntrainer_core as nn
from tests.support import small_classifier, small_data

SAMPLE = Path(__file__).parents[1] / "plugins" / "formats" / "sample"

# A file may rightly ask for a large model. Those are planned, but not run.
MAX_RUN_BYTES = 4 << 20
MAX_ADDRESS_BYTES = 2 << 30
HANG_CPU_SECONDS = 30

NUMBERS = [0, 1, 2, 3, 7, -1, 255, 4097, 65536, 2**20, 2**24 + 1, 2**31 - 1, 2**31, 2**32, 2**40]
NUMBERS += [2**63 - 1, 2**63, 2**64, -(2**63) - 1, 2**128 - 1, 10**400, 10**4000]
WORDS = [
    *("", "nan", "inf", "1e39", "-1e39", "1e308", "1e-46", "0.5", "0.999999999", "-0", "²", "٣"),
    *("true", "false", "same", "causal", "none", "relu", "softmax", "mse", "cross", "sgd", "[]"),
    *(",", ":", "1,", "1,2,3", "1:1:1:1:1", "in0", "it", "it(1)", "in0(99999999)", "in0,in0"),
    *(".", "..", "a/b", "a:b", "~nobody", "x" * 5000, "\udcff", "\ud800", "a\0b", "a\nb", "%s{0}"),
]
JSON_VALUES = [None, True, 1.5, float("nan"), [], {}, [[]], {"": {}}, *NUMBERS, *WORDS]
APP = nn.AppContext.default()


def step(model, rng):
    """Plan, and if the model is small, predict, score, train and save."""
    plan = model.plan()
    if plan.arena_bytes > MAX_RUN_BYTES:
        return "planned"
    count = min(model.batch_size, 2)
    x = [np.full((count, *p.shape.sample), rng.choice([0, 1]), np.float32) for p in model.inputs]
    y = [np.zeros((count, *p.shape.sample), p.dtype) for p in model.labels]
    model.predict(dict(zip((p.name for p in model.inputs), x, strict=True)))
    model.evaluate(x, y)
    model.train_step(x, y)
    model.save(rng.choice(["out.ini", "out.bin", "out.safetensors"]))
    return "stepped"


def mutated_value(text, rng):
    numbers = list(re.finditer(r"\d+", text))
    if numbers and rng.random() < 0.7:
        at = rng.choice(numbers)
        number = rng.choice([rng.choice(NUMBERS), rng.randint(1, 9)])
        return f"{text[: at.start()]}{number}{text[at.end() :]}"
    return str(rng.choice(rng.choice([NUMBERS, WORDS])))


def mutated_bytes(data, rng, within=None):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(within or len(data), len(data)) + 1)
        word = struct.pack(rng.choice("<>") + "I", rng.choice(NUMBERS) % 2**32)
        span, new = rng.choice(
            [(1, rng.randbytes(1)), (4, word), (0, word), (rng.randint(1, 9), b""), (1 << 30, b"")]
        )
        data[at : at + span] = new
    return bytes(data)


@cache
def names_of(kind):
    providers = APP.providers(kind.plugin_group)
    return sorted(p.name for p in providers if p.distribution == "nntrainer-core")


def example_of(kind, rng):
    """A built-in type, with the keys of one of its examples as text."""
    name = rng.choice(names_of(kind))
    cls = APP.find(kind, name)
    example = rng.choice(cls.examples or [nn.Example()])
    return {"type": name, **cls(**example.properties).properties_as_text()}, cls, example


def layer_case(rng):
    """A valid INI file around any built-in layer, with odd values for declared keys."""
    layer, cls, example = example_of(nn.Layer, rng)
    shapes = nn.Layer.declared_properties()["input_shape"].parse(example.input_shape or "2:3:4")
    sources = {f"in{i}": {"type": "input", "input_shape": str(s)} for i, s in enumerate(shapes)}
    layer["input_layers"] = ",".join(sources)
    optimizer, optimizer_class, _ = example_of(nn.Optimizer, rng)
    optimizer.pop("learning_rate", None)
    scheduler, scheduler_class, _ = example_of(nn.Scheduler, rng)
    settings = {"batch_size": "2", "loss": rng.choice(names_of(nn.Loss)), "threads": "1"}
    targets = [(layer, cls)] * 5 + [(each, nn.Layer) for each in sources.values()]
    targets += [(settings, nn.Settings), (optimizer, optimizer_class), (scheduler, scheduler_class)]
    changes = rng.randint(0, 2)
    if not changes:  # one length changes wherever it occurs, so that the shapes still agree
        old, new = rf"\b{rng.choice(shapes[0].sample)}\b", str(rng.choice(NUMBERS))
        for values in (layer, *sources.values()):
            values.update({key: re.sub(old, new, text) for key, text in values.items()})
    for values, owner in rng.choices(targets, k=changes):
        key = rng.choice(rng.choice([list(values), list(owner.declared_properties())]))
        values[key] = mutated_value(values.get(key, "1"), rng)
    sections = {"model": settings, "optimizer": optimizer, "learningratescheduler": scheduler}
    text = "".join(
        f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in values.items())
        for name, values in (sections | sources | {"it": layer}).items()
    )
    Path("m.ini").write_bytes(text.encode("utf-8", "surrogatepass"))
    return step(nn.Model.load("m.ini"), rng)


def ini_case(rng):
    """The text of a model with a backbone, damaged by lines and by bytes."""
    Path("parts").mkdir(exist_ok=True)
    files = {n: (SAMPLE / n).read_text().split("\n") for n in ("model.ini", "parts/block.ini")}
    files["model.ini"].insert(2, f"dialect = {rng.choice(['0.2', '0.3', 'current'])}")
    everything = [line for lines in files.values() for line in lines]
    for lines in rng.choices(list(files.values()), k=rng.randint(1, 2)):
        at = rng.randrange(len(lines))
        key, equals, value = lines[at].partition("=")
        changed = key + equals + mutated_value(value, rng) if equals else f"[{rng.choice(WORDS)}]"
        other = rng.choice(everything)
        lines[at : at + 1] = rng.choice([[], [changed], [changed], [other], [other, lines[at]]])
    for name, lines in files.items():
        data = "\n".join(lines).encode("utf-8", "surrogatepass")
        Path(name).write_bytes(mutated_bytes(data, rng) if rng.random() < 0.15 else data)
    return step(nn.Model.load("model.ini"), rng)


@cache
def saved(suffix):
    model = small_classifier(threads=1)
    model.fit(*small_data(8))
    model.save(f"whole.{suffix}")
    return Path(f"whole.{suffix}").read_bytes()


def load_or_keep(path, **keywords):
    model = small_classifier(threads=1)
    before = [each.tobytes() for each in model.weights.values()]
    try:
        model.load_weights(path, **keywords)
    except nn.Error:
        assert [each.tobytes() for each in model.weights.values()] == before
        assert model.iteration == 0
        raise
    return model


def bin_case(rng):
    data = saved("bin")
    at = rng.choice([0, data.index(b"adam"), len(data) - 8])
    Path("m.bin").write_bytes(data[:at] + mutated_bytes(data[at:], rng, rng.choice([8, None])))
    model = load_or_keep("m.bin")
    model.fit(*small_data(4))
    return step(model, rng)


def idx_case(rng):
    arrays = {"x.idx": np.ones((5, 2, 6, 6)), "y.idx": np.arange(5) % 3}
    victim = rng.choice(list(arrays))
    for name, values in arrays.items():
        code, dtype = rng.choice([(8, "u1"), (9, "i1"), (11, ">i2"), (13, ">f4"), (14, ">f8")])
        header = struct.pack(f">2xBB{values.ndim}I", code, values.ndim, *values.shape)
        data, how = header + values.astype(dtype).tobytes(), rng.randrange(4)
        if name == victim and how == 0:  # a value, which leaves the file well formed
            at = rng.randrange(len(header), len(data))
            data = data[:at] + rng.choice([b"\0", b"\1", b"\x7f", b"\xff"]) + data[at + 1 :]
        elif name == victim and how < 3:
            data = mutated_bytes(data, rng, rng.choice([len(header), None]))
        data = gzip.compress(data, mtime=0) if how >= 2 else data
        Path(name).write_bytes(mutated_bytes(data, rng) if name == victim and how == 3 else data)
    small_classifier(threads=1).fit(nn.producer("idx", images="x.idx", labels="y.idx"))
    return "stepped"


def mutate_json(root, rng):
    places, pending = [], [root]
    for node in pending:
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            if isinstance(node[key], dict | list):
                pending.append(node[key])
    node, key = rng.choice(places)
    action, (other, other_key) = rng.random(), rng.choice(places)
    if action < 0.1:
        del node[key]
    elif action < 0.2 and isinstance(node, dict):
        node[rng.choice([*WORDS, "name", "type", "self", "loss.type"])] = node.pop(key)
    elif action < 0.3:
        node[key] = json.loads(json.dumps(other[other_key]))
    elif action < 0.85 and isinstance(node[key], str):
        node[key] = mutated_value(node[key], rng)
    else:
        node[key] = rng.choice(NUMBERS if action < 0.85 else JSON_VALUES)


def checkpoint_case(rng):
    """One value of the header is changed, and the checksums are made right again."""
    data = saved("safetensors")
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    metadata = header["__metadata__"]
    sums = json.loads(metadata["nntrainer.checksums"])
    summed = sorted(sums.keys() & metadata.keys())
    key = rng.choice([*summed, *["nntrainer.sections"] * 3, "nntrainer.checksums", None])
    entry = json.loads(metadata[key]) if key else header
    mutate_json(entry, rng)
    if key:
        metadata[key] = json.dumps(entry)
    if key in summed:
        sums[key] = zlib.crc32(metadata[key].encode())
        metadata["nntrainer.checksums"] = json.dumps(sums)
    text = json.dumps(header).encode()
    Path("m.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data[end:])
    if rng.random() < 0.3:
        return step(load_or_keep("m.safetensors", partial=rng.random() < 0.5), rng)
    model = nn.Model.load("m.safetensors")
    if model.plan().arena_bytes <= MAX_RUN_BYTES:
        model.fit(*small_data(4), epochs=1)
    return step(model, rng)


CASES = {
    "ini": ini_case,
    "layer": layer_case,
    "bin": bin_case,
    "idx": idx_case,
    "checkpoint": checkpoint_case,
}


def hung(*_):
    raise SystemExit(f"no end after {HANG_CPU_SECONDS} s")


def main(kind, first, end):
    """Prints each case's number before it runs, and last the outcomes as JSON."""
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_AS, (MAX_ADDRESS_BYTES, MAX_ADDRESS_BYTES))
    signal.signal(signal.SIGPROF, hung)
    warnings.simplefilter("ignore")
    outcomes, faults = Counter(), {}
    for number in range(first, end):
        print(kind, number, flush=True)
        signal.setitimer(signal.ITIMER_PROF, HANG_CPU_SECONDS)
        try:
            outcomes[CASES[kind](random.Random(f"{kind} {number}"))] += 1
        except (Exception, SystemExit) as error:
            # What a built-in raises by mistake arrives as a subclass, with its cause.
            if type(error) is nn.Error:
                outcomes["refused"] += 1
            else:
                cause = error.__cause__ or error
                where = traceback.extract_tb(cause.__traceback__)[-2:]
                faults[number] = (
                    f"{ascii(error)[:300]} at {[(f.filename, f.lineno) for f in where]}"
                )
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps({"outcomes": outcomes, "faults": faults}))


if __name__ == "__main__":
    for each in sys.argv[3:]:
        main(each, int(sys.argv[1]), int(sys.argv[2]))
