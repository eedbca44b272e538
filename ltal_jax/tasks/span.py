"""QA-SRL span detection: which spans of a sentence are arguments of its predicate."""

from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ltal_jax.batching.batch import Batch
from ltal_jax.config import Config, ModelConfig
from ltal_jax.data.corpus import Example, Kind, Question, Span
from ltal_jax.data.dataset import Dataset
from ltal_jax.data.readers.qasrl import BLANK_SLOTS
from ltal_jax.errors import InputError
from ltal_jax.limits import MAX_SPANS
from ltal_jax.models.span_head import SpanHead
from ltal_jax.ops.spans import (
    Spans,
    SpanScorer,
    SpanTable,
    compute_span_loss,
    count_predicted_spans,
    fold_spans,
)
from ltal_jax.tasks.base import Params, Predictions
from ltal_jax.tasks.metrics.base import ExampleCounts, MetricTask
from ltal_jax.tasks.metrics.spans import Answers, SpanF1, encode_answers
from ltal_jax.tasks.sentences import Sentences, count_embedding_rows, encode_predicates


class SpanArrays(NamedTuple):
    sentences: Sentences
    # For every span, ordered by start then end: its 1-based index among the gold spans, or 0.
    gold: Int[Array, " spans"]
    first_span: Int[Array, " examples"]
    answers: Answers
    extra: Any = None  # A subclass's arrays.


class SpanDetector(nn.Module):
    config: ModelConfig
    vocabulary_size: int

    @nn.compact
    def __call__(
        self, sentences: Sentences, batch: Batch, key: PRNGKeyArray | None
    ) -> tuple[SpanScorer, Float[Array, "slots size"]]:
        states = encode_predicates(self, self.config, self.vocabulary_size, sentences, batch, key)
        return SpanHead(self.config.head_size)(states, batch), states


