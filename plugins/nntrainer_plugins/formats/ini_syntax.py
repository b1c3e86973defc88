"""INI text to sections and back, in the syntax of iniparser, which NNTrainer uses.

configparser reads another one: indents continue a value, and there are no quotes or backslashes.
"""

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import nntrainer_core as nn

VERSION = 1
MAX_BYTES = 16 << 20
MAX_LINES = 1_000_000
MAX_LINE_LENGTH = 1 << 20
MAX_LAYERS = 50_000
_MAX_SECTIONS = MAX_LAYERS + 7  # with those that are not layers
_MAX_KEYS = 1000

# What NNTrainer would refuse as a key travels in comments.
_NOTE = "# nntrainer-core:"
_VERSION_NOTE = re.compile(rf"{_NOTE}\s*format version (\d+)", re.IGNORECASE)
_DISTRIBUTION_NOTE = re.compile(rf"{_NOTE}\s*provided by ([\w.\-]+)", re.IGNORECASE)
_OWN_DISTRIBUTION = "nntrainer-core"

_HEADER = re.compile(r"\[([^\]]*+)\]\s*+(?:[#;].*)?")
_KEY = re.compile(r"([^=#;]++)=\s*+")
_COMMENT = re.compile(r"[#;]")
_QUOTED = {q: re.compile(rf"{q}((?:[^\\{q}]++|\\.)*+){q}\s*+") for q in "\"'"}
# Any other backslash stands for itself, so that a pasted path keeps them.
_ESCAPE = re.compile(r"""\\([\\"'])""")
_NEEDS_QUOTES = re.compile(r"""\A\Z|\A[\s"']|[\s\\]\Z|[#;|]""")
_NEXT_PROPERTY = re.compile(r"\|\s*+([\w.]++)\s*+=")
_PATH_KEY = re.compile(r"(?:path|dir|file|data|images|labels|backbone)\Z")
_SPELLINGS = {name.lower(): name for name in ("Model", "Optimizer", "LearningRateScheduler")}


@dataclass(frozen=True, eq=False)
class IniFile:
    path: Path
    text: str
    sections: dict[str, nn.Section]

    @classmethod
    def read(cls, path: Path) -> Self:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        with nn.located(nn.Place(file=str(path))):
            if len(data) > MAX_BYTES:
                raise nn.Error(
                    f"it is larger than {MAX_BYTES >> 20} MiB, the limit for an INI file"
                )
            _check_count(max(data.count(b"\n"), data.count(b"\r")))
            if b"\0" in data:
                raise nn.Error("it holds zero bytes, but it needs to be text. Save it as UTF-8.")
        # Other bytes pass as they do in file names: a comment or a path may be in any encoding.
        text = data.decode("utf-8-sig", "surrogateescape")
        return cls(path, text, {section.name: section for section in parse(text, str(path))})


@dataclass
class _Draft:
    title: str
    line: int
    values: dict[str, str] = field(default_factory=dict)
    key_lines: dict[str, int] = field(default_factory=dict)
    distribution: str | None = None


def parse(text: str, file: str) -> list[nn.Section]:
    """A repeated section joins the first, and of a repeated key the last value counts."""
    drafts: dict[str, _Draft] = {}
    draft: _Draft | None = None
    for number, line in _logical_lines(text, file):
        try:
            _check_length(line)
            if line[0] in "#;":
                if draft is None and (note := _VERSION_NOTE.match(line)):
                    _check_version(note[1])
                elif draft and (note := _DISTRIBUTION_NOTE.fullmatch(line)):
                    draft.distribution = note[1]
            elif line[0] == "[":
                draft = None
                title = _title(line)
                draft = drafts.setdefault(title.lower(), _Draft(title, number))
                if len(drafts) > _MAX_SECTIONS:
                    raise nn.Error(f"there are more than {MAX_LAYERS:,} layers, which is the limit")
            elif draft:
                for key, value in _properties(line):
                    draft.values[key], draft.key_lines[key] = value, number
                if len(draft.values) > _MAX_KEYS:
                    raise nn.Error(f"it has more than {_MAX_KEYS:,} keys, which is the limit")
        except nn.Error as error:
            error.place = nn.Place(draft.title if draft else None, file, number)
            raise
    return [
        nn.Section(name, d.values, nn.Place(d.title, file, d.line, d.key_lines), d.distribution)
        for name, d in drafts.items()
    ]


