"""Every type of ours passes the suite. They come from the registry, so none can be left out."""

import nntrainer_core as nn
from nntrainer_sdk import conformance_tests
from nntrainer_sdk.conformance.suite import KINDS

OURS = ("nntrainer-core", "nntrainer-contrib-layers")
FOUND = [
    (kind, provider)
    for kind, (base, _, _) in KINDS.items()
    for provider in nn.AppContext.default().providers(base.plugin_group)
    if provider.distribution in OURS
]

for kind, provider in FOUND:
    globals()[f"test_{kind}_{provider.name}"] = conformance_tests(provider.load())


def test_the_walk_reaches_every_kind_and_both_distributions():
    assert {kind for kind, _ in FOUND} == set(KINDS)
    assert {provider.distribution for _, provider in FOUND} == set(OURS)
