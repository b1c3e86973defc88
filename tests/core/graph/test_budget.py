import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.graph import Budget, size_text


@pytest.mark.parametrize(
    ("typed", "size_bytes"),
    [
        *((text, 64 << 20) for text in ("64MiB", "64 mib", " 64M ", "64Mi", "65536KiB")),
        *((text, 64 * 10**6) for text in ("64MB", "64 mb", 64e6, "64000000", "64000000 bytes")),
        *((text, 1 << 29) for text in ("0.5g", ".5 GiB", 1 << 29, np.int64(1 << 29))),
        ("4.35MB", 4_350_000),  # in floating point it is a byte less
        ("1.1KiB", 1126),
        ("2 TB", 2 * 10**12),
        ("1B", 1),
        *((text, None) for text in ("min", "MIN", "minimum")),
    ],
)
def test_sizes_read_as_people_type_them_and_survive_as_text(typed, size_bytes):
    budget = Budget.parse(typed)
    assert budget.size_bytes == size_bytes
    assert Budget.parse(str(budget)) == budget


@pytest.mark.parametrize(
    "typed",
    [
        *("", "MiB", "64 MiBs", "64,5M", "-1M", "0", "0.0001k", "1.5", "1 2M", "max", "9" * 5000),
        *(0, -64, 0.5, True, float("nan"), float("inf"), 10**400, [64], b"64"),
    ],
    ids=lambda typed: repr(typed)[:12],
)
def test_anything_else_is_refused_with_examples(typed):
    with pytest.raises(nn.Error, match=r"memory_budget.*such as 64MiB"):
        nn.Model([nn.layer("input", input_shape=1)], memory_budget=typed)


def test_a_size_that_is_rounded_up_is_enough_when_typed_back():
    for size_bytes in np.unique(np.geomspace(1, 2**42, 2000).astype(np.int64)).tolist():
        typed_back = Budget.parse(size_text(size_bytes, round_up=True)).size_bytes
        assert size_bytes <= typed_back <= 1.1 * size_bytes


def test_none_lifts_a_budget():
    settings = nn.Settings(memory_budget="1MiB").with_properties(memory_budget="None")
    assert settings.memory_budget is None
