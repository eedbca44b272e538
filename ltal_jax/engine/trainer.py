"""Trains and queries the models of one study. Callers give example indices, and see no batch."""

import functools
import math
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import UInt32

from ltal_jax.batching.chunks import Chunk, create_empty_chunk, split_into_chunks
from ltal_jax.batching.packing import PackedBatches
from ltal_jax.config import Config
from ltal_jax.data.dataset import Dataset
from ltal_jax.data.splits import Indices, split_by_text
from ltal_jax.engine.adam import AdamSolver
from ltal_jax.engine.convex import LbfgsSolver
from ltal_jax.engine.devices import Backend, count_workers, replicate_tree
from ltal_jax.engine.layouts import Layouts
from ltal_jax.engine.program import Compiler, LoopProgram
from ltal_jax.engine.slots import SlotPrograms
from ltal_jax.engine.solver import (
    BatchMeasure,
    FitJob,
    FitResult,
    Measure,
    MeasureJob,
    Score,
    Solver,
    TestScores,
)
from ltal_jax.models.estimator import is_estimator
from ltal_jax.random_streams import KeyData, Stream, create_rng
from ltal_jax.tasks.base import Params, Task, is_convex, is_fine_tuning
from ltal_jax.tasks.metrics.classes import ClassTask, can_update_labels

# Small models share a dispatch, whose overhead would otherwise exceed their work.
_MAX_JOBS_PER_DISPATCH = 32
_MAX_PARAMS_PER_DISPATCH = 2**18
_MAX_PADDED_EXAMPLE_COUNT = 2**16  # Above it, compiling is a small part of the time.
_HELD_OUT_FRACTION = 0.2
_MIN_HELD_OUT_COUNT = 10  # A score on fewer examples would stop a fit at random.


class FitRequest(NamedTuple):
    """Train on `examples`, and score on `evaluation`, which also stops a neural fit early."""

    params: Params | None  # The initial parameters. If None, they are drawn with `init_key`.
    init_key: KeyData | None
    examples: Indices
    evaluation: Indices
    key: KeyData
    is_fresh: bool  # Whether `train.min_epochs` applies.
    scores_by_loss: bool = False
    keeps_params: bool = True


class Fit(NamedTuple):
    """The best epoch of a fit. `params` is on the device, if the request kept it."""

    params: Params | None
    score: Score
    epoch_count: int
    diverged: bool

    @classmethod
    def from_result(cls, params: Params | None, result: FitResult) -> "Fit":
        return cls(params, result.score, int(result.epoch_count), bool(result.diverged))


class Query(NamedTuple):
    models: tuple[Params, ...]  # One, or a committee.
    examples: Indices
    keys: UInt32[np.ndarray, "passes 2"] | None = None  # For passes under dropout.


