"""The reference pages say what the plugins say."""

import pytest

import nntrainer_core as nn
from docs.make_reference import CONTRIB, CORE, FOLDER, pages
from nntrainer_plugins.commands.plugins import describe_type
from tests.support import Gain

APP = nn.AppContext()
OURS = [
    provider
    for group in APP.groups()
    for provider in APP.providers(group)
    if provider.distribution in (CORE, CONTRIB) and group != nn.Command.plugin_group
]


def test_the_pages_are_current():
    stored = {path.name: path.read_text("utf-8") for path in FOLDER.glob("*.md")}
    assert stored == pages(APP), "the pages are stale: run 'make reference'"


def test_other_plugins_leave_the_pages_as_they_are():
    class Metric(nn.Plugin):
        plugin_kind, plugin_group = "metric", "nntrainer.metrics"

    app = nn.AppContext()
    app.register(Metric)
    app.register(Gain)
    app.register(Gain, "dropout", replace=True)
    assert pages(app) == pages(APP)


@pytest.mark.parametrize("provider", OURS, ids=lambda provider: provider.name)
def test_each_type_and_each_property_is_explained(provider):
    described = describe_type(provider)
    assert described["doc"]
    assert [each["name"] for each in described["properties"] if not each["help"]] == []
    page = (FOLDER / f"{provider.group.partition('.')[2]}.md").read_text("utf-8")
    assert f"\n## {provider.name}\n" in page
