"""One random graph: built, run through its calls, and compared."""

from dataclasses import dataclass, field
from random import Random

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.memory import with_late_transfers
from tests.oracle import network, probes
from tests.oracle.optimizers import Trainer, clipped
from tests.oracle.plugins import PLUGINS
from tests.oracle.tolerance import ZERO, ReferenceMismatchError, Tally, shakes

# Each of these must give, bit for bit, what `unshared` gives.
MEMORY_SETTINGS = [{"planner": "packed"}]

FLOAT32_STEP = 2.0**-23


class PlannerMismatchError(AssertionError):
    pass


@dataclass
class Record:
    """What one call gave, and the weights after it. The first five are dicts of arrays."""

    loss: dict = field(default_factory=dict)
    predictions: dict = field(default_factory=dict)
    gradients: dict = field(default_factory=dict)
    applied: dict = field(default_factory=dict)
    weights: dict = field(default_factory=dict)
    masks: dict = field(default_factory=dict)
    draws: probes.Draws = field(default_factory=probes.Draws)
    unclipped: dict = field(default_factory=dict)
    accumulated: dict = field(default_factory=dict)
    plan: nn.Plan | None = None


def described(recipe):
    """Each layer's type and keywords, said in one of the ways that a user may say them."""
    random = Random(recipe.seed)
    by_name = {node.name: node for node in recipe.nodes}

    def spelled(name, output=0):
        name = random.choice([name, name, name.upper(), name.title()])
        return f"{name}({output})" if output or random.random() < 0.1 else name

    layers = []
    for previous, name in zip([None, *recipe.declared], recipe.declared, strict=False):
        node = by_name[name]
        given = {"name": spelled(name).partition("(")[0], **node.properties}
        if node.input_shape:
            given["input_shape"] = ":".join(map(str, node.input_shape))
        elif node.inputs != ((previous, 0),) or random.random() < 0.3:
            given["input_layers"] = ", ".join(spelled(*source) for source in node.inputs)
        if node.activation:
            given["activation"] = node.activation
        if node.flatten:
            given["flatten"] = True
        if node.shared_from:
            given["shared_from"] = spelled(node.shared_from)
        if node.distribute:
            given["distribute"] = True
        if node.clip_grad_by_norm:
            given["clip_grad_by_norm"] = node.clip_grad_by_norm
        if name in recipe.frozen:
            given["trainable"] = False
        layers.append((node.type, given))
    return layers


def build(recipe, **settings):
    layers = [
        PLUGINS[name](**given) if name in PLUGINS else nn.layer(name, **given)
        for name, given in described(recipe)
    ]
    (optimizer, properties), (scheduler, rates) = recipe.optimizer, recipe.scheduler
    implied = scheduler in ("constant", "exponential") and "warmup_steps" not in rates
    if implied and Random(recipe.seed).random() < 0.5:
        settings["optimizer"] = nn.optimizer(optimizer, **properties, **rates)
    else:
        settings["optimizer"] = nn.optimizer(optimizer, **properties)
        settings["scheduler"] = nn.scheduler(scheduler, **rates)
    model = nn.Model(layers, loss=recipe.loss, **recipe.settings, **settings)
    assert set(model.weights) == set(recipe.weights)
    for name, values in recipe.weights.items():
        model.weights[name] = values
    return model


def in_declared_order(recipe, by_section):
    return [by_section[name] for name in recipe.declared if name in by_section]


def dropout_rates(recipe):
    rates = {node.name: node.properties.get("dropout_rate", 0) for node in recipe.nodes}
    return {name: rate for name, rate in rates.items() if rate > 0.001}


def play(recipe, *, poison, late=False, **settings):
    """Make the recipe's calls on a new model. Returns a record for each.

    `late` holds each transfer of a swap file back until it is awaited.
    """
    model, records = build(recipe, **settings), []
    for call in recipe.calls:
        record, gradients = Record(), probes.Gradients()
        masks = probes.Masks(dropout_rates(recipe))
        # Poison comes first, so that it sees the steps that are held back, too.
        watchers = [probes.Poison(), gradients] if poison else [masks, gradients, record.draws]
        with probes.watching(model, *watchers, *[with_late_transfers(lambda _, run: run())] * late):
            if call.method == "set_trainable":
                model.set_trainable(call.layer.upper(), call.trainable)
            else:
                x, y = (in_declared_order(recipe, data) for data in (call.inputs, call.labels))
            if call.method == "train_step":
                record.loss["the batch"] = np.float64(model.train_step(x, y))
            elif call.method == "evaluate":
                record.loss["the data"] = np.float64(model.evaluate(x, y).loss)
            elif call.method == "predict":
                record.predictions = dict(enumerate(network.listed(model.predict(x))))
        record.gradients, record.applied = gradients.raw, gradients.applied
        record.unclipped, record.accumulated = gradients.unclipped, gradients.accumulated
        record.weights, record.masks, record.plan = dict(model.weights), masks.factors, model.plan()
        records.append(record)
    return records