def render(sections: Iterable[nn.Section]) -> str:
    lines = [f"{_NOTE} format version {VERSION}"]
    for section in sections:
        lines += ["", f"[{_SPELLINGS.get(section.name, section.name)}]"]
        if section.distribution not in (None, _OWN_DISTRIBUTION):
            lines.append(f"{_NOTE} provided by {' '.join(str(section.distribution).split())}")
        for key, value in section.values.items():
            with nn.located(nn.Place(section.name), key):
                lines.append(f"{key} = {_quoted(str(value))}")
                _check_length(lines[-1])
    _check_count(len(lines))
    return "\n".join(lines) + "\n"


def _logical_lines(text: str, file: str) -> Iterator[tuple[int, str]]:
    """The lines that hold something, joined at a last backslash, each with its first number."""
    pieces: list[str] = []
    for number, raw in enumerate(io.StringIO(text + "\n\n", newline=None), 1):
        line = raw.rstrip()
        if pieces and _swallows(pieces[-1], line):
            warnings.warn(
                f"{file}:{number}: ignored, because the comment above ends in a backslash",
                stacklevel=1,
            )
        if line.endswith("\\"):
            pieces.append(line[:-1])
        elif line or pieces:
            if joined := "".join([*pieces, line]).strip():
                yield number - len(pieces), joined
            pieces.clear()


def _swallows(previous: str, line: str) -> bool:
    in_comment = re.match(r"""[^"'#;]*+[#;]""", previous)
    return bool(in_comment and re.match(r"\s*+(?:\[|\w++\s*+=)", line))


def _check_count(lines: int) -> None:
    if lines > MAX_LINES:
        raise nn.Error(f"it has {lines:,} lines, but the limit is {MAX_LINES:,}")


def _check_length(line: str) -> None:
    if len(line) > MAX_LINE_LENGTH:
        raise nn.Error(
            f"the line has {len(line):,} characters, but the limit is {MAX_LINE_LENGTH:,}"
        )


def _check_version(digits: str) -> None:
    if len(digits) > 9 or int(digits) > VERSION:
        raise nn.Error(
            f"the file has format version {digits[:20]}, but this nntrainer-core reads up to "
            f"{VERSION}. Upgrade nntrainer-core."
        )


def _title(line: str) -> str:
    if header := _HEADER.fullmatch(line):
        return header[1].strip()
    raise nn.Error(f"found {line[:60]!r}, but a section starts with [name] on a line of its own")


def _properties(line: str) -> Iterator[tuple[str, str]]:
    """`key = value`, or several joined by `|`. A quoted value is taken as it stands."""
    if not (start := _KEY.match(line)):
        raise nn.Error(f"found {line[:60]!r}, but it needs key = value, a [section] or a # comment")
    key, rest = start[1].strip().lower(), line[start.end() :]
    if rest[:1] in _QUOTED:
        yield key, _unquoted(key, rest)
        return
    rest, position = _COMMENT.split(rest, maxsplit=1)[0], 0
    for bar in _NEXT_PROPERTY.finditer(rest):
        # A path may hold `|name=` itself, so only a bar with a space before it ends one.
        if rest[bar.start() - 1].isspace() or not _PATH_KEY.search(key[-16:]):
            yield key, _present(key, rest[position : bar.start()])
            key, position = bar[1].lower(), bar.end()
    yield key, _present(key, rest[position:])


def _present(key: str, text: str) -> str:
    if not text.strip():
        raise nn.Error("no value follows the =. Give one, or remove the key.", key=key)
    return text.strip()


def _unquoted(key: str, text: str) -> str:
    if not (quoted := _QUOTED[text[0]].match(text)):
        raise nn.Error(f"the value opens with {text[0]}, but nothing closes it", key=key)
    if (rest := text[quoted.end() :]) and not _COMMENT.match(rest):
        raise nn.Error(
            f"found {rest[:60]!r} after the closing quote. Put the whole value in one pair.",
            key=key,
        )
    return _ESCAPE.sub(r"\1", quoted[1])


def _quoted(value: str) -> str:
    if re.search(r"[\n\r\0]", value):
        raise nn.Error(
            "the value holds a line break or a zero byte, which an INI file cannot. "
            "Save to a .safetensors file."
        )
    if not _NEEDS_QUOTES.search(value):
        return value
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
