"""Measures the MRR of `span_small`'s oracle under means of replicas and smoother scores.

Usage: python -m benchmarks.open_problem.replicas DATA_DIRECTORY

Each state is a seed's random S_lab of 50 to 200 examples. All scores read the same fine-tunings.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.open_problem.scores import compute_scores
from benchmarks.open_problem.settings import FINAL_SIZE, FIRST_TUNING_SEED, get_fields
from benchmarks.single_round import run_fits
from ltal_jax import load_config
from ltal_jax.analysis.statistics import estimate_mean
from ltal_jax.engine.cache import use_compilation_cache
from ltal_jax.engine.devices import Backend
from ltal_jax.engine.trainer import FitRequest, Trainer
from ltal_jax.random_streams import Stream, derive_key_data
from ltal_jax.reporting.formatting import format_interval
from ltal_jax.simulation.mrr import compute_reciprocal_rank
from ltal_jax.tasks.registry import load_task

STATE_COUNT, REPLICA_COUNT = 24, 8
# A fine-tuning with a fixed number of epochs does not stop on S_eval.
FINE_TUNINGS = {
    "early stopping": {},
    "3 epochs": {"train.max_epochs": 3},
    "3 epochs, a tenth of the rate": {"train.max_epochs": 3, "train.learning_rate": 1e-3},
}


def compute_mrr(scores: np.ndarray, mean_count: int) -> float:
    """`scores` is [replicas, candidates]. Each mean of `mean_count` replicas picks in turn."""
    means = scores.reshape(-1, mean_count, scores.shape[1]).mean(axis=1)
    return float(
        np.mean([compute_reciprocal_rank(np.roll(means, x, 0)) for x in range(len(means))])
    )


@use_compilation_cache()
def main() -> None:
    config = load_config("span_small", get_fields(Path(sys.argv[1]), is_tuning=True))
    task, dataset = load_task(config)
    trainers = {
        name: Trainer(task, dataset, load_config(config, fields), Backend("sequential", 1))
        for name, fields in FINE_TUNINGS.items()
    }
    base_trainer, rows = trainers["early stopping"], []
    sizes = np.linspace(config.initial_size, FINAL_SIZE - 1, STATE_COUNT).astype(int)
    for seed, size in enumerate(sizes, FIRST_TUNING_SEED):
        evaluation, initial, pool = dataset.get_split(config, seed)
        examples = np.r_[initial, pool]
        labelled, candidates = examples[:size], examples[size : size + config.num_candidates]
        keys = (derive_key_data(seed, stream) for stream in (Stream.WEIGHTS, Stream.TRAIN))
        (model,) = run_fits(
            base_trainer, [base_trainer.create_fresh_request(labelled, evaluation, *keys)]
        )
        for name, trainer in trainers.items():
            stopping_set = evaluation if trainer is base_trainer else evaluation[:0]
            requests = [
                FitRequest(
                    model.params,
                    None,
                    np.r_[labelled, candidate],
                    stopping_set,
                    derive_key_data(seed, Stream.FINE_TUNE, replica, candidate),
                    is_fresh=False,
                )
                for replica, candidate in itertools.product(range(REPLICA_COUNT), candidates)
            ]
            models = [fit.params for fit in run_fits(trainer, requests)]
            all_scores = compute_scores(base_trainer, models, evaluation)
            rows += [
                {"fine-tuning": name, "score": score_name, "mean of": count}
                | {"MRR": compute_mrr(np.reshape(scores, (REPLICA_COUNT, -1)), count)}
                for score_name, scores in all_scores.items()
                for count in (1, 2, 4)
            ]
    groups = pd.DataFrame(rows).groupby(["fine-tuning", "score", "mean of"], sort=False)["MRR"]
    print(
        groups.agg(lambda x: format_interval(estimate_mean(x.to_numpy()), ".2f"))
        .unstack()
        .to_string()
    )


if __name__ == "__main__":
    main()
