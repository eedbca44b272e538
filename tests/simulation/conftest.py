"""Fixtures of the simulator's tests."""

import pytest

from ltal_jax.engine.trainer import Trainer


@pytest.fixture
def fits(monkeypatch):
    """The list of (request, fit) pairs that the trainer has run."""
    recorded_fits, run_fits = [], Trainer.run_fits

    def record_fits(self, requests):
        results = run_fits(self, [request._replace(keeps_params=True) for request in requests])
        recorded_fits.extend(zip(requests, results, strict=True))
        return [
            fit if request.keeps_params else fit._replace(params=None)
            for request, fit in zip(requests, results, strict=True)
        ]

    monkeypatch.setattr(Trainer, "run_fits", record_fits)
    monkeypatch.setattr("ltal_jax.engine.scheduler.count_workers", lambda: 1)  # Keeps their order.
    return recorded_fits
