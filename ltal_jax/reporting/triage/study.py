"""The results of a simulated `triage`, and of a grid of them."""

import functools
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, cast

from ltal_jax.analysis.triage.findings import (
    TriageFindings,
    compute_triage_findings,
    correct_triage_grid_findings,
)
from ltal_jax.label_errors.experiment import get_used_settings
from ltal_jax.label_errors.replay import TriageRecord
from ltal_jax.reporting.srl_study import SrlGrid, build_summary, iter_findings_paragraphs
from ltal_jax.reporting.study import Study
from ltal_jax.reporting.table_formats import TextRow, to_text
from ltal_jax.reporting.triage import text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TriageStudy(Study):
    """A `Study` of `data.machine_column`. `table()` has the test score by labels checked."""

    _record_type = TriageRecord

    @functools.cached_property
    def findings(self) -> TriageFindings:  # type: ignore[override]
        """The numbers of summary.json, whose keys differ from those of a simulation."""
        records = cast("list[TriageRecord]", self._records)
        return compute_triage_findings(records, self._options, self._manifest.kind)

    @property
    def mrr(self) -> None:
        """None, since there is no oracle."""
        return None

    def plot(self) -> "Figure":
        # Matplotlib is slow to import.
        from ltal_jax.reporting.triage.plots import plot_triage_study

        return plot_triage_study(self.curves, self._manifest.metric)

    def summary(self) -> dict[str, Any]:
        return build_summary(self.findings, text)

    def _repr_html_(self) -> str:
        settings, score_rows = get_used_settings(self.config), self._build_score_rows()
        return self._render_html("triage_study.html", settings, text=text, score_rows=score_rows)

    def _iter_exported_tables(self) -> Iterator[list[TextRow]]:
        effort_tables = (section.rows for section in text.build_sections(self.findings))
        return filter(None, [*effort_tables, self._build_score_rows()])

    def _format_next_step(self, program: str = "ltal") -> str:
        return ""

    def _iter_paragraphs(self) -> Iterator[str]:
        yield from iter_findings_paragraphs(self.findings, text)
        if rows := self._build_score_rows():
            caption = f"Test {self._manifest.metric} of a model trained on them, by labels checked."
            yield f"{caption}\n{to_text(rows)}"


class TriageGrid(SrlGrid):
    """A `Grid` of simulations of `triage`, laid out as one of ActiveSRL is."""

    _study_type = TriageStudy
    _text: ClassVar[ModuleType] = text

    def _correct_findings(self, cells: Sequence[Any]) -> list[Any]:
        return correct_triage_grid_findings(cells)
