"""Repeated cross-validation at several training sizes, with predictions on a sample of the pool."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltal_jax.data.splits import Indices, TextGroupIds
from ltal_jax.engine.trainer import Trainer
from ltal_jax.random_streams import Stream, create_rng
from ltal_jax.tasks.base import Params, Task
from ltal_jax.tasks.classify import FrozenFeatureTask, TextArrays
from ltal_jax.validation.folds import (
    DEFAULT_FOLD_COUNT,
    Fold,
    assign_folds,
    evaluate_folds,
    merge_folds,
)
from ltal_jax.validation.outputs import Outputs, compute_outputs, concatenate_outputs
from ltal_jax.validation.posterior import MAX_CLASS_COUNT, MAX_RANK, Posterior

_POOL_SAMPLE_SIZE = 1000
_REPEAT_COUNT = 3  # For a linear model of whole texts, whose fits take milliseconds.


class CurvePoint(NamedTuple):
    """One cross-validation."""

    train_size: float  # The mean over folds.
    held_out: Outputs
    pool: Outputs | None  # Only at the fraction 1, and if the pool is not empty.
    posterior_error: float = 0  # Of `pool`'s predictions: see `posterior.py`. 0 if it has none.


type Curves = list[list[CurvePoint]]  # By repeat, and then by ascending training size.


def measure_curves(
    trainer: Trainer,
    labelled: Indices,
    pool: Indices,
    text_group_ids: TextGroupIds,
    seed: int,
    fractions: Sequence[float] = (1,),
    fold_count: int = DEFAULT_FOLD_COUNT,
    final_params: Params | None = None,
) -> Curves:
    """Trains on each of `fractions` of each fold's training set. The subsets are nested.

    The pool is predicted by `final_params` if given, and otherwise in parts by the folds' models.
    """

    def measure_curve(repeat: int) -> list[CurvePoint]:
        rng = create_rng(seed, Stream.VALIDATION, repeat)
        fold_seed = rng.randint(2**31)
        fold_ids = assign_folds(text_group_ids[labelled], fold_count, fold_seed)
        is_held_out = fold_ids == np.unique(fold_ids)[:, None]
        pool_sample = rng.permutation(pool)[:_POOL_SAMPLE_SIZE]
        train_sets = [rng.permutation(labelled[~mask]) for mask in is_held_out]
        pool_parts = np.array_split(pool_sample, len(train_sets))

        def create_fold(fraction: float, index: int) -> Fold:
            targets, train = [labelled[is_held_out[index]]], train_sets[index]
            if fraction == 1 and final_params is None and len(pool_parts[index]):
                targets.append(pool_parts[index])
            return Fold(train[: math.ceil(fraction * len(train))], tuple(targets))

        # The largest fits come first, so that their keys are the same for any `fractions`.
        folds = [create_fold(x, index) for x in fractions[::-1] for index in range(len(train_sets))]
        results, points = evaluate_folds(trainer, folds, fold_seed), list[CurvePoint]()
        for offset in range(0, len(folds), len(train_sets)):
            rows = slice(offset, offset + len(train_sets))
            pool_outputs = [part for outputs in results[rows] for part in outputs[1:]]
            if not offset and final_params is not None and len(pool):
                pool_outputs = [compute_outputs(trainer, final_params, pool_sample)]
            point = CurvePoint(
                float(np.mean([len(fold.train) for fold in folds[rows]])),
                merge_folds([outputs[0] for outputs in results[rows]], fold_ids),
                concatenate_outputs(pool_outputs) if pool_outputs else None,
            )
            points.insert(0, point)
        if posterior and (outputs := points[-1].pool):
            predictions = outputs.log_probabilities[:, 0].argmax(axis=1)
            error = posterior.estimate_error(
                trainer.task.arrays.features[outputs.examples], predictions
            )
            points[-1] = points[-1]._replace(posterior_error=error)
        return points

    posterior = _fit_posterior(trainer.task, labelled) if len(pool) else None
    is_cheap = trainer.is_convex and trainer.task.kind != "tagging"
    return list(map(measure_curve, range(_REPEAT_COUNT if is_cheap else 1)))


def _fit_posterior(task: Task, labelled: Indices) -> Posterior | None:
    """Returns None unless `task` has few classes and frozen features."""
    if not isinstance(task, FrozenFeatureTask) or not 1 < task.num_classes <= MAX_CLASS_COUNT:
        return None
    if not isinstance(task.arrays, TextArrays):  # A user's subclass may have its own.
        return None
    features, labels = task.arrays.features[labelled], task.arrays.labels[labelled]
    if min(features.shape) > MAX_RANK:
        return None
    return Posterior.from_labels(features, labels, task.num_classes)
