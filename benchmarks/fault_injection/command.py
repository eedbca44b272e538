"""Runs `ltal` in a child process, and collects its standard error."""

import os
import re
import resource
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from ltal_jax.cli import process

# Relative to the directory that the trials run in.
CACHE_DIRECTORY, CORPUS_PATH = Path("../cache"), Path("../texts.csv")

_LAUNCH_PATH = Path(__file__).parents[2] / "launch.py"
_EXIT_TIMEOUT_SECONDS = 300
_MODEL_FIELDS = "data.embeddings=", "model.embedding_size=32"
_PROGRESS_LINE = re.compile(r"data\.\w+: |labels: |Round \d|.*The first round compiles")


def format_config_flags(*fields: str) -> list[str]:
    """Returns the flags of a small `classify` model, with overrides given as `name=value`."""
    return ["--config=classify", *(f"--config.{field}" for field in (*_MODEL_FIELDS, *fields))]


class Command:
    """One `ltal` process. To save time it inherits this process's imports, unless `uses_exec`."""

    def __init__(
        self,
        arguments: list[str],
        cache_directory: Path = CACHE_DIRECTORY,
        uses_exec: bool = False,
        max_file_size: int = resource.RLIM_INFINITY,
        stdout_path: Path = Path(os.devnull),
    ) -> None:
        self._read_fd, write_fd = os.pipe()
        self._stderr, self._is_open = "", True
        sys.stdout.flush()
        if pid := os.fork():
            self.pid = pid
            os.close(write_fd)
            return
        try:
            os.dup2(write_fd, 2)
            os.dup2(os.open(stdout_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.environ["LTAL_CACHE"] = str(cache_directory.absolute())
            sys.argv = [str(_LAUNCH_PATH), *arguments]
            if uses_exec:
                os.execv(sys.executable, [sys.executable, *sys.argv])
            process.run()
        except SystemExit as system_exit:
            os._exit(int(system_exit.code or 0))
        finally:
            traceback.print_exc()
            os._exit(99)

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Also returns when the process exits."""
        while self._is_open and not condition():
            if select.select([self._read_fd], [], [], 0.001)[0]:
                chunk = os.read(self._read_fd, 2**16)
                self._stderr += chunk.decode(errors="replace")
                self._is_open = bool(chunk)

    def has_signal_handlers(self) -> bool:
        """False while the interpreter itself is starting."""
        masks = re.findall(r"SigCgt:\s*(\w+)", Path(f"/proc/{self.pid}/status").read_text())
        return bool(int(masks[0], 16) >> (signal.SIGTERM - 1) & 1)

    def has_started_compiling(self) -> bool:
        return "compiles" in self._stderr

    def wait_for_exit(self) -> tuple[int, list[str]]:
        """Returns the exit status, and the lines of standard error other than progress."""
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        self.wait_until(lambda: time.monotonic() > deadline)
        os.close(self._read_fd)
        if self._is_open:
            os.kill(self.pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert not self._is_open, f"It had not exited after {_EXIT_TIMEOUT_SECONDS} s."
        assert "Traceback" not in self._stderr, self._stderr
        lines = re.sub("(Stopped|Error: )", r"\n\1", self._stderr).splitlines()
        return status, [line for line in lines if line.strip() and not _PROGRESS_LINE.match(line)]
