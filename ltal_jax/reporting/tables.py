"""Builds a study's tables as rows of text."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from msgspec.structs import astuple
from tabulate import tabulate

from ltal_jax.analysis.class_scores import ClassResult
from ltal_jax.analysis.comparison import Comparison, Gain, Outcome
from ltal_jax.analysis.curves import CONTROL, ORACLE, Axis, Curves
from ltal_jax.analysis.statistics import Estimate
from ltal_jax.analysis.variance import VarianceSplit
from ltal_jax.reporting.formatting import (
    MISSING,
    UNIT_BY_AXIS,
    format_interval,
    format_number,
    round_to_percentages,
)
from ltal_jax.reporting.table_formats import TextRow

_MAX_SIZE_COLUMNS = 10
_NOISE_NAMES = "training noise", "evaluation-set noise"
_POLICY_SUFFIXES = {ORACLE: " (sees labels)", CONTROL: " (control)"}


def build_score_rows(means: pd.DataFrame, curves: Mapping[str, Curves]) -> list[TextRow]:
    stride = math.ceil((len(means.columns) - 1) / (_MAX_SIZE_COLUMNS - 1)) or 1
    sizes = [*means.columns[:-1:stride], *means.columns[-1:]]
    return [
        {"Labels": policy}
        | {f"{size:,}": format_number(means.loc[policy, size], ".1f") for size in sizes}
        | {"Seeds": str(len(runs.seeds))}
        for policy, runs in curves.items()
    ]


def build_class_rows(results: Sequence[ClassResult], noun: str) -> list[TextRow]:
    return [
        {noun.title(): result.name}
        | {"In training data": f"{result.train_count:,}", "In test set": f"{result.test_count:,}"}
        | {policy: format_number(score, ".1f") for policy, score in result.f1.items()}
        for result in results
    ]


def build_verdict_row(comparison: Comparison, axis: Axis) -> TextRow:
    gain, unit = comparison.by[axis], UNIT_BY_AXIS[axis]
    saving = _get_consistent_saving(gain)
    is_open = gain.outcome in (Outcome.UNSETTLED, Outcome.TOO_FEW)
    return {
        "Strategy": comparison.policy + _POLICY_SUFFIXES.get(comparison.policy, ""),
        f"Per {unit}": gain.outcome.value,
        "Gain": format_interval(gain.points, "+z.2f"),
        f"{unit.title()}s saved": format_interval(saving, "z,.0f") if saving else MISSING,
        "Runs lost": f"{gain.losing_share:.0%}",
        "Seeds needed": f"{gain.seeds_needed:,}" if gain.seeds_needed and is_open else MISSING,
    }


def format_overview(comparisons: Sequence[Comparison], axis: Axis) -> str:
    """Returns the terminal's table, which has a saving only for a policy that is better."""
    rows, unit = [], UNIT_BY_AXIS[axis]
    for comparison in comparisons:
        cells, gain = build_verdict_row(comparison, axis), comparison.by[axis]
        row = {
            "Strategy": cells["Strategy"],
            f"Against random, per {unit}": gain.outcome.value,
            "Gain (95% interval)": cells["Gain"],
        }
        if gain.outcome == Outcome.BETTER and (saving := _get_consistent_saving(gain)):
            row[f"{unit.title()}s saved"] = f"{saving.mean:z,.0f}"
        rows.append(row)
    return tabulate(rows, "keys", "plain", disable_numparse=True, missingval=MISSING)


def build_detailed_rows(comparisons: Sequence[Comparison], axis: Axis) -> list[TextRow]:
    return [_build_detailed_row(comparison, axis) for comparison in comparisons]


def get_variance_percentages(split: VarianceSplit, is_convex: bool = False) -> dict[str, int]:
    """Returns those of `VarianceSplit.partition_variance` by source, without any that are 0."""
    larger, smaller = _NOISE_NAMES if split.is_optimizer_larger else reversed(_NOISE_NAMES)
    sources = larger, f"either {smaller} or the examples", "the examples"
    percentages = round_to_percentages(split.partition_variance(is_convex))
    return {source: x for source, x in zip(sources, percentages, strict=True) if x}


def build_variance_rows(split: VarianceSplit, is_convex: bool) -> list[TextRow]:
    return [
        {"Due to": source.capitalize(), "Share": f"{percentage}%"}
        for source, percentage in get_variance_percentages(split, is_convex).items()
    ]


def get_gain_limits(
    comparisons: Sequence[Comparison], axis: Axis, margin: float
) -> tuple[float, float]:
    """Returns plot limits that include `margin`, and each gain on `axis` with its interval."""
    values = [astuple(comparison.by[axis].points) for comparison in comparisons]
    min_limit = max(margin, 0.01)
    return min(np.nanmin(values), -min_limit), max(np.nanmax(values), min_limit)


def _get_consistent_saving(gain: Gain) -> Estimate | None:
    """A saving is read at one score, so where curves cross its sign may oppose the outcome."""
    if not gain.saving:
        return None
    saved = gain.saving.saved
    is_opposed = gain.outcome.is_different and saved.mean * gain.points.mean < 0
    return None if is_opposed else saved


def _build_detailed_row(comparison: Comparison, axis: Axis) -> TextRow:
    gain = comparison.by[axis]
    return build_verdict_row(comparison, axis) | {
        "Seeds run": str(comparison.seeds),
        "Score to reach": f"{gain.saving.target:.1f}" if gain.saving else MISSING,
        "Test-set swing": format_number(gain.test_set_reach, ".2f"),
        "p (Holm)": format_number(gain.p_differs_holm, ".2g"),
    }
