"""The indexed sums of both engines against NumPy."""

import jax
import numpy as np
import pytest

from ltal_jax.ops.scatter import add_rows, sum_segments, take_rows
from tests.support.studies import ENGINES, compile_for_engine

pytestmark = pytest.mark.parametrize("engine", ENGINES)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_sum_segments_drops_indices_out_of_range(engine, dtype):
    values, segment = np.arange(10, dtype=dtype).reshape(5, 2), np.array([2, 0, 3, 2, 0])
    if dtype == np.float32:
        values[2] = np.nan
    sums = compile_for_engine(engine, lambda *arguments: sum_segments(*arguments, 3))(
        values, segment
    )
    assert (sums.dtype, sums.tolist()) == (dtype, [[10, 12], [0, 0], [6, 8]])


@pytest.mark.parametrize("row_count", [7, 5000])
def test_add_rows_and_take_rows_gradient_accumulate_repeated_indices(engine, row_count):
    rng = np.random.default_rng(0)
    table, values = (np.float32(rng.normal(size=(count, 3))) for count in (row_count, 40))
    rows = rng.choice([0, 1, 5, row_count - 1, row_count], 40)
    expected = np.zeros((row_count + 1, 3))
    np.add.at(expected, rows, values)
    updated = compile_for_engine(engine, add_rows)(table, rows, values)
    np.testing.assert_allclose(updated, table + expected[:-1], atol=1e-5)

    expected[-2] += expected[-1]  # take_rows clips the index that add_rows drops.
    gradient = compile_for_engine(engine, jax.grad(lambda x: (take_rows(x, rows) * values).sum()))(
        table
    )
    np.testing.assert_allclose(gradient, expected[:-1], atol=1e-5)


@pytest.mark.parametrize("size", [8, 9, 15, 16])
def test_add_rows_changes_no_neighbouring_row(engine, size):
    rng = np.random.default_rng(0)
    table, values = (np.float32(rng.integers(1, 9, (count, size))) for count in (6, 20))
    rows = rng.choice([0, 2, 4, 6], 20)
    expected = np.pad(table, ((0, 1), (0, 0)))
    np.add.at(expected, rows, values)
    updated = compile_for_engine(engine, add_rows)(table, rows, values)
    np.testing.assert_array_equal(updated, expected[:-1])
