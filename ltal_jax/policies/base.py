"""The `Policy` interface, with its input (`Offer`) and its output (`Judgement`)."""

import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from ltal_jax.data.splits import Indices
from ltal_jax.engine.solver import Measure
from ltal_jax.errors import InputError

Candidates = Int[np.ndarray, "candidates size"]
Scores = Float[np.ndarray, "replicas candidates"]  # NaN where a fit diverged.
CandidateScores = Float[np.ndarray, " candidates"]
_NO_SCORES = np.zeros((0, 0))
# The current model, several passes of it under dropout, or a committee.
PredictionSource = Literal["model", "dropout", "committee"]


class Choice(NamedTuple):
    """The selection problem of one run in one round."""

    seed: int
    round: int
    labelled: Indices
    candidates: Candidates  # Under search=pool, each pool example is one candidate.
    pick_count: int  # The number of candidates to label.


class Judgement(NamedTuple):
    """A policy's scores for the candidates of one `Choice`."""

    deciding: CandidateScores  # Higher is better, and ties are broken at random.
    listed: Scores = _NO_SCORES  # The scores that are recorded in the tables.
    description: np.ndarray | None = None  # Candidate features, to train a learned policy on.

    @classmethod
    def of(cls, values: CandidateScores | Sequence[float]) -> "Judgement":
        scores = np.asarray(values)
        scores = scores if scores.dtype.kind == "f" else scores.astype(float)
        return cls(scores, scores[None])


class Offer(Protocol):
    """The choices of one or more runs, whose rounds may differ. Results have one item per run."""

    @property
    def choices(self) -> Sequence[Choice]: ...

    def numbers(self, ids: Iterable[str]) -> list[int]:
        """Returns the indices of the training examples with these `ids`."""

    def texts(self, examples: Iterable[int]) -> list[str]:
        """Returns each example's original text, or else its tokens joined by spaces."""

    def pools(self) -> Iterator[Indices]:
        """Yields each run's unlabelled examples (S_unlab)."""

    def word_counts(self) -> sparse.csr_array:
        """Returns the [examples, words] count matrix, which all runs share."""

    def tokens(self) -> Iterator[Int[np.ndarray, "candidates size"]]:
        """Yields the token count of each example of each candidate."""

    def measure(
        self, function: Measure, source: PredictionSource = "model"
    ) -> Iterator[np.ndarray]:
        """Yields `function` of each example's predictions, as [candidates, size, ...]."""

    def measure_labelled(self, function: Measure) -> Iterator[np.ndarray]:
        """Like `measure`, for S_lab, as [examples, ...]."""

    def measure_pool(self, function: Measure) -> Iterator[np.ndarray]:
        """Like `measure`, for S_unlab."""

    def measure_these(
        self, function: Measure, examples: list[Indices], more: int
    ) -> Iterator[np.ndarray]:
        """Like `measure`, for distinct `examples`: S_lab, candidates and at most `more` others."""

    def fine_tuned_scores(self) -> Iterable[Scores]:
        """Returns the score on S_eval after fine-tuning with each candidate's labels."""


class Policy(abc.ABC):
    """A query strategy. docs/own_model.md shows how to write one."""

    name: str
    needs_model = True  # If False, a model is trained only at the curve's points.
    needs_dropout = False
    needs_committee = False  # If True, its committees are batched with other runs' fits.
    sees_labels = False  # Only such a policy may call `fine_tuned_scores`.
    min_replicas = 1  # A lower bound on `config.replicas` for `fine_tuned_scores`.
    labels_everything = False  # If True, the whole pool is in S_lab from the start of its run.

    @abc.abstractmethod
    def judge(self, offer: Offer) -> Iterable[Judgement]:
        """Returns a `Judgement` for each of `offer.choices`."""

    def in_round(self, seed: int, round_number: int) -> "Policy":
        """Returns the policy that selects in round `round_number`."""
        return self

    def has_round(self, seed: int, round_number: int) -> bool:
        """Returns False to end the run before round `round_number` selects."""
        return True


def collect_judgements(policy: Policy, offer: Offer) -> list[Judgement]:
    """Calls `policy.judge` and validates the result, since the policy may be user-defined."""
    judgements = list(policy.judge(offer))
    shapes = [np.shape(x.deciding) if isinstance(x, Judgement) else None for x in judgements]
    if shapes != [(len(choice.candidates),) for choice in offer.choices]:
        raise InputError(
            f"The policy '{policy.name}' must give a Judgement for each of offer.choices, "
            "with one number for each candidate."
        )
    return judgements


def select_best(
    scores: CandidateScores, count: int, get_rng: Callable[[], np.random.RandomState]
) -> Indices:
    """Returns the indices of the top `count` scores, best first: ties shuffled, NaN last.

    Seeding a generator takes longer than the selection, so only a tie calls `get_rng`.
    """
    costs = -scores
    top_indices = np.flatnonzero(~(costs > np.partition(costs, count - 1)[count - 1]))
    if len(np.unique(costs[top_indices])) < len(top_indices):
        top_indices = get_rng().permutation(top_indices)
    return top_indices[np.argsort(costs[top_indices], kind="stable")[:count]]
