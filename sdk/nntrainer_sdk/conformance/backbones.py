"""The checks of runners. An example's `setup` writes a file, and gives its path as `source`."""

import copy
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import (
    Broken,
    Case,
    Checks,
    Skipped,
    Values,
    compare,
    require_finite,
)
from nntrainer_sdk.conformance.common import COMMON, Rig

BACKBONE_CHECKS = Checks["BackboneRig"](*COMMON)

_SAMPLES = 3
_DAMAGES = 12


class BackboneRig(Rig):
    def __init__(self, case: Case) -> None:
        keys = dict(case.properties)
        self._with_files = case  # its folder lasts as long as it does
        self.files, self._source = case.directory, keys.pop("source", None)
        plain = copy.copy(case.example)
        plain.properties, plain.setup = keys, None
        super().__init__(Case(case.cls, plain, case.app))

    def probe(self) -> None:
        super().probe()
        if self._source is None:
            raise nn.Error("a runner needs a file: setup=lambda folder: {'source': PATH}")

    @property
    def source(self) -> Path:
        self.probe()
        return Path(self._source)

    def _keys(self, more: dict[str, Any]) -> dict[str, Any]:
        shape = self.case.example.input_shape
        return ({"input_shape": shape} if shape else {}) | more

    def read(self) -> nn.Pretrained:
        runner = self.case.make(**self._keys({}))
        runner.app = self.case.app
        network: nn.Pretrained = runner.read(self.source)
        return network

    def model(
        self, source: Path | None = None, batch_size: int = _SAMPLES, **keys: Any
    ) -> nn.Model:
        # The suffix picks the runner, and it must pick this one.
        app, source = self.case.app, source or self.source
        app.register(self.case.cls, "hub" if source.is_dir() else source.suffix[1:], replace=True)
        slot = nn.backbone(source, "net", **self.case.properties | self._keys(keys))
        return nn.Model([slot], batch_size=batch_size, threads=1, app_context=app)

    def answers(self, model: nn.Model) -> Values:
        rng, (low, high) = np.random.default_rng(0), self.case.example.input_range or (0, 1)
        ports = model.plan().ports.inputs
        inputs = [rng.uniform(low, high, (_SAMPLES, *port.shape.sample)) for port in ports]
        for i in self.case.example.fixed_inputs:
            inputs[i] = np.floor(inputs[i])
        outputs = model.predict(inputs if len(inputs) > 1 else inputs[0])
        listed = outputs if isinstance(outputs, list) else [outputs]
        return {f"output {i}": values for i, values in enumerate(listed)}


@BACKBONE_CHECKS.add("a layer without a name, or one without input_layers, which makes it an input")
def wiring(rig: BackboneRig) -> None:
    """Every layer has a name of its own, and reads only layers before it."""
    seen = set[str]()
    for layer in rig.read().layers:
        if layer.name is None or layer.name.lower() in seen:
            raise Broken(f"{layer!r} has no name, or the name of another")
        if not (layer.input_layers or layer.input_shape):
            raise Broken(f"'{layer.name}' has neither input_layers nor input_shape")
        for source in layer.input_layers:
            if source.node not in seen:
                raise Broken(f"'{layer.name}' reads '{source.node}', which is not before it")
        seen.add(layer.name.lower())


@BACKBONE_CHECKS.add("a weight that was left out, and so starts at random, or a transposed one")
def weights(rig: BackboneRig) -> None:
    """It supplies every weight of its layers, in the layer's shape, and the answers are finite."""
    given, model = {f"net/{name.lower()}" for name in rig.read().weights}, rig.model()
    for weight in model.plan().weights:
        if weight.name.lower() not in given:
            raise Broken(f"nothing supplies '{weight.name.removeprefix('net/')}'")
    require_finite(rig.answers(model), "on random inputs")


@BACKBONE_CHECKS.add("a function that reads on from where the last one stopped, or a closed file")
def lazy_weights(rig: BackboneRig) -> None:
    """A weight's function gives the same values whenever it is called, as clones need."""
    functions = rig.read().weights
    first = {name: np.array(read()) for name, read in functions.items()}
    again = {name: np.array(read()) for name, read in reversed(list(functions.items()))}
    compare(again, first, "read again in the opposite order")


@BACKBONE_CHECKS.add("a size of the file's batch that was taken for a size of the sample")
def any_batch(rig: BackboneRig) -> None:
    """The answers do not depend on the batch size."""
    whole, single = rig.answers(rig.model()), rig.answers(rig.model(batch_size=1))
    compare(single, whole, "one sample at a time", tolerance=1e-4)


@BACKBONE_CHECKS.add("a read() that does not pass self.output_layer on as its outputs")
def output_layer(rig: BackboneRig) -> None:
    """An `output_layer` that names no node is refused."""
    rig.model()
    try:
        rig.model(output_layer="no_such_node")
    except nn.Error:
        return
    raise Broken("output_layer = no_such_node was accepted")


@BACKBONE_CHECKS.add("a layer that keeps the source's path, or a Python object as a property")
def checkpoint(rig: BackboneRig) -> None:
    """A saved model gives the same answers once the source is gone."""
    folder, source = rig.case.directory / "moved", rig.source
    if source.is_relative_to(rig.files):  # with whatever else the setup wrote
        source = shutil.copytree(rig.files, folder) / source.relative_to(rig.files)
    else:
        folder.mkdir()
        (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / source.name)
        source = folder / source.name
    try:
        model = rig.model(source)
        expected = rig.answers(model)
        model.save(saved := rig.case.directory / "model.safetensors")
    finally:
        shutil.rmtree(folder)
    loaded = nn.Model.load(saved, threads=1, app_context=rig.case.app)
    compare(rig.answers(loaded), expected, "loaded from a checkpoint")


@BACKBONE_CHECKS.add("a parser's exception that is not turned into an nn.Error")
def cut_short(rig: BackboneRig) -> None:
    """A file that is cut short is refused with an `nn.Error`, unless all that is needed is left."""
    if rig.source.is_dir():
        raise Skipped("the source is a folder")
    expected, data = rig.answers(rig.model()), rig.source.read_bytes()
    short = rig.case.directory / rig.source.name
    for size_bytes in sorted({len(data) * i // _DAMAGES for i in range(_DAMAGES)}):
        short.write_bytes(data[:size_bytes])
        situation = f"with {size_bytes} of its {len(data)} bytes"
        try:
            compare(rig.answers(rig.model(short)), expected, situation)
        except nn.Error as error:
            if type(error) is not nn.Error:
                raise Broken(f"{situation}, {error.cause}") from error
