"""The `ltal` command as a process of its own: its signals and its exit."""

import gc
import io
import os
import sys
import threading
from typing import NoReturn

from ltal_jax.cli.resume_hint import RESUME_HINT, is_resumable
from ltal_jax.interrupts import exit_on_signals, ignore_signals


def run() -> NoReturn:
    exit_on_signals(f"Stopped. {RESUME_HINT}" if is_resumable(sys.argv) else "Stopped.")
    gc.set_threshold(50_000)  # Imports, corpora and traces allocate many objects but few cycles.
    # Imported only now, so that Ctrl-C may come during any import.
    from tqdm import tqdm

    from ltal_jax.cli.main import main

    # tqdm's default lock holds a named semaphore, which os._exit in the signal handler would leak.
    tqdm.set_lock(threading.RLock())
    # After a signal, a process pool's tracker removes its semaphores, and would warn that it did.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    _enable_output_buffering()
    status = main()
    ignore_signals()
    gc.freeze()  # Skips the final garbage collection.
    if status:  # The interpreter would retry a failed flush of stdout, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status)


def _enable_output_buffering() -> None:
    """Under PYTHONUNBUFFERED, `print` silently drops the rest of a partial write to a full disk."""
    if isinstance(raw_file := getattr(sys.stdout, "buffer", None), io.FileIO):
        sys.stdout = io.TextIOWrapper(
            io.BufferedWriter(raw_file), sys.stdout.encoding, sys.stdout.errors, line_buffering=True
        )
