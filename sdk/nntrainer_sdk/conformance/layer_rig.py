"""A layer or loss inside a real model, between probes that feed it and read it."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Literal

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import Values
from nntrainer_sdk.conformance.common import Rig
from nntrainer_sdk.conformance.memory import METHODS, Run, Watcher, with_late_transfers
from nntrainer_sdk.conformance.reuse import Rewind, Stopped, run_forward

SUBJECT = "it"
BATCH = 3


class Tap(nn.Layer):
    """At first the identity. Being trainable, it makes the next layer's derivative needed."""

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output(ctx.input_shape)
        ctx.request_weight("scale", ctx.input_shape.sample, init=1.0)
        ctx.request_weight("offset", ctx.input_shape.sample, init=0.0)
        ctx.declare(gradient_reads=["input"])

    def forward(self, ctx: nn.RunContext) -> None:
        ctx.output = ctx.input * ctx.weights["scale"] + ctx.weights["offset"]

    def calc_gradient(self, ctx: nn.RunContext) -> None:
        ctx.grads["scale"] = (ctx.output_grad * ctx.input).sum(axis=0)
        ctx.grads["offset"] = ctx.output_grad.sum(axis=0)

    def export(self, ctx: nn.ExportContext) -> Any:
        scale, offset = ctx.weights["scale"], ctx.weights["offset"]
        if (scale == 1).all() and not offset.any():
            return ctx.input  # LiteRT's arithmetic would flush the bits of an integer to zero
        return ctx.input * scale + offset


class ChannelsLast(nn.Layer):
    """Hands its input on in NHWC, as a convolution would."""

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output(ctx.input_shape)
        ctx.declare(layout="nhwc", derivative_reads=[])

    def forward(self, ctx: nn.RunContext) -> None:
        ctx.output = ctx.input

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        ctx.input_grad = ctx.output_grad


class Inject(nn.Loss):
    """Sends its label back as the derivative, whatever its input is."""

    rereads: bool = False  # whether it asks for that input again in the backward pass

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.request_label(ctx.input_shape)
        ctx.declare(derivative_reads=["input"] * self.rereads)

    def forward(self, ctx: nn.RunContext) -> None:
        ctx.loss[...] = 0

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        ctx.input_grad = ctx.label * len(ctx.label)


class Hold(nn.Optimizer):
    def update(self, ctx: nn.UpdateContext) -> None:
        """Leave the weight as it is."""


@dataclass(frozen=True)
class Data:
    """For a layer, `labels` are any of its own, then the incoming derivatives of its outputs."""

    inputs: list[nn.Array]
    labels: list[nn.Array]

    def rows(self, rows: slice) -> "Data":
        return Data([x[rows] for x in self.inputs], [y[rows] for y in self.labels])


@dataclass(frozen=True)
class Setting:
    """One of the situations that a layer can be put in."""

    mode: Literal["training", "inference"] = "training"
    frozen: bool = False
    without_derivative: Collection[int] = ()
    trained_in_front: Collection[int] = ()  # of these inputs, though they have no derivative
    aliasing: bool = False
    channels_last: bool = False
    batch_size: int = BATCH
    threads: int = 1
    seed: int = 0
    rewrite: str | None = None  # one of a planner's `exercises`

    def __str__(self) -> str:
        words = [f"in {self.mode}", "frozen" * self.frozen, "fed in NHWC" * self.channels_last]
        if self.without_derivative:
            words.append(f"with no derivative wanted for input {list(self.without_derivative)}")
        return ", ".join(filter(None, words))


TRAINING, INFERENCE = Setting(), Setting("inference")


