"""Times one oracle round of ltal_jax beside the same round in PyTorch, on the CPU.

    python benchmarks/oracle_round.py --configs=span,span_small,questions \\
        --train=qasrl.jsonl --embeddings=glove.txt

A round is line 2 and K = 5 fine-tunings for each of 2 seeds, with 4 epochs for every fit. By
default it is at 288 labels and 512 evaluation examples, with batches of 32. With --midway, it is
halfway through the config's own study, with its S_eval and batches. The two sides alternate, on
the same splits and candidates, and each repeat has new seeds. One round of each warms up first.
It needs `pip install -e . torch`.
"""

import multiprocessing
import pkgutil
import resource
import time
import timeit
from collections.abc import Callable
from functools import partial
from multiprocessing.pool import Pool
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags
from peers import TORCH_TRAINERS
from single_round import run_single_round

from ltal_jax import Config, load_config
from ltal_jax.data.dataset import Dataset

TRAIN = flags.DEFINE_string("train", None, "A file of the configs' task.", required=True)
EMBEDDINGS = flags.DEFINE_string("embeddings", None, "GloVe vectors.", required=True)
CONFIGS = flags.DEFINE_list("configs", "span,span_small", "The models to time.")
REPEATS = flags.DEFINE_integer("repeats", 5, "Timed rounds of each side.")
MIDWAY = flags.DEFINE_bool("midway", False, "Use the config's own sizes.")
_ROUND_FIELDS = {"num_candidates": 5, "num_rounds": 2, "test_every": 1000, "train.max_epochs": 4}
_SIZE_FIELDS = {"initial_size": 288, "eval_size": 512, "train.batch_size": 32}
_PEERS = {task: [class_path] for task, class_path in TORCH_TRAINERS.items()}
_PEERS["span"].insert(0, "peers.torch_span.PaddedSpanTrainer")
_SEEDS_PER_ROUND = 2


def run_torch_round(process_pool: Pool, config: Config, peer: str, runs: list) -> list[float]:
    evaluation = [tuple(run.split.evaluation.tolist()) for run in runs]
    base_fits = [
        (peer, None, run.labelled, examples, run.seed)
        for run, examples in zip(runs, evaluation, strict=True)
    ]
    fine_tunings = [
        (peer, state, np.concatenate([run.labelled, candidate]), examples, index)
        for run, examples, (_, state) in zip(
            runs, evaluation, process_pool.starmap(_fit_torch_model, base_fits, 1), strict=True
        )
        for index, candidate in enumerate(run.sample_candidates(config))
    ]
    return [score for score, _ in process_pool.starmap(_fit_torch_model, fine_tunings, 1)]


