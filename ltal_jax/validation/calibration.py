"""Expected counts of errors on unlabelled examples, calibrated on out-of-fold predictions.

An active strategy labels examples that are harder than the pool, so their score is too low. The
relation between confidence and errors carries over to the pool far better than the error rate.
"""

import functools

import numpy as np
from jaxtyping import Float
from scipy import optimize, special

from ltal_jax.data.corpus import Kind
from ltal_jax.validation.outputs import Outputs

# The middle axis is (false positives, false negatives).
ErrorCounts = Float[np.ndarray, "examples 2 classes"]
Weights = Float[np.ndarray, "resamples examples"]
ClassTotals = Float[np.ndarray, "resamples 3 classes"]  # (Predicted, correct, gold).

_LOG_TEMPERATURE_BOUNDS = -3, 3
_TEMPERATURE_STEP, _ELASTICITY_BOUNDS = 1.1, (1, 3)
_PRIOR_ERROR_COUNT = 3  # Shrinks a rare class's correction towards that of all classes.
_EPSILON = 1e-9


def estimate_class_totals(
    held_out: Outputs,
    pool: Outputs,
    kind: Kind,
    held_out_weights: Weights,
    pool_weights: Weights,
    posterior_error: float,
) -> ClassTotals:
    """Returns the expected class counts of `pool`, whose gold labels it does not read.

    The first row of each set of weights is the original sample. The error rate is raised to
    `posterior_error`, by at most twice its gap to that of `held_out`. Random labels leak nothing,
    and leave no gap.
    """
    temperature = fit_temperature(held_out, kind)
    observed = sum_weighted(held_out_weights, _count_errors(held_out))
    expected = sum_weighted(held_out_weights, _compute_expected_errors(held_out, kind, temperature))
    overall_ratio = observed.sum(2, keepdims=True) / (expected.sum(2, keepdims=True) + _EPSILON)
    ratio = (observed + _PRIOR_ERROR_COUNT) / (overall_ratio * expected + _PRIOR_ERROR_COUNT)
    errors = sum_weighted(pool_weights, _compute_expected_errors(pool, kind, temperature))
    # A resample with more errors would get a higher temperature, which affects the pool more.
    error_totals = observed.sum((1, 2), keepdims=True) / (
        expected.sum((1, 2), keepdims=True) + _EPSILON
    )
    relative_totals = (error_totals + _EPSILON) / (error_totals[0] + _EPSILON)
    elasticity = _compute_elasticity(held_out, pool, kind, temperature)
    errors *= overall_ratio * ratio * relative_totals ** (elasticity - 1)
    error_rate = errors[0, 0].sum() / pool_weights[0].sum() + _EPSILON
    held_out_error_rate = observed[0, 0].sum() / held_out_weights[0].sum()
    errors *= max(1, min(posterior_error, 2 * held_out_error_rate - error_rate) / error_rate)
    predicted = sum_weighted(pool_weights, pool.class_counts[:, 0])
    correct = np.maximum(predicted - errors[:, 0], 0)
    missed = errors[:, 1]
    if kind == "classification":  # Each wrong prediction misses exactly one gold class.
        wrong_count = (predicted - correct).sum(1, keepdims=True)
        missed = missed * wrong_count / (missed.sum(1, keepdims=True) + _EPSILON)
    return np.stack([predicted, correct, correct + missed], axis=1)


def fit_temperature(held_out: Outputs, kind: Kind) -> float:
    """Returns the temperature at which the expected number of errors is the observed one."""
    observed_count = _count_errors(held_out).sum()

    @functools.cache
    def compute_excess(log_temperature: float) -> float:
        expected = _compute_expected_errors(held_out, kind, float(np.exp(log_temperature)))
        return expected.sum() - observed_count

    low, high = _LOG_TEMPERATURE_BOUNDS
    if compute_excess(low) >= 0 or compute_excess(high) <= 0:
        return float(np.exp(low if compute_excess(low) >= 0 else high))
    return float(np.exp(optimize.brentq(compute_excess, low, high, xtol=0.01)))


def sum_weighted(weights: Weights, values: np.ndarray) -> np.ndarray:
    return np.tensordot(weights, values, axes=1)


def _compute_elasticity(held_out: Outputs, pool: Outputs, kind: Kind, temperature: float) -> float:
    """Returns the pool's relative rise in expected errors with temperature, over `held_out`'s."""

    def compute_rise(outputs: Outputs) -> float:
        low, high = (
            _compute_expected_errors(outputs, kind, factor * temperature).sum() + _EPSILON
            for factor in (1, _TEMPERATURE_STEP)
        )
        return np.log(high / low) + _EPSILON

    return float(np.clip(compute_rise(pool) / compute_rise(held_out), *_ELASTICITY_BOUNDS))


def _count_errors(outputs: Outputs) -> ErrorCounts:
    return outputs.class_counts[:, [0, 2]] - outputs.class_counts[:, [1]]


def _compute_expected_errors(outputs: Outputs, kind: Kind, temperature: float) -> ErrorCounts:
    """A tagger's errors are those of tokens. The ratio to observed errors converts to entities."""
    probabilities = special.softmax(outputs.log_probabilities / temperature, axis=-1)
    is_predicted = np.arange(probabilities.shape[-1]) == probabilities.argmax(-1)[..., None]
    errors = np.stack([is_predicted * (1 - probabilities), ~is_predicted * probabilities], axis=1)
    errors = errors[..., 1] if kind == "multilabel" else errors[:, :, 0]
    if kind == "tagging":  # O, and then B and I of each type.
        errors = errors[..., 1::2] + errors[..., 2::2]
    errors = np.add.reduceat(errors, np.cumsum(outputs.site_counts) - outputs.site_counts)
    untrained_count = outputs.class_counts.shape[2] - errors.shape[2]
    return np.pad(errors, [(0, 0), (0, 0), (0, untrained_count)])
