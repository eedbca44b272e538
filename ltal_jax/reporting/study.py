"""A work directory's results, with representations for a terminal and for a notebook."""

import base64
import functools
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

import msgspec
import pandas as pd

from ltal_jax.analysis.carry_over import compute_carry_over
from ltal_jax.analysis.class_scores import (
    ClassResult,
    collect_class_discovery,
    compute_class_results,
)
from ltal_jax.analysis.comparison import compute_win_matrix
from ltal_jax.analysis.curves import AXES, CEILING, StudyCurves, collect_curves, compute_mean_scores
from ltal_jax.analysis.decisions import NearTrivial, Winner, classify_heuristics
from ltal_jax.analysis.findings import Findings, compute_findings, count_diverged_fits
from ltal_jax.analysis.mrr import Mrr
from ltal_jax.analysis.options import ReportOptions
from ltal_jax.analysis.other_metric import find_metric_change
from ltal_jax.config import Cost, flatten_config
from ltal_jax.data.corpus import Kind
from ltal_jax.experiments.frozen_picks import find_frozen_study
from ltal_jax.project.replay import SimulatedStops, replay_stopping_rule
from ltal_jax.reporting import study_text, tables
from ltal_jax.reporting.formatting import TERMINAL_HEIGHT, count_lines, format_count, wrap_paragraph
from ltal_jax.reporting.next_step import NextStep, build_next_step
from ltal_jax.reporting.project.text import describe_stops
from ltal_jax.reporting.rendering import render_template, save_report
from ltal_jax.reporting.table_formats import TextRow, to_latex, to_markdown, to_text
from ltal_jax.reporting.verdicts import build_verdicts, format_verdict, summarize_recommendation
from ltal_jax.simulation.records import SimulationRecord
from ltal_jax.storage.files import write_atomically
from ltal_jax.storage.journal import read_records
from ltal_jax.storage.manifest import read_manifest
from ltal_jax.storage.records import RoundRecord
from ltal_jax.storage.tables import build_curves_table, build_rounds_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Study:
    """All the runs of a work directory, and the verdicts on them.

    `curves` and `rounds` are its two tables. `mrr` is None unless the oracle ran with replicas.
    A gain within `margin`, in points of mean score over the curve, is no practical difference.
    `cost` is `"labels"` or `"tokens"`, by default tokens only for tagging. `price` is that of one.
    """

    # A subclass with another record type overrides `findings` and the members that read it.
    _record_type: ClassVar[type[RoundRecord]] = SimulationRecord

    def __init__(
        self,
        workdir: Path,
        margin: float = 1.0,
        *,
        cost: Cost | None = None,
        price: float | None = None,
    ) -> None:
        self._options = ReportOptions(margin, cost, price)
        self.workdir = workdir
        self._manifest = read_manifest(workdir)
        self.config = self._manifest.config
        self._records = read_records(workdir, self._record_type)

    @functools.cached_property
    def findings(self) -> Findings:
        """The numbers of summary.json, as typed objects."""
        records = self._simulation_records
        findings = compute_findings(self._manifest, records, self._study_curves, self._options)
        metric_change = find_metric_change(self._manifest, records, findings)
        carry_over = None
        if path := self._frozen_path:
            frozen_records = read_records(path, SimulationRecord)
            carry_over = compute_carry_over(findings, read_manifest(path), frozen_records)
        return msgspec.structs.replace(findings, metric_change=metric_change, carry_over=carry_over)

    @property
    def mrr(self) -> Mrr | None:
        return self.findings.mrr

    @property
    def diverged_fits(self) -> int:
        return count_diverged_fits(self._records)

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        return build_curves_table(self._records)

    @functools.cached_property
    def rounds(self) -> pd.DataFrame:
        return build_rounds_table(self._records)

    def table(self) -> pd.DataFrame:
        """Returns the mean test score by policy and number of labels, like the paper's Table 2."""
        return self._mean_scores.copy()

    def wins(self) -> pd.DataFrame:
        """Returns the share of paired seeds in which the row beats the column, per label."""
        return self._win_matrix.copy()

    def markdown(self) -> str:
        return "\n\n".join(map(to_markdown, self._iter_exported_tables()))

    def latex(self) -> str:
        return "\n\n".join(map(to_latex, self._iter_exported_tables()))

    def plot(self) -> "Figure":
        from ltal_jax.reporting.plots import plot_study  # Matplotlib is slow to import.

        return plot_study(self._study_curves.displayed, self.findings)

    def summary(self) -> dict[str, Any]:
        """Returns the content of summary.json."""
        mrr = self.mrr and self.mrr._asdict() | {"by_window": self.mrr.by_window.to_dict("records")}
        arguments = self._next_step and self._next_step.arguments
        return msgspec.to_builtins(
            {"verdicts": build_verdicts(self.findings)}
            | {"warnings": list(study_text.list_warnings(self.findings))}
            | {"recommendation": summarize_recommendation(self.findings)}
            | {"next_command": shlex.join(["ltal", *arguments]) if arguments else None}
            | msgspec.structs.asdict(self.findings)
            | {"mrr": mrr, "wins": self._win_matrix.to_dict("index")}
            | {"classes": self._class_results, "stops": self._stops}
        )

    def save(self) -> None:
        """Writes curves.png, summary.json and report.html into the work directory."""
        if self._records:
            write_atomically(self.workdir / "curves.png", self._png)
        save_report(self.workdir, self.summary(), self._repr_html_())

    def format_text(self, program: str = "ltal", footer: str = "") -> str:
        """Returns the terminal's verdict, then `footer`, then the next command of `program`."""
        if not self._records:
            return f"{self.workdir} has no finished round yet.\n\n{footer}".strip()
        paragraphs = [*self._iter_paragraphs(), footer, self._format_next_step(program)]
        return "\n\n".join(filter(None, paragraphs))

    def __repr__(self) -> str:
        return self.format_text()

    def _repr_html_(self) -> str:
        discovery = collect_class_discovery(self._simulation_records)
        return self._render_html(
            "study.html",
            flatten_config(self.config),
            score_rows=self._build_score_rows(),
            next_step=self._next_step,
            stops=self._stops,
            class_results=self._class_results,
            class_noun="type" if self._manifest.kind == "tagging" else "class",
            discovery_rows=tables.build_score_rows(compute_mean_scores(discovery), discovery),
        )

    def _render_html(self, template_name: str, settings: dict[str, Any], **context: Any) -> str:
        return render_template(
            template_name,
            study=self,
            findings=self.findings,
            image=base64.b64encode(self._png).decode() if self._records else "",
            notes=self._manifest.notes,
            settings=settings | self._manifest.versions,
            **context,
        )

    @property
    def _simulation_records(self) -> list[SimulationRecord]:
        return cast("list[SimulationRecord]", self._records)

    @functools.cached_property
    def _class_results(self) -> list[ClassResult]:
        return compute_class_results(self._manifest.scoring, self._simulation_records)

    @functools.cached_property
    def _stops(self) -> list[SimulatedStops]:
        kind = cast("Kind", self._manifest.kind)
        return replay_stopping_rule(kind, self._simulation_records, CEILING)

    @functools.cached_property
    def _next_step(self) -> NextStep | None:
        if path := self._frozen_path:  # The picks that were tested are the frozen model's.
            return build_next_step(read_manifest(path), self.findings, " with the frozen encoder")
        return build_next_step(self._manifest, self.findings)

    @functools.cached_property
    def _frozen_path(self) -> Path | None:
        return find_frozen_study(self.workdir)

    @functools.cached_property
    def _study_curves(self) -> StudyCurves:
        return collect_curves(self._records)

    @functools.cached_property
    def _mean_scores(self) -> pd.DataFrame:
        return compute_mean_scores(self._study_curves.displayed)

    @functools.cached_property
    def _win_matrix(self) -> pd.DataFrame:
        return compute_win_matrix(self._study_curves.finished)

    @functools.cached_property
    def _png(self) -> bytes:
        from ltal_jax.reporting.plot_style import to_png

        return to_png(self.plot())

    def _build_score_rows(self) -> list[TextRow]:
        return tables.build_score_rows(self._mean_scores, self._study_curves.displayed)

    def _iter_exported_tables(self) -> Iterator[list[TextRow]]:
        comparisons = self.findings.against_random()
        verdict_tables = (tables.build_detailed_rows(comparisons, axis) for axis in AXES)
        return filter(None, [*verdict_tables, self._build_score_rows()])

    def _format_next_step(self, program: str = "ltal") -> str:
        if not (step := self._next_step):
            return ""
        return f"{wrap_paragraph(step.caption)}\n{step.format_command(program)}".rstrip()

    def _iter_paragraphs(self) -> Iterator[str]:
        heuristics_verdict, *other_verdicts = map(format_verdict, build_verdicts(self.findings))
        paragraphs = [heuristics_verdict, self._format_table(), *other_verdicts]
        paragraphs.append(wrap_paragraph(describe_stops(self._stops)))
        yield from paragraphs
        used_lines = sum(count_lines(x) + 1 for x in [*paragraphs, self._format_next_step()] if x)
        yield _format_notes(_list_notes(self.findings), TERMINAL_HEIGHT - used_lines)

    def _format_table(self) -> str:
        findings = self.findings
        if isinstance(classify_heuristics(findings), NearTrivial):
            return ""
        if comparisons := findings.against_random():
            return tables.format_overview(comparisons, findings.axis)
        caption = wrap_paragraph(study_text.format_scores_caption(findings))
        return f"{caption}\n{to_text(self._build_score_rows())}".rstrip()


def _list_notes(findings: Findings) -> list[str]:
    """Returns the warnings, the caveats on the recommendation and the control, and the counts."""
    notes, decision = list(study_text.list_warnings(findings)), classify_heuristics(findings)
    recommended = decision.comparison if isinstance(decision, Winner) else None
    for comparison in findings.against_random():
        if comparison is recommended or comparison.is_failed_control:
            notes += study_text.list_caveats(comparison)
    return list(filter(None, [*notes, study_text.describe_duplicates(findings.leaks)]))


def _format_notes(notes: list[str], max_lines: int) -> str:
    """Shows the first notes that fit in `max_lines`, and at least one. It counts the others."""
    paragraphs = [wrap_paragraph("Note:", note) for note in notes]
    text = "\n".join(paragraphs)
    for shown_count in range(len(notes) - 1, 0, -1):
        if count_lines(text) <= max_lines:
            break
        omitted = format_count(len(notes) - shown_count, "more note")
        text = "\n".join([*paragraphs[:shown_count], f"See report.html for {omitted}."])
    return text
