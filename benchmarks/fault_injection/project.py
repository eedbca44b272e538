"""Faults in the commands of a labelling project: `train`'s model, and `select`'s history."""

import json
import os
import random
import shutil
import signal
import time
from pathlib import Path
from typing import Any

from fault_injection.command import CORPUS_PATH, Command, format_config_flags
from fault_injection.files import create_directory, get_file_size, read_file
from fault_injection.full_disk import PAGE_SIZE, LimitedDisk
from fault_injection.trials import record_trial
from fault_injection.truncation import draw_lengths

_HISTORY = "history.json"
_LABEL_COUNTS = 60, 120


class ModelScenario:
    """`train` must leave no model, or a whole one."""

    name = "train: model"

    def __init__(self) -> None:
        for _ in range(2):  # The second run, whose cache is warm, is timed.
            self.reference, start_time = self.prepare_output(create_directory()), time.monotonic()
            self.run_command(self.reference)
        self.seconds = time.monotonic() - start_time

    def prepare_output(self, parent: Path) -> Path:
        return parent / "output"

    def start_command(self, output: Path, **options: Any) -> Command:
        flags = *format_config_flags(), f"--labeled={CORPUS_PATH}", f"--output={output}"
        return Command(["train", *flags], **options)

    def start_reader(self, output: Path) -> Command:
        flags = f"--model={output}", f"--input={CORPUS_PATH}", f"--output={output}.csv"
        return Command(["predict", *flags])

    def list_stored_files(self) -> list[str]:
        return sorted(path.name for path in self.reference.iterdir())

    def is_complete(self, output: Path) -> bool:
        """Asserts that `output` is either as it was before the command, or the reference."""
        if output.exists():
            for name in self.list_stored_files():
                assert read_file(output / name) == read_file(self.reference / name), name
        return output.exists()

    def run_command(self, output: Path) -> None:
        status, messages = self.start_command(output).wait_for_exit()
        assert status == 0, messages

    def assert_recovers(self, output: Path) -> str:
        """Returns the outcome."""
        if self.is_complete(output):
            return "already complete"
        self.run_command(output)
        assert self.is_complete(output)
        return "unchanged, and then identical"


class HistoryScenario(ModelScenario):
    """A second `select` must keep the first one's entry."""

    name = "select: history"

    def __init__(self) -> None:
        rows = CORPUS_PATH.read_text().splitlines(keepends=True)
        for count in _LABEL_COUNTS:
            Path(f"labels{count}.csv").write_text("".join(rows[: 1 + count]))
        self._first_project = create_directory()
        command = self.start_command(self._first_project, _LABEL_COUNTS[0])
        assert command.wait_for_exit()[0] == 0
        super().__init__()

    def prepare_output(self, parent: Path) -> Path:
        return shutil.copytree(self._first_project, parent / "output")

    def start_command(self, output: Path, count: int = _LABEL_COUNTS[1], **options: Any) -> Command:
        flags = f"--pool={CORPUS_PATH}", f"--labeled=labels{count}.csv", f"--workdir={output}"
        return Command(["select", *format_config_flags(), "--count=5", *flags], **options)

    def start_reader(self, output: Path) -> Command:
        return self.start_command(output)

    def list_stored_files(self) -> list[str]:
        return [_HISTORY]

    def is_complete(self, output: Path) -> bool:
        entries, expected = _read_entries(output), _read_entries(self.reference)
        assert entries in (expected[:1], expected) and len(expected) == len(_LABEL_COUNTS)
        return entries == expected


def interrupt_command(scenario: ModelScenario, trial_count: int, rng: random.Random) -> None:
    """Half of the signals come at a random time, and half while the output is written."""
    for index in range(trial_count):
        signal_number = rng.choice([signal.SIGKILL, signal.SIGINT])
        with record_trial(signal_number.name, scenario.name) as trial:
            parent = create_directory()
            output = scenario.prepare_output(parent)
            command, deadline = scenario.start_command(output), time.monotonic()
            deadline += rng.uniform(0, scenario.seconds)
            command.wait_until(command.has_signal_handlers)
            if index % 2:
                command.wait_until(lambda: time.monotonic() >= deadline)  # noqa: B023
            else:
                command.wait_until(lambda: _list_partial_files(parent))  # noqa: B023
            os.kill(command.pid, signal_number)
            command.wait_for_exit()
            assert signal_number == signal.SIGKILL or not _list_partial_files(parent)
            trial.outcome = scenario.assert_recovers(output)


def fill_project_disk(scenario: ModelScenario, disk: LimitedDisk, rng: random.Random) -> None:
    total_bytes = sum(get_file_size(scenario.reference / x) for x in scenario.list_stored_files())
    for free_bytes in 0, *rng.sample(range(PAGE_SIZE, total_bytes + 8 * PAGE_SIZE, PAGE_SIZE), 4):
        with record_trial(disk.fault, scenario.name) as trial:
            disk.remove_limit()
            (parent := disk.directory / str(free_bytes)).mkdir()
            output = scenario.prepare_output(parent)
            command = scenario.start_command(output, **disk.set_limit(free_bytes))
            status, messages = command.wait_for_exit()
            assert not status or any(f"Can't write {output}" in x for x in messages), messages
            assert not _list_partial_files(parent)
            disk.remove_limit()
            trial.outcome = scenario.assert_recovers(output)


def truncate_stored_files(scenario: ModelScenario, rng: random.Random) -> None:
    for name in scenario.list_stored_files():
        # A JSON file without only its last line break is whole.
        for length in draw_lengths(scenario.reference / name, 4, rng)[::3]:
            with record_trial("truncated", scenario.name) as trial:
                output = shutil.copytree(scenario.reference, create_directory() / "output")
                os.truncate(output / name, length)
                status, messages = scenario.start_reader(output).wait_for_exit()
                assert status == 1 and name in messages[-1], messages
                assert get_file_size(output / name) == length
                trial.outcome = "rejected by name"


def _read_entries(workdir: Path) -> list[dict[str, Any]]:
    return [x | {"time": None} for x in json.loads(read_file(workdir / _HISTORY))["entries"]]


def _list_partial_files(parent: Path) -> list[Path]:
    return [*parent.glob(".*.new"), *parent.glob("output/.*.tmp")]
