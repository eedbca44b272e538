"""Simulates labelling projects once, and stores the predictions that the other scripts evaluate.

Usage: python -m benchmarks.project.record DATA_DIRECTORY OUTPUT_DIRECTORY PARTS CORPUS...

PARTS is `score`, `forecast` or `stop`, between commas. A finished file is not recorded again.
"""

import functools
import os
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.project.corpora import TUNING, load_corpus_config
from ltal_jax.data.dataset import load_dataset
from ltal_jax.data.splits import Indices
from ltal_jax.engine.cache import use_compilation_cache
from ltal_jax.engine.trainer import FitRequest, Query, Trainer
from ltal_jax.policies.measures import compute_margin
from ltal_jax.storage.files import replace_atomically
from ltal_jax.tasks.base import Params
from ltal_jax.tasks.registry import resolve_task_class
from ltal_jax.validation.curve import measure_curves
from ltal_jax.validation.folds import create_trainer
from ltal_jax.validation.outputs import Outputs, compute_outputs

SEED_COUNT = int(os.environ.get("SEED_COUNT", "20"))
BATCH_SIZE, SCORE_ROUND, RANDOM_SHARE = 100, 5, 0.2
FORECAST_SIZES, FORECAST_FACTOR = (200, 300, 400), 3
FRACTIONS = 0.25, 0.5, 1
# For `stop`. A tagging run goes from the second size straight to the whole pool, to save time.
TAGGING_POOL_SIZE, TAGGING_MAX_SIZE = 3000, 2100
STOP_SET_SIZE = 2000
_KEY = np.zeros(2, np.uint32)

Arrays = dict[str, np.ndarray]


