"""How much a model's predictions still change as labels arrive."""

import dataclasses
import itertools
import math
import zlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, Int

from ltal_jax.data.corpus import Kind
from ltal_jax.data.splits import Indices
from ltal_jax.engine.scheduler import Call
from ltal_jax.engine.trainer import Query, Trainer
from ltal_jax.tasks.base import Params, Predictions
from ltal_jax.tasks.prefill import group_by_seat

STOP_SET_SIZE = 2000

Codes = Int[np.ndarray, "sites decisions"]  # The likeliest class of each decision.

_CODE_TYPE = np.dtype("<u2")
_MAX_QUERY_SITES = 2**15  # With padding.
# As fractions of the labels: the oldest model that is compared, and the newest that suffices.
_WINDOW_START, _WINDOW_END = 0.75, 0.9
# Two models' disagreement grows with this power of the logarithm of their ratio of labels.
_CHANGE_EXPONENT = 0.6


@dataclasses.dataclass(frozen=True)
class _LikeliestClasses:
    """A measure. Equal instances share a program."""

    max_length: int

    def __call__(self, predictions: Predictions, seat_count: int) -> Array:
        codes = predictions.logits.argmax(axis=-1)
        return group_by_seat(codes, predictions, seat_count, self.max_length)


def predict_codes(trainer: Trainer, params: Params, examples: Indices) -> Codes:
    return _predict_all_codes([(trainer, params, examples)])[0]


def request_codes(trainer: Trainer, params: Params, examples: Indices) -> Call:
    return Call(_predict_all_codes, (trainer, params, examples), _predict_all_codes)


def _predict_all_codes(inputs: list[tuple[Trainer, Params, Indices]]) -> list[Codes]:
    """All `inputs` have one trainer, and share its dispatches."""
    trainer = inputs[0][0]
    lengths = trainer.task.lengths
    measure = _LikeliestClasses(int(lengths.max()))
    query_size = min(STOP_SET_SIZE, len(lengths), max(1, _MAX_QUERY_SITES // measure.max_length))
    queries = [
        [
            Query((params,), x)
            for x in np.array_split(examples, math.ceil(len(examples) / query_size))
        ]
        for _, params, examples in inputs
    ]
    padded = trainer.compute_measure(measure, list(itertools.chain(*queries)), query_size)
    positions = np.arange(measure.max_length)
    return [
        np.concatenate([next(padded)[positions < lengths[x.examples, None]] for x in model_queries])
        for model_queries in queries
    ]


def encode_codes(codes: Codes) -> bytes:
    return zlib.compress(codes.astype(_CODE_TYPE).tobytes(), level=1)


def decode_codes(data: bytes) -> Int[np.ndarray, " decisions"]:
    """Inverts `encode_codes`, but flattens."""
    return np.frombuffer(zlib.decompress(data), _CODE_TYPE)


def select_window(earlier_counts: Sequence[int], labelled_count: int) -> list[int]:
    """Returns the indices of the earlier models to compare with. It is empty if all are recent."""
    old_counts = [x for x in earlier_counts if 0 < x <= _WINDOW_END * labelled_count]
    if not old_counts:
        return []
    start = min(max(old_counts), _WINDOW_START * labelled_count)
    return [index for index, x in enumerate(earlier_counts) if start <= x < labelled_count]


def compute_change(kind: Kind, first: Codes, second: Codes, count_ratio: float) -> float:
    """Returns 100 minus the F1 of one model's predictions against another's.

    It is rescaled from their ratio of labels to a doubling, so that the batch size does not matter.
    """
    # Except in classification, 0 is the tag O or an absent label, which F1 does not count.
    min_code = int(kind != "classification")
    count, is_item = np.count_nonzero, first >= min_code
    item_count = count(is_item) + count(second >= min_code)
    if not all(count(codes != codes.flat[0]) for codes in (first, second)):
        return 100.0  # A constant model has learned nothing yet.
    disagreement = 1 - 2 * count((first == second) & is_item) / item_count
    return float(100 * min(1, rescale_disagreement(disagreement, count_ratio)))


def rescale_disagreement(disagreement: float, count_ratio: float) -> float:
    """Returns the disagreement to expect if the ratio of two models' labels were 2."""
    return disagreement / math.log2(count_ratio) ** _CHANGE_EXPONENT


def compute_chance_disagreement(kind: Kind, codes: Codes) -> float:
    """Returns the share of `codes` that shuffling them would change. For an F1 it is taken as 1."""
    if kind != "classification":
        return 1.0
    return float(1 - np.sum(np.square(np.bincount(codes.ravel()) / codes.size)))


def list_changes(kind: Kind, counts: Sequence[int], codes: Sequence[Codes]) -> list[float | None]:
    """Returns each model's mean change from its window, for models with the same stop set."""
    changes: list[float | None] = []
    for index, count in enumerate(counts):
        window = select_window(counts[:index], count)
        values = [compute_change(kind, codes[index], codes[x], count / counts[x]) for x in window]
        changes.append(float(np.mean(values)) if values else None)
    return changes
