"""An oracle that keeps line 2's model, and solves only the span head's output layer."""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from scipy import linalg, special

from benchmarks.open_problem.scores import compute_scores
from ltal_jax import Judgement, Policy, Predictions
from ltal_jax.data.corpus import Example
from ltal_jax.tasks.prefill import group_by_seat

_PENALTY = 5.0  # On the squared distance from line 2's weights.
_NEWTON_STEP_COUNT = 4

SpanFeatures = Float[np.ndarray, "spans hidden+1"]


@dataclasses.dataclass(frozen=True)
class _TokenStates:
    max_length: int

    def __call__(self, predictions: Predictions, seat_count: int) -> jax.Array:
        return group_by_seat(predictions.hidden, predictions, seat_count, self.max_length)


class LastLayerOracle(Policy):
    """It picks by the loss on S_eval.

    It reads gold labels through the simulator's own offer, so that nothing is fine-tuned.
    """

    name = "last_layer"

    def judge(self, offer: Any) -> Iterator[Judgement]:
        trainer, dataset, _ = offer._environment
        examples = [np.r_[x.candidates.ravel(), x.labelled] for x in offer.choices]
        states_by_run = offer.measure_these(_TokenStates(int(dataset.lengths.max())), examples, 0)
        for state, indices, states in zip(offer._states, examples, states_by_run, strict=True):
            params, candidate_count = (
                jax.device_get(state.model.params),
                len(state.choice.candidates),
            )
            head = params["params"]["SpanHead_0"]
            spans = [
                _list_spans(head, dataset.examples[x], y)
                for x, y in zip(indices, states, strict=True)
            ]
            labelled = tuple(map(np.concatenate, zip(*spans[candidate_count:], strict=True)))
            initial = np.r_[head["weights"], head["bias"]]
            optimum, _ = _solve_weights([labelled], initial, initial)
            _, hessian = _solve_weights([labelled], optimum, initial)
            models = []
            for candidate in spans[:candidate_count]:
                weights, _ = _solve_weights([labelled, candidate], optimum, initial, hessian)
                models.append(copy.deepcopy(params))
                models[-1]["params"]["SpanHead_0"] |= {"weights": weights[:-1], "bias": weights[-1]}
            yield Judgement.of(compute_scores(trainer, models, state.run.split.evaluation)["loss"])


def _list_spans(
    head: dict, example: Example, states: np.ndarray
) -> tuple[SpanFeatures, np.ndarray]:
    """Returns the output layer's input for each span, and whether it is gold."""
    length = len(example.tokens)
    starts, ends = states[:length] @ head["kernels"]
    first, last = np.triu_indices(length)
    is_gold = np.zeros((length, length), np.float32)
    for span in (span for question in example.questions for span in question.spans):
        is_gold[span] = 1
    features = np.ones((len(first), starts.shape[1] + 1), np.float32)
    features[:, :-1] = np.maximum((starts + head["hidden_bias"])[first] + ends[last], 0)
    return features, is_gold[first, last]


def _solve_weights(
    parts: list[tuple[SpanFeatures, np.ndarray]],
    weights: np.ndarray,
    prior_mean: np.ndarray,
    first_hessian: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns Newton's solution and the first part's Hessian, which `first_hessian` fixes."""
    for _ in range(_NEWTON_STEP_COUNT):
        gradient, hessians = 2 * _PENALTY * (weights - prior_mean), []
        for features, is_gold in parts:
            probabilities = special.expit(features @ weights)
            gradient += (probabilities - is_gold) @ features
            if first_hessian is None or hessians:
                hessians.append(features.T * (probabilities * (1 - probabilities)) @ features)
            else:
                hessians.append(first_hessian)
        hessian = sum(hessians) + 2 * _PENALTY * np.eye(len(weights))
        weights = weights - linalg.solve(hessian, gradient, assume_a="pos").astype(np.float32)
    return weights, hessians[0]
