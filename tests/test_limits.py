"""The limits of docs/limits.md that no single part's tests hold."""

import pytest

import nntrainer_core as nn
from nntrainer_core.context import composite
from nntrainer_core.manager import arena
from nntrainer_core.manager.machine_memory import memory_limit
from nntrainer_plugins.passes import composites
from tests.support import dense, source


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "".join(f"[l{i}]\n" for i in range(50_010)), "more than 50,000 layers"),
        (lambda: "".join(f"k{i}=1\n" for i in range(1001)), "more than 1,000 keys"),
        (lambda: "loss = " + "a," * (1 << 19), r"m.ini:2: .*the limit is 1,048,576"),
        (lambda: "loss = " + ("a" * 1024 + "\\\n") * 1024, "the limit is 1,048,576"),
        (lambda: "\r" * 1_000_001, "lines, but the limit is 1,000,000"),
        (lambda: f"[a]\ntype = fully_connected\nlora_alpha = {10**400}", r"alpha: .*is 2\^128"),
        (lambda: f"[{'a' * 1001}]\ntype = input", "longer than the limit of 1,000"),
        (lambda: f"[a]\ntype = addition\ninput_layers = {'a,' * 200_000}a", "200,001 inputs"),
    ],
    ids=["layers", "keys", "line", "continued line", "lines", "number", "name", "inputs"],
)
def test_an_ini_file_past_a_limit_is_refused(make, message, tmp_path):
    (tmp_path / "m.ini").write_text(f"[Model]\n{make()}")
    with pytest.raises(nn.Error, match=message):
        nn.Model.load(tmp_path / "m.ini")


@pytest.mark.parametrize("width", [4097, 2**33])
def test_a_layer_has_a_bounded_number_of_outputs(width):
    with pytest.raises(nn.Error, match="more than 4,096 outputs"):
        nn.Model([source(width), nn.layer("split", axis=3)]).plan()


class Doubling(nn.Composite):
    depth: int = 0

    def compose(self, ctx):
        if not self.depth:
            return ctx.add("identity", ctx.input)
        inner = Doubling(depth=self.depth - 1)
        return ctx.add(inner, ctx.add(inner, ctx.input))


def test_composites_cannot_multiply_without_end(monkeypatch):
    monkeypatch.setattr(composite, "MAX_PARTS", 100)
    monkeypatch.setattr(composites, "MAX_PARTS", 100)
    with pytest.raises(nn.Error, match="a composite has more than 100 layers"):
        nn.Model([source(1), Doubling(depth=30)]).plan()
    with pytest.raises(nn.Error, match="the model has more than 100 layers"):
        nn.Model([source(1), *[Doubling(depth=3)] * 10]).plan()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "1048576"}),
        ("0::/elsewhere", {"memory.max": "1048576"}),
        ("5:cpu:/\n4:memory:/a", {"memory/a/memory.limit_in_bytes": "1048576"}),
    ],
)
def test_an_arena_larger_than_the_container_is_refused(membership, files, tmp_path, monkeypatch):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(arena, "memory_limit", lambda: memory_limit(tmp_path / "cgroup", tmp_path))
    model = nn.Model([source(1024), dense(512)], batch_size=1)
    assert model.plan().arena_bytes > 2 << 20
    with pytest.raises(nn.Error, match="this container has 1 MiB"):
        dict(model.weights)
    assert memory_limit(tmp_path / "none", tmp_path)[1] == "machine"
