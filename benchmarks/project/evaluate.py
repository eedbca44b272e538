"""Prints the errors of the score and of the forecast, on the files of `record.py`.

Usage: python -m benchmarks.project.evaluate OUTPUT_DIRECTORY [CORPUS...]
"""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.project.corpora import DERIVED, HELD_OUT, TUNING
from benchmarks.project.record import FORECAST_FACTOR, FRACTIONS, Arrays
from ltal_jax.validation.curve import CurvePoint, Curves
from ltal_jax.validation.forecast import fit_learning_curve
from ltal_jax.validation.outputs import Outputs
from ltal_jax.validation.score import Interval, Scorer

METRICS = "pooled", "macro"  # By column of the scores.
_UNLIMITED = 10**7  # A pool size beside which the labelled examples have no weight.


def load_runs(directory: Path, corpus: str, part: str) -> Iterator[Arrays]:
    for path in sorted(directory.glob(f"{corpus}-{part}-*.npz")):
        yield dict(np.load(path)) | {"seed": int(path.stem.rpartition("-")[2])}


def load_curves(run: Arrays, name: str, point_count: int) -> Curves:
    def load_outputs(prefix: str) -> Outputs:
        arrays = (run[f"{name}/{prefix}/{field}"] for field in Outputs._fields)
        return Outputs._make(x.astype(np.float32) if x.dtype.kind == "f" else x for x in arrays)

    return [
        [
            CurvePoint(
                float(run[f"{name}/{repeat}/{index}/train_size"]),
                load_outputs(f"{repeat}/{index}/held_out"),
                load_outputs(f"{repeat}/pool") if index == point_count - 1 else None,
                float(run.get(f"{name}/{repeat}/posterior_error", 0)),
            )
            for index in range(point_count)
        ]
        for repeat in range(3)
        if f"{name}/{repeat}/pool/examples" in run
    ]


def create_scorer(run: Arrays, curves: Curves, column: int) -> Scorer:
    pool_size = int(run["train_size"]) - len(curves[0][0].held_out.examples)
    return Scorer(str(run["kind"]), pool_size, column)


def compare_with_truth(method: str, metric: str, estimate: Interval, truth: float) -> dict:
    truth = float(truth)
    error, is_covered = estimate.value - truth, estimate.low <= truth <= estimate.high
    keys = {"method": method, "metric": metric}
    return keys | {
        "truth": truth,
        "bias": error,
        "error": abs(error),
        "covered": 100 * is_covered,
    }


def evaluate_score(run: Arrays) -> Iterator[dict]:
    curves = load_curves(run, "margin", 1)
    scorer, truth = create_scorer(run, curves, 0), run["margin/test"]
    plain = [[point._replace(pool=None)] for (point,) in curves]
    methods = {"calibrated": (curves, truth), "plain": (plain, truth)}
    # With the pool's true labels as the test set, which separates a test file's shift from bias.
    pool_points = [[CurvePoint(0, point.pool, None)] for (point,) in curves]
    pool_scores = dataclasses.replace(scorer, pool_size=_UNLIMITED).estimate_scores(curves)
    pool_truth = scorer.estimate_scores(pool_points)[0, 0]
    yield compare_with_truth(
        "on the pool", METRICS[0], Interval.from_resamples(pool_scores[:, 0]), pool_truth
    )
    if "mixed/test" in run:
        rows = np.flatnonzero(run["mixed/is_random"])
        random_parts = [
            [CurvePoint(0, point.held_out.take_rows(rows), None)]
            for (point,) in load_curves(run, "mixed", 1)
        ]
        methods["random share"] = random_parts, run["mixed/test"]
    for method, (points, true_scores) in methods.items():
        scores = scorer.estimate_scores(points)
        for column in np.flatnonzero(np.isfinite(true_scores)):
            estimate = Interval.from_resamples(scores[:, column])
            metric = METRICS[column] if column < len(METRICS) else "each class"
            yield compare_with_truth(method, metric, estimate, true_scores[column])


def evaluate_forecast(run: Arrays) -> Iterator[dict]:
    for policy in "random", "margin":
        curves = load_curves(run, policy, len(FRACTIONS))
        for column, metric in enumerate(METRICS):
            curve = fit_learning_curve(create_scorer(run, curves, column), curves)
            estimate = curve.predict_score(FORECAST_FACTOR * curve.labelled_count)
            yield compare_with_truth(policy, metric, estimate, run[f"{policy}/test"][column])


def main() -> None:
    directory, corpora = Path(sys.argv[1]), sys.argv[2:] or [*TUNING, *HELD_OUT, *DERIVED]
    for part, evaluate_run in ("score", evaluate_score), ("forecast", evaluate_forecast):
        rows = [
            row | {"corpus": corpus, "seed": run["seed"]}
            for corpus in corpora
            for run in load_runs(directory, corpus, part)
            for row in evaluate_run(run)
        ]
        if rows:
            groups = pd.DataFrame(rows).groupby(["corpus", "method", "metric"], sort=False)
            table = groups.mean().assign(seed=groups.seed.nunique())
            print(f"{part}:\n{table.rename(columns={'seed': 'seeds'}).round(1).to_string()}\n")


if __name__ == "__main__":
    main()
