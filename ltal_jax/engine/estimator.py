"""Trains a scikit-learn estimator in worker processes, and scores its logits with the task."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any

import numpy as np

from ltal_jax.config import Config
from ltal_jax.data.dataset import Dataset
from ltal_jax.data.splits import Indices
from ltal_jax.engine.devices import Backend, count_cores, create_process_pool
from ltal_jax.engine.program import LoopProgram
from ltal_jax.engine.solver import RESAMPLE_COUNT, BatchMeasure, FitJob, Measure, Score, TestScores
from ltal_jax.engine.trainer import Fit, FitRequest, Query, Trainer, has_estimator
from ltal_jax.errors import InputError
from ltal_jax.models import estimator as estimators
from ltal_jax.models.estimator import FittedEstimator
from ltal_jax.tasks.base import Task

logger = logging.getLogger(__name__)
_logged_warnings: set[tuple[str, str]] = set()  # Estimators' names, and categories.


class EstimatorTrainer(Trainer):
    """Its callers' `Params` are `FittedEstimator`s. Every fit starts from scratch."""

    def __init__(
        self,
        task: Any,
        dataset: Dataset,
        config: Config,
        backend: Backend,
        run_count: int = 1,
        slot_count: int = 1,
    ) -> None:
        # With run_count=1 no jobs share a dispatch, so each thread can drive its own process.
        super().__init__(task, dataset, config, Backend("sequential", 1))
        self._estimator = task.model
        self._texts = [example.display_text for example in dataset.examples]
        train_texts = [self._texts[index] for index in dataset.train]
        self._takes_texts = estimators.accepts_texts(task.model, train_texts, dataset.labels)
        self._score_fit: LoopProgram[FitJob, Score] = self._create_program(
            "score_fit",
            lambda *arguments: (None, self.solver._evaluate_params(*arguments)),
            max_job_count=1,
        )

    def run_fits(self, requests: Sequence[FitRequest]) -> list[Fit]:
        return list(map(self._run_fit, requests))

    def score_on_test(self, models: Iterable[FittedEstimator]) -> list[TestScores]:
        test = self._dataset.test
        return super().score_on_test(self._compute_logits(x, test, True) for x in models)

    def score_on_evaluation(self, inputs: Iterable[tuple[FittedEstimator, Indices]]) -> list[Score]:
        return super().score_on_evaluation(
            (self._compute_logits(model, examples, True), examples) for model, examples in inputs
        )

    def compute_measure(
        self, function: Measure | BatchMeasure, queries: Sequence[Query], max_examples: int
    ) -> Iterator[np.ndarray]:
        for query in queries:
            logits = tuple(self._compute_logits(x, query.examples, False) for x in query.models)
            yield from super().compute_measure(
                function, [query._replace(models=logits)], max_examples
            )

    def _run_fit(self, request: FitRequest) -> Fit:
        examples = request.examples
        model = self._call_in_worker(
            f"fit on {len(examples):,} examples",
            estimators.fit_estimator,
            self._estimator,
            self._get_inputs(examples),
            self.task.arrays.labels[examples],
            self._dataset.labels,
            int(request.key[0]),
        )
        score = np.zeros(1 + RESAMPLE_COUNT, np.float32)
        if len(request.evaluation):
            logits = self._compute_logits(model, request.evaluation, not request.scores_by_loss)
            ((_, score),) = self._score_fit([(logits, self._create_job(request))])
        return Fit(model if request.keeps_params else None, score, epoch_count=1, diverged=False)

    def _compute_logits(
        self, model: FittedEstimator, examples: Indices, uses_predict: bool
    ) -> np.ndarray:
        """Returns a row for each example of the corpus. Those outside `examples` are zeros."""
        logits = np.zeros((len(self._texts), model.class_count), np.float32)
        logits[examples] = self._call_in_worker(
            "predict", model.compute_logits, self._get_inputs(examples), uses_predict
        )
        return logits

    def _get_inputs(self, examples: Indices) -> list[str] | np.ndarray:
        if self._takes_texts:
            return [self._texts[index] for index in examples]
        return self.task.arrays.features[examples]

    def _call_in_worker(self, action: str, function: Callable[..., Any], *arguments: Any) -> Any:
        name = type(self._estimator).__name__
        try:
            future = _get_executor().submit(estimators.record_warnings, function, *arguments)
            result, messages = future.result()
        except Exception as error:  # The estimator is the user's code, and may raise anything.
            if isinstance(error, BrokenExecutor):
                _get_executor.cache_clear()
            inputs = "texts" if self._takes_texts else "standardized feature vectors"
            raise InputError(f"{name} could not {action}, given {inputs}: {error!r}") from error
        for category, message in messages.items():
            if (name, category) not in _logged_warnings:
                _logged_warnings.add((name, category))
                logger.warning("%s: %s: %s", name, category, message)
        return result


def get_trainer_class(task: Task) -> type[Trainer]:
    return EstimatorTrainer if has_estimator(task) else Trainer


@functools.cache
def _get_executor() -> Any:
    """Returns a single-threaded process for each core, since most estimators hold the GIL."""
    return create_process_pool(count_cores())
