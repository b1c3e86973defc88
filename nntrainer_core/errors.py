"""The one exception that users see, and the places that it can point to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Place:
    """Where something was described: a section of a file, or an object made in Python.

    `notes` says, for a key, how the reader chose among the meanings that the text could have.
    """

    section: str | None = None
    file: str | None = None
    line: int | None = None
    key_lines: Mapping[str, int] = field(default_factory=dict)
    notes: Mapping[str, str] = field(default_factory=dict)

    def text(self, key: str | None = None) -> str:
        """`model.ini:12: [fc1] unit`, less whatever is not known."""
        line = self.key_lines.get(key or "", self.line)
        file = f"{self.file}:{line}" if self.file and line else self.file
        inside = " ".join(filter(None, [self.section and f"[{self.section}]", key]))
        return ": ".join(filter(None, [file, inside]))


class Error(Exception):
    """Something that the user can mend. The message says what was found and what was needed.

    A plugin gives only the cause, and the property at fault as `key`; the core adds the place.
    """

    def __init__(self, cause: str, *, key: str | None = None, place: Place | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.key = key
        self.place = place

    def __str__(self) -> str:
        where = (self.place or Place()).text(self.key)
        return f"{where}: {self.cause}" if where else self.cause


# This and `calling` are classes because they are entered at every step, and generators cost more.
class located:
    """Point every `Error` that has no place yet at `place`, and at `key` if it names none."""

    __slots__ = ("_key", "_place")

    def __init__(self, place: Place | None, key: str | None = None) -> None:
        self._place, self._key = place, key

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Error) and error.place is None:
            error.place = self._place
            error.key = error.key or self._key


def suggestion(found: str, known: Iterable[str], *, otherwise: str = "") -> str:
    """The end of a message about an unknown name: the nearest known one, or else the choices.

    `otherwise` is a sentence to add where no name is near.
    """
    import difflib

    names = sorted(known)
    # Comparing two names takes the product of their lengths.
    affordable = len(found) * sum(map(len, names)) < 10**7
    if affordable and (nearest := difflib.get_close_matches(found.lower(), names, n=1)):
        return f"Did you mean '{nearest[0]}'?"
    if not names:
        return f"There are none. {otherwise}".rstrip()
    shown = 30
    choices = ", ".join(names[:shown]) + (", ..." if len(names) > shown else ".")
    return f"Choose from: {choices} {otherwise}".rstrip()


class PluginError(Error):
    """A plugin's author, not its user, has something to mend.

    If the plugin's own code raised, `__cause__` holds that exception with its traceback.
    """

    plugin_class: type | None = None
    source: str | None = None  # its type and distribution, which only a registry knows

    def __str__(self) -> str:
        return super().__str__() + (f" (in {self.source})" if self.source else "")
