"""The results of an ActiveSRL study, and of a grid of them."""

import functools
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import pandas as pd

from ltal_jax.analysis.srl_findings import (
    SrlFindings,
    collect_srl_curves,
    compute_srl_findings,
    correct_srl_grid_findings,
)
from ltal_jax.blackbox.experiment import get_used_settings
from ltal_jax.blackbox.records import SrlRecord
from ltal_jax.reporting import srl_text
from ltal_jax.reporting.formatting import wrap_paragraph
from ltal_jax.reporting.grid import Grid, GridCell
from ltal_jax.reporting.rendering import render_template
from ltal_jax.reporting.study import Study
from ltal_jax.reporting.table_formats import TextRow, to_text
from ltal_jax.reporting.verdicts import format_verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class SrlStudy(Study):
    """A `Study` of ActiveSRL. `table()` is the slides' table, and `srl` is `findings`.

    `wins()` compares the mean in-domain F1 along the curves, at equal labels checked.
    """

    _record_type = SrlRecord

    @functools.cached_property
    def findings(self) -> SrlFindings:  # type: ignore[override]
        """The numbers of summary.json, whose keys differ from those of a simulation."""
        return compute_srl_findings(self._records, float(self._options.margin))

    @property
    def srl(self) -> SrlFindings:
        return self.findings

    @property
    def mrr(self) -> None:
        """None, since ActiveSRL has no oracle."""
        return None

    def table(self) -> pd.DataFrame:
        """Returns the means over seeds, by setting and measure."""
        settings = self.findings.settings
        means = [
            {measure: estimate.mean for measure, estimate in estimates.items()}
            for estimates in settings.values()
        ]
        return pd.DataFrame(means, pd.Index(settings, name="setting"))

    def plot(self) -> "Figure":
        from ltal_jax.reporting.plots import plot_srl_study  # Matplotlib is slow to import.

        return plot_srl_study(collect_srl_curves(self._records))

    def summary(self) -> dict[str, Any]:
        return build_summary(self.findings, srl_text)

    def _repr_html_(self) -> str:
        return self._render_html("srl_study.html", get_used_settings(self.config))

    def _iter_exported_tables(self) -> Iterator[list[TextRow]]:
        return (section.rows for section in srl_text.build_sections(self.findings))

    def _format_next_step(self, program: str = "ltal") -> str:
        """`select` does not apply to a black box."""
        return ""

    def _iter_paragraphs(self) -> Iterator[str]:
        return iter_findings_paragraphs(self.findings, srl_text)


class SrlGrid(Grid):
    """A `Grid` of ActiveSRL studies. Its report omits the cells that have not started."""

    _study_type: ClassVar[type[Study]] = SrlStudy
    _text: ClassVar[ModuleType] = srl_text
    studies: Sequence[SrlStudy]

    def table(self) -> pd.DataFrame:
        """Returns each cell's means over seeds, by setting and measure."""
        frames = {
            tuple(cell.fields.values()): study.table()
            for cell, study in zip(self._started_cells, self.studies, strict=True)
        }
        return pd.concat(frames, names=self._field_names).reset_index()

    def summary(self) -> dict[str, Any]:
        cells = [
            {"fields": cell.fields, "folder": cell.relative_path}
            | build_summary(findings, self._text)
            for cell, findings in self._cell_srl_findings
        ]
        return {"cells": cells}

    def _repr_html_(self) -> str:
        return render_template("srl_grid.html", text=self._text, cells=self._cell_srl_findings)

    @functools.cached_property
    def _cell_srl_findings(self) -> list[tuple[GridCell, SrlFindings]]:
        corrected = self._correct_findings([study.findings for study in self.studies])
        return list(zip(self._started_cells, corrected, strict=True))

    def _correct_findings(self, cells: Sequence[Any]) -> list[Any]:
        return correct_srl_grid_findings(cells)

    def _iter_paragraphs(self) -> Iterator[str]:
        for cell, findings in self._cell_srl_findings:
            yield f"[{cell.name}]"
            yield from iter_findings_paragraphs(findings, self._text, has_captions=False)
        yield srl_text.GRID_CAPTION


def build_summary(findings: msgspec.Struct, text: ModuleType) -> dict[str, Any]:
    """`text` is `srl_text`, or a module with the same functions for another type of `findings`."""
    text_fields = {
        "verdicts": [text.build_verdict(findings)],
        "warnings": list(text.list_warnings(findings)),
    }
    return msgspec.to_builtins(text_fields | msgspec.structs.asdict(findings))


def iter_findings_paragraphs(
    findings: msgspec.Struct, text: ModuleType, has_captions: bool = True
) -> Iterator[str]:
    yield format_verdict(text.build_verdict(findings))
    for title, caption, rows in text.build_sections(findings):
        heading = wrap_paragraph(f"{title}.", caption if has_captions else "")
        yield f"{heading}\n{to_text(rows)}"
    for warning in text.list_warnings(findings):
        yield wrap_paragraph("Note:", warning)
