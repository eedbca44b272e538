"""The result of `triage`, with representations for a terminal and for a notebook."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ltal_jax.analysis.statistics import Estimate
from ltal_jax.analysis.triage.routing import route_labels
from ltal_jax.blackbox.formats import PREDICATE_ROLE
from ltal_jax.blackbox.propositions import ROOT, Label, Sentence, iter_labels
from ltal_jax.blackbox.triage import FOLD_COUNT, Assessment
from ltal_jax.data.corpus import Example
from ltal_jax.data.tools.spreadsheet import format_csv, format_label, join_words
from ltal_jax.label_errors.rows import LabelRows
from ltal_jax.reporting.formatting import format_count, format_interval, wrap_paragraph
from ltal_jax.reporting.rendering import render_template
from ltal_jax.reporting.table_formats import to_text

HUMAN_FREE, HUMAN_NEED = "human-free", "human-need"
_PREVIEW_ROW_COUNT, _MAX_PREVIEW_CHARACTERS = 10, 22
_NO_GOLD_CAVEAT = (
    "With no gold labels to measure on, these estimates come from the labels alone. They miss any "
    "mistake that the labeller makes consistently. For a model's labels they are usually far too "
    "low: give --gold, with true labels for about 200 random texts."
)


class Triage:
    """Given labels, by ascending probability of being correct.

    `table` has the rows of the CSV. `error_left` is the estimated share of the human-free labels
    that are wrong, with its 95% interval. It and `auroc` are cross-validated on the gold file.
    Without one, `error_left.mean` comes from `p_correct`, and the other numbers are NaN.
    """

    _scope = "All this holds if the gold file is a random sample of labels like the input's."

    def __init__(
        self, table: pd.DataFrame, columns: Sequence[str], assessment: Assessment, threshold: float
    ) -> None:
        """`columns` orders those of `table`, `p_correct` and `route`."""
        self._routing = routing = route_labels(assessment, threshold)
        self.threshold = threshold
        self.auroc, self.error_left = routing.auroc, routing.residual_error
        if not routing.gold_label_count:
            self.error_left = Estimate(routing.expected_residual_error, math.nan, math.nan)
        routes = np.where(routing.is_accepted, HUMAN_FREE, HUMAN_NEED)
        table = table.assign(p_correct=routing.p_correct, route=routes)[list(columns)]
        self.table = table.iloc[routing.order].reset_index(drop=True)

    @classmethod
    def from_rows(
        cls, rows: LabelRows, suggestions: list[Example], assessment: Assessment, threshold: float
    ) -> "Triage":
        """Describes the first rows, one for each of `suggestions`."""
        schema = rows.dataset.schema
        examples = [rows.dataset.examples[index] for index in rows.examples[: len(suggestions)]]
        cells = {
            "id": [example.id for example in examples],
            "text": [x.text if schema.is_per_text else join_words(x.tokens) for x in examples],
            "label": [
                format_label(example, schema) if has_label else ""
                for example, has_label in zip(examples, rows.has_label, strict=False)
            ],
            "suggested_label": [format_label(example, schema) for example in suggestions],
        }
        columns = "id", "text", "label", "p_correct", "suggested_label", "route"
        return cls(pd.DataFrame(cells), columns, assessment, threshold)

    def to_csv(self) -> str:
        return format_csv(list(self.table), self.table.itertuples(index=False))

    def summary(self) -> list[str]:
        """Returns two paragraphs: on the input's routes, and on the gold file."""
        return [self._describe_routes(), self._describe_cross_validation()]

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        preview = to_text(self._build_terminal_preview().to_dict("records"))
        return "\n\n".join([*map(wrap_paragraph, self.summary()), preview])

    def _repr_html_(self) -> str:
        rows = self._build_preview().to_dict("records")
        return render_template("triage.html", summary=self.summary(), rows=rows)

    def _build_preview(self) -> pd.DataFrame:
        return self.table.head(_PREVIEW_ROW_COUNT).astype(str)

    def _build_terminal_preview(self) -> pd.DataFrame:
        return self._build_preview().drop(columns="route").map(_shorten_cell)

    def _describe_routes(self) -> str:
        label_count, review_count = len(self.table), int((self.table["route"] == HUMAN_NEED).sum())
        text = (
            f"Of {format_count(label_count, 'label')}, {review_count:,} "
            f"({review_count / label_count:.0%}) need a person, as their p_correct is below "
            f"{self.threshold:g}."
        )
        if review_count == label_count:
            return f"{text} None is accepted."
        error = f"an estimated {format_interval(self.error_left, '.1%')} are wrong"
        if math.isnan(self.error_left.mean):
            error = "the error can't be estimated, as too few of the gold file's would be accepted"
        return f"{text} Of the other {label_count - review_count:,}, {error}."

    def _describe_cross_validation(self) -> str:
        routing = self._routing
        if not routing.gold_label_count:
            return f"In all, about {routing.expected_error_count:,.0f} are wrong. {_NO_GOLD_CAVEAT}"
        text = (
            f"In the gold file, {routing.gold_error_rate:.1%} of the system's "
            f"{format_count(routing.gold_label_count, 'label')} are wrong."
        )
        if not math.isnan(self.auroc):
            text += (
                f" Under {FOLD_COUNT}-fold cross-validation, this rule sends "
                f"{routing.error_recall:.0%} of those to a person, and the AUROC is "
                f"{self.auroc:.2f}."
            )
        return f"{text} Brackets are a 95% interval. {self._scope}"


class SrlTriage(Triage):
    """A row for each frame and each role that an SRL system gave."""

    _scope = (
        "All this holds for input like the gold file, and counts no argument that the system "
        "missed."
    )

    def __init__(
        self, sentences: Sequence[Sentence], assessment: Assessment, threshold: float
    ) -> None:
        table = pd.DataFrame([_build_row(sentences, label) for label in iter_labels(sentences)])
        columns = [*table.columns[:6], "p_correct", "route", *table.columns[6:]]
        super().__init__(table, columns, assessment, threshold)

    def _build_preview(self) -> pd.DataFrame:
        return super()._build_preview().iloc[:, 1:8]

    def _build_terminal_preview(self) -> pd.DataFrame:
        return self._build_preview().drop(columns="sentence")


def _shorten_cell(cell: str) -> str:
    """Also replaces control characters, which a terminal would act on."""
    text = cell if len(cell) <= _MAX_PREVIEW_CHARACTERS else f"{cell[:_MAX_PREVIEW_CHARACTERS]}..."
    return "".join(character if character.isprintable() else " " for character in text)


def _build_row(sentences: Sequence[Sentence], label: Label) -> dict[str, object]:
    parse = sentences[label.sentence].parse
    argument = label.predicate if label.argument == ROOT else label.argument
    return {
        "sentence_id": parse.id,
        "sentence": parse.text,
        "predicate": parse.words[label.predicate].form,
        "frame": label.frame,
        "argument": parse.words[argument].form,
        "role": label.role or PREDICATE_ROLE,
        "predicate_id": label.predicate + 1,
        "argument_id": argument + 1,
    }
