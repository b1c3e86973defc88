import math
import random
from functools import partial

import pytest
import torch
from torch.nn import functional

from tests.peer.harness import SEEDS, assert_like_torch

ACTIVATIONS = {
    "none": torch.nn.Identity(),
    "relu": torch.nn.ReLU(),
    "sigmoid": torch.nn.Sigmoid(),
    "tanh": torch.nn.Tanh(),
    "softmax": torch.nn.Softmax(3),
    "relu6": torch.nn.ReLU6(),
    "leaky_relu": torch.nn.LeakyReLU(),
    "elu": torch.nn.ELU(),
    "selu": torch.nn.SELU(),
    "softplus": torch.nn.Softplus(),
    "hard_sigmoid": torch.nn.Hardsigmoid(),
    "hard_swish": torch.nn.Hardswish(),
    "swish": torch.nn.SiLU(),
    "mish": torch.nn.Mish(),
    "gelu": torch.nn.GELU(),
    "tanh_gelu": torch.nn.GELU("tanh"),
    "sigmoid_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}


class Case(random.Random):
    """A random shape and axis, and the comparison on a random batch."""

    def __init__(self, seed):
        super().__init__(seed)
        self.number, self.axis = seed, self.randint(1, 3)
        self.shape = (self.randint(1, 6), self.randint(1, 7), self.randint(1, 40))
        self.length = self.shape[self.axis - 1]

    def resized(self, length, shape=None):
        shape = shape or self.shape
        return (*shape[: self.axis - 1], length, *shape[self.axis :])

    def shrunk(self):
        return tuple(self.choice([n, 1]) for n in self.shape)

    def check(self, type_name, function, shapes=None, **example):
        assert_like_torch(
            type_name,
            lambda inputs, weights: function(*inputs, **weights),
            seed=self.number,
            batch=self.randint(1, 6),
            input_shape=shapes or [self.shape],
            **example,
        )


@pytest.fixture(params=SEEDS)
def case(request):
    return Case(request.param)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(case, name):
    case.check("activation", ACTIVATIONS[name], activation=name, input_range=(-8, 8))


@pytest.mark.parametrize(
    ("name", "bounds"),
    [
        ("negative", None),
        ("sqrt", (0.01, 9)),
        ("sin", (-50, 50)),
        ("cos", (-50, 50)),
        ("tan", (-5, 5)),
    ],
)
def test_function(case, name, bounds):
    case.check(name, getattr(torch, name), input_range=bounds)


def test_pow(case):
    whole, any_number = case.randint(0, 10), case.uniform(-3, 3)
    case.check("pow", lambda x: x**whole, exponent=whole)
    case.check("pow", lambda x: x**any_number, exponent=any_number, input_range=(0.1, 4))


def test_cast(case):
    case.check("cast", lambda x: x)
    # Written so, since torch would round the derivative too.
    case.check("cast", lambda x: x + (x.half() - x).detach(), tensor_dtype="FP16")


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide"])
def test_broadcasting(case, name):
    bounds = (0.2, 3) if name == "divide" else None
    case.check(name, getattr(torch, name), [case.shape, case.shrunk()], input_range=bounds)


def test_swiglu(case):
    case.check("swiglu", lambda a, b: functional.silu(a) * b, [case.shape] * 2)


def test_matmul(case):
    second = case.choice([case.shape[0], 1]), case.shape[2], case.randint(1, 70)
    case.check("matmul", torch.matmul, [case.shape, second])


def test_reshape(case):
    target = case.sample(case.shape, 3)
    case.check("reshape", lambda x: x.reshape(-1, *target), target_shape=target)
    case.check("reshape", lambda x: x.reshape(-1, 1, 1, math.prod(target)), target_shape=-1)


def test_permute_and_transpose(case):
    direction = case.sample([1, 2, 3], 3)
    case.check("permute", lambda x: x.permute(0, *direction), direction=direction)
    case.check("transpose", lambda x: x.transpose(1, 2))


def test_channel_shuffle(case):
    groups = case.randint(2, 5)
    shape = groups * case.randint(2, 7), *case.shape[1:]
    case.check("channel_shuffle", torch.nn.ChannelShuffle(groups), [shape], split_number=groups)


def test_concat(case):
    shapes = [case.resized(case.randint(1, 9)) for _ in range(case.randint(1, 4))]
    case.check("concat", lambda *xs: torch.cat(xs, case.axis), shapes, axis=case.axis)


def test_split(case):
    count = case.randint(1, 4)
    parts = partial(torch.chunk, chunks=count, dim=case.axis)
    shapes = [case.resized(count * case.length)]
    case.check("split", parts, shapes, axis=case.axis, split_number=count)


def test_slice(case):
    start, end = sorted(case.sample(range(1, case.length + 2), 2))
    kept = partial(torch.narrow, dim=case.axis, start=start - 1, length=end - start)
    case.check("slice", kept, axis=case.axis, start_index=start, end_index=end)


def test_identity_and_multiout(case):
    count = case.randint(1, 4)
    case.check("identity", lambda *xs: xs, [case.shrunk() for _ in range(count)])
    case.check("multiout", lambda x: [x] * count, outputs=count)


def test_reductions(case):
    case.check("reduce_sum", lambda x: x.sum(case.axis, keepdim=True), axis=case.axis)
    case.check("reduce_mean", lambda x: x.mean(case.axis, keepdim=True), axis=case.axis)
    case.check("reduce_mean", lambda x: x.mean((1, 2, 3), keepdim=True))


def test_gather(case):
    def prepare(rng, inputs, labels):
        inputs[1][...] = rng.integers(case.length, size=inputs[1].shape)

    case.check(
        "gather",
        lambda x, index: torch.take_along_dim(x, index.long(), case.axis),
        [case.shape, case.resized(case.randint(1, 9), case.shrunk())],
        axis=case.axis,
        fixed_inputs=[1],
        prepare=prepare,
    )


def test_weight(case):
    properties = {"dim": case.shrunk(), "weight_name": "token", "fixed_inputs": [0]}
    case.check("weight", lambda x, token: token.expand(len(x), -1, -1, -1), **properties)
