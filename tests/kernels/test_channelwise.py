"""The pass after a convolution, alone and as part of a batch normalization."""

import numpy as np
import pytest

from nntrainer_core import Error, kernels
from tests.kernels.harness import EDGES, exact

EPSILON = 1e-3


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


FUNCTIONS = {
    None: lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "relu6": lambda z: np.clip(z, 0, 6),
    "leaky_relu": lambda z: np.where(z < 0, 0.01 * z, z),
    "hard_swish": lambda z: z * np.clip(z + 3, 0, 6) / 6,
    "swish": lambda z: z * sigmoid(z),
}
KINKS = np.array([-3, 0, 3, 6])

# Rows come in fours and ones, wide rows in spans of 4096, and sums in chunks of 512 columns.
SHAPES = [*((7, n) for n in EDGES), (3, 44), (130, 108), (5, 523), (3, 11_003), (2001, 19)]


def slopes(name, z):
    return (FUNCTIONS[name](z + 1e-6) - FUNCTIONS[name](z - 1e-6)) / 2e-6


def near_a_kink(z):
    return np.abs(z[..., None] - KINKS).min(-1) < 1e-4


def packed(bits):
    return np.packbits(bits, axis=1, bitorder="little")


def bits_of(mask):
    """So that a tolerance cannot hide a low bit."""
    return np.unpackbits(mask, axis=1)


def cases(options):
    """Every shape and every option, without their whole product."""
    pairs = [(shape, options[i % len(options)]) for i, shape in enumerate(SHAPES)]
    return pairs + [((7, 75), option) for option in options]


def test_every_fused_activation_is_tested():
    assert set(FUNCTIONS) == {None, *kernels.FUSED_ACTIVATIONS}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("terms", ["", "scale", "residual", "scale residual"])
def test_each_term_and_activation(bench, name, terms):
    x, scale, bias, residual = (bench.normal(*s) for s in ((7, 75), (75,), (75,), (7, 75)))
    z = 3 * exact(x)
    z = z * scale + bias if "scale" in terms else z
    z = z + residual if "residual" in terms else z
    affine = (scale, bias) if "scale" in terms else (None, None)

    def run(threads):
        out = bench.writable(3 * x)
        added = residual if "residual" in terms else None
        kernels.channelwise(out, out, *affine, added, name, threads=threads)
        return out

    bench.compare(run, FUNCTIONS[name](z), threads=[1])


@pytest.mark.parametrize(("shape", "name"), cases(kernels.MASKED_ACTIVATIONS))
def test_masks(bench, shape, name):
    # Whole numbers, so that many lie exactly on a kink.
    x, residual = (bench.input(bench.rng.integers(-2, 6, shape)) for _ in range(2))
    dy, z = bench.normal(*shape), exact(x) + residual
    passes = (z > 0) & ((z < 6) | (name == "relu"))

    def run(threads):
        out, dx = bench.output(*shape), bench.writable(dy)
        mask, alone = (bench.output(*kernels.mask_shape(*shape), dtype=np.uint8) for _ in range(2))
        kernels.channelwise(x, out, None, None, residual, name, mask, threads=threads)
        kernels.channelwise(out, None, activation=name, mask=alone, threads=threads)
        kernels.apply_mask(mask, dx, dx, threads=threads)
        return out, bits_of(mask), bits_of(alone), dx

    bits = bits_of(packed(passes))
    bench.compare(run, FUNCTIONS[name](z), bits, bits, dy * passes, tolerance=0, threads=[1, 3])


@pytest.mark.parametrize("name", kernels.MASKED_ACTIVATIONS)
def test_a_mask_agrees_with_the_activation_on_special_values(bench, isa, name):
    x = bench.input([[np.nan, np.inf, -np.inf, 0, -0.0, 6, 1]])
    out, dx, wanted, wanted_dx = (bench.output(1, 7) for _ in range(4))
    mask, dy = bench.output(1, 1, dtype=np.uint8), bench.normal(1, 7)
    kernels.channelwise(x, out, activation=name, mask=mask)
    kernels.apply_mask(mask, dy, dx)
    kernels.activation_forward(name, x, wanted)
    kernels.activation_derivative(name, wanted, dy, wanted_dx)
    np.testing.assert_array_equal([out, dx], [wanted, wanted_dx])


NORMALIZATIONS = [
    *((name, False) for name in kernels.FUSED_ACTIVATIONS),
    *((name, True) for name in (None, *kernels.MASKED_ACTIVATIONS)),
]


