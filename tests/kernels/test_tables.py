import numpy as np
import pytest

from nntrainer_core import kernels
from nntrainer_core.errors import Error
from tests.kernels.harness import EDGES

# (numbers, rows, width). The last is cut into five tasks.
SIZES = [*((9, 4, width) for width in EDGES), (0, 3, 2), (3, 0, 2), (3, 2, 0), (3001, 13, 33)]
EXTREMES = [-(2**31), 2**31 - 1]


def numbers_around(bench, count, rows):
    """With repeats, and with some on either side of the table."""
    numbers = bench.rng.choice([*range(-2, rows + 5), *EXTREMES], count)
    return bench.input(numbers, np.int32)


@pytest.mark.parametrize(("count", "rows", "width"), SIZES)
def test_take_rows(bench, count, rows, width):
    table, numbers = bench.normal(rows, width), numbers_around(bench, count, rows)
    expected, inside = np.zeros((count, width)), (numbers >= 0) & (numbers < rows)
    expected[inside] = table[numbers[inside]]

    def run(threads):
        kernels.take_rows(table, numbers, out := bench.output(count, width), threads=threads)
        return out

    bench.compare(run, expected, tolerance=0)


@pytest.mark.parametrize(("accumulate", "first"), [(False, 0), (True, 0), (True, 3)])
@pytest.mark.parametrize(("count", "rows", "width"), SIZES)
def test_put_rows_goes_in_order_on_any_threads(bench, count, rows, width, accumulate, first):
    x, start = bench.normal(count, width), bench.normal(rows, width)
    numbers, expected = numbers_around(bench, count, rows), start.copy()
    for values, number in zip(x, numbers.tolist(), strict=True):
        if 0 <= (row := number - first) < rows:
            expected[row] = expected[row] + values if accumulate else values

    def run(threads):
        table = bench.writable(start)
        kernels.put_rows(x, numbers, table, accumulate=accumulate, first=first, threads=threads)
        return table

    bench.compare(run, expected, tolerance=0)


@pytest.mark.parametrize(("count", "step"), [(0, 1), (1, 1), (7, 1), (500, 1), (500, 2**20)])
def test_distinct_rows(bench, isa, count, step):
    numbers = bench.input(step * bench.rng.integers(-2, count + 1, count), np.int32)
    distinct, places = (bench.output(count, dtype=np.int32) for _ in range(2))
    scratch = bench.scratch(kernels.distinct_rows_scratch_bytes(count))
    found = kernels.distinct_rows(numbers, distinct, places, scratch)
    expected = list(dict.fromkeys(number for number in numbers.tolist() if number >= 0))
    assert distinct[:found].tolist() == expected
    assert places.tolist() == [expected.index(n) if n >= 0 else -1 for n in numbers.tolist()]


def test_row_numbers_in_each_convention(bench, isa):
    def rows(cells, **convention):
        out = bench.output(len(cells), dtype=np.int32)
        assert kernels.row_numbers(bench.input(cells), out, 2**31 - 1, **convention) is None
        return out.tolist()

    assert rows([0, -0.0, 0.9, 4.99, 2**24]) == [0, 0, 0, 4, 2**24]
    assert rows([0, 1, 5.5], from_one=True) == [-1, 0, 4]
    # The first would be flushed to zero if it were read as a float, and the last is a NaN.
    numbers = [1, 0, 2**24 + 1, 2**31 - 2]
    assert rows(np.array(numbers, np.uint32).view(np.float32), bits=True) == numbers


@pytest.mark.parametrize("cell", [5, -1, -0.5, np.nan, np.inf, -np.inf, 3e38])
def test_row_numbers_stops_at_the_first_bad_cell(bench, isa, cell):
    x, out = bench.input([4, 0, cell, 9]), bench.output(4, dtype=np.int32)
    assert kernels.row_numbers(x, out, 5) == 2
    assert kernels.row_numbers(x, out, 4, from_one=True) == 2
    assert kernels.row_numbers(x, out, 5, bits=True) == 0


def test_arguments_that_would_overrun_are_refused():
    ints, room = np.zeros((3, 4), np.int32), np.zeros(256, np.uint8)
    with pytest.raises(Error, match="must have 5 elements"):
        kernels.row_numbers(np.zeros(5, np.float32), ints[0], 3)
    with pytest.raises(Error, match="rows is 2147483648"):
        kernels.row_numbers(np.zeros(4, np.float32), ints[0], 2**31)
    with pytest.raises(Error, match="places overlaps distinct"):
        kernels.distinct_rows(ints[0], ints[1], ints[1], room)
    with pytest.raises(Error, match="scratch has 8 bytes"):
        kernels.distinct_rows(*ints, room[:8])