def compare_round_times(config_name: str) -> None:
    from ltal_jax.engine.devices import Backend, count_cores
    from ltal_jax.policies.oracle import Oracle
    from ltal_jax.simulation.simulator import Simulator
    from ltal_jax.simulation.start import start_runs
    from ltal_jax.tasks.registry import load_task

    data_fields = {"data.train": TRAIN.value, "data.test": "", "data.embeddings": EMBEDDINGS.value}
    defaults = load_config(config_name)
    midway_fields = {"initial_size": (defaults.initial_size + defaults.final_size) // 2}
    size_fields = midway_fields if MIDWAY.value else _SIZE_FIELDS
    config = load_config(config_name, _ROUND_FIELDS | size_fields | data_fields)
    task, dataset = load_task(config)
    seeds = range(_SEEDS_PER_ROUND * (1 + REPEATS.value))
    runs = start_runs([Oracle(config.oracle)], seeds, dataset, config)
    for run in runs:
        run.round = 2  # Not a curve point, so the test set is not scored.
    simulator = Simulator(runs[:_SEEDS_PER_ROUND], task, dataset, config, Backend("sequential", 1))

    def run_ltal_round(runs: list) -> list[float]:
        return [score for record in run_single_round(simulator, runs) for score in record.scores[0]]

    rows = []
    with multiprocessing.get_context("spawn").Pool(
        count_cores(), _init_torch_trainers, (dataset, config)
    ) as process_pool:
        sides: dict[str, Callable[[list], list[float]]] = {
            **{
                peer: partial(run_torch_round, process_pool, config, peer)
                for peer in _PEERS[config.task]
            },
            "ltal_jax": run_ltal_round,
        }
        for repeat in range(1 + REPEATS.value):
            for side, run_round in sides.items():
                start = time.perf_counter()
                scores = run_round(runs[repeat * _SEEDS_PER_ROUND :][:_SEEDS_PER_ROUND])
                rows.append((side, repeat, time.perf_counter() - start, np.mean(scores)))

    rounds = pd.DataFrame(rows, columns=["side", "repeat", "seconds", "score"]).set_index("side")
    timed_rounds = rounds[rounds["repeat"] > 0].groupby("side")
    table = timed_rounds["seconds"].agg(["mean", "min", "max"])
    table["first round"] = rounds[rounds["repeat"] == 0]["seconds"]
    table["times ours"] = table["mean"] / table["mean"]["ltal_jax"]
    table["mean score"] = timed_rounds["score"].mean()
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"\n{config_name}: seconds per round on {count_cores()} cores.", end=" ")
    print(f"Our peak memory: {peak_gigabytes:.2f} GB.")
    print(table.to_string(float_format="{:.2f}".format), flush=True)
    if config.task == "span":
        flop_rate = measure_matmul_flops()
        round_flops = count_span_flops(config, dataset, runs) / (1 + REPEATS.value)
        min_seconds = round_flops / flop_rate / count_cores()
        print(f"Its matrix products alone, at {flop_rate / 1e9:.0f} GFLOP/s per core:", end=" ")
        print(f"{min_seconds:.2f} s.")


def count_span_flops(config: Config, dataset: Dataset, runs: list) -> float:
    """Returns the operations in the matrix products of one round of all `runs`, unpadded."""
    model, hidden_size = config.model, config.model.hidden_size
    input_weight_count = model.embedding_size * 6 * hidden_size
    weight_count = input_weight_count + (10 * model.num_layers - 6) * hidden_size**2
    weight_count += 2 * hidden_size * model.head_size

    def count_forward_flops(example_indices: np.ndarray) -> float:
        lengths = dataset.lengths[example_indices].astype(float)
        return (2 * weight_count * lengths + model.head_size * lengths * (lengths + 1)).sum()

    epoch_flops = sum(
        3 * count_forward_flops(run.labelled)
        # No gradient is computed for the frozen word vectors.
        - 2 * input_weight_count * dataset.lengths[run.labelled].sum()
        + count_forward_flops(run.split.evaluation)
        for run in runs
    )
    return (1 + config.num_candidates) * config.train.max_epochs * epoch_flops


def measure_matmul_flops(repeat_count: int = 3000) -> float:
    """Returns one core's operations per second, on a product too small for several threads."""
    import jax

    from ltal_jax.engine.devices import Backend

    def multiply_repeatedly(left: jax.Array, right: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, repeat_count, lambda _, result: result @ right, left)

    left, right = np.ones((18, 192), np.float32), np.eye(192, dtype=np.float32)
    program = (
        jax.jit(multiply_repeatedly)
        .lower(left, right)
        .compile(Backend("sequential", 1).get_compiler_options())
    )
    seconds = timeit.repeat(lambda: program(left, right).block_until_ready(), number=1, repeat=10)
    return 2 * repeat_count * left.size * len(right) / min(seconds)


# PyTorch is imported only in its own processes, and JAX only in this one.
_torch_trainers: dict[str, Any] = {}


def _init_torch_trainers(dataset: Dataset, config: Config) -> None:
    _torch_trainers.update(
        {name: pkgutil.resolve_name(name)(dataset, config) for name in _PEERS[config.task]}
    )


def _fit_torch_model(peer: str, *arguments: object) -> tuple[float, dict]:
    return _torch_trainers[peer].fit_model(*arguments)


def main(_: list[str]) -> None:
    for name in CONFIGS.value:
        compare_round_times(name)


if __name__ == "__main__":
    app.run(main)
