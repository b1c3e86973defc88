"""Seeded damage to .tflite files. NNTRAINER_FUZZ_CASES=2000 makes a long run."""

import os
import random

import numpy as np
import pytest

import nntrainer_core as nn
from tests.plugins.backbones.test_tflite_operations import CASES, quantized_convolution
from tests.plugins.backbones.tflite_files import Net, schema

COUNT = int(os.environ.get("NNTRAINER_FUZZ_CASES", "60"))
ODD = [0, 1, 2, 3, 4, 5, -1, -2, 127, 2**31 - 1, -(2**31)]


def any_net(rng):
    if rng.random() < 0.2:
        return quantized_convolution(rng.choice(["int8", "uint8"]), "CONV_2D", (0.01, 20))
    net = Net(6, 5, 4)
    CASES[rng.choice(list(CASES))](net, net.x)
    return net


def with_odd_bytes(rng, path):
    data = bytearray(any_net(rng).save(path).read_bytes())
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        if rng.random() < 0.5:
            data[at] = rng.randrange(256)
        else:
            data[at & ~3 : (at & ~3) + 4] = rng.choice(ODD).to_bytes(4, "little", signed=True)
    path.write_bytes(data)


def with_odd_fields(rng, path):
    """It stays a valid flatbuffer, so the damage reaches the translation."""
    net = any_net(rng)
    outputs, operator = net.graph.operators[-1].outputs[:], rng.choice(net.graph.operators)
    tensor, code = rng.choice(net.graph.tensors), rng.choice(net.model.operatorCodes)
    numbers = rng.choice([operator.inputs, operator.outputs, tensor.shape])
    match rng.randrange(6):
        case 0:
            numbers[(at := rng.randint(0, len(numbers))) : at + 1] = rng.sample(
                ODD, rng.randrange(3)
            )
        case 1:
            code.builtinCode = code.deprecatedBuiltinCode = rng.randrange(120)
        case 2:
            tensor.type = rng.randrange(12)
        case 3:
            tensor.quantization = schema.QuantizationParametersT(
                scale=[rng.choice([0, 1e-40, 1e38])]
            )
        case 4:
            tensor.shape, tensor.shapeSignature = (
                [*tensor.shape],
                rng.choices(ODD, k=len(tensor.shape)),
            )
        case _:
            for buffer in net.model.buffers[1:]:
                if 4 <= len(buffer.data) <= 32:
                    buffer.data.view("<i4")[rng.randrange(len(buffer.data) // 4)] = rng.choice(ODD)
    net.save(path, *outputs)


@pytest.mark.parametrize("damage", [with_odd_bytes, with_odd_fields])
def test_a_damaged_file_runs_or_is_refused(damage, tmp_path):
    path, ran, faults = tmp_path / "n.tflite", 0, {}
    for seed in range(COUNT):
        damage(random.Random(seed), path)
        try:
            model = nn.Model.load(path, batch_size=2, threads=1)
            if (plan := model.plan()).arena_bytes < 1 << 24:
                inputs = [np.ones(port.shape) for port in plan.ports.inputs]
                model.predict(inputs if len(inputs) > 1 else inputs[0])
                ran += 1
        except nn.Error as error:
            if type(error) is not nn.Error:  # an exception of Python's, which the core has wrapped
                faults[seed] = str(error)
    assert faults == {}
    assert COUNT / 10 < ran < COUNT
