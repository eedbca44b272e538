"""Truncates the files of a work directory or of the cache."""

import os
import random
import re
import shutil
from pathlib import Path

from fault_injection.command import CACHE_DIRECTORY, Command
from fault_injection.files import (
    JOURNAL,
    TABLES,
    assert_valid_compilation_cache,
    create_directory,
    get_file_size,
    read_file,
)
from fault_injection.scenario import Scenario
from fault_injection.trials import assert_names_path, record_trial


def truncate_workdir_file(
    scenario: Scenario, file_name: str, trial_count: int, rng: random.Random
) -> None:
    reference = scenario.reference_workdir
    for length in draw_lengths(reference / file_name, trial_count, rng):
        workdir = shutil.copytree(reference, create_directory() / "copy")
        os.truncate(workdir / file_name, length)
        with record_trial("truncated", f"{scenario.name}: {file_name}") as trial:
            status, messages = Command(["report", f"--workdir={workdir}"]).wait_for_exit()
            if file_name in TABLES:
                assert (status, messages) == (0, []), messages
                scenario.assert_equals_reference(workdir)
                trial.outcome = "repaired by report"
                continue
            assert_names_path(messages, workdir / file_name)
            assert status == (file_name != JOURNAL)
            assert all(read_file(workdir / name) == read_file(reference / name) for name in TABLES)
            if file_name.endswith(".json"):
                status, messages = scenario.start_command(workdir).wait_for_exit()
                assert status == 1
                assert_names_path(messages, workdir / file_name)
                trial.outcome = "rejected by name"
            else:
                scenario.run_to_completion(workdir)
                trial.outcome = "named, and resumed to identical"


def truncate_cache(scenario: Scenario, trial_count: int, rng: random.Random) -> None:
    """Each trial truncates every entry."""
    for trial_index in range(trial_count):
        with record_trial("truncated", "cache: every entry") as trial:
            # An earlier trial leaves empty the entries that this scenario does not use.
            paths = sorted(filter(get_file_size, CACHE_DIRECTORY.glob("*/[!.]*")))
            assert paths
            for path in paths:
                os.truncate(path, draw_lengths(path, trial_count, rng)[trial_index])
            assert not scenario.run_to_completion(create_directory())
            assert_valid_compilation_cache(CACHE_DIRECTORY)
            trial.outcome = "identical"


def draw_lengths(path: Path, count: int, rng: random.Random) -> list[int]:
    """Returns 0, the file's size less 1, the end of a line, and `count - 3` random lengths."""
    size = get_file_size(path)
    line_ends = [match.end() for match in re.finditer(b"\n", read_file(path)[:-1])] or [1]
    return [0, size - 1, rng.choice(line_ends), *rng.choices(range(size), k=count - 3)]
