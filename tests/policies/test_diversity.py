"""Core-set, BADGE and TypiClust on given embeddings, against scikit-activeml."""

from types import SimpleNamespace

import numpy as np
import pytest
from skactiveml.pool import (
    k_greedy_center,
)
from skactiveml.pool._typi_clust import _typicality

from ltal_jax.policies import diversity
from ltal_jax.policies.base import Choice, select_best

POINTS = np.random.default_rng(0).normal(size=(80, 6)).astype(np.float32)


def select_points(policy, points, labelled_count, pick_count, seed=0, sets=None):
    """Returns the indices that `policy` selects among the unlabelled points, or `sets`' scores."""
    pool = np.arange(labelled_count, len(points))
    candidates = pool[:, None] if sets is None else np.array(sets)
    offer = SimpleNamespace(
        choices=[Choice(seed, 1, np.arange(labelled_count), candidates, pick_count)],
        measure=lambda _: [points[candidates]],
        measure_labelled=lambda _: [points[:labelled_count]],
        pools=lambda: [pool],
        measure_these=lambda _, examples, more: [points[examples[0]]],
    )
    ((scores, *_),) = policy.judge(offer)
    return (
        scores
        if sets
        else pool[select_best(scores, pick_count, lambda: np.random.RandomState(seed))].tolist()
    )


def test_coreset_matches_scikit_activeml_and_starts_nearest_the_mean():
    labels = np.where(np.arange(80) < 7, 0, np.nan)
    assert (
        select_points(diversity.CoreSet(), POINTS, 7, 10)
        == k_greedy_center(POINTS, labels, 10)[0].tolist()
    )
    collinear_points = np.float32([[0], [1], [4], [5], [12]])
    assert select_points(diversity.CoreSet(), collinear_points, 0, 3) == [2, 4, 0]
    assert select_points(
        diversity.CoreSet(), collinear_points, 1, 1, sets=[[2, 3], [1, 4]]
    ).tolist() == [2.5, 6]


def test_badge_selects_largest_norm_then_samples_by_squared_distance():
    collinear_points = np.float32([[10], [0], [5], [9], [10]])
    draws = np.array(
        [select_points(diversity.Badge(), collinear_points, 0, 2, seed) for seed in range(1000)]
    )
    assert set(draws[:, 0]) == {0, 4}
    frequencies = np.bincount(draws[:, 1], minlength=5) / 1000
    np.testing.assert_allclose(frequencies, np.array([0, 100, 25, 1, 0]) / 126, atol=0.03)


def test_typiclust_selects_most_typical_points_of_largest_unlabelled_clusters(monkeypatch):
    clusters = np.repeat([0, 1, 2], [28, 22, 30])
    points = POINTS + np.float32(30 * clusters[:, None])
    monkeypatch.setattr(diversity, "run_k_means", lambda *_: clusters)
    expected = [_typicality(points, np.flatnonzero(clusters == x), 20).argmax() for x in (2, 1)]
    assert select_points(diversity.TypiClust(), points, 1, 2) == expected


def test_typiclust_selects_from_small_clusters_only_when_no_other_point_is_left(monkeypatch):
    monkeypatch.setattr(diversity, "run_k_means", lambda *_: clusters)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        sizes = rng.integers(1, rng.choice([6, 8, 11]), 8)
        clusters = rng.permutation(np.repeat(np.arange(8), sizes))
        points, is_small = POINTS[: len(clusters)], sizes[clusters] <= 5
        labelled_count = rng.integers(len(points) - 5)
        pool = np.arange(labelled_count, len(points))
        pick_count = rng.integers(1, len(pool) + 1)
        selected = select_points(diversity.TypiClust(), points, labelled_count, pick_count, seed)
        assert len(set(selected)) == pick_count
        assert is_small[selected].tolist() == sorted(is_small[pool])[:pick_count]

        set_size = rng.integers(1, len(pool) // 2)
        sets = rng.permutation(pool)[: len(pool) // set_size * set_size].reshape(-1, set_size)
        scores = select_points(
            diversity.TypiClust(), points, labelled_count, 1, seed, sets.tolist()
        )
        small_counts = is_small[sets].sum(axis=1)
        assert small_counts[scores.argmax()] == small_counts.min()


@pytest.mark.parametrize("policy", [diversity.CoreSet(), diversity.Badge(), diversity.TypiClust()])
@pytest.mark.parametrize("labelled_count", [0, 2])
def test_identical_points_are_selected_randomly_without_replacement(policy, labelled_count):
    selections = [
        select_points(policy, np.zeros((12, 3), np.float32), labelled_count, 4, seed)
        for seed in range(9)
    ]
    assert all(len(set(indices)) == 4 for indices in selections)
    assert len({indices[0] for indices in selections}) > 2