class Corpus:
    def __init__(self, name: str, data_directory: Path, output_directory: Path) -> None:
        self.name, self.config = name, load_corpus_config(name, data_directory, output_directory)
        task_class = resolve_task_class(self.config, None)
        self.dataset = load_dataset(self.config, task_class.kind)
        self.task = task_class(self.dataset, self.config)
        self.is_tagging = self.task.kind == "tagging"
        self.get_trainer = functools.cache(
            lambda size: create_trainer(self.task, self.dataset, self.config, size, 1)
        )
        self.trainer = self.get_trainer(FORECAST_FACTOR * max(FORECAST_SIZES))

    def record_score(self, seed: int) -> Arrays:
        arrays = {}
        shares = {"margin": 0, "mixed": RANDOM_SHARE} if self.name in TUNING else {"margin": 0}
        for name, share in shares.items():
            order, is_random, params = self._label_by_margin(seed, SCORE_ROUND, share)
            labelled, pool = np.split(order, [len(is_random)])
            arrays |= self._record_curves(name, labelled, pool, seed, (1,), params)
            arrays[f"{name}/is_random"] = is_random
            arrays[f"{name}/test"] = score_on_test(self.trainer, params)
        return arrays

    def record_forecast(self, seed: int) -> Arrays:
        arrays, size = {}, FORECAST_SIZES[seed % len(FORECAST_SIZES)]
        final_size = FORECAST_FACTOR * size
        orders = {
            "random": np.random.RandomState(seed).permutation(self.dataset.train),
            "margin": self._label_by_margin(seed, final_size // BATCH_SIZE - 1, 0)[0],
        }
        for name, order in orders.items():
            params = train_model(self.trainer, order[:size])
            arrays |= self._record_curves(name, order[:size], order[size:], seed, FRACTIONS, params)
            arrays[f"{name}/test_now"] = score_on_test(self.trainer, params)
            params = train_model(self.trainer, order[:final_size], params)
            arrays[f"{name}/test"] = score_on_test(self.trainer, params)
        return arrays

    def record_stop(self, seed: int) -> Arrays:
        order = np.random.RandomState(seed).permutation(self.dataset.train)
        order = order[:TAGGING_POOL_SIZE] if self.is_tagging else order
        trainer, params = self.get_trainer(len(order)), None
        stop_set = np.random.RandomState(seed + 1000).permutation(order)[:STOP_SET_SIZE]
        rounds, end = [], TAGGING_MAX_SIZE + 1 if self.is_tagging else len(order)
        for size in [*range(BATCH_SIZE, end, BATCH_SIZE), len(order)]:
            params = train_model(trainer, order[:size], params)
            outputs = compute_outputs(trainer, params, stop_set)
            probabilities = np.exp(outputs.log_probabilities)
            entropy = -(probabilities * outputs.log_probabilities).sum(axis=-1)
            is_unlabelled = ~np.isin(stop_set, order[:size])[outputs.site_rows]
            rounds.append(
                {
                    "size": size,
                    "test": score_on_test(trainer, params),
                    "predictions": probabilities.argmax(axis=-1).astype(np.uint8),
                    "entropy": entropy[is_unlabelled].sum()
                    / max(1, entropy[is_unlabelled].size)
                    / np.log(probabilities.shape[-1]),
                }
            )
            order[size:] = rank_by_margin(trainer, params, order[size:], len(order))
        arrays = {key: np.array([x[key] for x in rounds]) for key in rounds[0]}
        return arrays | {"order": order, "site_counts": outputs.site_counts, "stop_set": stop_set}

    def _label_by_margin(
        self, seed: int, round_count: int, random_share: float
    ) -> tuple[Indices, np.ndarray, Params]:
        """Returns all examples with the labelled ones first, which are random, and the model."""
        rng, trainer = np.random.RandomState(seed), self.trainer
        order, is_random = rng.permutation(self.dataset.train), [True] * BATCH_SIZE
        params = train_model(trainer, order[:BATCH_SIZE])
        active_count = round((1 - random_share) * BATCH_SIZE)
        for size in range(BATCH_SIZE, BATCH_SIZE * (round_count + 1), BATCH_SIZE):
            order[size:] = rank_by_margin(trainer, params, order[size:], len(order))
            rng.shuffle(order[size + active_count :])
            is_random += [index >= active_count for index in range(BATCH_SIZE)]
            params = train_model(trainer, order[: size + BATCH_SIZE], params)
        return order, np.array(is_random), params

    def _record_curves(
        self,
        name: str,
        labelled: Indices,
        pool: Indices,
        seed: int,
        fractions: tuple,
        params: Params,
    ) -> Arrays:
        arrays, group_ids = {}, self.dataset.text_group_ids
        curves = measure_curves(self.trainer, labelled, pool, group_ids, seed, fractions, 5, params)
        for repeat, curve in enumerate(curves):
            arrays |= flatten_outputs(f"{name}/{repeat}/pool", curve[-1].pool)
            arrays[f"{name}/{repeat}/posterior_error"] = np.array(curve[-1].posterior_error)
            for index, point in enumerate(curve):
                arrays |= flatten_outputs(f"{name}/{repeat}/{index}/held_out", point.held_out)
                arrays[f"{name}/{repeat}/{index}/train_size"] = np.array(point.train_size)
        return arrays


def train_model(trainer: Trainer, examples: Indices, params: Params = None) -> Params:
    (fit,) = trainer.run_fits([FitRequest(params, _KEY, examples, examples[:0], _KEY, True)])
    return fit.params


def score_on_test(trainer: Trainer, params: Params) -> np.ndarray:
    """Returns micro-F1, macro-F1, and then each class's F1."""
    return np.hstack(trainer.score_on_test([params])[0].classes)


def rank_by_margin(trainer: Trainer, params: Params, pool: Indices, capacity: int) -> Indices:
    if not len(pool):
        return pool
    (scores,) = trainer.compute_measure(compute_margin, [Query((params,), pool)], capacity)
    return pool[np.argsort(-scores, kind="stable")]


def flatten_outputs(prefix: str, outputs: Outputs) -> Arrays:
    return {
        f"{prefix}/{name}": array.astype(np.float16) if array.dtype.kind == "f" else array
        for name, array in outputs._asdict().items()
    }


@use_compilation_cache()
def main() -> None:
    data_directory, output_directory = map(Path, sys.argv[1:3])
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[4:]:
        corpus = Corpus(name, data_directory, output_directory)
        dataset = corpus.dataset
        summary = {"kind": corpus.task.kind, "train_size": len(dataset.train)}
        summary["is_macro"] = corpus.task.metric_setting == "macro_f1"
        for part in sys.argv[3].split(","):
            for seed in range(SEED_COUNT):
                path, start = output_directory / f"{name}-{part}-{seed}.npz", time.process_time()
                if not path.exists():
                    arrays = getattr(corpus, f"record_{part}")(seed)
                    with (
                        replace_atomically(path) as temporary_path,
                        temporary_path.open("wb") as file,
                    ):
                        np.savez(file, **arrays, **summary)
                    print(f"{path.name}: {time.process_time() - start:.1f} CPU s", flush=True)


if __name__ == "__main__":
    main()
