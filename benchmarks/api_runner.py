"""Runs a case of `suite.py` through the Python API, as in a notebook where JAX has started."""

import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import msgspec
from cases import Case, Measurement

import ltal_jax
from ltal_jax.api import learn, simulate
from ltal_jax.simulation.selection import PoolSelector

Interval = tuple[float, float]

_FUNCTION_NAMES = {
    "forecast": "forecast_score",
    "inspect": "inspect_data",
    "predict": "predict_labels",
    "train": "train_model",
}


def wrap_with_timer(function: Callable[..., Any], intervals: list[Interval]) -> Callable[..., Any]:
    """Each call of the result appends its start and end time to `intervals`."""

    def call_function(*arguments: Any, **options: Any) -> Any:
        start = time.time()
        result = function(*arguments, **options)
        intervals.append((start, time.time()))
        return result

    return call_function


def count_uncovered_seconds(interval: Interval, excluded: list[Interval]) -> float:
    """Returns the length of `interval` outside the `excluded` intervals, which may overlap."""
    seconds, covered_until = 0.0, interval[0]
    for start, end in sorted(x for x in excluded if interval[0] <= x[0] < interval[1]):
        seconds += max(0, start - covered_until)
        covered_until = max(covered_until, end)
    return seconds + max(0, interval[1] - covered_until)


def main() -> None:
    case = msgspec.json.decode(sys.argv[1], type=Case)
    call_intervals: list[Interval] = []
    work_intervals: list[Interval] = []
    compile_intervals: list[Interval] = []

    def record_compilation(event: str, start_time: float, end_time: float, **_: object) -> None:
        if "/compile/" in event:
            compile_intervals.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(record_compilation)
    jax.devices()
    simulate.run_locally = learn.run_locally = wrap_with_timer(simulate.run_locally, work_intervals)
    PoolSelector.select_examples = wrap_with_timer(PoolSelector.select_examples, work_intervals)
    function = getattr(ltal_jax, _FUNCTION_NAMES.get(case.command, case.command))
    command = wrap_with_timer(function, call_intervals)
    config_arguments = (case.config, case.fields) if case.config else ()
    curves = getattr(command(*config_arguments, **case.options), "curves", None)
    score = None if curves is None else float(curves.groupby("seed")["score"].last().mean())
    work_seconds = count_uncovered_seconds((work_intervals or call_intervals)[0], compile_intervals)
    start, end = call_intervals[0]
    print(msgspec.json.encode(Measurement(work_seconds, score, end - start)).decode())


if __name__ == "__main__":
    main()
