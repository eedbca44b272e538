"""Per-model fit, score and predict functions, which the engine loops over or vectorizes."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8, UInt32

from ltal_jax.batching.batch import Batch, map_reduce_batches, unpack_batch
from ltal_jax.batching.packing import EMPTY_SEAT, AnyArray, PackedBatches
from ltal_jax.config import Config
from ltal_jax.random_streams import Stream, create_rng
from ltal_jax.storage.fingerprint import hash_state
from ltal_jax.tasks.base import Params, Predictions, Task, is_fine_tuning
from ltal_jax.tasks.metrics.base import WeightedCounts, sum_weighted_counts
from ltal_jax.tasks.metrics.classes import ClassScores, compute_class_scores, has_class_metrics

RawKey = UInt32[AnyArray, " 2"]
# The score on a set, and then on each of its bootstrap resamples.
Score = Float[AnyArray, " 1+resamples"]
# From predictions, whose logits may have a leading axis of models, to a value for each seat.
Measure = Callable[[Predictions, int], Float[Array, "seats ..."]]

RESAMPLE_COUNT = 100


class BatchMeasure(abc.ABC):
    """A measure of one model that may read gold labels. Equal instances share a program."""

    @abc.abstractmethod
    def measure_batch(self, params: Params, arrays: Any, batch: Batch) -> Float[Array, "seats ..."]:
        """Returns a value for each seat."""


class SharedData(NamedTuple):
    """The data that all fits read. Each device has one copy."""

    arrays: Any
    lengths: Int[Array, " examples"]
    resamples: UInt8[Array, "examples 1+resamples"]  # How often each counts. One row may serve all.
    solver: Any = None


class FitJob(NamedTuple):
    train: PackedBatches
    evaluation: PackedBatches  # An empty tuple if no fit of the study is scored.
    key: RawKey
    min_epochs: Int[AnyArray, ""]
    scores_by_loss: Bool[AnyArray, ""]  # If set, the score is the negative mean loss.


class FitResult(NamedTuple):
    """All that the host reads of a fit."""

    score: Score  # Of the best epoch.
    epoch_count: Int[AnyArray, ""]  # Of a convex fit, its evaluations of the objective.
    diverged: Bool[AnyArray, ""]


class TestScores(NamedTuple):
    score: Score  # By the study's metric.
    classes: ClassScores | None  # None unless `has_class_metrics(task)`.


class FitState(NamedTuple):
    best_params: Params
    result: FitResult
    solver_state: Any = None


class MeasureJob(NamedTuple):
    packed: PackedBatches
    examples: Int[AnyArray, " capacity"]  # Some of those packed, then indices past the corpus.
    keys: UInt32[AnyArray, "passes 2"] | None  # For passes under dropout.


class Solver(abc.ABC):
    """A fit is `start_fit`, then `advance_fit` while `should_continue`."""

    matmul_precision: str | None = None  # By default, the fastest that the device has.

    def __init__(
        self,
        task: Task,
        config: Config,
        text_indices: Int[np.ndarray, " examples"],
        sample_batches: PackedBatches,
    ) -> None:
        self._task, self._config, self._sample_batches = task, config, sample_batches
        # Enough for tracing: a fine-tuning task's arrays may hold shapes in place of values.
        self._traced_shared = SharedData._make(
            [task.arrays, task.lengths, _draw_resamples(text_indices), None]
        )
        # Under jit, each is traced once for a shape of batch, however many programs call it.
        self._init = jax.jit(task.init)
        self._predict = jax.jit(lambda *arguments: task.predict(*arguments))  # It may be absent.
        self.reset_metric()
        # Those of the task's parameters, unless a subclass stores them otherwise.
        key = np.zeros(2, np.uint32)
        self.param_shapes = jax.eval_shape(self._init_task, self._traced_shared, key)

    @functools.cached_property
    def shared(self) -> SharedData:
        """The first access may run a fine-tuning task's frozen layers over the corpus."""
        if is_fine_tuning(self._task):
            return self._traced_shared._replace(arrays=self._task.compute_arrays())
        return self._traced_shared

    def reload_arrays(self) -> None:
        """Reads `task.arrays` again, whose values may have changed, but not their shapes."""
        self._traced_shared = self._traced_shared._replace(arrays=self._task.arrays)
        vars(self).pop("shared", None)

    def reset_metric(self) -> None:
        """Discards the traces of the task's metric."""
        self._count_batch = jax.jit(functools.partial(_count_batch, self._task))

    def hash_program(self, description: Any) -> str | None:
        """Returns a hash of `description`, and of all that tracing a method can read."""
        derived_names = "shared", "_traced_shared", "_init", "_predict", "_count_batch"
        state = {name: x for name, x in list(vars(self).items()) if name not in derived_names}
        arrays = jax.tree.leaves(self._task.arrays)  # Programs take them as arguments.
        return hash_state((type(self), state, description), arrays)

    @property
    def param_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.param_shapes))

    def init_params(self, shared: SharedData, key: RawKey) -> Params:
        return self._init_task(shared, key)

    def bind_params(self, shared: SharedData, params: Params) -> Callable[[Batch], Params]:
        """Returns a function from a batch to the task's parameters for it."""
        return lambda _: params

    def start_fit(self, params: Params) -> FitState:
        return FitState(
            params, FitResult(jnp.zeros(1 + RESAMPLE_COUNT), jnp.int32(0), jnp.bool(False))
        )

    @abc.abstractmethod
    def advance_fit(self, shared: SharedData, state: FitState, job: FitJob) -> FitState: ...

    @abc.abstractmethod
    def should_continue(self, state: FitState, job: FitJob) -> Bool[Array, ""]: ...

    def run_fit(self, shared: SharedData, params: Params, job: FitJob) -> tuple[Params, FitResult]:
        state = lax.while_loop(
            lambda state: self.should_continue(state, job),
            lambda state: self.advance_fit(shared, state, job),
            self.start_fit(params),
        )
        return state.best_params, state.result

    def compute_score(self, shared: SharedData, params: Params, packed: PackedBatches) -> Score:
        get_params = self.bind_params(shared, params)

        def count_batch(batch: Batch) -> WeightedCounts:
            return self._count_batch(shared, get_params(batch), batch)[0]

        return jax.vmap(self._task.score, 1)(_sum_over_batches(count_batch, packed, shared))

    def compute_test_scores(
        self, shared: SharedData, params: Params, packed: PackedBatches
    ) -> TestScores:
        get_params = self.bind_params(shared, params)
        totals, class_totals = _sum_over_batches(
            lambda batch: self._count_batch(shared, get_params(batch), batch), packed, shared
        )
        class_scores = None if class_totals is None else compute_class_scores(class_totals)
        return TestScores(jax.vmap(self._task.score, 1)(totals), class_scores)

    def compute_measure(
        self,
        function: Measure | BatchMeasure,
        shared: SharedData,
        models: tuple[Params, ...],
        job: MeasureJob,
    ) -> Array:
        """Applies `function` to the predictions of a model or a committee for `job.examples`."""
        predict, is_committee = self._predict, len(models) > 1
        members = jax.tree.map(lambda *leaves: jnp.stack(leaves), *models) if is_committee else None
        get_params = self.bind_params(shared, models[0])

        def predict_once(batch: Batch, member: Params | None, key: RawKey | None) -> Predictions:
            params = (self.bind_params(shared, member) if is_committee else get_params)(batch)
            if key is None:
                return predict(params, shared.arrays, batch, None)
            dropout_key = jax.random.fold_in(wrap_key(key), batch.example[0])
            return predict(params, shared.arrays, batch, dropout_key)

        def measure_batch(batch: Batch) -> tuple[Array, Array]:
            if isinstance(function, BatchMeasure):
                values = function.measure_batch(get_params(batch), shared.arrays, batch)
                return output_index[batch.example], values
            if is_committee or job.keys is not None:
                stacked = jax.vmap(predict_once, (None, 0, 0))(batch, members, job.keys)
                first = jax.tree.map(lambda leaf: leaf[0], stacked)
                predictions = first._replace(logits=stacked.logits)
            else:
                predictions = predict_once(batch, None, None)
            return output_index[batch.example], function(predictions, len(batch.example))

        def store_values(results: Array, output: tuple[Array, Array]) -> Array:
            indices, values = (lax.collapse(leaf, 0, 2) for leaf in output)
            return results.at[indices].set(values, mode="drop", unique_indices=True)

        capacity = len(job.examples)
        # The last entry is that of an empty seat.
        output_index = jnp.full(len(shared.lengths) + 1, capacity)
        output_index = output_index.at[job.examples].set(
            jnp.arange(capacity), mode="drop", unique_indices=True
        )
        _, values = jax.eval_shape(lambda: measure_batch(_get_first_batch(job.packed, shared)))
        zeros = jnp.zeros((capacity, *values.shape[1:]))
        return map_reduce_batches(measure_batch, store_values, zeros, job.packed, shared.lengths)

    def uses_key(self) -> bool:
        """Returns whether the task's predictions depend on their key."""

        def compute_logits(shared: SharedData, params: Params, key: PRNGKeyArray) -> Array:
            batch = _get_first_batch(self._sample_batches, shared)
            params = self.bind_params(shared, params)(batch)
            return self._task.predict(params, shared.arrays, batch, key).logits

        arguments = self._traced_shared, self.param_shapes, jax.eval_shape(jax.random.key, 0)
        program = jax.make_jaxpr(compute_logits)(*arguments).jaxpr
        return any(x is program.invars[-1] for equation in program.eqns for x in equation.invars)

    def _evaluate_params(self, shared: SharedData, params: Params, job: FitJob) -> Score:
        if not job.evaluation:
            return jnp.zeros(1 + RESAMPLE_COUNT)

        def score_by_metric() -> Score:
            return self.compute_score(shared, params, job.evaluation)

        def score_by_loss() -> Score:
            get_params = self.bind_params(shared, params)

            def compute_loss(batch: Batch) -> Array:
                loss = self._task.loss(get_params(batch), shared.arrays, batch, None)
                return jnp.where(batch.is_token.any(), loss, 0)

            total = _sum_over_batches(compute_loss, job.evaluation, shared)
            example_count = sum(
                jnp.sum(batches.example != EMPTY_SEAT) for batches in job.evaluation
            )
            return jnp.full(1 + RESAMPLE_COUNT, -total / example_count)

        if self._config.oracle.score == "loss":
            return lax.cond(job.scores_by_loss, score_by_loss, score_by_metric)
        return score_by_metric()

    def _init_task(self, shared: SharedData, key: RawKey) -> Params:
        return self._init(
            shared.arrays, _get_first_batch(self._sample_batches, shared), wrap_key(key)
        )


