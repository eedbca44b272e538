"""The state of one policy's labelling run under one seed."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ltal_jax.config import Config
from ltal_jax.data.dataset import Dataset
from ltal_jax.data.splits import Indices, Split
from ltal_jax.engine.trainer import Fit, Trainer
from ltal_jax.policies.base import Candidates, Choice, Judgement, Policy, select_best
from ltal_jax.random_streams import Stream, create_rng
from ltal_jax.tasks.base import Params


class Environment(NamedTuple):
    """What all runs of a study share."""

    trainer: Trainer
    dataset: Dataset
    config: Config


@dataclasses.dataclass(eq=False)
class Run:
    policy: Policy
    seed: int
    split: Split
    chosen: list[int] = dataclasses.field(default_factory=list)
    round: int = 1  # The next round to run.
    is_finished: bool = False
    # Not in the journal: line 2's last params for a warm start, and a convex model's next fit.
    latest_params: Params | None = None
    next_model: Fit | None = None

    def __post_init__(self) -> None:
        self._labelled = np.zeros(0, int)

    @property
    def labelled(self) -> Indices:
        if len(self._labelled) != len(self.split.initial) + len(self.chosen):
            self._labelled = np.concatenate([self.split.initial, np.array(self.chosen, int)])
        return self._labelled

    @property
    def unlabelled(self) -> Indices:
        is_unlabelled = np.ones(self.split.pool.max() + 1, bool)
        is_unlabelled[self.labelled[len(self.split.initial) :]] = False
        return self.split.pool[is_unlabelled[self.split.pool]]

    def count_tokens(self, environment: Environment) -> int:
        return int(environment.dataset.lengths[self.labelled].sum())

    def exceeds_budget(self, environment: Environment, batch: Sequence[int] = ()) -> bool:
        """Returns whether S_lab and `batch` together have more tokens than `token_budget`."""
        if not (budget := environment.config.token_budget):
            return False
        batch_token_count = int(environment.dataset.lengths[list(batch)].sum())
        return self.count_tokens(environment) + batch_token_count > budget

    def rewind_to_round(self, round_number: int, config: Config) -> Self:
        """Returns a copy with the S_lab that began the earlier round `round_number`."""
        chosen = self.chosen[: (round_number - 1) * config.candidate_size]
        return dataclasses.replace(self, round=round_number, chosen=chosen)

    def add_labels(self, examples: list[int], fit: Fit | None) -> None:
        """Line 9. If the `fit` with these examples kept its params, it is the next line 2."""
        self.chosen += examples
        self.round += 1
        self.next_model = fit if fit and fit.params is not None and not fit.diverged else None

    def mark_finished(self) -> None:
        self.round, self.is_finished = self.round + 1, True
        self.latest_params = self.next_model = None

    def create_choice(self, config: Config) -> Choice:
        candidates = self.sample_candidates(config)
        pick_count = config.candidate_size // candidates.shape[1]
        return Choice(self.seed, self.round, self.labelled, candidates, pick_count)

    def select_candidates(self, choice: Choice, judgement: Judgement) -> Indices:
        """Line 7: returns the indices of the candidates to label. Ties use a per-policy stream."""
        stream = self.seed, Stream.POLICY, self.round, zlib.crc32(self.policy.name.encode())
        return select_best(judgement.deciding, choice.pick_count, lambda: create_rng(*stream))

    def sample_candidates(self, config: Config) -> Candidates:
        """Returns K disjoint random sets of L from S_unlab, or under search=pool all singletons.

        The draw is from the seed's initial pool, and only an example that this run has labelled
        is replaced. So a seed's policies are offered the same sets as far as their pools agree.
        """
        if config.search == "pool":
            return self.unlabelled[:, None]
        offered_count = config.num_candidates * config.candidate_size
        rng = create_rng(self.seed, Stream.CANDIDATES, self.round)
        permutation = rng.permutation(self.split.pool)[: offered_count + len(self.chosen)]
        is_unlabelled = ~np.isin(permutation, self.chosen)
        offered, is_replaced = permutation[:offered_count], ~is_unlabelled[:offered_count]
        replacements = permutation[offered_count:][is_unlabelled[offered_count:]]
        offered[is_replaced] = replacements[: is_replaced.sum()]
        return offered.reshape(config.num_candidates, config.candidate_size)
