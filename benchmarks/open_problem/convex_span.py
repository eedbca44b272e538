"""A span detector that is a logistic regression on frozen features, and so has one optimum."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ltal_jax.batching.batch import Batch
from ltal_jax.config import Config
from ltal_jax.data.corpus import index_distinct_values
from ltal_jax.data.dataset import Dataset
from ltal_jax.ops.products import multiply_narrow
from ltal_jax.ops.spans import SpanScorer, get_tile_size
from ltal_jax.tasks.base import LinearParams, compute_usage
from ltal_jax.tasks.span import SpanArrays, SpanTask

_ROLE_COUNT = 3  # A token may be a span's first, its last, or within it.
_BASE_LOGIT = -3.5
_INSIDE_SCALE = 0.5
_VECTOR_SCALE = 2.0  # The root mean square norm of a token's vector.
_DECISION_SHIFT = 1.0  # Added to the logits of predictions, since F1 peaks at a p below 0.5.
_DISTANCE_BINS = np.array([1, 2, 3, 4, 5, 7, 10, 15])


class ConvexSpanTask(SpanTask):
    """A span's logit sums a term of its first token, one of its last, and one of each within it.

    Each term is linear in the token's vector, with weights for each side of the predicate, and in
    indicators of its words and of its distance from the predicate.
    """

    def __init__(self, dataset: Dataset, config: Config) -> None:
        super().__init__(dataset, config)
        self.sparse_features = _extract_features(dataset)
        vectors = dataset.vectors - dataset.vectors[dataset.vector_rows[::20]].mean(axis=0)
        vectors *= _VECTOR_SCALE / np.sqrt((vectors[dataset.vector_rows[::20]] ** 2).sum(1).mean())
        sentences = self.arrays.sentences._replace(vectors=vectors)
        self.arrays = self.arrays._replace(sentences=sentences)

    def init(self, arrays: SpanArrays, batch: Batch, key: PRNGKeyArray) -> LinearParams:
        slot_count, size = _gather_vectors(arrays, batch).shape
        return LinearParams(
            jnp.zeros((2 * size, _ROLE_COUNT)), jnp.zeros((slot_count, _ROLE_COUNT))
        )

    def usage(self, arrays: SpanArrays, batch: Batch) -> Float[Array, "rows roles"]:
        usage = compute_usage(_gather_vectors(arrays, batch), batch, _ROLE_COUNT)
        return jnp.vstack([usage, usage]) / 2

    def curvature(self, usage: Array) -> Array:
        return jnp.sqrt(1 + 0.1 * usage)

    def run_model(
        self, params: LinearParams, arrays: SpanArrays, batch: Batch, key: PRNGKeyArray | None
    ) -> tuple[SpanScorer, Float[Array, "slots size"]]:
        vectors = _gather_vectors(arrays, batch)
        left, right = jnp.split(
            multiply_narrow(vectors, jnp.hstack(jnp.split(params.dense, 2))), 2, 1
        )
        is_left = batch.position < arrays.sentences.predicate[batch.slot_example]
        first, last, inside = (params.sparse + jnp.where(is_left[:, None], left, right)).T
        inside = _INSIDE_SCALE * inside * batch.is_token
        cumulative, tile_size = jnp.cumsum(inside), get_tile_size(batch)

        def to_blocks(values: Float[Array, " slots"]) -> Array:
            values = jnp.pad(values, (0, -len(values) % tile_size)).reshape(-1, tile_size)
            return jnp.stack([values, -values], axis=-1)

        # relu(x) - relu(-x) is x, so the neural head's scorer computes a plain sum.
        starts = to_blocks(first - cumulative + inside + _BASE_LOGIT)
        scorer = SpanScorer(
            starts, to_blocks(last + cumulative), jnp.array([1.0, -1.0]), jnp.zeros(())
        )
        return scorer, vectors

    def build_scorer(
        self,
        params: LinearParams,
        arrays: SpanArrays,
        batch: Batch,
        key: PRNGKeyArray | None = None,
    ) -> SpanScorer:
        scorer, _ = self.run_model(params, arrays, batch, key)
        return scorer._replace(bias=scorer.bias + _DECISION_SHIFT)


def _gather_vectors(arrays: SpanArrays, batch: Batch) -> Float[Array, "slots size"]:
    sentences = arrays.sentences
    return sentences.vectors[sentences.vector_rows[sentences.get_token_indices(batch)]]


def _extract_features(dataset: Dataset) -> Int[np.ndarray, "tokens features"]:
    example_indices = np.repeat(np.arange(len(dataset.examples)), dataset.lengths)
    position = np.arange(len(example_indices)) - dataset.first_token[example_indices]
    predicate = np.array([x.predicate for x in dataset.examples])[example_indices]
    offset, length = position - predicate, dataset.lengths[example_indices]
    side, distance = np.sign(offset) + 1, np.sign(offset) * np.digitize(abs(offset), _DISTANCE_BINS)
    distance -= distance.min()

    def get_words(positions: np.ndarray) -> np.ndarray:
        """0 marks a position outside the sentence."""
        words = dataset.words.take(dataset.first_token[example_indices] + positions, mode="clip")
        return np.where((positions >= 0) & (positions < length), words + 1, 0)

    suffixes = np.r_[0, 1 + index_distinct_values([x[-2:] for x in dataset.vocabulary])[0]]
    word, previous, following = (get_words(position + x) for x in (0, -1, 1))
    near_offset = offset.clip(-3, 3) + 3
    conjunctions = [
        (side, distance),
        (side, word),
        (side, previous),
        (side, following),
        (side, suffixes[word]),
        (side, suffixes[following]),
        (near_offset, word),
        (near_offset, get_words(predicate - 1)),
        (near_offset, get_words(predicate + 1)),
        (near_offset, suffixes[get_words(predicate)]),
    ]
    columns = [np.unique(x + 8 * y.astype(int), return_inverse=True)[1] for x, y in conjunctions]
    offsets = np.cumsum([0, *(x.max() + 1 for x in columns[:-1])])
    return (np.column_stack(columns) + offsets).astype(np.int32)
