"""From the labels that a data set spells out to the model's class numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import nntrainer_core as nn

_WHOLE = re.compile(r"[-+]?[0-9]{1,18}(?=(?:[.,]0{1,2})?\Z)")
_NUMBERED = "class_numbers"  # the note that the training set's labels were numbers


def folded(text: str) -> str:
    """What stays of a name without letter case, spare spaces, and the spelling of a number."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return text if (number := _whole(text)) is None else str(number)


def in_order(names: Iterable[str]) -> list[str]:
    """Numbers by value, then words by the alphabet, whatever the order of the samples."""
    return sorted(names, key=lambda n: (_whole(n) is None, _whole(n) or 0, folded(n), n))


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:12])
    return shown + (f", ... ({len(names):,} in all)" if len(names) > 12 else "")


def class_numbers(
    ctx: nn.DataContext, counts: Mapping[str, int], places: Mapping[str, str]
) -> dict[str, int]:
    """The number of each label that was found. A training set's names are offered to the model.

    `counts` says how often each was found, and `places` where it first was, for messages.
    """
    port = ctx.labels[0]
    classes = max(port.shape.width, 2)
    if ctx.class_names:
        return _looked_up(ctx.class_names, places)
    numbers = {label: _whole(label) for label in counts}
    fitting = {label: n for label, n in numbers.items() if n is not None and 0 <= n < classes}
    if len(fitting) == len(counts):
        ctx.remember(notes={_NUMBERED: True})
        return fitting

    # Spellings count apart only where the model has an output for each: 'a' and 'A' as letters.
    names = in_order(counts)
    if len(names) != classes or None not in numbers.values():
        names = in_order({folded(name): name for name in reversed(names)}.values())
    # Numbers that start at 1 cannot be told from wrong ones, except in a training set.
    free = not ctx.notes.get(_NUMBERED) and (ctx.training or None in numbers.values())
    if free and len(names) == classes:
        ctx.remember(class_names=names)
        return _looked_up(names, places)
    if not (free and ctx.training):
        label = next(label for label in counts if label not in fitting)
        raise nn.Error(
            f"{places[label]}: found {label[:40]!r}, but the model has no class names, so it needs "
            f"a number from 0 to {classes - 1}. To name the classes, set class_names in [Model]."
        )
    found = f"found {len(names):,} classes ({listed(names)}), but '{port.name}' tells {classes}"
    if len(names) < classes:
        raise nn.Error(f"{found} apart. Change its size, or list all in class_names of [Model].")
    totals: Counter[str] = Counter()
    for label, count in counts.items():
        totals[folded(label)] += count
    rarest = min(counts, key=lambda label: totals[folded(label)])
    raise nn.Error(f"{found} apart. The rarest is {rarest[:40]!r} ({places[rarest]}).")


def _looked_up(names: Sequence[str], places: Mapping[str, str]) -> dict[str, int]:
    exact = {name: i for i, name in enumerate(names)}
    spellings = Counter(map(folded, names))
    loose = {folded(name): i for name, i in exact.items() if spellings[folded(name)] == 1}
    numbers = {}
    for label, place in places.items():
        number = exact.get(label, loose.get(folded(label)))
        if number is None:
            raise nn.Error(
                f"{place}: the model has no class {label[:40]!r}. Its classes are {listed(names)}."
            )
        numbers[label] = number
    return numbers


def _whole(text: str) -> int | None:
    return int(match[0]) if (match := _WHOLE.match(text)) else None