@dataclass
class _Recorder:
    """Copies what the subject gives as it appears, before the arena reuses it."""

    is_loss: bool
    watcher: Watcher | None
    values: Values = field(default_factory=dict)

    def __call__(self, view: nn.StepView, run: Run) -> None:
        step = view.step
        if step.operation == "check" and self.is_loss:
            self.values["the loss"] = view.array(step.reads["loss", 0]).copy()
        own = is_own(step.node)
        if own and step.operation in ("clip", "decay", "update"):
            # Before the first of these it is dense, summed over its uses, and otherwise unchanged.
            grad = step.reads["grad", 0]
            name = gradient_name(grad.name.removesuffix(":grad"))
            if not grad.whole and ("grad_rows", 0) not in step.reads:
                self.values.setdefault(name, view.array(grad).copy())
        own &= step.operation in METHODS and step.operation != "update"
        if own and self.watcher:
            self.watcher(view, run)
        else:
            run()
        kind, _, index = step.node.partition(".")
        if kind == "inject" and ("input", 0) in step.reads:
            self._keep(f"output {index}", view, step.reads["input", 0], step.reads["label", 0])
        elif kind == "tap" and step.operation == "gradient":
            name = f"the derivative for input {index}"
            self._keep(name, view, step.reads["output_grad", 0], None)
            if self.is_loss:  # undo the core's averaging
                self.values[name] *= view.samples

    def _keep(
        self, name: str, view: nn.StepView, tensor: nn.Tensor, like: nn.Tensor | None
    ) -> None:
        shape = (like or tensor).shape[1:]
        self.values[name] = view.array(tensor).reshape(-1, *shape).copy()