def check_same_bits(recipe, unshared, **settings):
    """Play the recipe with its dead bytes poisoned, and compare. Returns the records."""
    records = play_poisoned(recipe, **settings)
    require_same_bits(recipe, unshared, records, settings)
    return records


def play_poisoned(recipe, **settings):
    try:
        # A plugin's NumPy would warn of poison; the comparison says better where it went.
        with np.errstate(all="ignore"):
            return play(recipe, poison=True, **settings)
    except nn.Error as error:
        raise PlannerMismatchError(f"only {settings} fails: {error}\n{recipe}") from error


def require_same_bits(recipe, unshared, records, settings):
    for index, (expected, actual) in enumerate(zip(unshared, records, strict=True)):
        for group in ("loss", "predictions", "gradients", "applied", "accumulated", "weights"):
            wanted, found = getattr(expected, group), getattr(actual, group)
            for name in {**wanted, **found}:
                if not (name in wanted and name in found and _same(wanted[name], found[name])):
                    raise PlannerMismatchError(
                        f"call {index}: {group} of {name} differs under {settings}\n{recipe}"
                    )


def _same(a, b):
    return a.shape == b.shape and a.tobytes() == b.tobytes()


def check_against_reference(recipe, records, audit=None):
    """Compare each call with the reference, and return the tally.

    The reference starts each call from the weights that the product had, and its optimizer takes
    the gradients that the product applied, once they have passed. So no error is carried forward
    to widen a later tolerance, and Adam cannot turn the sign of a rounding into a whole step.
    """
    audit = audit or Audit(recipe)
    for index, (call, record) in enumerate(zip(recipe.calls, records, strict=True)):
        try:
            changed = getattr(audit, call.method)(call, record) or ()
            for name, before in audit.weights.items():
                if name not in changed and before.tobytes() != record.weights[name].tobytes():
                    raise ReferenceMismatchError(f"{name} changed, and should not have")
        except ReferenceMismatchError as error:
            raise ReferenceMismatchError(f"call {index}: {error}\n{recipe}") from None
        audit.weights = record.weights
    return audit.tally


