"""The result of `reproduce`: its tables and figures, and the files that hold them."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from ltal_jax.reporting.table_formats import TextRow, to_markdown, to_text
from ltal_jax.reproduction.measurements import Measurements
from ltal_jax.reproduction.tables import build_tables
from ltal_jax.storage.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Reproduction:
    """The rows that have run so far in `workdir`, at either scale. Intervals are 95% over seeds."""

    def __init__(self, workdir: Path) -> None:
        self.workdir, self.page = workdir, workdir / "reproduction.md"
        self._measurements = Measurements(workdir)

    @functools.cached_property
    def tables(self) -> dict[str, list[TextRow]]:
        """The tables by title. Each row maps column names to text."""
        return build_tables(self._measurements)

    def markdown(self) -> str:
        sections = (f"## {title}\n\n{to_markdown(rows)}" for title, rows in self.tables.items())
        return "\n\n".join(sections)

    def figures(self) -> dict[str, "Figure"]:
        """Returns them by name: `figure2`, `figure3`, and `tokens` for the curves by tokens."""
        from ltal_jax.reproduction.figures import plot_figures  # Matplotlib is slow to import.

        return plot_figures(self._measurements)

    def save(self) -> None:
        """Writes reproduction.md, and a .png for each figure, once anything has run."""
        from ltal_jax.reporting.plot_style import to_png

        if not self.tables:
            return
        figures = self.figures()
        for name, figure in figures.items():
            write_atomically(self.workdir / f"{name}.png", to_png(figure))
        images = [f"![{name}]({name}.png)" for name in figures]
        page = "\n\n".join(["# Koshorek et al. (2019), reproduced", self.markdown(), *images])
        write_atomically(self.page, f"{page}\n".encode())

    def __repr__(self) -> str:
        sections = (f"{title}\n{to_text(rows)}" for title, rows in self.tables.items())
        return "\n\n".join(sections) or f"{self.workdir} has no finished round yet."

    def _repr_markdown_(self) -> str:
        return self.markdown() or repr(self)
