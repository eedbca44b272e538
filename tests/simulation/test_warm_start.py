"""`train.warm_start`, under which line 2 continues from the previous round's model."""

import itertools

import pytest

from ltal_jax.simulation.start import restore_runs
from tests.support.studies import create_simulator, create_text_config, run_simulator

pytestmark = pytest.mark.slow

FIELDS = {"num_rounds": 6, "test_every": 4, "train__warm_start": True}


def run_study(**fields):
    config = create_text_config("classify_mlp", **FIELDS | fields)
    simulator = create_simulator(config, "margin", seeds=[0])
    return simulator, list(run_simulator(simulator).values())


def test_only_untested_rounds_start_from_previous_model(fits):
    run_study()
    assert [request.is_fresh for request, _ in fits] == [1, 0, 0, 0, 1, 0, 1]
    for (_, previous_fit), (request, _) in itertools.pairwise(fits):
        assert request.params is (None if request.is_fresh else previous_fit.params)


def test_other_stopping_rule_ignores_warm_start(fits):
    run_study(train__stopping="holdout", num_rounds=2)
    assert [request.params for request, _ in fits] == [None] * 3


def test_last_point_under_token_budget_is_of_fresh_model(fits):
    _, records = run_study()
    fits.clear()
    _, records = run_study(token_budget=records[2].tokens + 1)
    assert (records[-1].number, records[-1].test_score is not None) == (3, True)
    assert [request.is_fresh for request, _ in fits] == [1, 0, 0, 1]


def test_resumed_run_repeats_records():
    simulator, expected = run_study()
    resumed = create_simulator(simulator.config, "margin", seeds=[0])
    restore_runs(resumed.runs, expected[:3], resumed.dataset)
    assert list(run_simulator(resumed).values()) == expected[3:]
