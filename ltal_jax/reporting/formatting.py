"""Formats numbers, estimates and paragraphs for all reports."""

import itertools
import math
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # They import pandas, which `select` does not need.
    from ltal_jax.analysis.curves import Axis
    from ltal_jax.analysis.mrr import Mrr
    from ltal_jax.analysis.statistics import Estimate

MISSING = "-"
UNIT_BY_AXIS: dict["Axis", str] = {"examples": "label", "tokens": "token"}
TERMINAL_WIDTH = 100
TERMINAL_HEIGHT = 36  # The command line adds up to 4 lines to a report's text.


def format_number(value: float, spec: str) -> str:
    return MISSING if math.isnan(value) else format(value, spec)


def format_interval(value: "Estimate | Mrr", spec: str) -> str:
    """Returns text such as `2.0 (1.5 to 2.5)`, or only the mean if the interval is NaN."""
    interval = "" if math.isnan(value.low) else f" ({value.low:{spec}} to {value.high:{spec}})"
    return f"{value.mean:{spec}}{interval}"


def format_plus_minus(value: "Estimate | None", spec: str) -> str:
    """Returns text such as `2.0 +/-0.5`, or only the mean if the interval is NaN."""
    if value is None or math.isnan(value.mean):
        return MISSING
    half_width = value.high - value.mean
    interval = "" if math.isnan(half_width) else f" +/-{half_width:{spec.lstrip('+')}}"
    return f"{value.mean:{spec}}{interval}"


def round_to_percentages(shares: Iterable[float]) -> list[int]:
    """Rounds the running total of `shares`, so that shares that sum to 1 give exactly 100."""
    totals = [round(100 * total) for total in itertools.accumulate(shares, initial=0.0)]
    return [end - start for start, end in itertools.pairwise(totals)]


def format_money(amount: "Estimate") -> str:
    return format_interval(amount, "z,.2f" if amount.mean >= 0.1 else "z.2g")


def count_lines(text: str) -> int:
    return text.count("\n") + 1


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def wrap_paragraph(*sentences: str) -> str:
    return textwrap.fill(" ".join(sentences), TERMINAL_WIDTH, break_on_hyphens=False)
