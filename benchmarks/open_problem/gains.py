"""Measures each oracle's gain over `random` and `longest`, for its own model and the neural ones.

    python -m benchmarks.open_problem.gains DATA_DIRECTORY OUTPUT_DIRECTORY VARIANT SEED_COUNT

`--tuning` uses other seeds and another test set. The same command resumes, or adds seeds.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from threadpoolctl import threadpool_limits

import ltal_jax
from benchmarks.open_problem.convex_span import ConvexSpanTask
from benchmarks.open_problem.last_layer import LastLayerOracle
from benchmarks.open_problem.settings import FINAL_SIZE, FIRST_TUNING_SEED, get_fields
from ltal_jax.analysis.statistics import estimate_ratio
from ltal_jax.reporting.formatting import format_interval


class Variant(NamedTuple):
    fields: dict[str, Any]
    task: Any = ConvexSpanTask
    policy: Any = "oracle"


_CONVEX_FIELDS = {
    "data.embeddings": "hf:sentence-transformers/all-MiniLM-L6-v2",
    "model.embedding_size": 128,
    "train.l2": 4.0,
}
VARIANTS = {
    "convex": Variant(_CONVEX_FIELDS),
    "convex_loss": Variant(_CONVEX_FIELDS | {"oracle.score": "loss"}),
    "convex_eval_2000": Variant(_CONVEX_FIELDS | {"eval_size": 2000}),
    "convex_loss_2000": Variant(_CONVEX_FIELDS | {"oracle.score": "loss", "eval_size": 2000}),
    "last_layer": Variant({}, None, LastLayerOracle()),
}


def summarize_gains(curves: pd.DataFrame) -> pd.DataFrame:
    """Returns the scores at `FINAL_SIZE`, and the gains in % with 95% intervals over seeds."""
    scores = (
        curves[curves.examples == FINAL_SIZE]
        .pivot(index="seed", columns="policy", values="score")
        .dropna()
    )
    gains = {
        f"% over {baseline}": {
            policy: format_interval(
                estimate_ratio(
                    100 * (x - scores[baseline]).to_numpy(), scores[baseline].to_numpy()
                ),
                "+.1f",
            )
            for policy, x in scores.items()
            if policy != baseline
        }
        for baseline in ("random", "longest")
    }
    return pd.DataFrame({"seeds": scores.count(), "F1": scores.mean().round(1)} | gains)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("variant", choices=VARIANTS)
    parser.add_argument("seed_count", type=int)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument(
        "--replays", nargs="*", default=["span_small"], help="Configs to train on the picks."
    )
    arguments = parser.parse_args()
    variant, first_seed = VARIANTS[arguments.variant], FIRST_TUNING_SEED * arguments.tuning
    seeds = range(first_seed, first_seed + arguments.seed_count)
    fields = get_fields(arguments.data_directory, arguments.tuning) | {"test_every": 150}
    directory = arguments.output_directory / (arguments.variant + "_tuning" * arguments.tuning)
    threadpool_limits(1)
    study = ltal_jax.simulate(
        "span_small",
        fields | variant.fields,
        task=variant.task,
        policies=["random", "longest", variant.policy],
        seeds=seeds,
        workdir=directory / "picks",
    )
    print(f"Its own model:\n{summarize_gains(study.curves)}")
    for config in arguments.replays:
        replay_fields = fields | {"picks": str(study.workdir), "eval_size": study.config.eval_size}
        replay = ltal_jax.simulate(config, replay_fields, seeds=seeds, workdir=directory / config)
        print(f"{config} on these picks:\n{summarize_gains(replay.curves)}")


if __name__ == "__main__":
    main()
