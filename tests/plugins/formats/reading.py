"""What an INI file reads as."""

import pytest

import nntrainer_core as nn
from nntrainer_plugins.formats.ini import Ini


def values(path, **properties):
    return {section.name: section.values for section in Ini(**properties).read_description(path)}


def refusal(path, **keywords):
    with pytest.raises(nn.Error) as caught:
        nn.Model.load(path, **keywords)
    return str(caught.value).replace(f"{path.parent}/", "")


def ini(**sections):
    """Text with a line for each key: `ini(fc="type=fully_connected unit=3")`."""
    return "".join(
        f"[{name}]\n" + "".join(f"{key}\n" for key in keys.split())
        for name, keys in sections.items()
    )
