"""What a model's file holds, as far as its suffix tells."""

from pathlib import Path

import nntrainer_core as nn


def is_bare(source: object) -> bool:
    """Whether it is a file that says neither how to scale its inputs, nor what its head is."""
    return str(source).lower().endswith((".onnx", ".tflite"))


def holds_weights(file: Path) -> bool:
    """Whether the suffix picks a format that has weights."""
    return (found := _format_of(file)) is not None and found.holds_weights


def lacks_weights(file: Path, model: nn.Model) -> bool:
    """Whether the model's file is only a description, with weights that no backbone gives."""
    if (described := _format_of(file)) is None or described.holds_weights:
        return False
    return len(model.weights.pretrained) < len(model.weights)


def _format_of(file: Path) -> type[nn.Format] | None:
    app, suffix = nn.AppContext.default(), file.suffix.lower().removeprefix(".")
    known = any(provider.name == suffix for provider in app.providers(nn.Format.plugin_group))
    return app.find(nn.Format, suffix) if known else None
