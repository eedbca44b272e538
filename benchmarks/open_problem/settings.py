"""The data and seeds on which variants are chosen, and those of the final figures."""

from pathlib import Path
from typing import Any

from benchmarks.corpora import GLOVE

FINAL_SIZE = 200
FIRST_TUNING_SEED = 100  # The final figures use seeds from 0.


def get_fields(data_directory: Path, is_tuning: bool) -> dict[str, Any]:
    """Tuning tests on a part of the pool's file, so it never reads the final test set."""
    return {
        "data.train": str(data_directory / "qasrl-v2/orig/test.jsonl.gz"),
        "data.test": "" if is_tuning else str(data_directory / "qasrl-v2/orig/dev.jsonl.gz"),
        "data.embeddings": str(data_directory / GLOVE),
        "num_rounds": FINAL_SIZE - 50,
    }
