"""Random graphs, each with its weights, its settings and a short life of calls."""

import copy
import math
from dataclasses import dataclass
from random import Random

import numpy as np

from tests.oracle import chains, network, training
from tests.oracle.images import PREPROCESSING
from tests.oracle.kinds import KINDS, Indices, MisfitError, Site, draw_indices
from tests.oracle.layers import ACTIVATIONS
from tests.oracle.network import Node
from tests.oracle.optimizers import OPTIMIZERS, SCHEDULERS

LAYERS = [name for name, kind in KINDS.items() if not kind.labels]
LOSSES = [name for name, kind in KINDS.items() if kind.labels]
# Each graph is built around one of these in turn, so that a rare type is not left to chance.
FEATURED = [name for name in LAYERS if KINDS[name].frequency]
WEIGHTED = ["conv2d", "fully_connected"]
MODAL = ["batch_normalization", "dropout", "tracker"]

# Room for several vectors and a remainder on any axis, yet quick in the reference.
MAX_SAMPLE_SIZE = 600
MAX_FIRST_LOSS = 1000


@dataclass(frozen=True)
class Call:
    """`method` is train_step, evaluate or predict, with data; or set_trainable, with a layer."""

    method: str
    inputs: dict | None = None
    labels: dict | None = None
    layer: str | None = None
    trainable: bool = True

    @property
    def samples(self):
        return len(next(iter(self.inputs.values())))


@dataclass(frozen=True)
class Recipe:
    """`nodes` are in an order that can run, and `declared` names them as the model lists them."""

    seed: int
    nodes: list
    declared: list
    loss: str | None
    frozen: frozenset
    weights: dict
    optimizer: tuple
    scheduler: tuple
    settings: dict
    calls: list
    shapes: dict

    def __str__(self):
        by_name = {node.name: node for node in self.nodes}
        calls = [(c.method, c.layer or c.samples) for c in self.calls]
        head = f"graph {self.seed}: loss={self.loss} frozen={sorted(self.frozen)} {self.settings}"
        rest = [self.optimizer, self.scheduler, calls, *(by_name[n] for n in self.declared)]
        return "\n".join(map(str, [head, *rest]))


