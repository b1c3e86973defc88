"""Which of a file's weights go into a model, decided by name before anything is copied."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from nntrainer_core.context.values import shown
from nntrainer_core.errors import Error, suggestion
from nntrainer_core.model.wording import counted

# By name, each weight's dtype as NumPy spells it, and its logical shape.
Listing = Mapping[str, tuple[str, tuple[int, ...]]]

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class LoadReport:
    """What `load_weights` did, by the names of `model.weights`. Only `loaded` were changed.

    skipped     left out on request, whether the model or the file has them
    missing     the model has them, and the file has not
    surplus     the file has them, and the model has not
    mismatched  both have them, with another shape or dtype; each maps to the difference in words
    """

    loaded: tuple[str, ...]
    skipped: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    surplus: tuple[str, ...] = ()
    mismatched: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        groups = {
            "Skipped": self.skipped,
            "Not in the file": self.missing,
            "Not in the model": self.surplus,
            "Of another shape": [f"{name} ({how})" for name, how in self.mismatched.items()],
        }
        lines = [f"{title}: {_listed(names)}" for title, names in groups.items() if names]
        return "\n".join([f"Loaded {counted(len(self.loaded), 'weight')}", *lines])


def skip_patterns(skip: str | Iterable[str]) -> tuple[str, ...]:
    listed = tuple(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else (skip,)
    if not all(isinstance(pattern, str) for pattern in listed):
        raise Error(f"found {shown(skip)}, but it needs patterns, such as 'head*'", key="skip")
    return tuple(str(pattern).strip().lower() for pattern in listed)


def match(needed: Listing, stored: Listing, skip: Sequence[str]) -> LoadReport:
    skipped = _skipped([*{**needed, **stored}], skip)
    shared = [name for name in needed if name in stored and name not in skipped]
    return LoadReport(
        loaded=tuple(name for name in shared if stored[name] == needed[name]),
        skipped=tuple(skipped),
        missing=tuple(name for name in needed if name not in stored and name not in skipped),
        surplus=tuple(name for name in stored if name not in needed and name not in skipped),
        mismatched={
            name: _difference(stored[name], needed[name])
            for name in shared
            if stored[name] != needed[name]
        },
    )


def refuse_misfits(report: LoadReport, *, offer_partial: bool) -> None:
    """Name the first fault of each kind, and the patterns that would leave out all of them."""
    faults = [f"cannot load '{name}': {how}." for name, how in report.mismatched.items()][:1]
    if report.missing:
        faults.append(f"the model needs {_first(report.missing)}, which the file has not.")
    if report.surplus:
        faults.append(f"the file holds {_first(report.surplus)}, but the model has no such weight.")
    if not faults:
        return
    names = (*report.mismatched, *report.missing, *report.surplus)
    layers = list(dict.fromkeys(name.rpartition("/")[0] or name for name in names))
    patterns = [shown(layer) for layer in layers[:_NAMES_SHOWN]]
    more = ["..."] * (len(layers) > _NAMES_SHOWN)
    flags = " ".join([*(f"--skip {pattern}" for pattern in patterns), *more])
    way_out = f"To leave layers out, give skip=[{', '.join(patterns + more)}] ({flags})"
    if offer_partial:
        way_out += "; to take whatever fits, partial=True (--partial)"
    sentences = [faults[0], *(fault[0].upper() + fault[1:] for fault in faults[1:])]
    raise Error(f"{' '.join(sentences)} {way_out}.")


def _skipped(names: Sequence[str], patterns: Sequence[str]) -> dict[str, None]:
    """A pattern may match a weight, its layer, or a backbone or composite that holds the layer."""
    found: set[str] = set()
    for pattern in patterns:
        matched = {
            name
            for name in names
            if fnmatchcase(name.lower(), pattern) or fnmatchcase(name.lower(), f"{pattern}/*")
        }
        if not matched:
            hint = suggestion(pattern, {name.rpartition("/")[0] or name for name in names})
            raise Error(f"no weight of the model or the file matches {shown(pattern)}. {hint}")
        found |= matched
    return dict.fromkeys(name for name in names if name in found)


def _difference(stored: tuple[str, tuple[int, ...]], needed: tuple[str, tuple[int, ...]]) -> str:
    found, wanted = (
        shown(shape) if stored[0] == needed[0] else f"{dtype} {shown(shape)}"
        for dtype, shape in (stored, needed)
    )
    return f"the file holds {found}, but the model needs {wanted}"


def _first(names: Sequence[str]) -> str:
    return shown(names[0]) + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")
