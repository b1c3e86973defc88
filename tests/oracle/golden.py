"""The recorded cases in the public test data, and what the product lacks to run each."""

import configparser
import json
import re
from dataclasses import dataclass

import numpy as np

import nntrainer_core as nn
from tests.support import SHARED

GOLDEN = SHARED / "golden"

SECTION_KINDS = {"optimizer": nn.Optimizer, "learningratescheduler": nn.Scheduler}


@dataclass(frozen=True)
class Case:
    """An entry of a folder's index. `missing` names the types and properties that it waits for."""

    folder: str
    entry: dict
    missing: frozenset

    @property
    def name(self):
        return self.entry["name"]

    def path(self, suffix):
        return GOLDEN / self.folder / f"{self.name}{suffix}"

    def arrays(self):
        with np.load(self.path(".npz")) as file:
            return dict(file)

    def tolerance(self, group):
        """As the data's README states them, unless the case's note gives its weights others."""
        stated = {"rtol": 1e-4, "atol": 2e-5 if self.folder == "layers" else 1e-5}
        noted = re.findall(r"\b([ar]tol)=(\d+(?:e-\d+)?)", self.entry["note"])
        return stated | {key: float(value) for key, value in noted if group == "weights_after"}


def cases(folder):
    """Every case of "layers" or "models", or none if the data is absent."""
    index = GOLDEN / folder / "index.json"
    if not index.is_file():
        return []
    missing = _missing_from_layer if folder == "layers" else _missing_from_model
    entries = json.loads(index.read_text())["cases"]
    return [Case(folder, entry, frozenset(missing(entry))) for entry in entries]


def _missing(kind, type_name, keys):
    app = nn.AppContext.default()
    groups = [kind.plugin_group, *([nn.Loss.plugin_group] if kind is nn.Layer else [])]
    if not any(each.name == type_name.lower() for group in groups for each in app.providers(group)):
        return [type_name]
    declared = app.find(kind, type_name).declared_properties()
    return [f"{key}=" for key in keys if key not in declared]


def _missing_from_layer(entry):
    return _missing(nn.Layer, entry["type"], entry["properties"])


def _missing_from_model(entry):
    # Not the product's own reader, so that a fault in that fails a case instead of skipping it.
    ini = configparser.ConfigParser(interpolation=None)
    ini.read(GOLDEN / "models" / f"{entry['name']}.ini")
    for name in ini.sections():
        keys = [key for key in ini[name] if key != "type"]
        if name.lower() == "model":
            known = {"loss", *nn.Settings.declared_properties()}
            yield from (f"{key}=" for key in keys if key not in known)
        else:
            yield from _missing(SECTION_KINDS.get(name.lower(), nn.Layer), ini[name]["type"], keys)
