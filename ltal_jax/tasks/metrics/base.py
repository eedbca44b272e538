"""The `Metric` interface, and the metrics that compare whole labels."""

import abc
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ltal_jax.batching.batch import Batch
from ltal_jax.ops.products import multiply_in_float32

ExampleCounts = Int[Array, "seats counts"]
SummedCounts = Float[Array, " counts"]
Weights = Float[Array, "seats weightings"]  # 0 for an empty seat.
WeightedCounts = Float[Array, "counts weightings"]


class Metric[Predicted, Gold](abc.ABC):
    """A score that is a function of counts summed over examples. Its methods run under jit."""

    name: str  # Shown in reports, and stored in the manifest.
    count_size: int  # The number of counts for each example.

    @abc.abstractmethod
    def compute_counts(self, predicted: Predicted, gold: Gold, batch: Batch) -> ExampleCounts:
        """Returns each example's counts. The caller ignores the rows of empty seats."""

    @abc.abstractmethod
    def compute_score(self, counts: SummedCounts) -> Float[Array, ""]:
        """Returns the score, from 0 to 100."""

    def sum_counts(
        self, predicted: Predicted, gold: Gold, batch: Batch, weights: Weights
    ) -> WeightedCounts:
        return sum_weighted_counts(self.compute_counts(predicted, gold, batch), weights)


class MetricTask:
    """A base class that implements `Task.metric` and `Task.score` with a `Metric`.

    A subclass's `counts` passes its predicted and gold labels to `self._metric.compute_counts`.
    """

    def __init__(self, metric: Metric[Any, Any]) -> None:
        self._metric = metric

    # Unlike `property`, it lets a subclass assign `metric` on the instance as well as the class.
    @functools.cached_property
    def metric(self) -> str:
        return self._metric.name

    def score(self, counts: SummedCounts) -> Float[Array, ""]:
        return self._metric.compute_score(counts)


def sum_weighted_counts(counts: Array, weights: Weights) -> WeightedCounts:
    return multiply_in_float32(counts.T.astype(jnp.float32), weights)


def compute_f1(counts: Float[Array, "4 ..."]) -> Float[Array, "..."]:
    """`counts` is (predictions, correct predictions, recalled gold items, gold items)."""
    precision = counts[1] / jnp.maximum(counts[0], 1)
    recall = counts[2] / jnp.maximum(counts[3], 1)
    return jnp.where(precision > 0, 200 * precision * recall / (precision + recall), 0)


def compute_accuracy(counts: Float[Array, " 2"]) -> Float[Array, ""]:
    """`counts` is (correct items, items)."""
    return 100 * counts[0] / jnp.maximum(counts[1], 1)


Classes = Int[Array, " seats"]


class Accuracy(Metric[Classes, Classes]):
    name = "accuracy"
    count_size = 2
    compute_score = staticmethod(compute_accuracy)

    def compute_counts(self, predicted: Classes, gold: Classes, batch: Batch) -> ExampleCounts:
        return jnp.stack([predicted == gold, batch.is_occupied], axis=1)


Words = Int[Array, "words sequences"]


class GoldSequences(NamedTuple):
    """Sequences of equal length. An example may have any number of them."""

    words: Words
    seat: Int[Array, " sequences"]
    weights: Int[Array, " sequences"]  # 0 for padding.


class ExactMatch(Metric[Words, GoldSequences]):
    """The weighted percentage of sequences in which every predicted word is correct."""

    name = "exact match"
    count_size = 2
    compute_score = staticmethod(compute_accuracy)

    def compute_counts(self, predicted: Words, gold: GoldSequences, batch: Batch) -> ExampleCounts:
        correct = gold.weights * (predicted == gold.words).all(axis=0)
        zeros = jnp.zeros((len(batch.example), self.count_size), jnp.int32)
        return zeros.at[gold.seat].add(jnp.stack([correct, gold.weights], axis=1))
