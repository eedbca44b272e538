"""The history that `select --workdir` keeps: one entry for each number of labels."""

import contextlib
import datetime
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ltal_jax.data.corpus import Kind
from ltal_jax.errors import InputError
from ltal_jax.project.evaluator import estimate_curve, get_incompatibility
from ltal_jax.project.snapshot import Snapshot, compare_snapshots, take_snapshot
from ltal_jax.simulation.pool_model import PoolModel
from ltal_jax.storage.manifest import read_struct, write_struct
from ltal_jax.storage.workdir import lock_directory
from ltal_jax.validation.score import ScoreEstimate
from ltal_jax.validation.stability import decode_codes
from ltal_jax.validation.stopping import Advice, compute_advice, compute_change_limit
from ltal_jax.version import __version__

HISTORY = "history.json"
_FORMAT_VERSION = 1


class Entry(msgspec.Struct, frozen=True):
    """One call of `select`. Field names are part of the format."""

    time: datetime.datetime
    version: str
    policy: str
    labelled_count: int
    pool_count: int
    estimate: ScoreEstimate | None = None  # The last three are None if the labels were too few.
    advice: Advice | None = None
    snapshot: Snapshot | None = None


class History(msgspec.Struct, frozen=True):
    format_version: int
    kind: Kind
    entries: list[Entry]  # Oldest first.


def has_history(directory: Path) -> bool:
    return (directory / HISTORY).is_file()


def read_history(directory: Path) -> History:
    return read_struct(directory / HISTORY, History, _FORMAT_VERSION)


@contextlib.contextmanager
def open_history(directory: Path, kind: Kind) -> Iterator[History]:
    """Locks the directory, and yields its history, which is empty for a new project."""
    if kind == "qasrl":
        raise InputError("--workdir serves classification, multi-label and tagging, not QA-SRL.")
    with lock_directory(directory, HISTORY):
        is_new = not has_history(directory)
        history = History(_FORMAT_VERSION, kind, []) if is_new else read_history(directory)
        if history.kind != kind:
            raise InputError(
                f"{directory} has a project of {history.kind}, and this config is for {kind}. "
                "Use another --workdir."
            )
        yield history


def create_entry(
    history: History, model: PoolModel, policy_name: str, count: int, folds: int | None
) -> Entry:
    """`count` is the size of the next batch."""
    time = datetime.datetime.now().astimezone().replace(microsecond=0)
    entry = Entry(time, __version__, policy_name, len(model.split.initial), len(model.split.pool))
    if get_incompatibility(model):
        return entry
    (estimate, curve), snapshot = estimate_curve(model, folds), take_snapshot(model)
    earlier = [x.snapshot for x in history.entries if x.snapshot]
    change, gain = compare_snapshots(history.kind, snapshot, earlier), curve.predict_gain(count)
    codes, score = decode_codes(snapshot.codes), float(curve.score[0])
    limit = compute_change_limit(history.kind, score, codes, entry.labelled_count)
    advice = compute_advice(change, limit, gain.value, count)
    return msgspec.structs.replace(entry, estimate=estimate, advice=advice, snapshot=snapshot)


def append_entry(directory: Path, history: History, entry: Entry) -> None:
    """It replaces an entry with the same number of labels, so a repeated command adds nothing."""
    others = [x for x in history.entries if x.labelled_count != entry.labelled_count]
    write_struct(directory / HISTORY, msgspec.structs.replace(history, entries=[*others, entry]))
