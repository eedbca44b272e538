"""A signal ends the process, even if the main thread holds a lock that a callback needs."""

import signal

import pytest

from tests.support.processes import start_python

pytestmark = pytest.mark.slow

PREAMBLE = """
import pathlib, signal, sys, threading
from ltal_jax import interrupts
interrupts.exit_on_signals("Stopped.")
lock = threading.Lock()
"""


def run_until_signal(code, *arguments):
    with start_python("-c", PREAMBLE + code, *arguments) as process:
        try:
            assert process.wait(timeout=15) == 128 + signal.SIGTERM
        finally:
            process.kill()
        assert process.stderr.read() == "Stopped.\n"


def test_signal_while_tables_are_written_waits_for_them(tmp_path):
    code = """
from ltal_jax.storage import tables
directory, build_table = pathlib.Path(sys.argv[1]), tables.build_curves_table
def build_table_under_lock(records):
    with lock:
        signal.raise_signal(signal.SIGTERM)
        return build_table(records)
tables.build_curves_table = build_table_under_lock
with interrupts.run_on_exit(lambda: tables.write_tables(directory, [])):
    pass
"""
    run_until_signal(code, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["curves.csv", "rounds.csv"]


def test_deadlocked_callback_is_abandoned_after_timeout():
    code = """
interrupts._CALLBACK_TIMEOUT_SECONDS = 0.1
with lock, interrupts.run_on_exit(lock.acquire):
    signal.raise_signal(signal.SIGTERM)
"""
    run_until_signal(code)
