"""Counts the work in each round of a run, for progress bars and for estimates of run time."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Self

import jax

from ltal_jax.config import TASK_KINDS, Config, TrainConfig
from ltal_jax.data.dataset import Dataset
from ltal_jax.engine.schedule import count_epochs
from ltal_jax.engine.trainer import create_solver, get_stopping_rule, has_estimator
from ltal_jax.policies.base import Policy
from ltal_jax.policies.diversity import TypiClust
from ltal_jax.pretrained.checkpoint import find_checkpoint
from ltal_jax.simulation.fits import COMMITTEE_FRACTION, COMMITTEE_SIZE
from ltal_jax.simulation.offer import DROPOUT_PASSES
from ltal_jax.tasks.base import Task, get_slot_counts, is_convex, is_fine_tuning

TRAINED_EXAMPLE_COST = 3  # Relative to a scored example.
# Typical of a fit that stops early. A convex fit or an estimator's counts as such a fit.
_FRESH_EPOCHS, _CANDIDATE_EPOCHS = 24, 8
# A core's seconds in a forward pass: for one weight and one token, and for a whole convex model.
_WEIGHT_SECONDS, _CONVEX_TOKEN_SECONDS = 5e-11, 3e-7
_ESTIMATOR_EXAMPLE_SECONDS = 1e-4  # That of a slow one, such as a boosted ensemble.


class Work(NamedTuple):
    """Counts of examples, in which each pass counts."""

    trained: float = 0
    scored: float = 0

    @property
    def cost(self) -> float:
        """The unit is one example scored."""
        return TRAINED_EXAMPLE_COST * self.trained + self.scored

    def add_work(self, other: "Work", count: float = 1) -> "Work":
        return Work(self.trained + count * other.trained, self.scored + count * other.scored)


@dataclasses.dataclass(frozen=True)
class Workload:
    """The defaults serve a study whose data is not loaded."""

    config: Config
    stopping: str | None = "eval"
    train_size: int = 0
    test_size: int = 0
    encoding_cost: float = 0  # Of running an encoder's frozen layers over the corpus, once.
    examples_per_batch: float = 0  # If 0, batches count as full, and have `train.batch_size`.

    @classmethod
    def from_task(cls, task: Task, dataset: Dataset, config: Config) -> Self:
        sizes = len(dataset.train), len(dataset.test)
        if not is_fine_tuning(task):
            return cls(config, get_stopping_rule(task, config), *sizes)
        cached_count, running_count = _count_layers(task, config)
        encoding_cost = len(dataset.examples) * cached_count / running_count
        return cls(config, config.train.stopping, *sizes, encoding_cost)

    def list_round_work(self, policy: Policy) -> list[Work]:
        """Returns the work for each record of a run, the final one included."""
        config = self.config
        if policy.labels_everything:
            fit = self.count_fit_work(self.train_size - config.eval_size)
            return [fit.add_work(Work(scored=self.test_size))]
        return [self.count_round_work(policy, x) for x in range(1, config.num_rounds + 2)]

    def count_round_work(self, policy: Policy, round_number: int) -> Work:
        config, policy = self.config, policy.in_round(0, round_number)
        labelled_count = config.count_labelled_examples(round_number)
        work, is_tested = Work(scored=1), config.is_curve_point(round_number)
        if policy.needs_model or is_tested:
            is_fresh = not (self.stopping and config.is_warm_round(round_number))
            work = work.add_work(self.count_fit_work(labelled_count, is_fresh))
        if is_tested:
            eval_size = config.eval_size if self.stopping in ("epochs", "holdout") else 0
            work = work.add_work(Work(scored=self.test_size + eval_size))
        if round_number > config.num_rounds:
            return work
        if policy.sees_labels:
            oracle = config.oracle
            size = config.candidate_size + (labelled_count if oracle.examples == "union" else 0)
            fit = self.count_fit_work(size, oracle.start == "fresh", is_candidate=True)
            return work.add_work(fit, config.replicas * config.num_candidates)
        pass_count = DROPOUT_PASSES if policy.needs_dropout else int(policy.needs_model)
        if policy.needs_committee:
            fit = self.count_fit_work(math.ceil(COMMITTEE_FRACTION * labelled_count))
            work, pass_count = work.add_work(fit, COMMITTEE_SIZE), COMMITTEE_SIZE
        offered_count = config.num_candidates * config.candidate_size
        if config.search == "pool" or isinstance(policy, TypiClust):
            offered_count = self.train_size
        return work.add_work(Work(scored=offered_count), pass_count)

    def count_fit_work(self, size: int, is_fresh: bool = True, is_candidate: bool = False) -> Work:
        """`size` is the number of training examples."""
        settings = self.config.train
        batch_count = math.ceil(size / (self.examples_per_batch or settings.batch_size))
        epoch_count = _FRESH_EPOCHS if is_fresh else _CANDIDATE_EPOCHS
        is_evaluated = is_candidate or self.stopping in ("eval", None)
        evaluation_count = epoch_count
        if self.stopping:
            max_epochs = _count_max_epochs(batch_count, settings)
            is_fixed = self.stopping == "epochs" and (settings.steps or not is_candidate)
            epoch_count = max_epochs if is_fixed else min(epoch_count, max_epochs)
            evaluation_count = 1 if is_fixed else epoch_count
        padded_size = batch_count * self.examples_per_batch or size
        return Work(
            epoch_count * padded_size, is_evaluated * evaluation_count * self.config.eval_size
        )


def guess_example_seconds(task: Task, dataset: Dataset, config: Config) -> float:
    """Returns a core's time for a unit of `Work.cost`, within a small factor. Nothing runs."""
    if has_estimator(task):
        return _ESTIMATOR_EXAMPLE_SECONDS
    token_count = float(get_slot_counts(task)[dataset.train].mean())
    if is_convex(task):
        return token_count * _CONVEX_TOKEN_SECONDS
    width, layer_count = config.model.hidden_size, config.model.num_layers
    if is_fine_tuning(task):
        width = find_checkpoint(config.model.pretrained).architecture.hidden_size
        _, layer_count = _count_layers(task, config)
    # A layer of either type has about 12 * width**2 weights, and narrow products are slower.
    weight_count = 12 * width * (width + 32) * layer_count
    is_recurrent = config.task in TASK_KINDS and not dataset.schema.is_per_text
    if not (is_recurrent or is_fine_tuning(task)):  # An MLP, or a user's model.
        weight_count = create_solver(task, dataset, config).param_count
    return token_count * weight_count * _WEIGHT_SECONDS


def _count_layers(task: Any, config: Config) -> tuple[int, int]:
    """Returns how many of an encoder's layers have cached states, and how many each batch runs."""
    has_cache = any(isinstance(x, jax.ShapeDtypeStruct) for x in jax.tree.leaves(task.arrays))
    cached_count = task.encoder.first_tuned_layer if has_cache else 0
    layer_count = find_checkpoint(config.model.pretrained).architecture.layer_count
    return cached_count, layer_count - cached_count


@functools.cache
def _count_max_epochs(batch_count: int, settings: TrainConfig) -> int:
    return int(count_epochs(batch_count, settings)) if settings.steps else settings.max_epochs
