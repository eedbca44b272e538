"""Tests of the score, the forecast and the stopping rule, on synthetic predictions."""

import numpy as np
import pytest
from scipy import special

from ltal_jax.validation.curve import CurvePoint
from ltal_jax.validation.forecast import fit_learning_curve
from ltal_jax.validation.outputs import Outputs
from ltal_jax.validation.posterior import Posterior
from ltal_jax.validation.score import MACRO_COLUMN, Scorer, summarize_scores
from ltal_jax.validation.stability import compute_change, list_changes, select_window
from ltal_jax.validation.stopping import compute_advice, compute_change_limit


def create_outputs(logits, gold):
    predicted, identity = logits.argmax(axis=1), np.eye(logits.shape[1], dtype=np.float32)
    is_correct = predicted == gold
    class_counts = [identity[predicted], identity[gold] * is_correct[:, None], identity[gold]]
    return Outputs(
        np.arange(len(gold)),
        np.ones(len(gold), int),
        special.log_softmax(logits, axis=1)[:, None],
        np.column_stack([is_correct, np.ones(len(gold))]),
        np.stack(class_counts, axis=1),
    )


def create_point(train_size, accuracy):
    gold = np.arange(300) % 3
    predicted = np.where(np.arange(300) < 3 * accuracy, gold, (gold + 1) % 3)
    return CurvePoint(train_size, create_outputs(np.eye(3)[predicted], gold), None)


def test_calibration_corrects_for_hard_labels_and_never_reads_the_pools():
    rng = np.random.RandomState(0)
    logits = 2 * rng.randn(3000, 3)
    gold = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    margins = np.diff(np.sort(logits))[:, -1]
    labelled, pool = np.split(np.argsort(margins + rng.exponential(size=3000)), [1000])
    # The model is overconfident by a factor of 3, and the pool's gold labels are wrong.
    held_out = create_outputs(3 * logits[labelled], gold[labelled])
    point = CurvePoint(800, held_out, create_outputs(3 * logits[pool], 0 * pool))
    scorer, truth = Scorer("classification", len(pool)), 100 * np.mean(logits.argmax(1) == gold)

    estimate = summarize_scores(scorer, [[point]], "accuracy", list("abc"))
    plain = summarize_scores(scorer, [[point._replace(pool=None)]], "accuracy", list("abc"))
    assert plain.score.high < truth - 5
    assert estimate.score.low < truth < estimate.score.high < truth + 8
    assert (estimate.is_calibrated, plain.is_calibrated) == (True, False)
    assert [x.label_count for x in estimate.classes] == np.bincount(gold[labelled]).tolist()
    assert all(x.f1.low < truth < x.f1.high for x in estimate.classes)


def test_a_perfect_model_has_finite_estimates():
    points = [create_point(60, 100), create_point(240, 100)]
    curves = [[points[0], points[1]._replace(pool=points[1].held_out)]]
    curve = fit_learning_curve(Scorer("classification", 1000, MACRO_COLUMN), curves)
    assert curve.predict_score(900).value == pytest.approx(100, abs=0.1)
    assert curve.predict_score(900).high <= 100


def test_forecast_extends_a_steep_curve_and_not_a_flat_one():
    steep, flat = (
        fit_learning_curve(
            Scorer("classification", 0), [[create_point(60, x), create_point(240, 60)]]
        )
        for x in (30, 60)
    )
    assert steep.predict_score(300).value == pytest.approx(60)
    assert 70 < steep.predict_score(900).value < 80
    assert flat.predict_gain(600).value < 1
    sizes = [steep.find_size(66, 9000, bound) for bound in ("high", "value", "low")]
    assert sizes[0] < sizes[1] < sizes[2]
    assert steep.predict_score(sizes[1]).value == pytest.approx(66, abs=0.2)
    assert (steep.find_size(50, 9000), flat.find_size(72, 9000)) == (300, None)


def test_change_is_rescaled_to_a_doubling_and_ignores_outside_tags():
    first, second = np.array([0, 0, 0, 0, 0, 0, 1, 2, 1, 2]), np.array([0] * 6 + [1, 2, 1, 1])
    assert compute_change("classification", first, second, 2) == pytest.approx(10)
    assert compute_change("tagging", first, second, 2) == pytest.approx(25)
    assert compute_change("classification", first, second, 2**0.5) == pytest.approx(15.157, 1e-3)
    assert compute_change("tagging", 0 * first, 0 * first, 2) == 100
    assert list_changes("classification", [50, 100], [first, second]) == [None, pytest.approx(10)]


def test_window_needs_a_model_with_a_tenth_fewer_labels():
    assert select_window([950, 980], 1000) == []
    assert select_window([0, 100, 500, 950], 1000) == [2, 3]
    assert select_window([700, 800, 900, 1200], 1000) == [1, 2]


@pytest.mark.parametrize(
    ("change", "gain", "expected"),
    [
        (None, 0.1, "no_history"),
        (9.5, 0.1, "changing"),
        (8.5, 1.1, "gaining"),
        (8.5, 0.9, "stable"),
    ],
)
def test_advice_to_stop_needs_stability_and_a_small_gain(change, gain, expected):
    advice = compute_advice(change, change_limit=9, gain=gain, count=100)
    assert (advice.reason, advice.should_stop) == (expected, expected == "stable")


@pytest.mark.parametrize(
    ("kind", "score", "class_counts", "labelled_count", "expected"),
    [
        ("classification", 70, [50, 50], 100, 1.65),
        ("classification", 70, [95, 5], 100, 0.3135),
        ("classification", 70, [50, 50], 10_000, 10.5),
        ("classification", 99, [50, 50], 10_000, 4),
        ("tagging", 70, [95, 5], 1000, 4),
    ],
)
def test_change_limit_is_lower_with_few_labels_or_a_dominant_class(
    kind, score, class_counts, labelled_count, expected
):
    codes = np.repeat([0, 1], class_counts)
    assert compute_change_limit(kind, score, codes, labelled_count) == pytest.approx(expected)


@pytest.mark.parametrize("class_count", [2, 3])
def test_posterior_error_is_the_true_one_for_labels_near_a_boundary(class_count):
    rng = np.random.RandomState(0)
    features = rng.randn(6000, 10)
    logits = features @ (0.5 * rng.randn(10, class_count))
    gold = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    predictions = logits.argmax(axis=1)
    labelled = np.argsort(np.diff(np.sort(logits))[:, -1] + rng.exponential(size=6000))[:1500]
    true_error = np.mean(predictions != gold)

    posterior = Posterior.from_labels(features[labelled], gold[labelled], class_count)
    assert np.mean((predictions != gold)[labelled]) > true_error + 0.06
    assert posterior.estimate_error(features, predictions) == pytest.approx(true_error, abs=0.03)
