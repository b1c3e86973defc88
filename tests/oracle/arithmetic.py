"""The layers that shape, join or compute, in float64."""

import math

import numpy as np

from tests.oracle.functions import applied, swish
from tests.oracle.kinds import POSITIVE, SMALL, Indices, MisfitError, kind, sometimes
from tests.oracle.layers import draw_weighted, weight_and_bias

# There are many of these, and they should not crowd out the layers that have weights.
RARE = 0.2


def draw_axis(random, shape):
    return {"axis": random.randint(1, 3)}


def divisors(n):
    return [d for d in range(1, n + 1) if n % d == 0]


def with_length(shape, axis, length):
    """`shape` is one sample's, and `axis` counts the batch."""
    return (*shape[: axis - 1], length, *shape[axis:])


def shrunk(random, shape):
    """The shape, or one that is repeated to fill it."""
    some = tuple(random.choice([n, 1]) for n in shape)
    return random.choice([shape, (shape[0], 1, 1), some, some])


def summed_to(dy, x):
    return dy.sum(tuple(axis for axis in (1, 2, 3) if x.shape[axis] == 1), keepdims=True)


@kind(frequency=RARE)
def negative(site, x):
    return applied("negative", x)


@kind(frequency=RARE, domains={0: POSITIVE})
def sqrt(site, x):
    return applied("sqrt", x)


@kind(frequency=RARE)
def sin(site, x):
    return applied("sin", x)


@kind(frequency=RARE)
def cos(site, x):
    return applied("cos", x)


@kind(frequency=RARE, domains={0: SMALL})
def tan(site, x):
    return applied("tan", x)


def draw_pow(random, shape):
    return sometimes(random, 0.9, exponent=[2, 3, -1, 0.5, 1.7, -0.3])


@kind(draw=draw_pow, frequency=RARE, domains={0: POSITIVE})
def pow_(site, x, **properties):
    return applied("pow", x, **properties)


@kind(draw=lambda random, shape: sometimes(random, 0.5, tensor_dtype=["FP32"]), frequency=RARE)
def cast(site, x, *, tensor_dtype="FP32"):
    """FP16 is not drawn: it is all steps, so any rounding before it could change its result."""
    return x, lambda dy: dy


BROADCASTING = {
    "inputs": (2,),
    "others": lambda random, shape, properties: shrunk(random, shape),
    "frequency": 2 * RARE,
}


@kind(**BROADCASTING)
def add(site, a, b):
    return a + b, lambda dy: [dy, summed_to(dy, b)]


@kind(**BROADCASTING)
def subtract(site, a, b):
    return a - b, lambda dy: [dy, -summed_to(dy, b)]


@kind(**BROADCASTING)
def multiply(site, a, b):
    return a * b, lambda dy: [dy * b, summed_to(dy * a, b)]


@kind(**BROADCASTING, domains={1: POSITIVE})
def divide(site, a, b):
    return a / b, lambda dy: [dy / b, summed_to(-dy * a / b**2, b)]


def chosen(a, b, sign):
    share = (1 + np.sign(sign * (a - b))) / 2
    return np.where(share, a, b), lambda dy: [dy * share, summed_to(dy * (1 - share), b)]


@kind(**BROADCASTING)
def maximum(site, a, b):
    return chosen(a, b, 1)


@kind(**BROADCASTING)
def minimum(site, a, b):
    return chosen(a, b, -1)


def draw_clamp(random, shape):
    return sometimes(random, 0.7, low=[-0.7, -0.2], high=[0.4, 1.5])


@kind(draw=draw_clamp, frequency=RARE)
def clamp(site, x, *, low=-np.inf, high=np.inf):
    return x.clip(low, high), lambda dy: dy * ((low < x) & (x < high))


@kind(inputs=(2,), frequency=RARE)
def swiglu(site, a, b):
    gate, slope = swish(a)
    return gate * b, lambda dy: [dy * b * slope, dy * gate]


def second_matrix(random, shape, properties):
    return random.choice([shape[0], shape[0], 1]), shape[2], random.choice([1, 2, 5, shape[1]])


@kind(inputs=(2,), others=second_matrix, frequency=RARE)
def matmul(site, a, b):
    return a @ b, lambda dy: [dy @ b.swapaxes(2, 3), summed_to(a.swapaxes(2, 3) @ dy, b)]