def wrap_key(key: RawKey) -> PRNGKeyArray:
    return jax.random.wrap_key_data(jnp.asarray(key), impl="threefry2x32")


def _get_first_batch(packed: PackedBatches, shared: SharedData) -> Batch:
    return unpack_batch(packed[-1], jnp.int32(0), shared.lengths)


def _count_batch(
    task: Task, shared: SharedData, params: Params, batch: Batch
) -> tuple[WeightedCounts, Float[Array, "3 classes"] | None]:
    """Returns the batch's counts under each resample, and each class's counts if it has any."""
    is_example = (batch.example != EMPTY_SEAT)[:, None]
    rows = batch.example if len(shared.resamples) > 1 else jnp.zeros_like(batch.example)
    weights = jnp.where(is_example, shared.resamples[rows], 0).astype(jnp.float32)
    if has_class_metrics(task):
        return task.sum_counts(params, shared.arrays, batch, weights)
    counts = task.counts(params, shared.arrays, batch)  # An empty seat's may be NaN.
    return sum_weighted_counts(jnp.where(is_example, counts, 0), weights), None


def _sum_over_batches[Tree](
    function: Callable[[Batch], Tree], packed: PackedBatches, shared: SharedData
) -> Tree:
    def add_batches(totals: Tree, outputs: Tree) -> Tree:
        return jax.tree.map(lambda total, values: total + values.sum(axis=0), totals, outputs)

    shapes = jax.eval_shape(lambda: function(_get_first_batch(packed, shared)))
    zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), shapes)
    return map_reduce_batches(function, add_batches, zeros, packed, shared.lengths)


def _draw_resamples(
    text_indices: Int[np.ndarray, " examples"],
) -> UInt8[np.ndarray, "examples 1+resamples"]:
    """Draws a Poisson bootstrap, which is valid for any subset. Examples of a text share counts."""
    counts = create_rng(0, Stream.RESAMPLES).poisson(size=(text_indices.max() + 1, RESAMPLE_COUNT))
    return np.pad(counts.astype(np.uint8), ((0, 0), (1, 0)), constant_values=1)[text_indices]