class LayerRig(Rig):
    @property
    def is_loss(self) -> bool:
        return issubclass(self.case.cls, nn.Loss)

    @cached_property
    def input_shapes(self) -> tuple[nn.Shape, ...]:
        return Tap(input_shape=self.case.example.input_shape).input_shape

    @cached_property
    def differentiable(self) -> list[int]:
        """The inputs that have a derivative."""
        cls = self.case.cls
        methods = ("calc_derivative", "backward")
        written = any(getattr(cls, name) is not getattr(nn.Layer, name) for name in methods)
        if not (written or issubclass(cls, nn.Composite | nn.Loss)):
            return []
        fixed = {*self.case.example.fixed_inputs, *self.declared_fixed}
        return [i for i in range(len(self.input_shapes)) if i not in fixed]

    @cached_property
    def declared_fixed(self) -> set[int]:
        """The inputs that `finalize` declares to have none."""
        if issubclass(self.case.cls, nn.Composite):
            return set()
        nodes = self.model(self._without_derivatives).plan().routes["train"].network.nodes
        declared = nodes[SUBJECT].contract.declarations.fixed_inputs
        return {i for i in range(len(self.input_shapes)) if i in declared}

    @property
    def _without_derivatives(self) -> Setting:
        """Its model can be made before it is known which inputs have a derivative."""
        return Setting(without_derivative=range(len(self.input_shapes)))

    @cached_property
    def plan(self) -> nn.Plan:
        return self.model(TRAINING).plan()

    @cached_property
    def declarations(self) -> list[Any]:
        """Those of the subject, or of a composite's layers, in training and in inference."""
        return [
            final.contract.declarations
            for route in self.plan.routes.values()
            for name, final in route.network.nodes.items()
            if (name == SUBJECT if self.is_loss else is_own(name))
        ]

    @cached_property
    def trained(self) -> list[str]:
        return [w.name for w in self.plan.optimizers if is_own(w.name)]

    @cached_property
    def weights(self) -> Values:
        """Away from their initial values, where a gamma of 1 or a bias of 0 would hide faults."""
        model, rng = self.model(TRAINING), np.random.default_rng(1)
        for name in self.trained:
            values = model.weights[name]
            model.weights[name] = values + rng.uniform(-0.3, 0.3, values.shape)
        if any(weight.kind is nn.TensorKind.STATE for weight in self.plan.weights):
            data = self.data(seed=2)
            model.train_step(data.inputs, data.labels)
        return {name: w for name, w in model.weights.items() if is_own(name)}

    @property
    def baseline(self) -> Values:
        return self.expected(TRAINING)

    def expected(self, setting: Setting, samples: int = BATCH) -> Values:
        """What a plain run gives on the usual data. Many checks compare with it, so it is kept."""
        if (key := (setting, samples)) not in self._expected:
            self._expected[key] = self.run(setting, self.data(samples))
        return self._expected[key]

    @cached_property
    def _expected(self) -> dict[tuple[Setting, int], Values]:
        return {}

    def probe(self) -> None:
        self.model(INFERENCE).plan(training=False)

    def layers(self, setting: Setting) -> list[nn.Layer]:
        """The taps, and the subject that reads them."""
        layers: list[nn.Layer] = []
        sources = []
        for i, shape in enumerate(self.input_shapes):
            wanted = i not in setting.without_derivative and i in self.differentiable
            wanted |= i in setting.trained_in_front
            layers.append(Tap(name=f"tap.{i}", input_shape=shape, trainable=wanted))
            if setting.channels_last:
                layers.append(ChannelsLast(name=f"nhwc.{i}"))
            sources.append(layers[-1].name)
        subject = self.case.make(name=SUBJECT, input_layers=sources)
        return [*layers, subject.with_properties(trainable=False) if setting.frozen else subject]

    @cached_property
    def output_count(self) -> int:
        """Two, for a layer that gives as many as are read and has an example that does not say."""
        if self.case.example.outputs:
            return self.case.example.outputs
        layers = self.layers(self._without_derivatives)
        count = len(nn.Model(layers, app_context=self.case.app).outputs)
        if count == 1 and not isinstance(layers[-1], nn.Composite):
            with suppress(nn.Error):
                return len(nn.output_shapes(layers[-1], self.input_shapes, 2))
        return count

    @cached_property
    def label_count(self) -> int:
        """How many labels the subject itself takes."""
        return len(self.plan.ports.labels) - (0 if self.is_loss else self.output_count)

    def model(self, setting: Setting, optimizer: nn.Optimizer | None = None) -> nn.Model:
        layers, rereads = self.layers(setting), setting.rewrite == "recompute"
        for i in range(0 if self.is_loss else self.output_count):
            source = f"{SUBJECT}({i})"
            layers.append(Inject(name=f"inject.{i}", input_layers=source, rereads=rereads))
        return nn.Model(
            layers,
            optimizer=optimizer or Hold(),
            planner=f"sdk_{setting.rewrite or ('aliased' if setting.aliasing else 'apart')}",
            swap_dir=self.case.directory if setting.rewrite == "swap" else None,
            batch_size=setting.batch_size,
            threads=setting.threads,
            seed=setting.seed,
            app_context=self.case.app,
        )

    def loaded(self, setting: Setting, optimizer: nn.Optimizer | None = None) -> nn.Model:
        model = self.model(setting, optimizer)
        for name, values in self.weights.items():
            model.weights[name] = values
        return model

    def data(self, samples: int = BATCH, seed: int = 0) -> Data:
        rng, example = np.random.default_rng(seed), self.case.example
        inputs = []
        for shape in self.input_shapes:
            size, bounds = (samples, *shape.sample), example.input_range
            values = rng.uniform(*bounds, size) if bounds else rng.standard_normal(size)
            inputs.append(values.astype(np.float32))
        labels = [self._labels(port, samples, rng) for port in self.plan.ports.labels]
        if example.prepare:
            example.prepare(rng, inputs, labels[: self.label_count])
        return Data(inputs, labels)

    def run(
        self,
        setting: Setting = TRAINING,
        data: Data | None = None,
        watcher: Watcher | None = None,
        model: nn.Model | None = None,
    ) -> Values:
        """All that one step gives, by name. `watcher` wraps the subject's own methods.

        Without a `model`, an earlier run's is used again, as good as new.
        """
        recorder, data = _Recorder(self.is_loss, watcher), data or self.data()
        if model is None and (setting.rewrite == "swap" or setting.batch_size > 2 * BATCH):
            model = self.loaded(setting)
        watching = with_late_transfers(recorder)
        with ExitStack() as stack:
            if model is None:
                model, rewind = stack.enter_context(self._lent(setting))
                watching = partial(rewind.watch, watching)
            step = model.train_step if setting.mode == "training" else model.evaluate
            with model.watch(watching), np.errstate(all="ignore"), suppress(Stopped):
                step(data.inputs, data.labels)
            for weight in model.plan().weights:
                if weight.kind is nn.TensorKind.STATE:
                    name = f"the state '{_short(weight.name)}'"
                    recorder.values[name] = model.weights[weight.name]
        return recorder.values

    def plan_in(self, setting: Setting) -> nn.Plan:
        with self._lent(setting) as (model, _):
            return model.plan()

    @contextmanager
    def _lent(self, setting: Setting) -> Iterator[tuple[nn.Model, Rewind]]:
        """Planning and binding a model take far longer than one of these steps does."""
        idle, key = _idle_models(self), replace(setting, mode="training")
        model, rewind = idle.pop(key) if key in idle else (self.loaded(setting), Rewind())
        yield model, rewind
        if not model.iteration:
            rewind.restore()
            idle[key] = model, rewind

    def forward(self, model: nn.Model, data: Data) -> nn.Array:
        """The outputs of a training step that stops there, flat and in float64."""
        recorder = _Recorder(self.is_loss, None)
        with np.errstate(all="ignore"):
            run_forward(model, data.inputs, data.labels, recorder)
        return np.concatenate([v.ravel() for v in recorder.values.values()], dtype=np.float64)

    def incoming(self, data: Data) -> nn.Array:
        """The weights of `forward`'s values in the sum whose gradient a step computes."""
        if self.is_loss:
            return np.ones(len(data.inputs[0]))
        derivatives = data.labels[self.label_count :]
        return np.concatenate([each.ravel() for each in derivatives], dtype=np.float64)

    def many_samples(self) -> int:
        """Enough for 512 KiB of input, at which a kernel finds its threads worth starting."""
        return max(BATCH, (1 << 17) // sum(shape.sample_size for shape in self.input_shapes))

    def settings(self) -> list[Setting]:
        """Every situation that changes which methods run, or what they are given."""
        found = [TRAINING, INFERENCE]
        subsets = [(i,) for i in self.differentiable] + [tuple(self.differentiable)]
        found += (replace(TRAINING, without_derivative=s) for s in dict.fromkeys(subsets) if s)
        if self.weights:
            found.append(replace(TRAINING, frozen=True))
            found.append(replace(TRAINING, frozen=True, without_derivative=subsets[-1]))
        return found

    def _labels(self, port: nn.Port, samples: int, rng: np.random.Generator) -> nn.Array:
        shape = (samples, *port.shape.sample)
        if getattr(self.case.cls, "logits_of", None) == "softmax" and port.dtype.kind == "f":
            classes = rng.integers(shape[-1], size=shape[:-1])
            return np.eye(shape[-1], dtype=port.dtype)[classes]
        if port.dtype.kind != "f":
            low, high = port.bounds or (0, 1)
            return rng.integers(int(low), int(high), shape, endpoint=True).astype(port.dtype)
        values = rng.uniform(*port.bounds, shape) if port.bounds else rng.standard_normal(shape)
        return values.astype(port.dtype)


@lru_cache(maxsize=1)
def _idle_models(rig: LayerRig) -> dict[Setting, tuple[nn.Model, Rewind]]:
    """Only the latest rig keeps any, since a test session holds hundreds of rigs."""
    return {}


def is_own(name: str) -> bool:
    """Whether a node or weight is the subject's, or that of a layer inside it."""
    return name.partition("/")[0] == SUBJECT


def gradient_name(weight: str) -> str:
    return f"the gradient of '{_short(weight)}'"


def per_sample(values: Values) -> Values:
    """Those of a run's results that have a batch axis."""
    return {k: v for k, v in values.items() if k.startswith(("output", "the loss", "the deriv"))}


def outputs_of(values: Values) -> Values:
    return {k: v for k, v in values.items() if k.startswith(("output", "the loss"))}


def _short(weight: str) -> str:
    return weight.removeprefix(f"{SUBJECT}/")
