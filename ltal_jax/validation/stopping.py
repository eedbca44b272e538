"""The rule that advises to go on labelling or to stop."""

from typing import Literal

import msgspec

from ltal_jax.data.corpus import Kind
from ltal_jax.validation.stability import Codes, compute_chance_disagreement, rescale_disagreement

Reason = Literal["no_history", "changing", "gaining", "stable"]

# In points per doubling of the labels. Predictions are stable if they change by no more.
_MIN_CHANGE_LIMIT = 4.0
# A weak classifier keeps exchanging one error for another, so the limit grows with its error rate.
# A tagger's changes are mostly corrections, so its limit does not.
_CHANGE_PER_ERROR = 0.35
# Whatever the error rate, `_STEP_SIZE` more labels may change at most this percentage of what
# chance would. So neither a noisy estimate of the score nor a dominant class ends a project early.
_MAX_STEP_CHANGE, _STEP_SIZE = 3.3, 100
_MAX_GAIN_PER_LABEL = 0.01  # One point for 100 labels.


class Advice(msgspec.Struct, frozen=True):
    reason: Reason
    change: float | None  # See `stability.compute_change`. None with no model to compare with.
    change_limit: float
    gain: float  # The points that the forecast expects from the next `count` labels.
    count: int

    @property
    def should_stop(self) -> bool:
        return self.reason == "stable"


def compute_change_limit(
    kind: Kind, pooled_score: float, codes: Codes, labelled_count: int
) -> float:
    """`pooled_score` is the accuracy or micro-F1, whichever metric is reported."""
    error_limit = 0 if kind == "tagging" else _CHANGE_PER_ERROR * (100 - pooled_score)
    step_change = _MAX_STEP_CHANGE * compute_chance_disagreement(kind, codes)
    step_limit = rescale_disagreement(step_change, 1 + _STEP_SIZE / max(1, labelled_count))
    return min(max(_MIN_CHANGE_LIMIT, error_limit), step_limit)


def compute_advice(change: float | None, change_limit: float, gain: float, count: int) -> Advice:
    """Advises to stop if predictions are stable, and the forecast `gain` is small."""
    reason: Reason = "stable"
    if change is None:
        reason = "no_history"
    elif change > change_limit:
        reason = "changing"
    elif gain > _MAX_GAIN_PER_LABEL * count:
        reason = "gaining"
    return Advice(reason, change, change_limit, gain, count)
