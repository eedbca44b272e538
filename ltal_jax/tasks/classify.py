"""Text classification on frozen features: a linear head, an MLP, or a custom model."""

import abc
import functools
from typing import Any, NamedTuple, Protocol, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ltal_jax.batching.batch import Batch
from ltal_jax.config import Config
from ltal_jax.data.dataset import Dataset
from ltal_jax.models.custom import resolve_model
from ltal_jax.ops.dropout import apply_dropout
from ltal_jax.ops.products import multiply_narrow
from ltal_jax.tasks.base import LinearParams, Params, compute_usage
from ltal_jax.tasks.metrics.classes import can_update_labels
from ltal_jax.tasks.single_label import Features, Outputs, SingleLabelTask, encode_classes
from ltal_jax.tasks.text_features import compute_text_features, rotate_to_principal_axes

_BIAS_FEATURE = 3.0  # Above 1, so that L2 penalizes the biases less than the weights.
_MAX_ROTATED_FEATURES = 1024


class TextArrays(NamedTuple):
    features: Float[Array, "examples size"]
    labels: Int[Array, " examples"]  # Indices of `Dataset.class_names`, or -1 if unlabelled.


class FrozenFeatureTask(SingleLabelTask):
    def __init__(self, dataset: Dataset, config: Config) -> None:
        super().__init__(dataset, config)
        self.arrays = TextArrays._make([self._compute_features(dataset), encode_classes(dataset)])

    def _compute_features(self, dataset: Dataset) -> np.ndarray:
        if not can_update_labels(self):  # A custom `__init__` may modify them in place.
            return compute_text_features(dataset)
        return dataset.cache_features("text", lambda: compute_text_features(dataset))

    @abc.abstractmethod
    def apply(self, params: Params, features: Features, key: PRNGKeyArray | None) -> Outputs: ...

    def _compute_outputs(
        self, params: Params, arrays: TextArrays, batch: Batch, key: PRNGKeyArray | None
    ) -> Outputs:
        return self.apply(params, arrays.features[batch.example], key)


class _FeatureArrays(Protocol):
    @property
    def features(self) -> Float[Array, "examples size"]: ...


class LinearHead:
    """The parts of a `ConvexTask` that are the same for every loss on a linear map of features."""

    num_classes: int  # The number of outputs.
    curvature_scale = 0.08  # The loss's typical second derivative in a logit, near the optimum.

    def _compute_features(self, dataset: Dataset) -> np.ndarray:
        """Returns the head's input: rotated if that pays, and with a last column for the bias."""
        matrix = dataset.cache_features("linear", lambda: compute_text_features(dataset, 1))
        features, matrix[:, -1] = matrix[:, :-1], _BIAS_FEATURE
        self.sparse_features = np.zeros((len(features), 0), np.int32)
        # Under L2, a rotation changes no prediction, and this one halves the solver's steps.
        # Its cost is amortized only over many fits.
        self._is_rotated = (
            not dataset.has_unlabelled_pool and features.shape[1] <= _MAX_ROTATED_FEATURES
        )
        if self._is_rotated:
            features[:] = rotate_to_principal_axes(features.copy(), dataset.train)
        return matrix

    def init(self, arrays: _FeatureArrays, batch: Batch, key: PRNGKeyArray) -> LinearParams:
        row_counts = arrays.features.shape[1], len(batch.example)
        return LinearParams._make(jnp.zeros((count, self.num_classes)) for count in row_counts)

    def usage(self, arrays: _FeatureArrays, batch: Batch) -> Float[Array, "rows classes"]:
        return compute_usage(arrays.features[batch.example], batch, self.num_classes)

    def curvature(self, usage: Array) -> Array:
        return 1 + self.curvature_scale * usage if self._is_rotated else jnp.sqrt(1 + 0.02 * usage)

    def apply(self, params: LinearParams, features: Features, key: PRNGKeyArray | None) -> Outputs:
        return multiply_narrow(features, params.dense), features[:, :-1]


class LinearClassifier(LinearHead, FrozenFeatureTask):
    """Multinomial logistic regression on frozen features."""


class _Mlp(nn.Module):
    hidden_size: int
    num_classes: int
    dropout: float

    @nn.compact
    def __call__(self, features: Features, key: PRNGKeyArray | None) -> Outputs:
        hidden = nn.relu(nn.Dense(self.hidden_size)(features))
        seed = None if key is None else jax.random.bits(key, (2,), jnp.uint32)
        return nn.Dense(self.num_classes)(apply_dropout(hidden, self.dropout, seed)), hidden


class Classifier(FrozenFeatureTask):
    """An MLP. Subclass it, and override `build`, to use a custom model.

    An estimator is fitted outside JAX (`engine/estimator.py`), and the methods then get its logits
    for the whole corpus as `params`.
    """

    def __init__(self, dataset: Dataset, config: Config) -> None:
        super().__init__(dataset, config)
        self.feature_size: int = self.arrays.features.shape[1]
        build_model = functools.partial(self.build, self.num_classes, config)
        self.model: Any = resolve_model(build_model, self.feature_size, self.num_classes)

    def build(self, num_classes: int, config: Config) -> Any:
        """Returns a Flax module, a scikit-learn classifier, or a class or function that makes one.

        A linen module maps `(features, dropout key or None)` to `(logits, hidden)`.
        """
        return _Mlp(config.model.head_size, num_classes, config.model.dropout)

    def init(self, arrays: TextArrays, batch: Batch, key: PRNGKeyArray) -> Params:
        if not isinstance(self.model, nn.Module):
            return jnp.zeros((len(arrays.labels), self.num_classes))
        return self.model.init(key, arrays.features[batch.example], None)

    def apply(self, params: Params, features: Features, key: PRNGKeyArray | None) -> Outputs:
        return cast(Outputs, self.model.apply(params, features, key))

    def _compute_outputs(
        self, params: Params, arrays: TextArrays, batch: Batch, key: PRNGKeyArray | None
    ) -> Outputs:
        if not isinstance(self.model, nn.Module):
            return params[batch.example], arrays.features[batch.example]
        return super()._compute_outputs(params, arrays, batch, key)
