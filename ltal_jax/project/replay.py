"""Where the stopping rule would have ended the runs of a simulation."""

import collections
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from ltal_jax.data.corpus import Kind
from ltal_jax.simulation.records import SimulationRecord
from ltal_jax.storage.records import RunKey
from ltal_jax.validation.stability import decode_codes, list_changes
from ltal_jax.validation.stopping import compute_change_limit


class SimulatedStops(msgspec.Struct, frozen=True):
    """One policy's finished runs. The field names are keys of summary.json.

    A loss is in points of test score, against the seed's ceiling, or else the run's last model.
    """

    policy: str
    run_count: int
    is_against_ceiling: bool
    sizes: list[int]  # These two have an item for each run that the rule would have stopped.
    losses: list[float]
    mean_size: float | None
    mean_loss: float | None


def replay_stopping_rule(
    kind: Kind, records: Iterable[SimulationRecord], ceiling_name: str
) -> list[SimulatedStops]:
    """Applies the rule's test of stability, with the test score in place of the estimated one."""
    points_by_run: dict[RunKey, list[SimulationRecord]] = collections.defaultdict(list)
    runs_by_policy, ceiling_scores = collections.defaultdict(list), dict[int, float]()
    for record in records:
        if record.policy == ceiling_name and record.test_score is not None:
            ceiling_scores[record.seed] = record.test_score
        elif record.stop_set_codes:
            points_by_run[record.run_key].append(record)
        if record.is_final and record.run_key in points_by_run:
            runs_by_policy[record.policy].append(points_by_run[record.run_key])
    return [
        _summarize_runs(kind, sorted(runs, key=lambda run: run[0].seed), ceiling_scores)
        for _, runs in sorted(runs_by_policy.items())
    ]


def _summarize_runs(
    kind: Kind, runs: Sequence[list[SimulationRecord]], ceiling_scores: dict[int, float]
) -> SimulatedStops:
    has_ceiling = all(run[0].seed in ceiling_scores for run in runs)
    sizes, losses = [], []
    for run in runs:
        if stop := _find_stop(kind, run):
            reference = ceiling_scores[stop.seed] if has_ceiling else run[-1].test_score
            sizes.append(stop.examples)
            losses.append((reference or 0) - (stop.test_score or 0))
    mean_size, mean_loss = (float(np.mean(x)) if x else None for x in (sizes, losses))
    return SimulatedStops(
        runs[0][0].policy, len(runs), has_ceiling, sizes, losses, mean_size, mean_loss
    )


def _find_stop(kind: Kind, run: list[SimulationRecord]) -> SimulationRecord | None:
    codes = [decode_codes(point.stop_set_codes) for point in run]
    changes = list_changes(kind, [point.examples for point in run], codes)
    for point, point_codes, change in zip(run, codes, changes, strict=True):
        pooled_score = next(iter(point.metric_scores.values()), point.test_score or 0)
        limit = compute_change_limit(kind, pooled_score, point_codes, point.examples)
        if change is not None and change <= limit:
            return point
    return None