class Growth:
    """A graph that is being drawn. Shapes and weights come from running the reference."""

    def __init__(self, seed):
        self.random, self.rng = Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights = [], {}
        self.shapes = {}  # one sample's, for each (name, output)
        self.index_counts = {}  # for each source of indices, how many there are to choose from

    def chance(self, probability):
        return self.random.random() < probability

    def add(self, type_name, properties, inputs=(), input_shape=None, **shorthand):
        name = f"{type_name[:4]}{len(self.nodes)}"
        node = Node(name, type_name, properties, tuple(inputs), input_shape, **shorthand)
        if not node.is_loss:
            shapes = [self.shapes[source] for source in inputs] or [input_shape]
            site = Site(name, {}, training=False, rng=self.rng)
            zeros = [np.zeros((1, *shape)) for shape in shapes]
            with np.errstate(all="ignore"):  # zero is not in every domain, and only shapes matter
                ys, _ = KINDS[type_name].run(site, *zeros, **properties)
            ys = network.listed(ys)
            if any(y.size > MAX_SAMPLE_SIZE for y in ys):
                raise MisfitError
            self.shapes |= {(name, i): y.shape[1:] for i, y in enumerate(ys)}
            if node.flatten:
                self.shapes[name, 0] = (1, 1, ys[0].size)
            self.weights |= site.values
        self.nodes.append(node)
        return name, 0

    def attempt(self, grow, *arguments):
        """Whether `grow` succeeded. If it did not, whatever it added is gone."""
        parts = ("nodes", "weights", "shapes", "index_counts")
        before = {part: copy.copy(getattr(self, part)) for part in parts}
        try:
            grow(*arguments)
        except MisfitError:
            vars(self).update(before)
            return False
        return True

    def add_source(self):
        choice = self.random.choice
        shape = choice([1, 2, 3, 4, 6]), choice([1, 3, 4, 6]), choice([2, 3, 5, 8])
        if self.chance(0.2):
            shape = 1, 1, choice([3, 6, 19])
        if self.nodes and self.chance(0.6):
            shape = self.nodes[0].input_shape
        if self.chance(0.75):
            self.add("input", KINDS["input"].draw(self.random, shape), input_shape=shape)
            if self.chance(0.2):
                name = choice(PREPROCESSING)
                self.add(name, KINDS[name].draw(self.random, shape), [(self.nodes[-1].name, 0)])
        else:
            self.add_layer(input_shape=shape)
        # No derivative is computed in front of the first weight, so that often comes early.
        if self.chance(0.5):
            self.add_layer(types=WEIGHTED)

    def add_layer(self, input_shape=None, types=LAYERS):
        while True:
            (type_name,) = self.random.choices(types, [KINDS[name].frequency for name in types])
            first = None if input_shape else self.pick_value()
            if self.attempt(self.add_drawn, type_name, first, input_shape):
                return

    def add_featured(self, type_name):
        """Behind a weight, so that its derivative is needed, and on a new source if need be."""

        def grow(with_source):
            if with_source:
                self.add_source()
            self.add_layer(types=WEIGHTED)
            self.add_drawn(type_name, (self.nodes[-1].name, 0))

        for tries in range(100):
            if self.attempt(grow, tries >= 5):
                return

    def add_drawn(self, type_name, first, input_shape=None):
        """A layer that reads `first` and whatever else it needs, or at which data enters."""
        kind, random = KINDS[type_name], self.random
        shape = input_shape or self.shapes[first]
        properties = kind.draw(random, shape)
        shapes = kind.input_shapes(random, shape, properties)
        if input_shape and (len(shapes) > 1 or kind.domains or type_name == "activation"):
            raise MisfitError
        inputs = []
        for i, own in enumerate(() if input_shape else shapes):
            domain = kind.domains.get(i, ())
            if isinstance(domain, Indices):
                value = self.add("input", {}, input_shape=own)
                self.index_counts[value[0]] = domain.count(shape, properties)
            else:
                value = self.value_shaped(own) if i else first
                for name in domain:
                    value = self.add("activation", {"activation": name}, [value])
            inputs.append(value)
        if len(set(shapes)) == 1 and not kind.domains:
            random.shuffle(inputs)
        shorthand = {"flatten": self.chance(0.07)}
        if "activation" not in properties and self.chance(0.25):
            shorthand["activation"] = random.choice(ACTIVATIONS)
        self.add(type_name, properties, inputs, input_shape, **shorthand)

    def pick_value(self):
        """Mostly the newest value, which makes chains; otherwise any, which makes branches."""
        newest = [value for value in self.shapes if value[0] == self.nodes[-1].name]
        return self.random.choice(newest if self.chance(0.75) else list(self.shapes))

    def value_shaped(self, shape):
        """One that is there, or else a new source, which mostly needs a derivative."""
        if alike := [value for value, own in self.shapes.items() if own == shape]:
            return self.random.choice(alike)
        source = self.add("input", {}, input_shape=shape)
        if self.chance(0.2):
            return source
        if self.chance(0.5):
            return self.add("conv2d", {"filters": shape[0], "kernel_size": (1, 1)}, [source])
        return self.add("fully_connected", {"unit": shape[2]}, [source])

    def open_ends(self):
        nodes = network.ends(network.written_out(self.nodes))
        return [(node.section, 0) for node in nodes if not node.is_loss]

    def add_losses(self):
        """Finish the graph. Returns the model's `loss`, which goes on every end that is open."""
        random = self.random
        loss = random.choice([None, None, None, None, "cross", *LOSSES])
        for i, end in enumerate(reversed(self.open_ends())):
            if loss in ("cross", "kld") or (loss and self.chance(0.3)):
                last = random.choice(["softmax", "sigmoid"])
                if self.chance(0.5) or 2 * math.prod(self.shapes[end][:2]) > MAX_SAMPLE_SIZE:
                    self.add("activation", {"activation": last}, [end])
                else:
                    self.add("fully_connected", {"unit": 1 + (i == 0)}, [end], activation=last)
            elif self.chance(0.2 if loss else 0.65) or not (loss or i):
                self.add_loss(end)
        if self.chance(0.2):
            self.add_loss(random.choice(list(self.shapes)))
        return loss

    def add_loss(self, source):
        type_name = self.random.choice(LOSSES)
        if follows := KINDS[type_name].follows:
            self.add("activation", {"activation": self.random.choice(follows)}, [source])
            source = self.nodes[-1].name, 0
        self.add(type_name, KINDS[type_name].draw(self.random, self.shapes[source]), [source])

    def frozen_stretch(self):
        names = [node.name for node in self.nodes if not node.is_loss]
        # Freezing matters most to the layers that act differently in training.
        modal = [node.name for node in self.nodes if node.type in MODAL and self.chance(0.25)]
        if self.chance(0.5):
            return frozenset(modal)
        start = 0 if self.chance(0.4) else self.random.randrange(len(names))
        stretch = names[start : start + self.random.randint(1, math.ceil(len(names) / 2))]
        return frozenset([*modal, *stretch, self.random.choice(names)])

    def calls(self, loss, frozen, batch_size):
        nodes = network.written_out(self.nodes, loss)
        sources = {node.name: node.input_shape for node in nodes if not node.inputs}
        zeros = {name: np.zeros((1, *shape)) for name, shape in sources.items()}
        label_shapes = network.run(nodes, self.weights, zeros, training=False).label_shapes
        draws = {node.section: KINDS[node.type].labels for node in nodes if node.is_loss}

        def with_data(method, samples):
            inputs = {
                n: training.samples(nodes, n, self.rng, (samples, *s)) for n, s in sources.items()
            }
            for name, count in self.index_counts.items():
                inputs[name] = draw_indices(self.rng, count, inputs[name].shape)
            labels = {n: draws[n](self.rng, (samples, *s)) for n, s in label_shapes.items()}
            single = [{n: a.astype(np.float32) for n, a in d.items()} for d in (inputs, labels)]
            return Call(method, *single)

        random, calls, frozen = self.random, [], set(frozen)
        weighted = sorted({name.partition("/")[0] for name in self.weights})
        for _ in range(3):
            samples = batch_size if self.chance(0.5) else random.randint(1, batch_size + 3)
            calls.append(with_data("train_step", samples))
            if self.chance(0.4):
                calls.append(
                    with_data(random.choice(["predict", "evaluate"]), random.randint(1, 7))
                )
            if weighted and self.chance(0.3):
                thawable = sorted(frozen.intersection(weighted))
                name = random.choice(thawable if thawable and self.chance(0.6) else weighted)
                calls.append(Call("set_trainable", layer=name, trainable=name in frozen))
                frozen ^= {name}
        return [*calls, with_data("predict", 2)]


