"""Data that is named on the command line, and the producer that its name stands for."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.commands.arguments import path

_TYPES = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "csv"),
    **dict.fromkeys([".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp"], "images"),
    **dict.fromkeys([".npy", ".npz"], "npy"),
}


def add_data_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--data", metavar="PATH", type=path, help="a folder of class folders, a table or an .npz"
    )


def add_property_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--with",
        dest="properties",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="a property of the data's producer, as in decimal=comma; may be repeated",
    )


def producer_type(data: Path) -> str | None:
    return "images" if os.path.isdir(data) else _TYPES.get(data.suffix.lower())


def producer_for(
    data: Path | None,
    args: argparse.Namespace,
    like: nn.Producer | None = None,
    model: nn.Model | None = None,
) -> nn.Producer | None:
    """The producer of `data`, if that is given.

    It takes on the properties of one `like` it, except the files, which belong to the other data.
    A table is read as text if `like` reads text, or `model` has a tokenizer.
    """
    if data is None:
        if args.properties:
            raise nn.Error("--with needs a folder, an image, a table or an .npz to describe")
        return None
    if (type_name := producer_type(data)) is None:
        raise nn.Error(f"{data}: it needs to be a folder, or to end in {', '.join(_TYPES)}")
    app, notes = nn.AppContext.default(), model and model.description.settings.data_notes
    if type_name == "csv" and ("text" in (notes or ()) or hasattr(like, "tokenizer")):
        type_name = "text"
    cls = app.find(nn.Producer, type_name)
    values = like.given_properties() if like and type(like) is cls else {}
    values = {
        key: value
        for key, value in values.items()
        if key == "tokenizer" or not isinstance(value, Path)
    }
    return cls(**values | given_properties(args) | {"path": data})


def given_properties(args: argparse.Namespace) -> dict[str, str]:
    """Those of `--with`."""
    values = {}
    for text in args.properties:
        key, equals, value = text.partition("=")
        if not equals:
            raise nn.Error(f"found --with {text!r}, but it needs key=value")
        values[key.strip().lower()] = value.strip()
    return values


def open_for_prediction(producer: nn.Producer, model: nn.Model) -> None:
    settings = model.description.settings
    ctx = nn.DataContext(
        inputs=model.inputs,
        labels=model.labels,
        needs_labels=False,
        input_file_order=range(len(model.inputs)),
        label_file_order=range(len(model.labels)),
        seed=settings.seed,
        epochs=1,
        training=False,
        class_names=model.class_names,
        notes=settings.data_notes or {},
    )
    producer.open(ctx)


def input_batches(producer: nn.Producer, model: nn.Model, samples: int) -> Iterator[list[nn.Array]]:
    """The first `samples` of an open producer, not yet scaled."""
    ports = model.inputs
    for start in range(0, samples, model.batch_size):
        indices = np.arange(start, min(start + model.batch_size, samples))
        arrays = [np.empty((len(indices), *port.shape.sample), np.float32) for port in ports]
        producer.read(indices, nn.Batch(list(zip(ports, arrays, strict=True)), [], indices))
        yield arrays
