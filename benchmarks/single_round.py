"""Runs one round of Algorithm 1, or one list of fits, for the benchmarks and the tests."""

from typing import Any


def run_single_round(simulator: Any, runs: list[Any]) -> list[Any]:
    """Returns each run's record, and leaves `runs` unchanged."""
    from ltal_jax.engine.scheduler import run_coroutines
    from ltal_jax.simulation.algorithm import run_algorithm

    def run_until_record(coroutine: Any) -> Any:
        value = next(coroutine)
        while isinstance(value, list):
            value = coroutine.send((yield value))
        return value

    environment = simulator.environment
    coroutines = [run_until_record(run_algorithm(run, environment)) for run in runs]
    return run_coroutines(environment.trainer, coroutines)


def run_fits(trainer: Any, requests: Any) -> list[Any]:
    """Runs `requests` concurrently, under either engine."""
    from ltal_jax.engine.scheduler import run_coroutines

    def request_fits() -> Any:
        return (yield list(requests))

    return run_coroutines(trainer, [request_fits()])[0]
