"""A linear-chain CRF over packed rows: likelihood, marginals and Viterbi.

A tag sequence's score is the sum of its emissions and of `transitions[previous, next]`. Internal
arrays have shape [row_width, tags, rows], so that a step is vectorized over rows for any tag count.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ltal_jax.ops.barriers import map_flattened, optimization_barrier
from ltal_jax.ops.custom_vjp import with_custom_vjp
from ltal_jax.ops.loops import scan_columns, shift_columns

if TYPE_CHECKING:
    from ltal_jax.batching.batch import Batch

Emissions = Float[Array, "slots tags"]
Transitions = Float[Array, "tags tags"]
Tags = Int[Array, " slots"]
Grid = Float[Array, "row_width tags rows"]


class Posterior(NamedTuple):
    log_partition: Float[Array, " slots"]  # Over an example's slots, it sums to its log Z.
    marginals: Float[Array, "slots tags"]  # 0 at padding.


def compute_posterior(emissions: Emissions, transitions: Transitions, batch: "Batch") -> Posterior:
    log_partition, marginals, _ = _run_forward_backward(
        _to_grid(emissions, batch), transitions, batch
    )
    return Posterior(_from_grid(log_partition)[:, 0], _from_grid(marginals))


def _run_forward_backward(
    scores: Grid, transitions: Transitions, batch: "Batch"
) -> tuple[Array, ...]:
    """Returns the fields of `Posterior` as grids, and the expected transition counts.

    It works with probabilities, not their logarithms, and rescales them at each step.
    """
    max_score, max_transition = scores.max(axis=1, keepdims=True), transitions.max()
    potentials = map_flattened(jnp.exp, scores - max_score)
    kernel = jnp.exp(transitions - max_transition)
    forward = _compute_messages(potentials, kernel, batch, reverse=False) * potentials
    backward = _compute_messages(potentials, kernel.T, batch, reverse=True)

    is_token = _to_grid(batch.is_token[:, None], batch)
    continues = _get_continuation_mask(batch, reverse=False)
    total = forward.sum(axis=1, keepdims=True)
    inverse_normalizer = is_token / (forward * backward).sum(axis=1, keepdims=True)
    log_partition = is_token * (
        map_flattened(jnp.log, total) + max_score + continues * max_transition
    )
    from_previous = shift_columns(optimization_barrier(forward / total), reverse=False, row_axis=2)
    to_current = continues * potentials * backward * inverse_normalizer
    counts = kernel * (_flatten_by_tag(from_previous) @ _flatten_by_tag(to_current).T)
    return log_partition, forward * backward * inverse_normalizer, counts


def compute_path_scores(
    emissions: Emissions, transitions: Transitions, tags: Tags, batch: "Batch"
) -> Float[Array, " slots"]:
    """Returns each slot's term of the score of `tags`."""
    emission_scores = jnp.take_along_axis(emissions, tags[:, None], axis=1, mode="clip")[:, 0]
    return batch.is_token * emission_scores + _gather_transitions(transitions, tags, batch)


def _gather_transitions(
    transitions: Transitions, tags: Tags, batch: "Batch"
) -> Float[Array, " slots"]:
    return (batch.position > 0) * transitions.at[jnp.roll(tags, 1), tags].get(mode="clip")


def count_transitions(tags: Tags, tag_count: int, batch: "Batch") -> Transitions:
    zeros = jnp.zeros((tag_count, tag_count), jnp.int32)  # An integer scatter-add is deterministic.
    counts = zeros.at[jnp.roll(tags, 1), tags].add(batch.position > 0, mode="clip")
    return counts.astype(jnp.float32)


