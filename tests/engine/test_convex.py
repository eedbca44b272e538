"""The convex tasks against CRFsuite and scikit-learn, which solve the same objectives."""

import numpy as np
import pycrfsuite
import pytest
from seqeval.metrics import f1_score
from sklearn.linear_model import LogisticRegression

from benchmarks.crfsuite_features import extract_crfsuite_features
from ltal_jax import load_config
from ltal_jax.engine.convex import _count_max_features
from ltal_jax.engine.trainer import FitRequest, Query, Trainer
from ltal_jax.policies.measures import compute_negative_log_confidence
from ltal_jax.tasks.registry import load_task
from tests.support.studies import ENGINES, get_backend, run_fits

KEY = np.zeros(2, np.uint32)


def run_convex_fits(trainer, training_sets, evaluation, start_params=None):
    return run_fits(
        trainer, (FitRequest(start_params, KEY, x, evaluation, KEY, True) for x in training_sets)
    )


@pytest.fixture(scope="module")
def tagging(real_data):
    files = {
        "train": real_data / "conll2002/esp.train.gz",
        "test": real_data / "conll2002/esp.testa.gz",
    }
    fields = {"data": files, "num_rounds": 151, "eval_size": 400}
    config = load_config("ner_linear", fields)
    task, dataset = load_task(config)
    trainer = Trainer(task, dataset, config, get_backend("sequential"))
    longest = dataset.train[dataset.lengths[dataset.train].argmax()]
    order = np.random.default_rng(0).permutation(dataset.train[dataset.train != longest])
    return task, dataset, trainer, np.r_[order[:150], longest], order[150:550]


@pytest.mark.slow
@pytest.mark.trains_long
def test_linear_crf_matches_crfsuite_optimum(tagging, tmp_path):
    _, dataset, trainer, labelled, evaluation = tagging
    assert dataset.lengths[labelled].max() == 1238
    reference = pycrfsuite.Trainer(verbose=False)
    dense_options = {"feature.possible_states": True, "feature.possible_transitions": True}
    reference.set_params({"c2": 0.1, "epsilon": 1e-7, "delta": 1e-9, **dense_options})
    for example in (dataset.examples[index] for index in labelled):
        reference.append(extract_crfsuite_features(example.tokens), example.tags)
    reference.train(str(tmp_path / "model"))
    tagger = pycrfsuite.Tagger()
    tagger.open(str(tmp_path / "model"))
    assert len(tagger.labels()) == 9
    predicted, negative_log_confidences = [], []
    for index in evaluation:
        predicted.append(tagger.tag(extract_crfsuite_features(dataset.examples[index].tokens)))
        negative_log_confidences.append(-np.log(tagger.probability(predicted[-1])))
    expected = 100 * f1_score(
        [list(dataset.examples[index].tags) for index in evaluation], predicted
    )

    (cold_start_fit,) = run_convex_fits(trainer, [labelled], evaluation)
    earlier_sets = [np.delete(labelled, np.s_[start : start + 5]) for start in range(0, 25, 5)]
    warm_start_fits = [
        run_convex_fits(trainer, [labelled], evaluation, earlier_fit.params)[0]
        for earlier_fit in run_convex_fits(trainer, earlier_sets, evaluation)
    ]
    assert max(fit.epoch_count for fit in warm_start_fits) < cold_start_fit.epoch_count < 200
    for fit in cold_start_fit, *warm_start_fits:
        assert fit.score[0] == pytest.approx(expected, abs=0.25)
        (actual,) = trainer.compute_measure(
            compute_negative_log_confidence, [Query((fit.params,), evaluation)], 400
        )
        # A fit can end at the resolution of float32, where a few values are still 3% off.
        assert np.isclose(actual, negative_log_confidences, rtol=0.02, atol=0.01).mean() > 0.99
        np.testing.assert_allclose(actual, negative_log_confidences, rtol=0.04, atol=0.01)


@pytest.mark.slow
def test_empty_training_set_scores_zero(tagging):
    _, _, trainer, labelled, evaluation = tagging
    (fit,) = run_convex_fits(trainer, [labelled[:0]], evaluation)
    assert (fit.score[0], fit.diverged) == (0, False)


@pytest.mark.parametrize("max_examples", [1, 30, 400])
def test_count_max_features_is_an_upper_bound_within_a_factor_of_3(tagging, max_examples):
    task, dataset, *_ = tagging
    features = [
        set(example_features.flat)
        for example_features in np.split(task.sparse_features, dataset.first_token[1:])
    ]
    distinct_features = set().union(*sorted(features, key=len)[-max_examples:])
    assert (
        len(distinct_features)
        <= _count_max_features(task, max_examples)
        < 3 * len(distinct_features)
    )


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_linear_classifier_matches_scikit_learn_optimum(engine):
    fields = {"data.train": "generated", "data.embeddings": "", "train.tolerance": 1e-6}
    config = load_config("classify", fields)
    task, dataset = load_task(config)
    trainer = Trainer(task, dataset, config, get_backend(engine), run_count=100, slot_count=4)
    features, labels = task.arrays
    np.testing.assert_allclose(features[dataset.train, :-1].mean(axis=0), 0, atol=1e-4)
    evaluation = dataset.train[-500:]
    training_sets = [dataset.train[:size] for size in (40, 130, 400)]
    single_class_examples = dataset.train[labels[dataset.train] == 2][:3]
    *fits, single_class_fit = run_convex_fits(
        trainer, [*training_sets, single_class_examples], evaluation
    )
    for examples, fit in zip(training_sets, fits, strict=True):
        reference = LogisticRegression(C=0.1, fit_intercept=False, tol=1e-8, max_iter=1000)
        reference.fit(features[examples], labels[examples])
        np.testing.assert_allclose(fit.params.table[:-1], reference.coef_.T, atol=2e-3)
        expected = 100 * reference.score(features[evaluation], labels[evaluation])
        assert fit.score[0] == pytest.approx(expected, abs=0.21)
        binomial_error = (expected * (100 - expected) / 500) ** 0.5
        assert fit.score[1:].std() == pytest.approx(binomial_error, rel=0.3)
    assert np.isfinite(single_class_fit.params.table).all()
    assert single_class_fit.score[0] > 0