def generate(seed):
    """Products and powers of large values can diverge within three steps, leaving nothing to
    compare. The reference alone decides which graphs are drawn again for that."""
    for attempt in range(100):
        recipe = _draw(seed, seed + attempt * 10**9)
        nodes, first = network.written_out(recipe.nodes, recipe.loss), recipe.calls[0]
        inputs, labels = (
            {k: a.astype(float) for k, a in d.items()} for d in (first.inputs, first.labels)
        )
        if (
            abs(network.run(nodes, recipe.weights, inputs, labels, training=False).loss)
            < MAX_FIRST_LOSS
        ):
            return recipe
    raise AssertionError(f"every graph for seed {seed} is too steep")


def _draw(seed, stream):
    growth = Growth(stream)
    random = growth.random
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        growth.add_source()
    for _ in range(random.randint(0, 5)):
        growth.add_layer()
        training.grow(growth)
    growth.add_featured(FEATURED[seed % len(FEATURED)])
    chained = chains.grow(growth, seed)
    for _ in range(random.randint(0, 5)):
        growth.add_layer()
        training.grow(growth)
    loss = growth.add_losses()
    frozen = growth.frozen_stretch() | chained
    declared = [node.name for node in growth.nodes]
    if growth.chance(0.3):
        random.shuffle(declared)
    settings = {"batch_size": random.randint(2, 5), "threads": random.choice([1, 2]), "seed": seed}
    settings |= training.finish(growth)

    def one_of(table):
        name = random.choice(list(table))
        return name, table[name][1](random)

    return Recipe(
        seed,
        growth.nodes,
        declared,
        loss,
        frozen,
        growth.weights,
        one_of(OPTIMIZERS),
        one_of(SCHEDULERS),
        settings,
        growth.calls(loss, frozen, settings["batch_size"]),
        growth.shapes,
    )
