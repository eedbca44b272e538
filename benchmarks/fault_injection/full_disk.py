"""Runs commands with too little disk space for the work directory, the cache or the output."""

import contextlib
import os
import random
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from fault_injection.command import CORPUS_PATH, Command, format_config_flags
from fault_injection.files import (
    JOURNAL,
    assert_valid_compilation_cache,
    create_directory,
    get_file_size,
    list_temporary_files,
    read_file,
)
from fault_injection.scenario import Scenario
from fault_injection.trials import assert_names_path, record_trial

PAGE_SIZE = 4096


class LimitedDisk:
    """A directory with limited space: a tmpfs if one can be mounted, or else `RLIMIT_FSIZE`."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.directory = create_directory().absolute()
        self._filler_path = self.directory / "filler"
        mount_command = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", str(self.directory)]
        self._is_mounted = not subprocess.run(mount_command, capture_output=True).returncode
        self.fault = "full tmpfs" if self._is_mounted else "file size limit"
        if self._is_mounted:
            stack.callback(subprocess.run, ["umount", str(self.directory)], check=True)

    def set_limit(self, free_bytes: int) -> dict[str, Any]:
        """Leaves `free_bytes` available. Returns the keyword arguments for a `Command`."""
        if not self._is_mounted:
            return {"max_file_size": free_bytes}
        self._filler_path.write_bytes(b"")
        with self._filler_path.open("wb") as file:
            filler_size = shutil.disk_usage(self.directory).free - free_bytes
            os.posix_fallocate(file.fileno(), 0, filler_size)
        return {}

    def remove_limit(self) -> None:
        self._filler_path.unlink(missing_ok=True)


def fill_workdir_disk(scenario: Scenario, disk: LimitedDisk, rng: random.Random) -> None:
    """Resumes one study repeatedly, with a growing bound on its free space."""
    workdir, free_bytes = disk.directory / scenario.name, 0
    total_bytes = sum(map(get_file_size, scenario.reference_workdir.iterdir()))
    for step in range(30):
        with record_trial(disk.fault, f"{scenario.name}: work directory") as trial:
            earlier_journal = read_file(workdir / JOURNAL)
            command = scenario.start_command(workdir, **disk.set_limit(free_bytes))
            status, messages = command.wait_for_exit()
            scenario.assert_subset_of_reference(workdir, earlier_journal)
            assert not list_temporary_files(workdir)
            if status == 0:
                scenario.assert_equals_reference(workdir)
                trial.outcome = "identical"
                return
            assert_names_path(messages, workdir)
            trial.outcome = f"names {re.findall(f'{workdir}/(.*?):', messages[0])[0]}"
        free_bytes = rng.randint(1, 2 + total_bytes * step // 40 // PAGE_SIZE) * PAGE_SIZE
    disk.remove_limit()
    with record_trial("resumed after a full disk", scenario.name) as trial:
        scenario.run_to_completion(workdir)
        trial.outcome = "identical"


def fill_cache_disk(scenario: Scenario, disk: LimitedDisk, rng: random.Random) -> None:
    cache_directory = disk.directory / "cache"
    for free_bytes in 0, *(rng.randint(pages, 2 * pages) * PAGE_SIZE for pages in (1, 8, 32)):
        with record_trial(disk.fault, "cache") as trial:
            workdir, options = create_directory(), disk.set_limit(free_bytes)
            command = scenario.start_command(workdir, cache_directory=cache_directory, **options)
            status, messages = command.wait_for_exit()
            assert not list_temporary_files(cache_directory)
            if status:
                assert_names_path(messages, workdir)  # RLIMIT_FSIZE also applies to `workdir`.
                trial.outcome = "names the file"
            else:
                assert not messages, messages
                scenario.assert_equals_reference(workdir)
                trial.outcome = "identical"
    disk.remove_limit()
    with record_trial("resumed after a full disk", "cache") as trial:
        assert not scenario.run_to_completion(create_directory(), cache_directory=cache_directory)
        assert_valid_compilation_cache(cache_directory)
        trial.outcome = "identical"


def fill_output_disk(disk: LimitedDisk) -> None:
    """Runs `select` to `--output` and to standard output, with each number of free pages."""
    select_flags = f"--pool={CORPUS_PATH}", "--policy=random", "--count=250"
    arguments = ["select", *format_config_flags(), *select_flags]
    reference_path = Path("reference.csv")
    assert Command(arguments, stdout_path=reference_path).wait_for_exit()[0] == 0
    for free_bytes in range(0, get_file_size(reference_path) + PAGE_SIZE, PAGE_SIZE):
        for uses_stdout in False, True:
            path = disk.directory / f"{free_bytes}{'' if uses_stdout else '.csv'}"
            target = "select: standard output" if uses_stdout else "select: --output"
            with record_trial(disk.fault, target) as trial:
                options = disk.set_limit(free_bytes)
                if uses_stdout:
                    command = Command(arguments, stdout_path=path, **options)
                else:
                    command = Command([*arguments, f"--output={path}"], **options)
                status, messages = command.wait_for_exit()
                assert not list_temporary_files(disk.directory)
                if status:
                    assert_names_path(messages[-1:], "the output" if uses_stdout else path)
                    assert uses_stdout or not path.exists()
                else:
                    assert read_file(path) == read_file(reference_path)
                trial.outcome = "one line" if status else "identical"
