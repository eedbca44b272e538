"""The history of `select --workdir`, with representations for a terminal and for a notebook."""

import base64
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import pandas as pd

from ltal_jax.project.history import Entry, read_history
from ltal_jax.reporting.formatting import MISSING
from ltal_jax.reporting.project import text
from ltal_jax.reporting.rendering import render_template, save_report
from ltal_jax.reporting.table_formats import TextRow, to_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_TERMINAL_ROWS = 15


class Project:
    """A work directory of `select`. `estimate` and `advice` are the latest, and may be None."""

    def __init__(self, workdir: Path) -> None:
        self.workdir, self._entries = workdir, read_history(workdir).entries
        self.estimate = self._entries[-1].estimate if self._entries else None
        self.advice = self._entries[-1].advice if self._entries else None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each entry of the history, oldest first."""
        return pd.DataFrame(map(_build_values, self._entries))

    def plot(self) -> "Figure":
        from ltal_jax.reporting.project.plots import plot_history  # Matplotlib is slow to import.

        return plot_history(self._entries)

    def save(self) -> None:
        """Writes summary.json and report.html into the work directory."""
        history = list(map(_build_values, self._entries))
        summary = {"estimate": self.estimate, "advice": self.advice, "history": history}
        save_report(self.workdir, summary, self._repr_html_())

    def __repr__(self) -> str:
        rows = list(map(_build_text_row, self._entries[-_MAX_TERMINAL_ROWS:]))
        paragraphs = [to_text(rows)]
        if self.estimate and self.advice:
            paragraphs += [text.format_estimate(self.estimate), text.format_advice(self.advice)]
        return "\n\n".join(paragraphs)

    def _repr_html_(self) -> str:
        from ltal_jax.reporting.plot_style import to_png

        png = to_png(self.plot()) if any(entry.estimate for entry in self._entries) else b""
        return render_template(
            "project.html",
            project=self,
            image=base64.b64encode(png).decode(),
            rows=list(map(_build_text_row, self._entries)),
        )


def _build_values(entry: Entry) -> dict[str, Any]:
    values: dict[str, Any] = {"time": entry.time, "policy": entry.policy}
    values |= {"examples": entry.labelled_count, "pool": entry.pool_count}
    if (estimate := entry.estimate) and (advice := entry.advice):
        score, low, high = msgspec.structs.astuple(estimate.score)
        values |= {"metric": estimate.metric, "score": score, "low": low, "high": high}
        values |= {"change": advice.change, "gain": advice.gain, "stop": advice.should_stop}
    return values


def _build_text_row(entry: Entry) -> TextRow:
    estimate, advice = entry.estimate, entry.advice
    return {
        "Date": f"{entry.time:%Y-%m-%d}",
        "Labels": f"{entry.labelled_count:,}",
        "Metric": estimate.metric if estimate else MISSING,
        "Score": text.format_score(estimate.score) if estimate else MISSING,
        "Change": f"{advice.change:.1f}%" if advice and advice.change is not None else MISSING,
        "Next gain": f"{advice.gain:+z.1f}" if advice else MISSING,
        "Advice": text.format_decision(advice) if advice else MISSING,
    }
