"""A classifier's error rate on the pool, under a Bayesian logistic regression of the labels.

An active strategy picks examples near the boundary of the models before them, so later picks encode
earlier labels, and a fold's model still knows some of its held-out labels. With few classes and
noisy labels, out-of-fold confidence then looks far more reliable than it is. A posterior does not
depend on how the examples were picked.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special

from ltal_jax.data.readers.feature_matrix import Features

Classes = Int[np.ndarray, " examples"]

# With more classes, out-of-fold predictions leak little, and this model's single prior and
# curvature for all classes make it far too pessimistic.
MAX_CLASS_COUNT = 3
MAX_RANK = 2048  # Of the labelled features. Above it, their SVD would outlast the folds' fits.

_INITIAL_PRECISION, _PRECISION_BOUNDS = 20.0, (1e-2, 1e4)
_MAX_ITERATIONS, _PRECISION_TOLERANCE = 40, 0.005
_BIAS_FEATURE = 10.0  # So the prior leaves the class frequencies free.
_POOL_VARIANCE_SCALE = 0.5  # The whole variance is too pessimistic where classes separate well.
_EPSILON = 1e-9


class Posterior(NamedTuple):
    """A variational Gaussian, whose covariance is diagonal on the labelled examples' `axes`."""

    axes: Float[np.ndarray, "size rank"]
    weights: Float[np.ndarray, "rank classes"]
    variances: Float[np.ndarray, " rank"]
    prior_variance: float  # Of the directions that no labelled example spans.

    @classmethod
    def from_labels(cls, features: Features, labels: Classes, class_count: int) -> Self:
        """The prior's precision follows MacKay's update, which maximizes the evidence."""
        features, targets = _append_bias(features), np.eye(class_count)[labels]
        left_vectors, singular_values, axes = np.linalg.svd(features, full_matrices=False)
        eigenvalues, features = singular_values**2, left_vectors * singular_values

        precision, curvature = _INITIAL_PRECISION, 1 / class_count
        weights = np.zeros((len(axes), class_count))
        for iteration in range(_MAX_ITERATIONS):
            variances = 1 / (curvature * eigenvalues + precision)
            temperatures = _compute_temperatures(features**2 @ variances)
            weights = _fit_mean(features, targets, temperatures, precision, variances, weights)
            probabilities = special.softmax(features @ weights / temperatures, axis=1)
            curvatures = (probabilities * (1 - probabilities) / temperatures).sum(axis=1)
            curvature = curvatures.mean() / (class_count - 1)
            effective_count = (class_count - 1) * (1 - precision * variances).sum()
            previous_precision, precision = (
                precision,
                effective_count / (np.sum(weights**2) + _EPSILON),
            )
            precision = np.clip(precision, *_PRECISION_BOUNDS)
            if iteration and abs(precision / previous_precision - 1) < _PRECISION_TOLERANCE:
                break
        return cls(axes.T, weights, variances, 1 / previous_precision)

    def estimate_error(self, features: Features, predictions: Classes) -> float:
        """Returns the expected share of `predictions` that is wrong."""
        features = _append_bias(features)
        squared_norms, features = np.square(features).sum(axis=1), features @ self.axes
        residuals = np.maximum(squared_norms - np.square(features).sum(axis=1), 0)
        logit_variances = features**2 @ self.variances + self.prior_variance * residuals
        temperatures = _compute_temperatures(_POOL_VARIANCE_SCALE * logit_variances)
        probabilities = special.softmax(features @ self.weights / temperatures, axis=1)
        return float(1 - np.take_along_axis(probabilities, predictions[:, None], 1).mean())


def _append_bias(features: Features) -> Features:
    return np.c_[features, np.full(len(features), _BIAS_FEATURE)]


def _compute_temperatures(
    logit_variances: Float[np.ndarray, " examples"],
) -> Float[np.ndarray, "examples 1"]:
    """By the probit approximation, a softmax at these temperatures is its mean over the weights."""
    return np.sqrt(1 + np.pi / 4 * logit_variances)[:, None]


def _fit_mean(
    features: Features,
    targets: Float[np.ndarray, "examples classes"],
    temperatures: Float[np.ndarray, "examples 1"],
    precision: float,
    variances: Float[np.ndarray, " size"],
    initial_weights: Float[np.ndarray, "size classes"],
) -> Float[np.ndarray, "size classes"]:
    """Minimizes the expected loss, preconditioned by the posterior's `variances`."""
    scales = np.sqrt(variances)[:, None]

    def compute_loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights = scales * scaled.reshape(initial_weights.shape)
        log_probabilities = special.log_softmax(features @ weights / temperatures, axis=1)
        loss = precision / 2 * np.sum(weights**2) - np.sum(
            temperatures * targets * log_probabilities
        )
        gradient = features.T @ (np.exp(log_probabilities) - targets) + precision * weights
        return loss, (scales * gradient).ravel()

    start = (initial_weights / scales).ravel()
    result = optimize.minimize(
        compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-5
    )
    return scales * result.x.reshape(initial_weights.shape)
