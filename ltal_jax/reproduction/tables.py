"""Formats the measurements as tables, beside the published scores."""

from collections.abc import Iterator
from pathlib import PurePath

from ltal_jax.analysis.curves import ORACLE
from ltal_jax.analysis.variance import VarianceSplit
from ltal_jax.reporting.formatting import (
    MISSING,
    UNIT_BY_AXIS,
    format_count,
    format_interval,
    format_plus_minus,
    round_to_percentages,
)
from ltal_jax.reporting.table_formats import TextRow
from ltal_jax.reproduction.measurements import EstimatesBySize, Measurement, Measurements
from ltal_jax.reproduction.paper import FIGURE_3, TABLE_2, TABLE_3, TABLE_4, Exhibit
from ltal_jax.reproduction.studies import DATA_FIELDS, PAPER

_SCORE_TABLES = TABLE_2, TABLE_3, TABLE_4
_VARIANCE_COLUMNS = "Larger noise", "Its interval", "Noise", "Noise or candidates", "Candidates"
_VARIANCE_TITLE = "Figure 3: the MRR, and the shares of the variance among candidates"


def build_tables(measurements: Measurements) -> dict[str, list[TextRow]]:
    """Returns the tables that have rows, by title."""
    tables = {}
    for exhibit in _SCORE_TABLES:
        tables[exhibit.title] = list(_iter_score_rows(measurements, exhibit))
        tables[_format_gains_title(exhibit)] = list(_iter_gain_rows(measurements, exhibit))
    tables[FIGURE_3.title] = list(_iter_relative_gain_rows(measurements, FIGURE_3))
    tables[_VARIANCE_TITLE] = list(_iter_variance_rows(measurements, FIGURE_3))
    tables[_format_gains_title(FIGURE_3)] = list(_iter_gain_rows(measurements, FIGURE_3))
    tables["Data"] = list(_iter_data_rows(measurements))
    return {title: rows for title, rows in tables.items() if rows}


def _iter_score_rows(measurements: Measurements, exhibit: Exhibit) -> Iterator[TextRow]:
    if not any(measurements.select(*exhibit.rows)):
        return
    for row in exhibit.rows:
        if row.published:
            published = dict(zip(exhibit.sizes, row.published, strict=False))
            cells = {f"{size:,}": str(published.get(size, MISSING)) for size in exhibit.sizes}
            yield {"Row": row.name, "Run": "published"} | cells
        for measurement in measurements.select(row):
            scores = measurement.estimate_scores(exhibit.sizes)
            yield _format_row_header(measurement) | _format_estimates(scores, ".1f")


def _iter_gain_rows(measurements: Measurements, exhibit: Exhibit) -> Iterator[TextRow]:
    for measurement in measurements.select(*exhibit.rows):
        if measurement.paired_curves:
            cells = {"Up to": f"{measurement.max_paired_size:,} labels"} | {
                f"Per {UNIT_BY_AXIS[axis]}": format_plus_minus(gain, "+z.1f")
                for axis, gain in measurement.estimate_area_gains().items()
            }
            yield _format_row_header(measurement) | cells


def _iter_relative_gain_rows(measurements: Measurements, exhibit: Exhibit) -> Iterator[TextRow]:
    for measurement in measurements.select(*exhibit.rows):
        if measurement.paired_curves:
            gains = measurement.estimate_relative_gains(exhibit.sizes)
            yield _format_row_header(measurement) | _format_estimates(gains, "+z.1f")


def _iter_variance_rows(measurements: Measurements, exhibit: Exhibit) -> Iterator[TextRow]:
    for measurement in measurements.select(*exhibit.rows):
        assert measurement.row.policy == ORACLE
        if mrr := measurement.mrr:
            mrr_cells = {
                "Rounds": str(mrr.last_round),
                "MRR": format_interval(mrr, ".3f"),
                "Ties": f"{mrr.tied_share:.0%}",
            }
            shares = _format_variance_cells(measurement.variance)
            share_cells = dict(zip(_VARIANCE_COLUMNS, shares, strict=True))
            yield _format_row_header(measurement) | mrr_cells | share_cells


def _format_variance_cells(split: VarianceSplit | None) -> list[str]:
    if not split:
        return [MISSING] * len(_VARIANCE_COLUMNS)
    noise = split.optimizer if split.is_optimizer_larger else split.evaluation
    assert noise
    return [
        "optimizer" if split.is_optimizer_larger else "evaluation set",
        f"{100 * noise.low:.0f} to {100 * noise.high:.0f}",
        *(f"{x}%" for x in round_to_percentages(split.partition_variance())),
    ]


def _iter_data_rows(measurements: Measurements) -> Iterator[TextRow]:
    """Yields a row for each distinct combination of task and data files."""
    rows = (row for exhibit in (*_SCORE_TABLES, FIGURE_3) for row in exhibit.rows)
    configs = (measurement.config for measurement in measurements.select(*rows))
    columns = "Task", *(f"data.{field}" for field in DATA_FIELDS)
    for values in dict.fromkeys(
        (config.task, *(getattr(config.data, field) for field in DATA_FIELDS)) for config in configs
    ):
        yield dict(zip(columns, (PurePath(value).name or MISSING for value in values), strict=True))


def _format_gains_title(exhibit: Exhibit) -> str:
    return f"{exhibit.title.partition(':')[0]}: gains over random along the curve"


def _format_row_header(measurement: Measurement) -> TextRow:
    scale = "full" if measurement.scale == PAPER else measurement.scale
    seeds = format_count(len(measurement.curves.seeds), "seed")
    return {"Row": measurement.row.name, "Run": f"{scale}, {seeds}"}


def _format_estimates(estimates: EstimatesBySize, spec: str) -> TextRow:
    return {f"{size:,}": format_plus_minus(estimate, spec) for size, estimate in estimates.items()}