class Audit:
    """The reference's side of a run. Each method checks the call of its name."""

    def __init__(self, recipe):
        self.recipe, self.weights, self.frozen = recipe, recipe.weights, set(recipe.frozen)
        self.nodes = network.written_out(recipe.nodes, recipe.loss)
        self.trainer = Trainer(recipe.optimizer, recipe.scheduler)
        self.tally = Tally()
        self._masks_seen = set()

    def set_trainable(self, call, record):
        self.frozen ^= {call.layer}
        self.trainer.keep_only([n for n in self.weights if n.partition("/")[0] not in self.frozen])

    def train_step(self, call, record):
        """Returns the names of the weights that may change."""
        exact, *shaken = self._check_batch(call, record)
        compare, before = self.tally.compare, self.weights
        if set(record.applied) != set(exact.gradients):
            raise ReferenceMismatchError(
                f"{sorted(record.applied)} were updated, not {sorted(exact.gradients)}"
            )
        self._check_clipping(record)
        decays = exact.l2s if self.recipe.optimizer[0] == "adamw" else exact.decays
        for name, expected in exact.gradients.items():
            raw = record.gradients[name].astype(np.float64)
            summed = record.unclipped.get(name, raw)
            compare("gradient", name, summed, expected, [s.gradients[name] for s in shaken])
            decay = decays[name] * before[name].reshape(raw.shape)
            self._compare_change("decay", name, raw, record.applied[name], decay)
        for name, change in self.trainer.changes(record.applied, before).items():
            # Where the gradient is truly zero, the step may be rounding alone, and shows nothing.
            group = "update" if np.abs(exact.gradients[name]).max() > ZERO else "idle update"
            self._compare_change(group, name, before[name], record.weights[name], change)
        return {*exact.gradients, *exact.states}

    def _check_batch(self, call, record):
        """The loss and the running statistics. Returns the exact result, and the shaken ones."""
        masks = self._valid_masks(record) | record.draws
        exact, *shaken = [
            self._run(call.inputs, call.labels, training=True, masks=masks, rounding=rounding)
            for rounding in (network.exact, *shakes())
        ]
        losses = [s.loss for s in shaken]
        self.tally.compare("loss", "the batch", record.loss["the batch"], exact.loss, losses)
        for name, state in exact.states.items():
            old = self.weights[name].reshape(state.shape)
            changes = [s.states[name] - old for s in shaken]
            self._compare_change("state", name, old, record.weights[name], state - old, changes)
        return exact, *shaken

    def evaluate(self, call, record):
        exact, *shaken = [
            sum(result.loss * samples for result, samples in batches) / call.samples
            for batches in self._inferences(call, record)
        ]
        self.tally.compare("loss", "the data", record.loss["the data"], exact, shaken)

    def predict(self, call, record):
        exact, *shaken = [
            [
                np.concatenate(parts)
                for parts in zip(*(self._outputs(result) for result, _ in batches), strict=True)
            ]
            for batches in self._inferences(call, record)
        ]
        assert len(record.predictions) == len(exact)
        for i, actual in record.predictions.items():
            assert np.squeeze(actual).shape == np.squeeze(exact[i]).shape
            self.tally.compare("prediction", i, actual, exact[i], [s[i] for s in shaken])

    def _check_clipping(self, record):
        owner, limits = network.owners(self.nodes), {}
        for name in record.gradients:
            users = [node for node in self.nodes if owner[node.name] == name.partition("/")[0]]
            own = [node.clip_grad_by_norm for node in users if node.clip_grad_by_norm > 1e-6]
            limits[name] = self.recipe.settings.get("clip_grad_by_norm", min(own, default=0))
        expected = clipped(record.gradients | record.unclipped, limits)
        if set(record.unclipped) != set(expected):
            raise ReferenceMismatchError(
                f"{sorted(record.unclipped)} were clipped, not {sorted(expected)}"
            )
        for name, gradient in expected.items():
            self.tally.compare("clipping", name, record.gradients[name], gradient)

    def _run(self, inputs, labels, **options):
        return network.run(self.nodes, self.weights, inputs, labels, frozen=self.frozen, **options)

    def _inferences(self, call, record):
        """For each rounding, each batch's (result, samples). Rescaled inputs depend on the cut."""
        size = record.plan.batch_size
        for rounding in (network.exact, *shakes()):
            batches = []
            for start in range(0, call.samples, size):
                x, y = (
                    {name: array[start : start + size] for name, array in data.items()}
                    for data in (call.inputs, call.labels)
                )
                result = self._run(x, y, training=False, rounding=rounding)
                batches.append((result, min(size, call.samples - start)))
            yield batches

    def _outputs(self, result):
        """Those with a loss come first, and then the rest, each in the order of declaration."""
        scored = {s: ys for s, ys in result.outputs.items() if s in result.label_shapes}
        rest = {s: ys for s, ys in result.outputs.items() if s not in scored}
        return [
            y for part in (scored, rest) for ys in in_declared_order(self.recipe, part) for y in ys
        ]

    def _compare_change(self, group, name, before, after, expected, shaken=()):
        """Judge the change, which the value would dwarf, allowing for the value's own rounding."""
        change = after.astype(np.float64).ravel() - before.ravel()
        # A weight is rounded once. A moving average rounds its factor, a product and a sum,
        # and so does the decay of adamw.
        shrinks = group.endswith("update") and "weight_decay" in self.recipe.optimizer[1]
        roundings = 3 if group == "state" or shrinks else 1
        slack = roundings * FLOAT32_STEP / 2 * max(np.abs(before).max(), np.abs(after).max())
        self.tally.compare(group, name, change, expected, shaken, slack)

    def _valid_masks(self, record):
        rates = dropout_rates(self.recipe)
        for name, factors in record.masks.items():
            kept = factors != 0
            if not np.allclose(factors, kept / (1 - rates[name]), rtol=2 * FLOAT32_STEP, atol=0):
                raise ReferenceMismatchError(f"{name} multiplies by {np.unique(factors)}")
            # At a rate of 0.1, two rows of 150 agree by chance once in 10^13.
            for row in (sample.tobytes() for sample in kept if sample.size >= 150):
                if row in self._masks_seen:
                    raise ReferenceMismatchError(f"{name} repeats another step's or sample's mask")
                self._masks_seen.add(row)
            self.tally["dropout", "dropped"] += int(np.sum(~kept))
            self.tally["dropout", "expected"] += rates[name] * kept.size
        return {name: factors != 0 for name, factors in record.masks.items()}


class BatchAudit(Audit):
    """For accumulation and dynamic training, whose updates the reference does not know. It holds
    each batch's loss and statistics, and the gradients that were summed or applied."""

    def train_step(self, call, record):
        exact, *shaken = self._check_batch(call, record)
        for name, found in (record.accumulated or record.gradients | record.unclipped).items():
            others = [s.gradients[name] for s in shaken]
            self.tally.compare("gradient", name, found, exact.gradients[name], others)
        return {*exact.gradients, *exact.states}
