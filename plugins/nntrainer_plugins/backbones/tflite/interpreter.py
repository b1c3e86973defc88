"""LiteRT's interpreter, on real numbers and any batch.

As a script it tries the file on its standard input, and prints what it found. It imports nothing
of ours, so that it starts quickly.
"""

import json
import math
import resource
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Session:
    """`shapes` are one sample's for each input. It runs the file's own batch at a time."""

    def __init__(self, data: bytes, shapes: Sequence[Sequence[int]], threads: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._lock = threading.Lock()
        self._interpreter = interpreter = Interpreter(model_content=data, num_threads=threads)
        self._inputs = interpreter.get_input_details()
        self.batch = int(self._inputs[0]["shape"][0])
        for port, shape in zip(self._inputs, shapes, strict=True):
            wanted = [self.batch, *shape[1 - len(port["shape"]) :]]
            if wanted != list(port["shape"]):
                interpreter.resize_tensor_input(port["index"], wanted, strict=True)
        interpreter.allocate_tensors()
        self._inputs = interpreter.get_input_details()
        self._outputs = interpreter.get_output_details()

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """On at most `batch` samples. The results are for a whole batch."""
        with self._lock:
            for port, x in zip(self._inputs, inputs, strict=True):
                whole = np.zeros(port["shape"], port["dtype"])
                whole.reshape(self.batch, -1)[: len(x)] = _stored(x, port).reshape(len(x), -1)
                self._interpreter.set_tensor(port["index"], whole)
            self._interpreter.invoke()
            return [_real(self._interpreter.get_tensor(p["index"]), p) for p in self._outputs]


def _stored(x: NDArray[Any], port: dict[str, Any]) -> NDArray[Any]:
    if not np.issubdtype(port["dtype"], np.integer):
        return x
    (scale, zero), whole = port["quantization"], np.iinfo(port["dtype"])
    steps = np.rint(np.nan_to_num(x).astype(np.float64) / (scale or 1)) + zero
    return np.asarray(steps.clip(whole.min, whole.max))


def _real(y: NDArray[Any], port: dict[str, Any]) -> NDArray[Any]:
    scale, zero = port["quantization"] if y.dtype.kind in "iu" else (0, 0)
    return np.asarray((y.astype(np.float32) - zero) * scale if scale else y, np.float32)


def _resident_bytes() -> int:
    """The peak so far. On Linux, getrusage would count the parent's."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/status", "rb") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith(b"VmHWM"))


def _trial(shapes: list[list[int]]) -> dict[str, Any]:
    before = _resident_bytes()
    session = Session(sys.stdin.buffer.read(), shapes, threads=1)
    outputs = []
    for y in session.run([np.ones((1, *shape), np.float32) for shape in shapes]):
        batched = y.shape[:1] == (session.batch,)
        if not y.size or not (batched or session.batch == 1):
            raise ValueError(f"an output has the shape {y.shape}, which is not one for each sample")
        sample = (1, 1, 1, *y.shape[batched:])
        outputs.append([math.prod(sample[:-2]), *sample[-2:]])
    return {"outputs": outputs, "bytes": _resident_bytes() - before}


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        found = _trial(json.loads(sys.argv[1]))
    except Exception as error:
        found = {"error": str(error) or type(error).__name__}
    sys.stdout.write(f"\n{json.dumps(found)}\n")
