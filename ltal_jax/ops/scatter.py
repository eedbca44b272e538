"""Indexed sums. On a GPU, a float scatter-add with repeated indices is not deterministic."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ltal_jax.ops.barriers import optimization_barrier
from ltal_jax.ops.mode import is_batched

Matrix = Float[Array, "rows size"]

_MAX_ONE_HOT_ROWS = 4096
_WINDOW_SIZE = 16


def sum_segments(values: Array, segment: Int[Array, " items"], segment_count: int) -> Array:
    """Sums `values` by `segment` along the first axis. An index out of range is dropped."""
    if not is_batched():
        return jax.ops.segment_sum(values, segment, segment_count)
    is_member = segment == jnp.arange(segment_count)[:, None]
    columns = values.reshape(len(values), -1)
    if jnp.issubdtype(values.dtype, jnp.floating):
        columns = jnp.where(is_member.any(axis=0)[:, None], columns, 0)  # Padding may be NaN.
        sums = jnp.matmul(is_member.astype(values.dtype), columns, precision="highest")
    else:
        sums = jnp.where(is_member[..., None], columns, 0).sum(axis=1)
    return sums.reshape(segment_count, *values.shape[1:])


def add_rows(
    table: Matrix, rows: Int[Array, " items"], values: Float[Array, "items size"]
) -> Matrix:
    """Adds each of `values` to its row of `table`. A row out of range is dropped.

    In the sequential form, a table of 9 to 15 columns also drops additions to its last row.
    """
    size = table.shape[1]
    if not is_batched() and _WINDOW_SIZE / 2 < size < _WINDOW_SIZE:
        # A CPU doesn't vectorize a row of this size, so it adds zeros to the next row as well.
        windows = optimization_barrier(jnp.pad(values, ((0, 0), (0, _WINDOW_SIZE - size))))
        dimensions = lax.ScatterDimensionNumbers((1,), (), (0,))
        sums = lax.scatter_add(
            table.ravel(), size * rows[:, None], windows, dimensions, mode="drop"
        )
        return sums.reshape(table.shape)
    if not is_batched():
        return table.at[rows].add(values, mode="drop", wrap_negative_indices=False)
    if len(table) <= _MAX_ONE_HOT_ROWS:
        return table + sum_segments(values, rows, len(table))
    # The first item of each row receives the sum of all, so that no index is repeated.
    item = jnp.arange(len(rows))
    first_item = jnp.where(rows[:, None] == rows, item, len(rows)).min(axis=1)
    unique_rows = jnp.where(first_item == item, rows, len(table) + item)
    sums = sum_segments(values, first_item, len(rows))
    return table.at[unique_rows].add(sums, mode="drop", unique_indices=True)


def take_rows(table: Matrix, rows: Int[Array, " items"]) -> Float[Array, "items size"]:
    """Returns `table[rows]`, with `rows` clipped to its range. The gradient is `add_rows`."""
    if not is_batched():
        return table.at[rows].get(mode="clip")
    return _take_rows(table, jnp.clip(rows, 0, len(table) - 1))


@jax.custom_vjp
def _take_rows(table: Matrix, rows: Int[Array, " items"]) -> Float[Array, "items size"]:
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


_take_rows.defvjp(
    lambda table, rows: (_take_rows(table, rows), (table, rows)),
    lambda residuals, d_output: (
        add_rows(jnp.zeros_like(residuals[0]), residuals[1], d_output),
        None,
    ),
)