class Trainer:
    """Holds shapes that are fixed for a whole study, so that each program compiles once.

    `run_count` runs are expected at a time. The batched engine gives them `slot_count` slots.
    """

    def __init__(
        self,
        task: Task,
        dataset: Dataset,
        config: Config,
        backend: Backend,
        run_count: int = 1,
        slot_count: int = 1,
    ) -> None:
        self.task, self.backend, self.is_convex = task, backend, is_convex(task)
        self.stopping = get_stopping_rule(task, config)
        self._dataset, self._config, self._slot_count = dataset, config, slot_count
        self._layouts = layouts = Layouts(task, dataset, config, backend.is_batched)
        self._pack_training = layouts.create_training_packer(dataset.train, config.final_size)
        self._get_scoring_packer = functools.cache(
            functools.partial(layouts.create_scoring_packer, dataset.train)
        )
        self._max_evaluation_size = config.eval_size
        if dataset.has_unlabelled_pool and self.stopping not in ("eval", "holdout"):
            self._max_evaluation_size = 0  # A pool has no S_eval, so these fits are never scored.
        if not config.eval_size and self.stopping == "holdout":
            self._max_evaluation_size = count_held_out_examples(config.final_size, config)
        self._pack_evaluation_bytes = functools.lru_cache(2 * run_count + 1)(
            lambda data: self._get_scoring_packer(self._max_evaluation_size)(
                np.frombuffer(data, np.int32)
            )
        )
        self.solver = solver = create_solver(task, dataset, config)
        self._compiler = Compiler(backend, solver.matmul_precision)
        self._row_count = _round_example_count(task, dataset)
        self._shared = jax.tree.map(self._put_on_device, solver.shared)

        max_job_count = min(_MAX_JOBS_PER_DISPATCH, math.ceil(run_count / count_workers()))
        self.jobs_per_dispatch = max(
            1, min(max_job_count, _MAX_PARAMS_PER_DISPATCH // solver.param_count)
        )
        # A neural fit is long, and its length varies, so it gets a dedicated worker.
        self.fits_per_dispatch = self.jobs_per_dispatch if self.is_convex else 1

        self._programs: weakref.WeakSet[LoopProgram[Any, Any]] = weakref.WeakSet()
        self._fit = self._create_program("fit", solver.run_fit, self.fits_per_dispatch)
        self._create_scoring_programs()
        self._init_params: LoopProgram[Any, Any] = self._create_program(
            "init", lambda shared, _, key: (solver.init_params(shared, key), key), max_job_count=1
        )
        self._measures: dict[tuple, LoopProgram[MeasureJob, np.ndarray]] = {}
        self._slot_programs: SlotPrograms | None = None
        self._lock, self._packing_lock = threading.Lock(), threading.Lock()

    def load_labels(self, dataset: Dataset) -> None:
        """Replaces the labels of a task that `can_update_labels`. No program may be running.

        Only the programs that read the metric compile again, and only if `metric=auto` changes it.
        """
        if dataset is self._dataset:
            return
        task, previous_shared = cast(ClassTask, self.task), self.solver.shared
        previous_setting = task.metric_setting
        task.update_labels(dataset)
        self.solver.reload_arrays()
        self._dataset = dataset
        self._shared = jax.tree.map(
            lambda new, old, leaf: leaf if new is old else self._put_on_device(new),
            self.solver.shared,
            previous_shared,
            self._shared,
        )
        for program in self._programs:
            program.shared = self._shared
        if self._slot_programs:
            self._slot_programs.shared = replicate_tree(self._shared, self.backend.devices)
        if task.metric_setting != previous_setting:
            self._reset_metric()

    def init_params(self, key: KeyData) -> Params:
        return self._zero_params if self.is_convex else next(self._init_params([(None, key)]))[0]

    def create_fresh_request(
        self, examples: Indices, evaluation: Indices, init_key: KeyData, key: KeyData
    ) -> FitRequest:
        """Returns the request for a fit from new parameters, stopped by `train.stopping`."""
        evaluation = evaluation if self.stopping == "eval" else examples[:0]
        held_out_count = count_held_out_examples(len(examples), self._config)
        if self.stopping == "holdout" and held_out_count:
            group_ids, rng = self._dataset.text_group_ids, create_rng(int(key[0]), Stream.SPLIT)
            held_out, remaining = split_by_text(examples, group_ids, held_out_count, rng)
            if len(remaining):
                examples, evaluation = remaining, held_out
        return FitRequest(None, init_key, examples, evaluation, key, is_fresh=True)

    def prepare_fit(self, request: FitRequest) -> tuple[Params, FitJob]:
        params = self.init_params(request.init_key) if request.params is None else request.params
        return params, self._create_job(request)

    def run_fits(self, requests: Sequence[FitRequest]) -> list[Fit]:
        """Runs the sequential engine's fits one after another, in the calling thread."""
        outputs = self._fit(map(self.prepare_fit, requests))
        return [
            Fit.from_result(params if request.keeps_params else None, result)
            for request, (params, result) in zip(requests, outputs, strict=True)
        ]

    def get_slot_programs(self) -> SlotPrograms:
        """Returns the batched engine's programs. The first call compiles them."""
        with self._lock:
            if self._slot_programs is None:
                no_examples, key = self._dataset.train[:0], np.zeros(2, np.uint32)
                job = self._create_job(FitRequest(None, key, no_examples, no_examples, key, False))
                self._slot_programs = SlotPrograms(
                    self.solver, self._shared, self._compiler, self._slot_count, job
                )
        return self._slot_programs

    def compile_test_scoring(self) -> None:
        """Compiles `score_on_test`. Call it in another thread while the fit compiles."""
        self._score_test.get_executable(self.init_params(np.zeros(2, np.uint32)), self._packed_test)

    def score_on_test(self, models: Iterable[Params]) -> list[TestScores]:
        return [score for _, score in self._score_test((x, self._packed_test) for x in models)]

    def score_on_evaluation(self, inputs: Iterable[tuple[Params, Indices]]) -> list[Score]:
        jobs = ((params, self._pack_evaluation(examples)) for params, examples in inputs)
        return [score for _, score in self._score_evaluation(jobs)]

    def compute_measure(
        self, function: Measure | BatchMeasure, queries: Sequence[Query], max_examples: int
    ) -> Iterator[np.ndarray]:
        """Yields `function` of each query's examples, of which it has at most `max_examples`."""
        dataset = self._dataset
        # For a whole pool, measuring every example is faster than repacking for each query.
        is_pool = max_examples == len(dataset.train)
        signature = function, max_examples, len(queries[0].models), queries[0].keys is None
        if signature not in self._measures:
            program = self._create_program(
                ("measure", function),
                lambda *arguments: (None, self.solver.compute_measure(function, *arguments)),
                max_job_count=self.jobs_per_dispatch,
            )
            self._measures.setdefault(signature, program)  # Another thread may have been first.
        program = self._measures[signature]
        if is_pool and dataset.has_unlabelled_pool:  # There are no other runs to fill the cores.
            return (self._measure_chunks(program, query) for query in queries)

        def create_inputs(query: Query) -> tuple[Params, MeasureJob]:
            examples = np.full(max_examples, self._row_count + 1, np.int32)
            examples[: len(query.examples)] = query.examples
            pack = self._get_scoring_packer(max_examples)
            packed = self._packed_train if is_pool else pack(query.examples)
            return query.models, MeasureJob(packed, examples, query.keys)

        outputs = zip(program(map(create_inputs, queries)), queries, strict=True)
        return (values[: len(query.examples)] for (_, values), query in outputs)

    def _measure_chunks(
        self, program: LoopProgram[MeasureJob, np.ndarray], query: Query
    ) -> np.ndarray:
        """Measures the pool on all cores. No chunk, and so no value, depends on their number."""
        row_of_example = np.full(self._row_count + 2, -1, np.int32)  # The last is for padding.
        row_of_example[query.examples] = np.arange(len(query.examples))
        with self._packing_lock:
            chunks = self._train_chunks

        def measure_chunk(chunk: Chunk) -> np.ndarray:
            return next(program([(query.models, MeasureJob(*chunk, query.keys))]))[1]

        def store_chunk(chunk: Chunk) -> None:
            rows = row_of_example[chunk.examples]
            if (is_queried := rows >= 0).any():
                results[rows[is_queried]] = measure_chunk(chunk)[is_queried]

        zeros = measure_chunk(create_empty_chunk(chunks[0]))
        results = np.empty((len(query.examples), *zeros.shape[1:]), zeros.dtype)
        with ThreadPoolExecutor(count_workers()) as executor:
            list(executor.map(store_chunk, chunks))  # An exception cancels the pending chunks.
        return results

    def _put_on_device(self, values: Any) -> jax.Array:
        """Pads an array with a row for each example to `_row_count` rows."""
        padding = self._row_count - len(self.task.lengths)
        if padding and len(values) == len(self.task.lengths):
            values = np.pad(values, [(0, padding)] + [(0, 0)] * (values.ndim - 1))
        return jax.device_put(values, self.backend.devices[0])

    def _create_program(
        self, description: Any, function: Callable[..., Any], max_job_count: int
    ) -> LoopProgram[Any, Any]:
        """`description` and the solver must determine `function`."""
        hash_function = functools.partial(self.solver.hash_program, description)
        program = LoopProgram(function, self._shared, self._compiler, max_job_count, hash_function)
        self._programs.add(program)
        return program

    def _create_scoring_programs(self) -> None:
        solver = self.solver
        self._score_test: LoopProgram[PackedBatches, TestScores] = self._create_program(
            "test",
            lambda *arguments: (None, solver.compute_test_scores(*arguments)),
            max_job_count=self.jobs_per_dispatch,
        )
        self._score_evaluation: LoopProgram[PackedBatches, Score] = self._create_program(
            "score", lambda *arguments: (None, solver.compute_score(*arguments)), max_job_count=1
        )

    def _reset_metric(self) -> None:
        self.solver.reset_metric()
        self._create_scoring_programs()
        self._measures = {
            signature: program
            for signature, program in self._measures.items()
            if not isinstance(signature[0], BatchMeasure)
        }
        if self.stopping == "holdout":  # Any other fit of a pool has no evaluation set.
            self._fit = self._create_program("fit", self.solver.run_fit, self.fits_per_dispatch)
            self._slot_programs = None

    def _create_job(self, request: FitRequest) -> FitJob:
        return FitJob(
            self._pack_training(request.examples),
            self._pack_evaluation(request.evaluation),
            request.key,
            np.array(self._config.train.min_epochs if request.is_fresh else 0, np.int32),
            np.array(request.scores_by_loss),
        )

    def _pack_evaluation(self, examples: Indices) -> PackedBatches:
        if not self._max_evaluation_size:
            return ()  # So the fit's program has no scoring code.
        return self._pack_evaluation_bytes(examples.astype(np.int32).tobytes())

    @functools.cached_property
    def _zero_params(self) -> Params:
        """A convex model's initial parameters, which depend on no key."""
        return next(self._init_params([(None, np.zeros(2, np.uint32))]))[0]

    @functools.cached_property
    def _packed_train(self) -> PackedBatches:
        return self._get_scoring_packer(len(self._dataset.train))(self._dataset.train)

    @functools.cached_property
    def _train_chunks(self) -> list[Chunk]:
        train = self._dataset.train
        return split_into_chunks(self._get_scoring_packer(len(train))(train), self._row_count + 1)

    @functools.cached_property
    def _packed_test(self) -> PackedBatches:
        test = self._dataset.test
        return self._layouts.create_scoring_packer(test, len(test))(test)


def _round_example_count(task: Task, dataset: Dataset) -> int:
    """Rounds up a pool of feature vectors, so that pools of similar size share cached programs."""
    example_count = len(task.lengths)
    if is_fine_tuning(task) or has_estimator(task) or example_count > _MAX_PADDED_EXAMPLE_COUNT:
        return example_count
    if not (dataset.has_unlabelled_pool and can_update_labels(task) and dataset.schema.is_per_text):
        return example_count
    return 2 ** (example_count - 1).bit_length()


def has_estimator(task: Task) -> bool:
    """Returns whether the task's model is a scikit-learn estimator, for `EstimatorTrainer`."""
    return is_estimator(getattr(task, "model", None))


def get_stopping_rule(task: Task, config: Config) -> str | None:
    """Returns `train.stopping`, or None for a model that is not trained in epochs."""
    return None if is_convex(task) or has_estimator(task) else config.train.stopping


def count_held_out_examples(labelled_count: int, config: Config) -> int:
    """Returns how many examples `train.stopping=holdout` holds out. `eval_size=0` sets no cap."""
    count = min(int(_HELD_OUT_FRACTION * labelled_count), config.eval_size or labelled_count)
    return count if count >= _MIN_HELD_OUT_COUNT else 0


def create_solver(task: Task, dataset: Dataset, config: Config) -> Solver:
    example, layouts = dataset.train[:1], Layouts(task, dataset, config, is_batched=False)
    sample_batches = layouts.create_training_packer(example, 1)(example)
    # Without a test set, all texts share one row of bootstrap counts.
    text_indices = np.zeros(1, np.int32) if dataset.has_unlabelled_pool else dataset.text_group_ids
    if is_convex(task):
        return LbfgsSolver(task, config, text_indices, sample_batches, config.final_size)
    return AdamSolver(task, config, text_indices, sample_batches)
