"""Applies the stopping rule to the runs of `record.py`, and prints its labels and losses.

Usage: python -m benchmarks.project.stopping DATA_DIRECTORY OUTPUT_DIRECTORY [CORPUS...]

As in `select`, the rule gets an estimated score and a forecast, so this cross-validates. It skips
the rounds at which predictions are unstable even for a score far below the last one known.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.project.corpora import DERIVED, HELD_OUT, TUNING
from benchmarks.project.evaluate import load_runs
from benchmarks.project.record import BATCH_SIZE, Arrays, Corpus, train_model
from ltal_jax.engine.cache import use_compilation_cache
from ltal_jax.validation.curve import measure_curves
from ltal_jax.validation.forecast import fit_learning_curve
from ltal_jax.validation.score import Scorer
from ltal_jax.validation.stability import list_changes
from ltal_jax.validation.stopping import compute_advice, compute_change_limit

MAX_LOSS = 1.5
# Points by which an estimate may lie below the test score, and below the previous estimate.
_TEST_SLACK, _ESTIMATE_SLACK = 12, 3
_TAGGING_FORECAST_SEEDS = 1  # Other tagging runs test stability alone, which needs no score.


def find_stop(corpus: Corpus, run: Arrays) -> dict:
    """Returns the index of the round at which the rule stops, and the forecast gains on the way."""
    kind, sizes, order = str(run["kind"]), run["size"].tolist(), run["order"]
    changes, min_score, gains = list_changes(kind, sizes, run["predictions"]), None, []
    for index, (size, change) in enumerate(zip(sizes[:-1], changes, strict=False)):
        codes, score = run["predictions"][index], min_score or run["test"][index, 0] - _TEST_SLACK
        if change is None or change > compute_change_limit(kind, score, codes, size):
            continue
        if kind == "tagging" and run["seed"] >= _TAGGING_FORECAST_SEEDS:
            return {"index": index, "gains": gains}
        trainer, group_ids = corpus.get_trainer(len(order)), corpus.dataset.text_group_ids
        labelled, pool = np.split(order, [size])
        params = train_model(trainer, labelled)
        curves = measure_curves(trainer, labelled, pool, group_ids, 0, (0.25, 1), 5, params)
        curve = fit_learning_curve(Scorer(kind, len(pool), int(run["is_macro"])), curves)
        gain = curve.predict_gain(BATCH_SIZE).value
        limit = compute_change_limit(kind, curve.score[0], codes, size)
        advice = compute_advice(change, limit, gain, BATCH_SIZE)
        gains += [gain] if advice.reason != "changing" else []
        if advice.should_stop:
            return {"index": index, "gains": gains}
        min_score = curve.score[0] - _ESTIMATE_SLACK
    return {"index": len(sizes) - 1, "gains": gains}


@use_compilation_cache()
def main() -> None:
    data_directory, directory = map(Path, sys.argv[1:3])
    rows = []
    for name in sys.argv[3:] or [*TUNING, *HELD_OUT, *DERIVED]:
        corpus = None
        for run in load_runs(directory, name, "stop"):
            if not (path := directory / f"{name}-advice-{run['seed']}.json").exists():
                corpus = corpus or Corpus(name, data_directory, directory)
                path.write_text(json.dumps(find_stop(corpus, run)))
            stop = json.loads(path.read_text())
            loss = run["test"][-1, :2] - run["test"][stop["index"], :2]
            rows.append(
                {"corpus": name, "pool": run["size"][-1], "labels": run["size"][stop["index"]]}
                | {"loss": loss[0], "% within": 100 * (loss[0] <= MAX_LOSS)}
                | {"macro loss": loss[1], "macro % within": 100 * (loss[1] <= MAX_LOSS)}
                | {"gain": max(stop["gains"], default=np.nan), "delayed": len(stop["gains"]) > 1}
            )
    groups = pd.DataFrame(rows).groupby("corpus", sort=False)
    print(groups.mean().astype(float).round(2).assign(seeds=groups.size()).to_string())


if __name__ == "__main__":
    main()
