"""A real SuperLink and SuperNodes, on loopback."""

import os
import re
import runpy
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import nntrainer_core as nn
from tests.support import ROOT, dense, source

EXAMPLE = ROOT / "examples" / "fleet"
Loopback = runpy.run_path(str(EXAMPLE / "loopback.py"))["Loopback"]


def working_in(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(folder):
                found.append(process)
    return found


@pytest.fixture(autouse=True)
def _no_process_is_left(tmp_path):
    yield
    assert not psutil.wait_procs(working_in(tmp_path), timeout=10)[1]


def test_the_manuals_app_averages_its_clients_and_one_of_another_shape_refuses(tmp_path):
    (app := tmp_path / "app").mkdir()
    page = (ROOT / "docs" / "fleets.md").read_text()
    for name, code in re.findall(r'^```\w+ title="(.+)"\n((?s:.*?))^```$', page, re.MULTILINE):
        (app / name).write_text(code)

    random, trained = np.random.default_rng(0), {}
    for name, classes, count in ("server", 3, 1), ("a", 3, 10), ("b", 3, 30), ("odd", 4, 10):
        (folder := tmp_path / name).mkdir()
        x, y = random.normal(size=(count, 5)).astype(np.float32), np.arange(count) % 3
        np.savez(folder / "data.npz", x=x, y=y)
        layers = [source(5), dense(classes, name="head", activation="softmax")]
        trained[name] = nn.Model(layers, loss="cross", optimizer="adam")
        trained[name].save(folder / "start.safetensors")
        trained[name].fit(nn.producer("npy", path=folder / "data.npz"), epochs=2)

    with Loopback(tmp_path / "flower") as fleet:
        fleet.start_link()
        fleet.start_nodes({name: tmp_path / name for name in ("a", "b", "odd")})
        ends = [each for process in working_in(tmp_path) for each in process.net_connections()]
        hosts = {address.ip for each in ends for address in (each.laddr, each.raddr) if address}
        assert hosts == {"127.0.0.1"}
        log = "".join(fleet.run(app, folder=tmp_path / "server", rounds=1))

    assert "Received 2 results and 1 failures" in log
    assert "'head/weight' has the shape (5, 3), but the model needs (5, 4)" in log
    for name, values in nn.Model.load(tmp_path / "server" / "fleet.safetensors").weights.items():
        mean = (trained["a"].weights[name] + 3 * trained["b"].weights[name]) / 4
        np.testing.assert_allclose(values, mean, rtol=1e-6, atol=1e-9)


def test_the_example_beats_each_client_alone_and_survives_the_loss_of_one(tmp_path):
    data = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
    command = [sys.executable, EXAMPLE / "run.py", tmp_path, "--data", data]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    # On a fast machine, the client may answer once more before the kill reaches it.
    assert re.fullmatch("444[34]33", "".join(re.findall(r"Received (\d) results", done.stdout)))
    together, alone = re.search(r"Together (.+), and the best alone (.+)", done.stdout).groups()
    assert float(together) > float(alone)
