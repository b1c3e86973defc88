"""The names of layers, and of their outputs."""

import re
from typing import NamedTuple, Self

from nntrainer_core.context.values import shown
from nntrainer_core.errors import Error

_NAME = r"\w[\w\-./]*"
MAX_NAME_LENGTH = 1000


def layer_name(value: object) -> str:
    """The name in its one spelling: names ignore case."""
    if not isinstance(value, str) or not re.fullmatch(_NAME, value.strip()):
        raise Error(
            f"{shown(value)} cannot name a layer: a name starts with a letter or digit, "
            "and goes on with those and - _ . /"
        )
    if len(name := value.strip().lower()) > MAX_NAME_LENGTH:
        raise Error(f"the name {shown(name)} is longer than the limit of {MAX_NAME_LENGTH:,}")
    return name


class Connection(NamedTuple):
    """Output number `output` of the node `node`, written `node` or `node(output)`."""

    node: str
    output: int = 0

    @classmethod
    def parse(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        if isinstance(value, str) and (match := re.fullmatch(r"(.*)\(\s*(\d{1,6})\s*\)\s*", value)):
            return cls(layer_name(match[1]), int(match[2]))
        return cls(layer_name(value))

    def __str__(self) -> str:
        return f"{self.node}({self.output})" if self.output else self.node
