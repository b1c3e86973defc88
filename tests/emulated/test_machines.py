"""The product on emulated processors. `make test-emulated` sets them up, and runs this."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nntrainer_core as nn
from tests.emulated import resume

BUILT = Path(__file__).parents[2] / "build/emulated"
OFFERED = {"arm64": ["neon", "portable"], "armhf": ["portable"], "nehalem": ["portable"]}

on_each = pytest.mark.parametrize("machine", OFFERED)


def run(python, *arguments):
    environment = {**os.environ, "NNTRAINER_ISA": ""}
    done = subprocess.run([python, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@on_each
def test_the_best_instruction_set_is_chosen_and_one_that_is_lacking_is_an_error(machine):
    code = """
import os, sys, numpy as np, nntrainer_core as nn
for os.environ["NNTRAINER_ISA"] in *sys.argv[1:], "":
    try:
        nn.kernels.fill(np.zeros(99, np.float32), 1)
    except nn.Error as error:
        print(error)
print(nn.kernels.isa(), *nn.kernels.available_isas())
"""
    offered = OFFERED[machine]
    lacking = [name for name in ("avx512", "avx2", "neon") if name not in offered]
    *errors, chosen = run(BUILT / machine / "bin/python", "-c", code, *lacking)
    assert chosen.split() == [offered[0], *offered]
    for name, error in zip(lacking, errors, strict=True):
        assert error.startswith(f"NNTRAINER_ISA asks for the instruction set '{name}'")


@on_each
def test_a_checkpoint_from_here_trains_on_there_as_it_does_here(machine, tmp_path):
    # Smooth activations, since a value that rounds to the other side of a kink changes a gradient.
    same = {"kernel_size": 3, "padding": "same", "activation": "tanh"}
    model = nn.Model(
        [
            nn.layer("conv2d", input_shape="3:8:8", filters=24, **same),
            nn.layer("conv2d", filters=24, groups=24, **same),
            nn.layer("conv2d", filters=16, **same),
            nn.layer("batch_normalization"),
            nn.layer("dropout", dropout_rate=0.25),
            nn.layer("reshape", target_shape="1:16:64"),
            nn.layer("lstm", unit=8),
            nn.layer("fully_connected", unit=4, activation="softmax"),
        ],
        loss="cross",
        optimizer=nn.optimizer("sgd", learning_rate=0.05, momentum=0.9),
        batch_size=8,
        threads=2,
    )
    model.fit(*resume.samples(), epochs=1)
    model.save(start := tmp_path / "start.safetensors")

    def resumed(python, name):
        lines = run(python, resume.__file__, start, result := tmp_path / f"{name}.safetensors")
        return json.loads(lines[-1]), nn.Model.load(result)

    facts_here, here = resumed(sys.executable, "here")
    facts_there, there = resumed(BUILT / machine / "bin/python", "there")
    assert facts_there == facts_here
    assert min(facts_there["scratch"][-4:]) > 2**32
    assert there.iteration == here.iteration == 6
    for name, before in model.weights.items():
        moved = np.abs(here.weights[name] - before).max()
        assert np.abs(there.weights[name] - here.weights[name]).max() < 1e-3 * moved, name


def test_armhf_refuses_what_32_bits_cannot_address():
    code = """
import nntrainer_core as nn
layers = [nn.layer("fully_connected", input_shape="1:1:32768", unit=20000)]
for attempt in (
    lambda: nn.Model(layers, batch_size=1).predict([[0] * 32768]),
    lambda: nn.kernels.gemm_scratch_bytes(2**32, 1, 1, 1),
    lambda: nn.kernels.Window((1, 1), stride=(1, 2**30)),
):
    try:
        attempt()
    except nn.Error as error:
        print(error)
"""
    arena, sizes, window = run(BUILT / "armhf/bin/python", "-c", code)
    assert "the model needs 2,50" in arena
    assert f"under {2**31}" in sizes
    assert f"to {2**28}" in window