@with_custom_vjp
def compute_negative_log_likelihood(
    emissions: Emissions, transitions: Transitions, tags: Tags, batch: "Batch"
) -> tuple[Float[Array, ""], tuple[Emissions, Transitions, None, None]]:
    """Returns the sum over the batch."""
    scores, tag_count = _to_grid(emissions, batch), len(transitions)
    log_partition, marginals, expected_counts = _run_forward_backward(scores, transitions, batch)
    gold = _to_grid(jnp.where(batch.is_token, tags, -1)[:, None], batch)
    is_gold = gold == jnp.arange(tag_count)[:, None]
    counts = count_transitions(tags, tag_count, batch)
    gold_scores = jnp.where(is_gold, scores, 0).sum(axis=1, keepdims=True)
    gold_scores += _to_grid(_gather_transitions(transitions, tags, batch)[:, None], batch)
    # Subtracting in each slot keeps the sum small, and so precise enough for a line search.
    loss = (log_partition - gold_scores).sum()
    d_emissions = _from_grid(jnp.where(is_gold, marginals - 1, marginals))
    return loss, (d_emissions, expected_counts - counts, None, None)


def decode_viterbi(emissions: Emissions, transitions: Transitions, batch: "Batch") -> Tags:
    """Returns the highest-scoring tag sequence of each example."""
    scores = _to_grid(emissions, batch)
    continues, has_next = _get_continuation_mask(batch, False), _get_continuation_mask(batch, True)

    def advance_scores(best: Array, column: tuple[Array, Array]) -> tuple[Array, Array]:
        best_incoming = (best[:, None] + transitions[:, :, None]).max(axis=0)
        best = column[0] + jnp.where(column[1], best_incoming, 0)
        return best, best

    inputs = scores, continues
    trace = scan_columns(
        advance_scores, scores[0], inputs, scores, batch.step_count, False, row_axis=1
    )

    def select_previous_tag(next_tags: Array, column: tuple[Array, Array]) -> tuple[Array, Array]:
        outgoing = transitions.at[:, next_tags].get(mode="clip")
        totals = optimization_barrier(column[0] + jnp.where(column[1], outgoing, 0))
        # An argmax, in two steps that are vectorized.
        is_best = totals == totals.max(axis=0)
        tag = jnp.where(is_best, jnp.arange(len(totals))[:, None], len(totals) - 1).min(axis=0)
        return tag, tag

    tags = jnp.zeros_like(scores[:, 0], jnp.int32)
    inputs = trace, has_next
    tags = scan_columns(select_previous_tag, tags[0], inputs, tags, batch.step_count, reverse=True)
    return tags.T.ravel()


def _compute_messages(potentials: Grid, kernel: Transitions, batch: "Batch", reverse: bool) -> Grid:
    """Returns the forward messages, or the backward ones. They are 1 at an example's boundary."""
    continues = _get_continuation_mask(batch, reverse)
    kernel_with_ones = optimization_barrier(jnp.pad(kernel, ((0, 0), (0, 1)), constant_values=1))

    def advance_belief(belief: Array, column: tuple[Array, Array]) -> tuple[Array, Array]:
        # A small `@` is slower than this sum. The last row is the normalizer.
        propagated = (kernel_with_ones[:, :, None] * belief[:, None]).sum(axis=0)
        message = jnp.where(column[1], propagated[:-1] / propagated[-1], 1)
        return message * column[0], message

    ones, inputs = jnp.ones_like(potentials), (potentials, continues)
    return scan_columns(
        advance_belief, ones[0], inputs, ones, batch.step_count, reverse, row_axis=1
    )


def _get_continuation_mask(batch: "Batch", reverse: bool) -> Bool[Array, "row_width 1 rows"]:
    """Returns False where a scan in this direction enters an example."""
    return _to_grid((batch.position != (batch.length - 1 if reverse else 0))[:, None], batch)


def _to_grid(values: Array, batch: "Batch") -> Array:
    row_count, tag_count = len(values) // batch.row_width, values.shape[1]
    return _transpose_flattened(values, row_count).reshape(-1, tag_count, row_count)


def _from_grid(grid: Array) -> Array:
    row_width, tag_count, _ = grid.shape
    return _transpose_flattened(grid, row_width * tag_count).reshape(-1, tag_count)


def _transpose_flattened(values: Array, row_count: int) -> Array:
    """Transposes `values` as a matrix, which on a CPU is faster than permuting three axes."""
    matrix = optimization_barrier(values).reshape(row_count, -1)
    return optimization_barrier(matrix.T.ravel())


def _flatten_by_tag(grid: Grid) -> Float[Array, "tags slots"]:
    return optimization_barrier(lax.collapse(grid.swapaxes(0, 1), 1))
