"""An LSTM over packed rows, with a hand-written gradient.

Autodiff can't reverse a loop whose trip count is known only at run time. The hand-written
gradient also forms the recurrent weights' gradient as one product after the loop.
"""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ltal_jax.ops.barriers import map_flattened, optimization_barrier
from ltal_jax.ops.loops import Index, scan_columns, shift_columns
from ltal_jax.ops.products import multiply_small

if TYPE_CHECKING:
    from ltal_jax.batching.batch import Batch

States = Float[Array, "row_width rows hidden"]
Gates = Float[Array, "row_width rows 4*hidden"]  # Input, forget, candidate, output.
Weights = Float[Array, "hidden 4*hidden"]
Bias = Float[Array, " 4*hidden"]
State = Float[Array, "rows hidden"]
Carry = tuple[State, State]  # Hidden and cell.


class _Schedule(NamedTuple):
    continues: Float[Array, "row_width rows 1"]  # 0 where the scan enters an example, else 1.
    step_count: Index  # Columns to visit, over all passes.


class _Trace(NamedTuple):
    hidden: States
    cell: States
    gates: Gates


_Residuals = tuple[Weights, _Schedule, _Trace]


def run_lstm(
    projected: Float[Array, "slots 4*hidden"],
    weights: Weights,
    bias: Bias,
    batch: "Batch",
    reverse: bool,
) -> Float[Array, "slots hidden"]:
    """Returns the hidden states for the `projected` inputs. Both are in column-major order."""
    continues = batch.to_column_major(batch.position != (batch.length - 1 if reverse else 0))
    schedule = _Schedule(
        continues.reshape(batch.row_width, -1, 1).astype(jnp.float32), batch.step_count
    )
    columns = projected.reshape(batch.row_width, -1, len(bias))
    hidden = _compute_hidden(reverse, columns, optimization_barrier(weights), bias, schedule)
    return lax.collapse(hidden, 0, 2)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _compute_hidden(
    reverse: bool, projected: Gates, weights: Weights, bias: Bias, schedule: _Schedule
) -> States:
    return _compute_trace(reverse, projected, weights, bias, schedule, field_count=1)[0]


def _compute_trace(
    reverse: bool,
    projected: Gates,
    weights: Weights,
    bias: Bias,
    schedule: _Schedule,
    field_count: int,
) -> tuple[Array, ...]:
    """Returns the first `field_count` fields of `_Trace`."""
    size = len(weights)
    # One tanh serves all four gates, as sigmoid(x) = tanh(x / 2) / 2 + 1 / 2.
    scale = jnp.repeat(jnp.array([0.5, 0.5, 1.0, 0.5]), size)

    def advance_state(carry: Carry, column: tuple[Array, Array]) -> tuple[Carry, tuple[Array, ...]]:
        (hidden, cell), (inputs, continues) = carry, column
        gates = jnp.tanh(scale * (inputs + continues * multiply_small(hidden, weights) + bias))
        input_gate, forget_gate, candidate, output_gate = _split_gates(gates)
        cell = forget_gate * continues * cell + input_gate * candidate
        hidden = output_gate * map_flattened(jnp.tanh, cell)
        return (hidden, cell), (hidden, cell, gates)[:field_count]

    states = jnp.zeros_like(projected[..., :size])
    trace = (states, states, jnp.zeros_like(projected))[:field_count]
    inputs, carry = (projected, schedule.continues), (states[0], states[0])
    return scan_columns(advance_state, carry, inputs, trace, schedule.step_count, reverse)


def _run_forward(
    reverse: bool, projected: Gates, weights: Weights, bias: Bias, schedule: _Schedule
) -> tuple[States, _Residuals]:
    trace = _Trace(*_compute_trace(reverse, projected, weights, bias, schedule, field_count=3))
    return trace.hidden, (weights, schedule, trace)


def _run_backward(
    reverse: bool, residuals: _Residuals, d_outputs: States
) -> tuple[Gates, Weights, Bias, None]:
    weights, schedule, trace = residuals
    transposed = optimization_barrier(weights.T)

    def shift_states(states: States) -> States:
        return schedule.continues * optimization_barrier(shift_columns(states, reverse, row_axis=1))

    def advance_gradient(carry: Carry, column: tuple[Array, ...]) -> tuple[Carry, Array]:
        d_output, continues, *activations = column
        gates, previous_cell, cell_tanh = map(optimization_barrier, activations)
        input_gate, forget_gate, candidate, output_gate = _split_gates(gates)
        d_hidden = optimization_barrier(carry[0] + d_output)
        d_cell = optimization_barrier(carry[1] + d_hidden * output_gate * (1 - cell_tanh**2))
        d_gates = jnp.concatenate(
            [
                d_cell * candidate * input_gate * (1 - input_gate),
                d_cell * previous_cell * forget_gate * (1 - forget_gate),
                d_cell * input_gate * (1 - candidate**2),
                d_hidden * cell_tanh * output_gate * (1 - output_gate),
            ],
            axis=-1,
        )
        return (continues * (d_gates @ transposed), continues * forget_gate * d_cell), d_gates

    activations = trace.gates, shift_states(trace.cell), map_flattened(jnp.tanh, trace.cell)
    zeros = jnp.zeros_like(d_outputs[0])
    d_gates = scan_columns(
        advance_gradient,
        (zeros, zeros),
        (d_outputs, schedule.continues, *activations),
        jnp.zeros_like(trace.gates),
        schedule.step_count,
        not reverse,
    )
    by_slot = lax.collapse(d_gates, 0, 2)
    d_weights = lax.collapse(shift_states(trace.hidden), 0, 2).T @ by_slot
    return d_gates, d_weights, by_slot.sum(axis=0), None


_compute_hidden.defvjp(_run_forward, _run_backward)


def _split_gates(gates: Float[Array, "rows 4*hidden"]) -> list[State]:
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=-1)
    return [input_gate / 2 + 0.5, forget_gate / 2 + 0.5, candidate, output_gate / 2 + 0.5]