@pytest.mark.parametrize(("shape", "option"), cases(NORMALIZATIONS), ids=str)
@pytest.mark.parametrize("overwritten", ["dx", "dresidual"])
def test_normalization_with_a_residual_and_an_activation(bench, shape, option, overwritten):
    (name, summed), (rows, channels) = option, shape
    x, cube = bench.input(10 + bench.rng.standard_normal(shape)), (*shape, 1)
    gamma, beta = bench.input(3 * bench.rng.standard_normal(channels)), bench.normal(channels)
    mean, variance = bench.input(exact(x).mean(0)), bench.input(exact(x).var(0))
    std, residual = np.sqrt(exact(variance) + EPSILON), bench.normal(*shape)
    u = (exact(x) - mean) / std
    z = u * gamma + beta + residual * summed
    dy = bench.input(bench.rng.standard_normal(shape) * ~near_a_kink(z))
    masked = summed and name is not None

    def run(threads):
        room = bench.scratch(kernels.batch_norm_scratch_bytes(cube, threads))
        y, dgamma, dbeta = bench.output(*cube), bench.output(channels), bench.output(channels)
        mask = bench.output(*kernels.mask_shape(*shape), dtype=np.uint8) if masked else None
        added = residual.reshape(cube) if summed else None
        constants = mean, variance, gamma
        kernels.batch_norm_forward(
            x.reshape(cube), *constants, beta, EPSILON, y, room, added, name, mask, threads=threads
        )

        def derivatives():
            incoming, other = bench.writable(dy.reshape(cube)), bench.output(*cube)
            return incoming, *((incoming, other) if overwritten == "dx" else (other, incoming))

        incoming, dx, dresidual = derivatives()
        arrays = x.reshape(cube), incoming, *constants, EPSILON, dx, dgamma, dbeta, room
        if not summed:
            kernels.batch_norm_backward(*arrays, activation=name, beta=beta, threads=threads)
            return y[..., 0], dx[..., 0], dgamma, dbeta
        kernels.batch_norm_backward(*arrays, dresidual, mask, threads=threads)
        incoming, *frozen = derivatives()
        kernels.batch_norm_frozen_derivative(
            incoming, variance, gamma, EPSILON, frozen[0], room, frozen[1], mask, threads=threads
        )
        return y[..., 0], dx[..., 0], dgamma, dbeta, *(d[..., 0] for d in (dresidual, *frozen))

    dz = dy * slopes(name, z)
    dx = gamma / std * (dz - dz.mean(0) - u * (dz * u).mean(0))
    expected = [FUNCTIONS[name](z), dx, (dz * u).sum(0), dz.sum(0)]
    expected += [dz, dz * gamma / std, dz] if summed else []
    bench.compare(run, *expected, tolerance=5e-6, threads=[1, 3] if rows * channels > 3e4 else [1])


@pytest.mark.parametrize("biased", [False, True])
def test_a_fold_is_the_normalization(bench, biased):
    mean, gamma, beta, bias, x = (bench.normal(9) for _ in range(5))
    variance = bench.input(bench.rng.random(9))

    def run(threads):
        scale, shift = bench.output(9), bench.output(9)
        given = bias if biased else None
        kernels.batch_norm_fold(mean, variance, gamma, beta, EPSILON, given, scale, shift)
        return exact(x) * scale + shift

    centred = exact(x) + bias * biased - mean
    bench.compare(run, centred / np.sqrt(exact(variance) + EPSILON) * gamma + beta, threads=[1])


def test_what_cannot_be_combined_is_refused():
    x, row, bits = np.ones((2, 3), np.float32), np.ones(3, np.float32), np.ones((2, 1), np.uint8)
    cube, room = np.ones((2, 3, 2), np.float32), np.ones(4096, np.uint8)
    with pytest.raises(Error, match="both or neither"):
        kernels.channelwise(x, x, scale=row)
    with pytest.raises(Error, match="activation is 'tanh'"):
        kernels.channelwise(x, x, activation="tanh")
    with pytest.raises(Error, match="with a mask it must be one of"):
        kernels.channelwise(x, x, activation="swish", mask=bits)
    with pytest.raises(Error, match="needs inner = 1"):
        kernels.batch_norm_forward(cube, row, row, row, row, 0.1, cube, room, activation="relu")
    flat = x[..., None]
    arrays = flat.copy(), flat, row, row, row, 0.1, flat, None, None, room
    with pytest.raises(Error, match="needs beta"):
        kernels.batch_norm_backward(*arrays, activation="relu")
    with pytest.raises(Error, match="dresidual overlaps dx"):
        kernels.batch_norm_backward(*arrays, flat)
    with pytest.raises(Error, match="mask has shape"):
        kernels.batch_norm_backward(*arrays, mask=bits[:1])
