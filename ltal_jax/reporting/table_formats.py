"""Converts rows of text to a terminal's table, Markdown and LaTeX."""

import re
from collections.abc import Sequence

from tabulate import tabulate

TextRow = dict[str, str]  # By column name.

# Not escaped by tabulate: `|` would print as a dash, and the others may extend a preceding `\\`.
_LATEX_ESCAPES = str.maketrans({"|": r"\textbar{}", "[": "{[}", "*": "{*}"})


def to_text(rows: Sequence[TextRow]) -> str:
    wrapped_rows = [{name.replace(" ", "\n"): text for name, text in row.items()} for row in rows]
    return tabulate(wrapped_rows, "keys", "simple", disable_numparse=True)


def to_markdown(rows: Sequence[TextRow]) -> str:
    def escape_markdown(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|$&~]", r"\\\g<0>", text)

    escaped = [
        {escape_markdown(name): escape_markdown(text) for name, text in row.items()} for row in rows
    ]
    return tabulate(escaped, "keys", "github", disable_numparse=True)


def to_latex(rows: Sequence[TextRow]) -> str:
    return tabulate(rows, "keys", "latex_booktabs", disable_numparse=True).translate(_LATEX_ESCAPES)
