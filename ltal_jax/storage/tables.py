"""Builds curves.csv and rounds.csv from a study's records."""

import contextlib
import functools
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from ltal_jax.interrupts import defer_signals
from ltal_jax.storage.files import write_atomically
from ltal_jax.storage.records import RoundRecord

if TYPE_CHECKING:
    import pandas as pd

TABLE_REFRESH_SECONDS = 30  # The interval between rewrites while an experiment runs.
CURVES, ROUNDS = "curves.csv", "rounds.csv"
_CURVE_COLUMNS = ["policy", "seed", "examples", "tokens", "score"]
_ROUND_COLUMNS = ["policy", "seed", "round", "chosen", "reciprocal_rank", "tied", "diverged"]
_ROW_KEY = re.compile(rb"^([\w-]+),(\d+),(\d+),", re.MULTILINE)

RowKey = tuple[str, int, int]  # A row's first three cells.


def build_curves_table(records: Sequence[RoundRecord]) -> "pd.DataFrame":
    import pandas as pd  # Imported lazily, since `select` uses only the directory's lock.

    points = [record for record in _sort_records(records) if record.test_score is not None]
    rows = [(*point.run_key, point.examples, point.tokens, point.test_score) for point in points]
    table = pd.DataFrame(rows, columns=_CURVE_COLUMNS)
    return table.join(pd.DataFrame([point.get_curve_columns() for point in points]))


def build_rounds_table(records: Sequence[RoundRecord]) -> "pd.DataFrame":
    import pandas as pd

    rows = [_build_round_row(record) for record in _sort_records(records) if not record.is_final]
    return pd.DataFrame(rows, columns=None if rows else _ROUND_COLUMNS)


@defer_signals()  # pandas holds locks that are not reentrant.
def write_tables(directory: Path, records: Sequence[RoundRecord]) -> None:
    """Skips a table with orphaned rows, since it is their only copy."""
    orphaned_rows = find_orphaned_rows(directory, records)
    for name, build_table in (CURVES, build_curves_table), (ROUNDS, build_rounds_table):
        if name not in orphaned_rows:
            table = build_table(records)
            text = table.to_csv(index=False, float_format="%.7g", lineterminator="\n")
            write_atomically(directory / name, text.encode())


def find_orphaned_rows(directory: Path, records: Sequence[RoundRecord]) -> dict[str, set[RowKey]]:
    """By table, the stored rows that `records` lack. Only a truncated journal leaves any."""
    return {
        name: orphaned_keys
        for name, expected_keys in _compute_row_keys(records).items()
        if (orphaned_keys := _read_row_keys(directory / name)[0] - expected_keys)
    }


def has_stale_table(directory: Path, records: Sequence[RoundRecord]) -> bool:
    """Whether a table lacks rows of `records`, as after a kill, or is truncated."""
    for name, expected_keys in _compute_row_keys(records).items():
        stored_keys, is_terminated = _read_row_keys(directory / name)
        if expected_keys - stored_keys or not is_terminated:
            return True
    return False


def _compute_row_keys(records: Sequence[RoundRecord]) -> dict[str, set[RowKey]]:
    points = (record for record in records if record.test_score is not None)
    return {
        CURVES: {(*point.run_key, point.examples) for point in points},
        ROUNDS: {(*record.run_key, record.number) for record in records if not record.is_final},
    }


def _read_row_keys(path: Path) -> tuple[set[RowKey], bool]:
    """Also returns whether the file ends in a line feed."""
    text = b""
    with contextlib.suppress(FileNotFoundError):
        text = path.read_bytes()
    keys = {(policy.decode(), int(seed), int(x)) for policy, seed, x in _ROW_KEY.findall(text)}
    return keys, text.endswith(b"\n")


def _build_round_row(record: RoundRecord) -> dict[str, object]:
    chosen, rank_columns = _format_ids(record.chosen), record.compute_rank_columns()
    cells = *record.run_key, record.number, chosen, *rank_columns, record.diverged
    return {
        **dict(zip(_ROUND_COLUMNS, cells, strict=True)),
        **{f"candidate_{index}": _format_ids(ids) for index, ids in enumerate(record.candidates)},
        **{
            f"score_{index}" + (f"_replica_{replica}" if replica else ""): (
                math.nan if score is None else score
            )
            for replica, scores in enumerate(record.scores)
            for index, score in enumerate(scores)
        },
    }


def _format_ids(ids: Iterable[str]) -> str:
    return " ".join(map(_encode_id, ids))


@functools.lru_cache(maxsize=2**18)  # The runs of a sweep repeat the same ids many times.
def _encode_id(example_id: str) -> str:
    """Percent-encodes the id, so that it holds no space and starts no spreadsheet formula."""
    text = quote(example_id, safe=":/")
    return f"%2D{text[1:]}" if text.startswith("-") else text


def _sort_records(records: Sequence[RoundRecord]) -> list[RoundRecord]:
    return sorted(records, key=lambda record: (record.policy, record.seed, record.number))
