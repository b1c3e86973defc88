"""Emulation says nothing of speed, so the code that the compiler made for NEON is read instead."""

import re
from pathlib import Path

import pytest

from tests.emulated.loops import disassemble, inner_loops

LIBRARY = Path(__file__).parents[2] / "build/emulated/arm64/lib/nntrainer_core/kernels"

# Each micro-kernel, and the sums of its largest tile.
SUMS = {
    "multiply_tile": 24,
    "multiply_packed": 24,
    "multiply_unpacked": 24,
    "multiply_copied_rows": 24,
    "multiply_from_strip": 24,
    "multiply_points": 24,
    "multiply_slab": 24,
    "multiply_by_dots": 20,
    "wide_tile": 24,
    "narrow_tile": 18,
    "stencil_run": 16,
    "sum_tap_column": 12,
    "gradient_3x3": 18,
    "forward_3x3": 6,
    "mirrored_3x3": 6,
    "spread_3x3": 6,
}


@pytest.fixture(scope="module")
def listing():
    return disassemble(str(LIBRARY / "_native.abi3.so"))


@pytest.fixture(scope="module")
def loops(listing):
    return list(inner_loops(listing))


@pytest.mark.parametrize("function", SUMS)
def test_arm64_inner_loops_keep_off_the_stack(loops, function):
    own = [loop for loop in loops if loop.function == function]
    assert [str(loop) for loop in own if loop.stack_uses] == []
    assert max(loop.sums for loop in own) >= SUMS[function]


def test_arm64_sweeps_spill_no_vector_even_at_the_edges(listing):
    """Their tests for padding scatter a loop's blocks, so whole functions are read."""
    sweeps = [text for text in listing.split("\n\n") if "_3x3" in text.partition("\n")[0]]
    sweeps = [text for text in sweeps if "fmla" in text]
    assert len(sweeps) >= 4
    assert re.findall(r".*\bq\d+, \[sp.*", "".join(sweeps)) == []


def test_arm64_reader_sees_a_spill():
    listing = """
0000000000000000 <tile.constprop.0>:
   0:\tstr\tq8, [sp, #16]
   4:\tnop
   8:\tldr\tq0, [sp, #32]
   c:\tfmla\tv0.4s, v1.4s, v2.s[0]
  10:\tb.ne\t8 <tile+0x8>  // b.any
  14:\tcbnz\tx0, 0 <tile>
"""
    (loop,) = inner_loops(listing.lstrip())
    assert (loop.function, loop.multiply_adds, loop.stack_uses) == ("tile", 1, 1)