class SpanTask(MetricTask):
    kind: Kind = "qasrl"

    def __init__(self, dataset: Dataset, config: Config) -> None:
        self.lengths = dataset.lengths
        self.model = SpanDetector(config.model, count_embedding_rows(dataset))
        gold_spans, answers = encode_answers(dataset.examples)
        super().__init__(SpanF1(max_overlapping=int(answers.num_overlapping.max())))
        sentences = Sentences.from_dataset(dataset)
        gold_table = _build_gold_table(gold_spans, self.lengths)
        self.arrays = SpanArrays._make([sentences, *gold_table, answers, None])

    def init(self, arrays: SpanArrays, batch: Batch, key: PRNGKeyArray) -> Params:
        return self.model.init(key, arrays.sentences, batch, None)

    def loss(
        self, params: Params, arrays: SpanArrays, batch: Batch, key: PRNGKeyArray | None
    ) -> Float[Array, ""]:
        scorer, _ = self.run_model(params, arrays, batch, key)
        return compute_span_loss(scorer, get_gold_table(arrays, batch), batch)

    def counts(self, params: Params, arrays: SpanArrays, batch: Batch) -> ExampleCounts:
        answers = jax.tree.map(lambda values: values[batch.example], arrays.answers)
        scorer = self.build_scorer(params, arrays, batch)
        gold_table = get_gold_table(arrays, batch)
        value_count = 1 + answers.questions_of_span.shape[1]
        predicted = count_predicted_spans(scorer, gold_table, value_count, batch)
        return self._metric.compute_counts(predicted, answers, batch)

    def predict(
        self, params: Params, arrays: SpanArrays, batch: Batch, key: PRNGKeyArray | None
    ) -> Predictions:
        """A token is a site, with a decision for each span that starts there."""
        max_length = min(batch.max_length, self.lengths.max())
        return self.predict_spans(params, arrays, batch, key, max_length)

    def predict_spans(
        self,
        params: Params,
        arrays: SpanArrays,
        batch: Batch,
        key: PRNGKeyArray | None,
        max_length: int,
    ) -> Predictions:
        """Implements `predict` for sentences of at most `max_length` tokens."""
        scorer, states = self.run_model(params, arrays, batch, key)

        def store_logits(logits: Array, spans: Spans) -> Array:
            end_offset = jnp.where(spans.is_real, spans.end - spans.start, max_length)
            return logits.at[spans.start, end_offset].set(
                spans.logit, mode="drop", unique_indices=True
            )

        logits = fold_spans(store_logits, jnp.zeros((len(states), max_length)), scorer, batch)
        is_real = (
            jnp.arange(max_length) < (batch.is_token * (batch.length - batch.position))[:, None]
        )
        binary_logits = jnp.stack([jnp.zeros_like(logits), logits], axis=-1)
        return Predictions(binary_logits, is_real, batch.seat, states)

    def decode_sites(self, predictions: Predictions) -> Int[Array, " sites"]:
        """Returns the length of the likeliest predicted span from each token, or 0 for none."""
        log_odds = jnp.where(predictions.is_real, predictions.logits[..., 1], -1)
        return jnp.where(log_odds.max(axis=1) >= 0, log_odds.argmax(axis=1) + 1, 0)

    def attach_labels(self, example: Example, codes: list[int], label_names: list[str]) -> Example:
        spans = [(start, start + length - 1) for start, length in enumerate(codes) if length]
        questions = tuple(Question(BLANK_SLOTS, (span,)) for span in spans)
        return msgspec.structs.replace(example, questions=questions)

    def build_scorer(
        self, params: Params, arrays: SpanArrays, batch: Batch, key: PRNGKeyArray | None = None
    ) -> SpanScorer:
        return self.run_model(params, arrays, batch, key)[0]

    def run_model(
        self, params: Params, arrays: SpanArrays, batch: Batch, key: PRNGKeyArray | None
    ) -> tuple[SpanScorer, Float[Array, "slots size"]]:
        """Returns the scorer of the batch's spans, and each token's state."""
        outputs = self.model.apply(params, arrays.sentences, batch, key)
        return cast(tuple[SpanScorer, Array], outputs)


def _count_spans[Integers: (np.ndarray, Array)](length: Integers) -> Integers:
    return length * (length + 1) // 2


def _count_spans_before[Integers: (np.ndarray, Array)](
    start: Integers, length: Integers
) -> Integers:
    """Counts the spans of a sentence of `length` tokens that start before `start`."""
    return _count_spans(length) - _count_spans(length - start)


def _build_gold_table(
    gold_spans: list[list[Span]], lengths: Int[np.ndarray, " examples"]
) -> tuple[Int[np.ndarray, " spans"], Int[np.ndarray, " examples"]]:
    """Returns `SpanArrays.gold` and `SpanArrays.first_span`."""
    span_counts = _count_spans(lengths.astype(np.int64))
    total_count = span_counts.sum()
    if total_count > MAX_SPANS:
        raise InputError(f"The data has {total_count:,} spans, and the limit is {MAX_SPANS:,}.")
    first_span = np.cumsum(span_counts) - span_counts
    rows = [
        (example_index, gold_index, *span)
        for example_index, spans in enumerate(gold_spans)
        for gold_index, span in enumerate(spans, start=1)
    ]
    example_indices, gold_indices, starts, ends = np.array(rows, int).reshape(-1, 4).T
    offsets = first_span[example_indices] + _count_spans_before(starts, lengths[example_indices])
    table = np.zeros(total_count, np.min_scalar_type(gold_indices.max(initial=0)))
    table[offsets + ends - starts] = gold_indices
    return table, first_span.astype(np.int32)


def get_gold_table(arrays: SpanArrays, batch: Batch) -> SpanTable:
    offsets = arrays.first_span[batch.slot_example] + _count_spans_before(
        batch.position, batch.length
    )
    return SpanTable(arrays.gold, offsets - jnp.arange(len(offsets)))
