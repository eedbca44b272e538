"""Exits the process on SIGINT or SIGTERM without raising an exception.

KeyboardInterrupt is unreliable: an import may convert it to another error, a destructor or JAX's
garbage collection callback swallows it, and the interpreter then waits for running threads. All
stored state survives a kill at any moment, so the process can exit directly.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

_SIGNALS = signal.SIGINT, signal.SIGTERM
_PARENT_POLL_SECONDS = 0.2
# A callback interrupts the main thread, and so may wait forever for a lock that this holds.
_CALLBACK_TIMEOUT_SECONDS = 20
_exit_callbacks: list[Callable[[], object]] = []
_deferred_signals: list[list[int]] = []  # For each active `defer_signals`.


def exit_on_signals(message: str) -> None:
    """For the command line only. In a user's program, Ctrl-C remains a KeyboardInterrupt."""
    pending_messages = [f"{message}\n".encode()]

    def handle_signal(signal_number: int, _frame: object) -> None:
        if _deferred_signals:
            _deferred_signals[0].append(signal_number)
            return
        try:
            threading.Timer(_CALLBACK_TIMEOUT_SECONDS, os._exit, [128 + signal_number]).start()
            with contextlib.suppress(OSError, IndexError):
                is_mid_line = os.isatty(2)  # After ^C, or a progress bar.
                # sys.stderr is not reentrant, and the signal may have interrupted a print.
                os.write(2, b"\n" * is_mid_line + pending_messages.pop())
            while _exit_callbacks:  # A second signal aborts the current one, and runs the rest.
                with contextlib.suppress(Exception):
                    _exit_callbacks.pop()()
        finally:
            os._exit(128 + signal_number)

    for signal_number in _SIGNALS:
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # Set for a shell's background job.
            signal.signal(signal_number, handle_signal)


@contextlib.contextmanager
def defer_signals() -> Iterator[None]:
    """Delays `exit_on_signals` to the end of code that a callback runs, and can't re-enter."""
    _deferred_signals.append([])
    try:
        yield
    finally:
        for signal_number in _deferred_signals.pop():
            signal.raise_signal(signal_number)


def ignore_signals() -> None:
    for signal_number in _SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)


def initialize_worker(parent_id: int) -> None:
    """Leaves Ctrl-C to the parent process, and exits once that has, however it ended."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # Windows keeps reporting a parent that has exited.
        threading.Thread(target=exit_with_parent, daemon=True).start()


@contextlib.contextmanager
def run_on_exit(callback: Callable[[], object]) -> Iterator[None]:
    """Like `finally`, but also runs when a signal ends the process. `callback` may start twice."""
    _exit_callbacks.append(callback)
    try:
        yield
    finally:
        try:
            callback()
        finally:
            _exit_callbacks.remove(callback)
