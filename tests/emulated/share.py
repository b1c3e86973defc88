"""A pytest plugin that keeps a few cases of every test, always the same ones."""

import random
from collections import defaultdict


def pytest_addoption(parser):
    parser.addoption("--cases", default="all", help="how many cases of each test to run")


def pytest_collection_modifyitems(config, items):
    if (count := config.getoption("cases")) == "all":
        return
    # Each instruction set gets its own share.
    groups = defaultdict(list)
    for item in items:
        isa = item.callspec.params.get("isa") if hasattr(item, "callspec") else None
        groups[f"{item.path.name} {item.originalname} {isa}"].append(item)
    kept = {
        item
        for name, group in groups.items()
        for item in random.Random(name).sample(group, min(int(count), len(group)))
    }
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
