"""A whole .tflite file as one frozen layer."""

import hashlib
import io
import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.backbones.building import Builder
from nntrainer_plugins.backbones.examples import tflite_example
from nntrainer_plugins.backbones.tflite import interpreter
from nntrainer_plugins.extras import require_extra

TRIAL_SECONDS = 120
_MAX_FILE_BYTES = 1 << 31

# Training, prediction and clones each have a copy of the layer, and one interpreter serves them.
_SESSIONS = WeakValueDictionary[object, interpreter.Session]()


def _example(folder: Path) -> dict[str, Any]:
    path = tflite_example(folder)["source"]
    return {"model_path": path, **_identity(path.read_bytes())}


class LiteRt(nn.Layer):
    """Runs a .tflite file through LiteRT, frozen, and in memory outside the arena.

    `backbone = FILE.tflite` makes this layer where the file cannot become our own, and fills in
    its properties. It has no derivative, so it cannot follow a trainable layer.

    Weights: `file`, which has the file's bytes, three to a value as a little-endian whole number.
    So every format that holds weights holds the file.
    """

    output_shapes: tuple[nn.Shape, ...] = nn.prop(help="One sample's, for each output.")
    file_bytes: int = nn.prop(
        default=1, at_least=1, at_most=_MAX_FILE_BYTES, help="The file's size."
    )
    sha256: str = nn.prop(default="", help="The file's digest. LiteRT is given no other bytes.")
    outside_bytes: int = nn.prop(default=1, at_least=1, help="About what LiteRT will take.")
    model_path: Path | None = nn.prop(
        default=None, help="Read the file from here, and do not hold it as a weight."
    )
    trainable: bool = nn.prop(default=False, help="It must stay false.")

    examples = (nn.Example(input_shape="3", output_shapes="2", fixed_inputs=[0], setup=_example),)

    def finalize(self, ctx: nn.InitContext) -> None:
        _require_litert()
        if self.trainable and ctx.training:
            raise nn.Error(
                "LiteRT runs this layer, and cannot train it. Its file as a backbone with "
                "trainable = true lists the operations that are in the way.",
                key="trainable",
            )
        if ctx.needs_derivative:
            raise nn.Error("LiteRT gives no derivative, so it cannot follow a trainable layer")
        ctx.set_outputs(shape.sample for shape in self.output_shapes)
        if self.model_path is None:
            ctx.request_state("file", (-(-self.file_bytes // 3),))
        ctx.declare(independent_samples=True, outside_bytes=self.outside_bytes)
        # It lives as long as the plan does. The digest makes it right for any arena.
        self._kept = cache(list[interpreter.Session])

    def forward(self, ctx: nn.RunContext) -> None:
        session = self._session(ctx)
        for start in range(0, len(ctx.input), session.batch):
            rows = slice(start, start + session.batch)
            results = session.run([x[rows] for x in ctx.inputs])
            for y, result in zip(ctx.outputs, results, strict=True):
                if result.size != session.batch * y[0].size:
                    raise nn.Error(f"LiteRT gave {result.shape}, but the plan has {y.shape[1:]}")
                y[rows] = result.reshape(-1, *y.shape[1:])[: len(y[rows])]

    def _session(self, ctx: nn.RunContext) -> interpreter.Session:
        if not (kept := self._kept()):
            shapes = tuple(shape.sample for shape in ctx.input_shapes)
            key = self.sha256, shapes, ctx.threads
            data = self._data(ctx)
            kept.append(_SESSIONS.get(key) or interpreter.Session(data, shapes, ctx.threads))
            _SESSIONS[key] = kept[0]
        return kept[0]

    def _data(self, ctx: nn.RunContext) -> bytes:
        if self.model_path:
            data = self.model_path.read_bytes()
        else:
            data = _unpacked(ctx.states["file"], self.file_bytes)
        if _identity(data)["sha256"] != self.sha256:
            cause = (
                f"{self.model_path} is" if self.model_path else "its weights are missing, or are"
            )
            raise nn.Error(f"{cause} not the .tflite file that this layer was made for")
        return data


def add_litert(
    builder: Builder,
    inputs: Sequence[str],
    shapes: Sequence[Sequence[int]],
    read: Callable[[], bytes],
) -> list[str]:
    """Add the layer for the file that `read` gives, and return its outputs."""
    data = read()
    found = _tried(data, shapes)
    name = builder.add(
        "litert",
        "litert",
        inputs,
        {"file": lambda: _packed(read())},
        output_shapes=[nn.Shape.parse(shape) for shape in found["outputs"]],
        outside_bytes=(found["bytes"] >> 20) + 1 << 20,
        **_identity(data),
    )
    if len(found["outputs"]) == 1:
        return [name]
    # A model's outputs are the layers that nothing reads, so each needs one of its own.
    return [
        builder.add("identity", f"output{i}", [f"{name}({i})"])
        for i in range(len(found["outputs"]))
    ]


def _tried(data: bytes, shapes: Sequence[Sequence[int]]) -> dict[str, Any]:
    """Run it once in a process of its own, which measures its memory.

    LiteRT verifies a file's structure but not its sense, so a damaged one can crash it.
    """
    _require_litert()
    command = [sys.executable, "-P", interpreter.__file__, json.dumps(shapes)]
    try:
        done = subprocess.run(
            command, input=data, capture_output=True, timeout=TRIAL_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise nn.Error(f"LiteRT took more than {TRIAL_SECONDS} s for one sample") from None
    if done.returncode:
        raise nn.Error(f"LiteRT crashed on it, with status {done.returncode}: it may be damaged")
    found: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    if "error" in found:
        raise nn.Error(f"LiteRT cannot run it: {' '.join(found['error'].split())[:300]}")
    return found


def _require_litert() -> None:
    require_extra("tflite", "running it through LiteRT", "ai_edge_litert")


def _identity(data: bytes) -> dict[str, Any]:
    return {"file_bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def _packed(data: bytes) -> nn.Array:
    """A float32 holds any whole number of 24 bits exactly."""
    values, start = np.empty(-(-len(data) // 3), np.float32), 0
    for piece in nn.array_pieces(values):
        triples = data[start : (start := start + 3 * len(piece))].ljust(3 * len(piece), b"\0")
        piece[:] = np.frombuffer(triples, np.uint8).reshape(-1, 3) @ [1, 1 << 8, 1 << 16]
    return values


def _unpacked(values: nn.Array, size_bytes: int) -> bytes:
    """A piece at a time, so that the bytes are the only copy."""
    data = io.BytesIO()
    for piece in nn.array_pieces(values):
        with np.errstate(invalid="ignore"):
            data.write(piece.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3].tobytes())
    data.truncate(size_bytes)
    return data.getvalue()
