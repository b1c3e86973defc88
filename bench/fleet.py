"""The peak memory of a Flower client in a round, with a real SuperLink and SuperNode."""

import re
import runpy
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from tabulate import tabulate

import nntrainer_core as nn

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "fleet"
Loopback = runpy.run_path(str(EXAMPLE / "loopback.py"))["Loopback"]
PROGRAMS = ("flwr-clientapp", "flower-supernode", "flower-superexec")
BUDGET = "48MiB"
CASES = {
    "784-100-10": ([100], {}),
    "784-8x1024-10, head alone": ([1024] * 8, {"train_only": "head"}),
    "784-8x1024-10": ([1024] * 8, {}),
}


def network(units, keys):
    layers = [
        nn.layer("input", input_shape=784),
        *(nn.layer("fully_connected", unit=unit, activation="relu") for unit in units),
        nn.layer("fully_connected", name="head", unit=10, activation="softmax"),
    ]
    return nn.Model(layers, loss="cross", optimizer="sgd", threads=1, memory_budget=BUDGET, **keys)


def watch(node, peaks_mib, done):
    """The kernel keeps each process's peak, which is read until the process ends."""
    while not done.wait(0.02):
        for process in [node, *node.children(recursive=True)]:
            with suppress(psutil.Error, OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                if found := re.search(r"VmHWM:\s*(\d+)", status):
                    peaks_mib[process.pid] = " ".join(process.cmdline()[:2]), int(found[1]) / 1024


def measure(model, folder):
    model.save(folder / "start.safetensors")
    np.save(folder / "x.npy", np.random.default_rng(0).random((256, 784), np.float32))
    np.save(folder / "y.npy", np.arange(256) % 10)
    peaks_mib, done = {}, threading.Event()
    with Loopback(folder) as fleet:
        fleet.start_link()
        fleet.start_nodes({"node": folder})
        node = psutil.Process(fleet.processes["node"].pid)
        (watcher := threading.Thread(target=watch, args=(node, peaks_mib, done))).start()
        try:
            config = {"folder": folder, "rounds": 1, "memory-budget": BUDGET}
            log = "".join(fleet.run(EXAMPLE / "app", **config))
        finally:
            done.set()
            watcher.join()
    if "Received 1 results" not in log:
        raise SystemExit(log)
    return [max(mib for words, mib in peaks_mib.values() if name in words) for name in PROGRAMS]


def main():
    rows = []
    for name, case in CASES.items():
        model = network(*case)
        sent_bytes = sum(model.weights[each].nbytes for each in model.weights.trainable)
        with tempfile.TemporaryDirectory() as folder:
            peaks = measure(model, Path(folder))
        rows.append([name, model.plan().arena_bytes / 2**20, sent_bytes / 2**20, *peaks])
    print(tabulate(rows, ["MiB", "arena", "sent", *PROGRAMS], floatfmt=".2f"))


if __name__ == "__main__":
    main()
