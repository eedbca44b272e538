"""The reciprocal rank, and the MRR with its interval."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ltal_jax.analysis.mrr import estimate_mrr
from ltal_jax.policies.base import select_best
from ltal_jax.simulation.mrr import compute_chance_mrr, compute_reciprocal_rank, has_tie


@pytest.mark.parametrize(
    ("scores", "expected", "tied"),
    [
        ([[1, 3, 2], [4, 6, 5]], 1, False),
        ([[1, 3, 2], [5, 4, 6]], 1 / 3, False),
        ([[1, 3, 2], [1, 3, 2], [3, 2, 1]], 3 / 4, False),
        ([[1, 3, 2], [5, 5, 1]], 3 / 4, True),
        ([[1, 3, 1], [2, 5, 2]], 1, False),
        ([[np.nan, 1, 2], [1, 2, np.nan]], 1 / 3, False),
        ([[0] * 5, [0] * 5], 137 / 300, True),
    ],
)
def test_known_reciprocal_ranks(scores, expected, tied):
    assert compute_reciprocal_rank(np.array(scores, float)) == pytest.approx(expected)
    assert has_tie(np.array(scores, float)) == tied


def test_tied_rank_equals_mean_over_all_tie_breaks():
    perturbations = np.array(list(itertools.permutations(range(4)))) / 10
    for first, second in np.random.default_rng(0).integers(3, size=(30, 2, 4)):
        ranks = [
            1 + (replica > replica[reference.argmax()]).sum()
            for reference, replica in itertools.product(
                first + perturbations, second + perturbations
            )
        ]
        expected = (1 / np.array(ranks)).mean()
        assert compute_reciprocal_rank(np.array([first, second], float)) == pytest.approx(expected)


def test_chance_mrr_for_five_candidates():
    assert round(compute_chance_mrr(5), 3) == 0.457


def test_select_best_breaks_ties_randomly_and_ranks_nan_last():
    orders = np.array(
        [
            select_best(np.array([np.nan, 0, 0, -5]), 4, partial(np.random.RandomState, seed))
            for seed in range(400)
        ]
    )
    assert (orders[:, 2:] == [3, 0]).all()
    assert (orders[:, 0] == 1).mean() == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(("seed_count", "unit"), [(6, "seeds"), (1, "rounds")])
def test_mrr_interval_is_student_t_over_seeds_or_rounds(seed_count, unit):
    values = 1 / np.random.default_rng(0).integers(1, 6, (seed_count, 25))
    rows = [(seed, index + 1, value, index < 5) for (seed, index), value in np.ndenumerate(values)]
    rounds = pd.DataFrame(rows, columns=["seed", "round", "reciprocal_rank", "tied"])
    mrr = estimate_mrr(rounds, 5)
    units = values.mean(axis=1) if seed_count > 1 else values[0]
    assert (mrr.low, mrr.high) == pytest.approx(stats.ttest_1samp(units, 0).confidence_interval())
    assert (mrr.mean, mrr.tied_share) == pytest.approx((values.mean(), 0.2))
    assert mrr.interval_over == unit
    assert mrr.by_window["last_round"].tolist() == [10, 20, 25]
    assert mrr.by_window["mean"][1] == pytest.approx(values[:, 10:20].mean())
