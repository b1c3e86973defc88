"""Writes docs/reference/ from the plugins' own docstrings and properties: `make reference`."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import nntrainer_core as nn
from nntrainer_plugins.commands.plugins import describe_type

FOLDER = Path(__file__).with_name("reference")
CORE, CONTRIB = "nntrainer-core", "nntrainer-contrib-layers"

NOTE = "<!-- Generated from the plugins by `make reference`. Edit their docstrings instead. -->"
# One page for each group. Commands have docs/command-line.md.
PAGES = {
    "layers": "A layer is a section of a model file, with `type = NAME`, or `nn.layer(NAME, ...)`.",
    "losses": "A loss is `loss = NAME` in `[Model]`, with its properties as `loss.KEY`, or a "
    "section of its own like a layer, or `nn.loss(NAME, ...)`. `loss = cross` picks "
    "`cross_softmax` or `cross_sigmoid` by the model's last activation.",
    "optimizers": "An optimizer is `type = NAME` in `[Optimizer]`, or `nn.optimizer(NAME, ...)`.",
    "schedulers": "A scheduler is `type = NAME` in `[LearningRateScheduler]`, or "
    "`nn.scheduler(NAME, ...)`.",
    "producers": "A producer is `type = NAME` in `[train_set]`, `[valid_set]` or `[test_set]`, or "
    "`nn.producer(NAME, ...)`.",
    "planners": "A planner is `planner = NAME` in `[Model]`, or the same keyword of `nn.Model`.",
    "callbacks": "A callback is `--callback NAME KEY=VALUE ...` of `nntrainer train`, or "
    "`nn.callback(NAME, ...)` in the `callbacks` of `fit`.",
    "model_keys": "These types add keys to `[Model]`, which are also keywords of `nn.Model`.",
    "formats": "The suffix of a file picks its format, in `nn.Model.load` and `model.save`.",
    "backbones": "A runner reads a pretrained network for `backbone = FILE`, `nn.backbone(FILE)` "
    "and `nn.Model.load(FILE)`. The suffix picks it, and its properties are further keys there.",
    "architectures": "An architecture builds a network from a folder, or from a name on the hub, "
    "whose `config.json` picks it.",
}

# Many properties take these, so a page lists them once.
INITIALIZERS = "one of " + ", ".join(get_args(nn.InitializerName))
INITIALIZER_LINK = "an [initializer](#initializers)"

Described = Mapping[str, Any]


def pages(app: nn.AppContext) -> dict[str, str]:
    """Text by file name. Only our two distributions count, whatever else is installed."""
    kinds = {
        group.partition(".")[2]: [
            describe_type(provider)
            for provider in app.providers(group)
            if provider.distribution in (CORE, CONTRIB)
        ]
        for group in app.groups()
        if group != nn.Command.plugin_group
    }
    kinds = {kind: types for kind, types in kinds.items() if types}
    everything = [each for types in kinds.values() for each in types]
    if not any(each["distribution"] == CONTRIB for each in everything):
        raise nn.Error(f"the pages cover {CONTRIB} too. Run: pip install ./contrib_layers")
    if errors := [each["error"] for each in everything if each["error"]]:
        raise nn.Error(errors[0])
    if unknown := kinds.keys() - PAGES.keys():
        raise nn.Error(f"PAGES needs a sentence on how to use: {', '.join(sorted(unknown))}")
    texts = {f"{kind}.md": _page(kind, kinds[kind]) for kind in PAGES if kind in kinds}
    return {"README.md": _index(kinds), **texts}


def _index(kinds: Mapping[str, Sequence[Described]]) -> str:
    def links(kind: str, distribution: str) -> str:
        names = (each["name"] for each in kinds[kind] if each["distribution"] == distribution)
        return ", ".join(f"[`{name}`]({kind}.md#{name})" for name in names)

    listed = [kind for kind in PAGES if kind in kinds]
    rows = [(f"[{_title(k)}]({k}.md)", links(k, CORE), links(k, CONTRIB)) for k in listed]
    return _document(
        "# Reference",
        "`nntrainer plugins NAME` shows the same for any installed type. The types of\n"
        f"{CONTRIB} need `pip install ./contrib_layers`.",
        _table(("Kind", "Built in", f"In {CONTRIB}"), rows),
    )


def _title(kind: str) -> str:
    return kind.replace("_", " ").capitalize()


def _page(kind: str, types: Sequence[Described]) -> str:
    rows = [
        (f"[`{each['name']}`](#{each['name']})", _prose(each["doc"].partition("\n\n")[0]))
        for each in types
    ]
    blocks = [f"# {_title(kind)}", PAGES[kind], _table(("Type", "What it is"), rows)]
    common = _common_properties(types)
    if common:
        blocks += ["## Common properties", "Every type here has these.", _properties(common)]
    for each in types:
        blocks.append(f"## {each['name']}")
        if each["distribution"] != CORE:
            blocks.append(f"From {each['distribution']}.")
        blocks += map(_paragraph, each["doc"].split("\n\n"))
        if own := [declared for declared in each["properties"] if declared not in common]:
            blocks.append(_properties(own))
    if any(INITIALIZER_LINK in block for block in blocks):
        blocks += ["## Initializers", f"An initializer is {INITIALIZERS}."]
    return _document(*blocks)


def _common_properties(types: Sequence[Described]) -> list[Described]:
    """Each as most types have it. One that changes a default then lists that property again."""
    found = [declared for each in types for declared in each["properties"] if declared["common"]]
    names = dict.fromkeys(declared["name"] for declared in found)
    return [max((d for d in found if d["name"] == name), key=found.count) for name in names]


def _properties(properties: Iterable[Described]) -> str:
    def default(declared: Described) -> str:
        if declared["required"]:
            return "required"
        return f"`{declared['default']}`" if declared["default"] else ""

    def value(declared: Described) -> str:
        return _prose(declared["type"]).replace(INITIALIZERS, INITIALIZER_LINK)

    ordered = sorted(properties, key=lambda declared: not declared["required"])
    rows = [(f"`{d['name']}`", value(d), default(d), _prose(d["help"])) for d in ordered]
    return _table(("Property", "Value", "Default", "Meaning"), rows)


def _paragraph(text: str) -> str:
    """Aligned text, and equations with a line each, keep their layout."""
    equations = re.fullmatch(r"(\w+ [-+*/]?= .*\n){2,}", text + "\n")
    return f"```text\n{text}\n```" if equations or "  " in text else _prose(text)


def _prose(text: str) -> str:
    """Docstrings are plain text with `code`, so the stars of a formula are not emphasis."""
    return re.sub(r"(`[^`]*`)|[*<\\]", lambda found: found[1] or "\\" + found[0], text)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def _document(*blocks: str) -> str:
    return "\n\n".join([NOTE, *blocks]) + "\n"


def main() -> None:
    try:
        texts = pages(nn.AppContext())
    except nn.Error as error:
        sys.exit(f"error: {error}")
    FOLDER.mkdir(exist_ok=True)
    for old in FOLDER.glob("*.md"):
        old.unlink()
    for name, text in texts.items():
        (FOLDER / name).write_text(text, "utf-8")


if __name__ == "__main__":
    main()