def draw_reshape(random, shape):
    size = math.prod(shape)
    channel = random.choice([shape[0], random.choice(divisors(size))])
    height = random.choice(divisors(size // channel))
    target = f"{channel}:{height}:{size // channel // height}"
    return {"target_shape": random.choice([target, target, target, "-1"])}


@kind(draw=draw_reshape, frequency=2 * RARE)
def reshape(site, x, *, target_shape):
    target = (1, 1, -1) if target_shape == "-1" else map(int, target_shape.split(":"))
    return x.reshape(len(x), *target), lambda dy: dy.reshape(x.shape)


@kind(draw=lambda random, shape: {"direction": random.sample([1, 2, 3], 3)}, frequency=2 * RARE)
def permute(site, x, *, direction):
    order = (0, *direction)
    return x.transpose(order), lambda dy: dy.transpose(np.argsort(order))


@kind(frequency=RARE)
def transpose(site, x):
    return x.swapaxes(1, 2), lambda dy: dy.swapaxes(1, 2)


def draw_channel_shuffle(random, shape):
    if not (groups := divisors(shape[0])[1:-1]):
        raise MisfitError
    return {"split_number": random.choice(groups)}


@kind(draw=draw_channel_shuffle, shape=(6, 2, 3))
def channel_shuffle(site, x, *, split_number):
    sources = np.arange(x.shape[1]).reshape(split_number, -1).T.ravel()
    return x[:, sources], lambda dy: dy[:, np.argsort(sources)]


def concat_axis(channels, axis=None):
    return axis or (3 if channels > 1 else 1)


def further_part(random, shape, properties):
    axis = concat_axis(shape[0], **properties)
    return with_length(shape, axis, random.choice([shape[axis - 1], 1, 2, 3]))


@kind(
    draw=lambda random, shape: sometimes(random, 0.8, axis=[1, 1, 2, 3]),
    inputs=(1, 2, 2, 2, 3),
    others=further_part,
)
def concat(site, *xs, axis=None):
    axis = concat_axis(xs[0].shape[1], axis)
    cuts = np.cumsum([x.shape[axis] for x in xs])[:-1]
    return np.concatenate(xs, axis), lambda dy: np.split(dy, cuts, axis)


def draw_split(random, shape):
    axis = random.randint(1, 3)
    counts = [count for count in divisors(shape[axis - 1]) if count <= 4]
    return {"axis": axis} | sometimes(random, 0.5 + (shape[axis - 1] > 4), split_number=counts)


@kind(draw=draw_split, frequency=2 * RARE)
def split(site, x, *, axis, split_number=None):
    return np.split(x, split_number or x.shape[axis], axis), lambda *dys: np.concatenate(dys, axis)


def draw_slice(random, shape):
    axis = random.randint(1, 3)
    start, end = sorted(random.sample(range(1, shape[axis - 1] + 2), 2))
    return {"axis": axis, "start_index": start, "end_index": end}


@kind(draw=draw_slice, frequency=RARE)
def slice_(site, x, *, axis, start_index, end_index):
    sides = [(0, 0)] * 4
    sides[axis] = start_index - 1, x.shape[axis] + 1 - end_index
    return x.take(range(start_index - 1, end_index - 1), axis), lambda dy: np.pad(dy, sides)


@kind(frequency=2 * RARE)
def multiout(site, x):
    return [x] * max(site.outputs_used, 1), lambda *dys: sum(dys)


@kind(inputs=(1, 2, 3), others=BROADCASTING["others"], frequency=RARE)
def identity(site, *xs):
    return list(xs), lambda *dys: list(dys)


@kind(draw=lambda random, shape: sometimes(random, 0.8, axis=[1, 2, 3]), frequency=RARE)
def reduce_mean(site, x, *, axis=None):
    y = x.mean(axis or (1, 2, 3), keepdims=True)
    return y, lambda dy: np.broadcast_to(dy, x.shape) * y.size / x.size


@kind(draw=draw_axis, frequency=RARE)
def reduce_sum(site, x, *, axis):
    return x.sum(axis, keepdims=True), lambda dy: np.broadcast_to(dy, x.shape)


def index_shape(random, shape, properties):
    return with_length(shrunk(random, shape), properties["axis"], random.randint(1, 5))


@kind(
    draw=draw_axis,
    inputs=(2,),
    others=index_shape,
    domains={1: Indices(lambda shape, properties: shape[properties["axis"] - 1])},
    frequency=RARE,
)
def gather(site, x, index, *, axis):
    chosen = index.astype(int)

    def back(dy):
        parts = [np.sum(dy * (chosen == i), axis) for i in range(x.shape[axis])]
        return [np.stack(parts, axis), np.zeros_like(index)]

    return np.take_along_axis(x, chosen, axis), back


def draw_weight(random, shape):
    dim = random.choice([shape, shrunk(random, shape)])
    return {"dim": dim, "weight_name": "token"} | draw_weighted(random)


@kind(draw=draw_weight, frequency=RARE)
def weight(site, x, *, dim, weight_name, **weighted):
    weighted["disable_bias"] = True
    w, _ = weight_and_bias(site, weight_name, dim, math.prod(dim), **weighted)

    def back(dy):
        site.grads = {weight_name: dy.sum(0)}
        return np.zeros_like(x)

    return np.broadcast_to(w, (len(x), *dim)), back


@kind(draw=lambda random, shape: {"dim": shrunk(random, shape)}, frequency=RARE)
def constant_tensor(site, x, *, dim):
    return np.broadcast_to(site.weight("value", dim), (len(x), *dim)), lambda dy: np.zeros_like(x)


def draw_rescale(random, shape):
    return sometimes(random, 0.7, factor=[-1, 0.3, 2], offset=[-0.5, 1])


@kind(draw=draw_rescale, frequency=RARE)
def rescale(site, x, *, factor=1, offset=0):
    return factor * x + offset, lambda dy: factor * dy


def draw_border(random, shape):
    return {"padding": [random.randint(0, 2) for _ in range(4)]}


@kind(draw=draw_border, frequency=RARE)
def zero_padding2d(site, x, *, padding):
    top, bottom, left, right = padding
    y = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    return y, lambda dy: dy[:, :, top : top + x.shape[2], left : left + x.shape[3]]


@kind(labels=lambda rng, shape: rng.normal(size=shape), frequency=0)
def constant_derivative(x, t):
    """The derivative is not that of its loss, but of `x.sum()`."""
    return 1.0, np.ones_like(x), x
