"""The result of `forecast`, with representations for a terminal and for a notebook."""

import base64
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import pandas as pd

from ltal_jax.errors import InputError
from ltal_jax.project.plan import MAX_TARGET_FACTOR, ModelForecast, Price
from ltal_jax.reporting.formatting import format_count, wrap_paragraph
from ltal_jax.reporting.project import text
from ltal_jax.reporting.rendering import render_template
from ltal_jax.reporting.table_formats import TextRow, to_text
from ltal_jax.storage.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INDEX, _PAGE = "forecast.json", "report.html"
_TABLES = "forecast.csv", "forecast_frozen.csv"
_FORMAT_VERSION = 1
_ROW_STRIDE = 5  # Of the table's 20 steps, those at whole multiples of the labels so far are shown.


@dataclasses.dataclass(frozen=True, repr=False)
class Forecast:
    """`models` has the config's model, and then its frozen encoder if that model is fine-tuned."""

    models: list[ModelForecast]
    target: float | None
    price: Price | None
    notes: list[str]  # What was read.

    @property
    def table(self) -> pd.DataFrame:
        """The content of forecast.csv."""
        return _build_table(self.models[0])

    @property
    def labels_needed(self) -> int | None:
        """The total at which the expected score reaches the target. None if it is out of reach."""
        requirement = self.models[0].requirement
        return requirement.expected if requirement else None

    def plot(self) -> "Figure":
        from ltal_jax.reporting.project.plots import plot_forecast  # Matplotlib is slow to import.

        return plot_forecast(self.models, self.target)

    def save(self, output: str | Path) -> None:
        """Writes the page and the tables into a directory. It replaces only an earlier forecast."""
        directory = check_output_directory(output)
        directory.mkdir(parents=True, exist_ok=True)
        summary = {"format_version": _FORMAT_VERSION} | msgspec.to_builtins(self)
        write_atomically(directory / _INDEX, msgspec.json.format(msgspec.json.encode(summary)))
        for name, model in zip(_TABLES, self.models, strict=False):
            content = _build_table(model).to_csv(index=False, float_format="%.2f")
            write_atomically(directory / name, content.encode())
        for name in _TABLES[len(self.models) :]:
            (directory / name).unlink(missing_ok=True)
        page = render_template("page.html", fragment=self._repr_html_())
        write_atomically(directory / _PAGE, page.encode())

    def __repr__(self) -> str:
        paragraphs = [wrap_paragraph(*self._list_sentences(model)) for model in self.models]
        caption = f"Expected {self.models[0].estimate.metric}, with 90% intervals:"
        paragraphs.append(f"{caption}\n{to_text(self._build_rows())}")
        return "\n\n".join(filter(None, [*paragraphs, wrap_paragraph(self._compare_models())]))

    def _repr_html_(self) -> str:
        from ltal_jax.reporting.plot_style import to_png

        return render_template(
            "forecast.html",
            forecast=self,
            sentences=list(map(self._list_sentences, self.models)),
            comparison=self._compare_models(),
            image=base64.b64encode(to_png(self.plot())).decode(),
            rows=self._build_rows(),
        )

    def _list_sentences(self, model: ModelForecast) -> list[str]:
        """Returns the answer first."""
        sentences = self._describe_target(model)
        sentences += [text.describe_estimate(model.estimate), text.describe_method(model.estimate)]
        if self.models[1:]:
            sentences[0] = f"{model.name.capitalize()}: {sentences[0]}"
        return sentences

    def _describe_target(self, model: ModelForecast) -> list[str]:
        if not (requirement := model.requirement):
            return []
        size, goal = model.estimate.labelled_count, f"The target of {self.target:g}"
        expected, optimistic, pessimistic = msgspec.structs.astuple(requirement)
        limit = f"{model.max_size:,} labels, "
        is_whole_pool = model.max_size < MAX_TARGET_FACTOR * size
        limit += "the whole pool" if is_whole_pool else f"{MAX_TARGET_FACTOR} times as many as now"
        if expected is None:
            answer = f"{goal} {'may be' if optimistic else 'is'} out of reach."
            return [answer, f"With {limit}, expect {text.format_score(model.max_score)}."]
        if expected == size:
            if pessimistic == size:
                return [f"{goal} is reached."]
            answer = f"{goal} is probably reached."
        else:
            price = f", for {self._format_price(expected - size)}" if self.price else ""
            more = format_count(expected - size, "more label")
            answer = f"{goal} needs about {more}{price}: {expected:,} in all."
        upper_end = f"{pessimistic:,}" if pessimistic else f"over {limit}"
        return [answer, f"The 90% interval of that total is {optimistic:,} to {upper_end}."]

    def _compare_models(self) -> str:
        if len(self.models) < 2:
            return ""
        sizes = list(self.models[0].scores)
        leads = [
            f"{self.models[0].scores[x].value - self.models[1].scores[x].value:+z.1f}"
            for x in (sizes[0], sizes[-1])
        ]
        return (
            f"Against the frozen encoder, fine-tuning changes the expected score by {leads[0]} "
            f"points now, and by {leads[1]} at {sizes[-1]:,} labels. Where the intervals overlap, "
            "either may be better."
        )

    def _build_rows(self) -> list[TextRow]:
        rows, sizes = [], list(self.models[0].scores)
        for size in sizes[::_ROW_STRIDE]:
            row = {"Labels": f"{size:,}"}
            row |= {x.name.capitalize(): text.format_score(x.scores[size]) for x in self.models}
            rows.append(
                row | ({"Price": self._format_price(size - sizes[0])} if self.price else {})
            )
        return rows

    def _format_price(self, count: int) -> str:
        return f"{self.price.compute_total(count):,.2f}" if self.price else ""


def check_output_directory(output: str | Path) -> Path:
    directory = Path(output).expanduser()
    if directory.exists() and not directory.is_dir():
        raise InputError(f"The output {directory} is a file. Name a directory.")
    for name in () if (directory / _INDEX).exists() else (_PAGE, *_TABLES):
        if (directory / name).exists():
            raise InputError(f"{directory} has a {name} but no {_INDEX}. Use another --output.")
    return directory


def _build_table(model: ModelForecast) -> pd.DataFrame:
    rows = [(size, *msgspec.structs.astuple(score)) for size, score in model.scores.items()]
    return pd.DataFrame(rows, columns=["examples", "score", "low", "high"])
