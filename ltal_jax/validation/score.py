"""Estimates a model's score on the whole corpus from cross-validation on its labelled part."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import msgspec
import numpy as np
from jaxtyping import Float

from ltal_jax.data.corpus import Kind
from ltal_jax.random_streams import Stream, create_rng
from ltal_jax.tasks.metrics.classes import compute_class_scores
from ltal_jax.validation.calibration import Weights, estimate_class_totals, sum_weighted
from ltal_jax.validation.curve import CurvePoint, Curves

COVERAGE = 0.9
RESAMPLE_COUNT = 400
# Twice that of a plain bootstrap, which treats out-of-fold errors as independent, and so is narrow.
_WEIGHT_VARIANCE = 2
# The bootstrap can't see a bias of the calibration. This is its root mean square in log-odds, over
# the corpora that docs/project.md marks as used for tuning.
_CALIBRATION_ERROR = 0.15
# The columns of `ResampledScores`. The pooled metric is the accuracy or micro-F1.
POOLED_COLUMN, MACRO_COLUMN, _FIRST_CLASS_COLUMN = range(3)

# Row 0 is the estimate itself. With a task's own metric, that is the only column.
ResampledScores = Float[np.ndarray, "1+resamples columns"]

_compute_class_scores = jax.jit(jax.vmap(compute_class_scores))


class Interval(msgspec.Struct, frozen=True):
    """An estimate from 0 to 100, with a 90% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_resamples(cls, scores: Float[np.ndarray, " 1+resamples"]) -> "Interval":
        low, high = np.quantile(scores[1:], [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2])
        return cls(*map(float, (scores[0], min(low, scores[0]), max(high, scores[0]))))


class ClassEstimate(msgspec.Struct, frozen=True):
    name: str
    label_count: int
    f1: Interval


class ScoreEstimate(msgspec.Struct, frozen=True):
    metric: str
    labelled_count: int
    score: Interval
    classes: list[ClassEstimate]  # Empty for a task that has only its own metric.
    is_calibrated: bool  # If not, it is plain cross-validation, which active selection lowers.


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Scores cross-validations under one Bayesian bootstrap of the labelled examples."""

    kind: Kind
    pool_size: int  # The number of unlabelled examples.
    metric_column: int = POOLED_COLUMN
    own_metric: Callable[[Any], Any] | None = None  # `Task.score`, unless it has class metrics.

    def estimate_scores(self, curves: Curves) -> ResampledScores:
        """Returns the scores on the labelled and unlabelled examples together."""
        scores = np.mean([self.score_point(curve[-1]) for curve in curves], axis=0)
        if curves[0][-1].pool is None or self.own_metric:
            return scores
        rng = create_rng(0, Stream.RESAMPLES, 2)
        odds_ratios = np.exp(np.r_[0, rng.normal(0, _CALIBRATION_ERROR, RESAMPLE_COUNT)])[:, None]
        return 100 * scores * odds_ratios / (100 - scores + scores * odds_ratios)

    def score_point(self, point: CurvePoint) -> ResampledScores:
        """Without `point.pool`, it is plain cross-validation."""
        held_out, pool = point.held_out, point.pool
        weights = _draw_weights(len(held_out.examples), 0)
        if self.own_metric:
            return np.asarray(jax.vmap(self.own_metric)(weights @ held_out.counts))[:, None]
        totals = sum_weighted(weights, held_out.class_counts)
        if pool is not None:
            sample_size = len(pool.examples)
            pool_weights = _draw_weights(sample_size, 1) * (self.pool_size / sample_size)
            totals += estimate_class_totals(
                held_out, pool, self.kind, weights, pool_weights, point.posterior_error
            )
        return np.nan_to_num(np.column_stack(_compute_class_scores(totals)))


def summarize_scores(
    scorer: Scorer, curves: Curves, metric: str, class_names: list[str]
) -> ScoreEstimate:
    scores, (_, held_out, pool, _) = scorer.estimate_scores(curves), curves[0][-1]
    label_counts = held_out.class_counts[:, 2].sum(axis=0).astype(int).tolist()
    class_rows = zip(class_names, label_counts, scores.T[_FIRST_CLASS_COLUMN:], strict=False)
    return ScoreEstimate(
        metric,
        len(held_out.examples),
        Interval.from_resamples(scores[:, scorer.metric_column]),
        [ClassEstimate(name, n, Interval.from_resamples(f1)) for name, n, f1 in class_rows if n],
        is_calibrated=pool is not None and not scorer.own_metric,
    )


@functools.lru_cache(maxsize=2)
def _draw_weights(example_count: int, purpose: int) -> Weights:
    """Row 0 has ones. No weight is 0, so that no resample lacks a rare class."""
    rng, shape = create_rng(0, Stream.RESAMPLES, purpose), (1 + RESAMPLE_COUNT, example_count)
    weights = rng.gamma(1 / _WEIGHT_VARIANCE, _WEIGHT_VARIANCE, shape)
    weights[0] = 1
    return weights.astype(np.float32)
