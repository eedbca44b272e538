"""The shipped configs, and the settings that vary the oracle and the pool."""

import collections
import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from ltal_jax import InputError, load_config
from ltal_jax.batching.batch import unpack_batch
from ltal_jax.config import BLACK_BOX, list_shipped_configs
from ltal_jax.simulation.run import Run
from tests.support.numpy_scores import compute_test_score
from tests.support.studies import (
    GENERATED_DATA_FIELDS,
    create_simulator,
    create_text_config,
    run_simulator,
)

SMALL_FIELDS = {"num_rounds": 2, "eval_size": 30, "train.max_epochs": 3, "model.num_layers": 1}
# By test_algorithm.py, test_choice.py, test_stored_workdirs.py, test_multilabel.py and
# test_transformer_studies.py.
CONFIGS_TESTED_ELSEWHERE = (
    "classify_transformer",
    "classify_multilabel_transformer",
    "ner_transformer",
    "demo",
    "demo_tagging",
    "span_small",
    "ner_linear",
    "classify",
    "classify_multilabel",
)
SPAN_VARIANTS = {
    "span_k10": {"num_candidates": 10},
    "span_k20": {"num_candidates": 20},
    "span_l5": {"candidate_size": 5, "num_rounds": 92, "test_every": 4},
    "span_l20": {"candidate_size": 20, "num_rounds": 23, "test_every": 1},
    "span_loss_score": {"oracle.score": "loss"},
    "span_indep": {"oracle.start": "fresh"},
    "span_candidate_only": {"oracle.examples": "candidate"},
    "span_epsilon_greedy": {"oracle.epsilon": 0.3},
    "span_oracle_100": {"oracle.rounds": 100},
}


# tests/blackbox runs srl_blackbox. Each config that is `span` with a setting changed is compared
# with it below, and that setting has a test of its own.
@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    sorted({*list_shipped_configs()} - {BLACK_BOX, *CONFIGS_TESTED_ELSEWHERE, *SPAN_VARIANTS}),
)
def test_shipped_config_runs_and_its_test_score_equals_reference(fits, name):
    fields = GENERATED_DATA_FIELDS | SMALL_FIELDS | {"initial_size": 30}
    if name == "span":  # After 3 epochs it predicts no span yet, and so scores 0.
        fields |= {"train.learning_rate": 0.015, "train.max_epochs": 6}
    config = load_config(name, fields)
    simulator = create_simulator(config, "oracle", seeds=[0])
    records = run_simulator(simulator)
    assert records["oracle", 0, 3].examples == config.final_size
    assert np.shape(records["oracle", 0, 2].candidates) == (
        config.num_candidates,
        config.candidate_size,
    )
    _, final_fit = fits[-1]
    expected = compute_test_score(config, simulator.task, simulator.dataset, final_fit.params)
    assert expected > 1
    # Rounding may flip one prediction, which is at most 0.25 points.
    assert records["oracle", 0, 3].test_score == pytest.approx(expected, abs=0.3)
    assert np.isfinite(records["oracle", 0, 2].scores[0]).all()
    assert not any(record.diverged for record in records.values())


@pytest.mark.parametrize("name", SPAN_VARIANTS)
def test_variant_config_equals_span_with_its_overrides(name):
    assert load_config(name) == load_config("span", SPAN_VARIANTS[name]) != load_config("span")
    assert load_config(name).final_size == 510


def test_overriding_data_train_clears_the_shipped_data_test():
    assert load_config("ner_linear").data.test == "conll2003-dev"
    assert load_config("ner_linear", {"data.train": "mine.conll"}).data.test == ""
    assert load_config("ner_linear", {"data": {"train": "a", "test": "b"}}).data.test == "b"


def run_oracle(name="classify_mlp", **fields):
    simulator = create_simulator(
        create_text_config(name, test_every=100, **fields), "oracle", seeds=[0]
    )
    return simulator, list(run_simulator(simulator).values())


@pytest.mark.slow
def test_default_oracle_fine_tunes_base_model_on_the_union(fits):
    run_oracle(num_rounds=1)
    (_, model), *candidates, _ = fits
    assert len(candidates) == 5
    for request, _ in candidates:
        assert len(request.examples) == 23
        assert request.params is model.params


@pytest.mark.slow
def test_fresh_start_initializes_each_fit_and_skips_base_model(fits):
    run_oracle(oracle__start="fresh")
    assert len(fits) == 2 + 4 * 5  # Line 2 runs only at the curve's two points.
    assert all(request.is_fresh for request, _ in fits)
    assert all(request.params is None for request, _ in fits)
    assert len({request.init_key.tobytes() for request, _ in fits}) == len(fits)


def test_candidate_only_oracle_trains_on_candidate_examples(fits):
    run_oracle(num_rounds=1, oracle__examples="candidate")
    assert [len(request.examples) for request, _ in fits] == [20, 3, 3, 3, 3, 3, 23]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classify", "classify_mlp"])
def test_loss_score_picks_the_lowest_loss_on_s_eval(fits, name):
    simulator, (first, _) = run_oracle(name, num_rounds=1, oracle__score="loss")
    task, solver = simulator.task, simulator.environment.trainer.solver
    features, labels = (values[simulator.runs[0].split.evaluation] for values in task.arrays)
    losses, shared = [], jax.device_put(solver.shared)
    batch = unpack_batch(solver._sample_batches[-1], 0, shared.lengths)
    for _, fit in fits[1:6]:
        logits, _ = task.apply(solver.bind_params(shared, fit.params)(batch), features, None)
        losses.append(-log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean())
    np.testing.assert_allclose(first.scores[0], np.negative(losses), rtol=1e-4)
    assert first.chosen == first.candidates[np.argmin(losses)]
    assert first.eval_score > 1  # Line 2 is still scored by the metric, as under other policies.


def test_no_candidate_is_trained_after_oracle_rounds(fits):
    _, records = run_oracle(oracle__rounds=2)
    assert [len(record.scores) for record in records] == [1, 1, 0, 0, 0]
    assert len(fits) == 2 * 6 + 1
    assert records[3].chosen in records[3].candidates


@pytest.mark.slow
def test_epsilon_greedy_skips_fits_in_random_rounds(fits):
    _, records = run_oracle("classify", num_rounds=100, oracle__epsilon=0.3)
    random_records = [record for record in records[:-1] if not record.scores]
    assert 20 <= len(random_records) <= 40
    # Line 2 reuses the previous round's best fit, except at the restart every 25 rounds.
    rounds_with_model = [
        index for index, record in enumerate(records) if record.scores or index in (0, 100)
    ]
    solved_rounds = [x for x in rounds_with_model if x % 25 == 0 or not records[x - 1].scores]
    assert len(fits) == 5 * (100 - len(random_records)) + len(solved_rounds)
    assert len({record.candidates.index(record.chosen) for record in random_records}) == 5


@pytest.mark.slow
def test_reusing_best_convex_fit_gives_identical_records(fits, monkeypatch):
    config = create_text_config(
        "ner_linear", initial_size=5, num_rounds=5, eval_size=30, test_every=1
    )
    simulator = create_simulator(config, "oracle", seeds=[0])
    reusing_run, run = dataclasses.replace(simulator.runs[0], chosen=[]), simulator.runs[0]
    expected = run_simulator(simulator.iter_records([reusing_run]))
    assert len(fits) == 1 + 5 * 5

    monkeypatch.setattr(run, "add_labels", lambda examples, _: Run.add_labels(run, examples, None))
    assert run_simulator(simulator) == expected
    assert len(fits) == 1 + 5 * 5 + 6 + 5 * 5


@pytest.mark.slow
def test_mean_pick_selects_highest_mean_over_replicas():
    _, records = run_oracle(num_rounds=12, replicas=3, oracle__pick="mean")
    picks = [
        (np.array(record.scores), record.candidates.index(record.chosen)) for record in records[:-1]
    ]
    assert all(
        scores.mean(axis=0)[pick] == pytest.approx(scores.mean(axis=0).max())
        for scores, pick in picks
    )
    assert any(scores[0, pick] < scores[0].max() for scores, pick in picks)


@pytest.mark.slow
def test_run_ends_within_the_token_budget():
    config = create_text_config(num_rounds=50, token_budget=600, test_every=7)
    records = run_simulator(create_simulator(config, "random,longest", seeds=[0]))
    final_records = {}
    for (policy, _, _), record in records.items():
        assert record.tokens <= 600
        final_records[policy] = record
    assert final_records["longest"].examples < final_records["random"].examples
    assert all(record.test_score > 0 for record in final_records.values())


@pytest.mark.slow
def test_ceiling_trains_once_on_the_whole_pool():
    simulator = create_simulator(create_text_config(), "ceiling,random", seeds=[0])
    records = run_simulator(simulator)
    (ceiling,) = [record for record in records.values() if record.policy == "ceiling"]
    assert ceiling.examples == 20 + len(simulator.runs[1].split.pool)
    assert ceiling.test_score > records["random", 0, 5].test_score + 5


@pytest.mark.parametrize("name", ["classify", "ner_linear", "questions"])
def test_noise_and_duplicates_affect_the_pool_and_not_s_eval(name):
    clean = create_simulator(create_text_config(name), "random")
    corrupted = create_simulator(
        create_text_config(name, pool__label_noise=0.3, pool__duplicates=0.2), "random"
    )
    original = {example.id: example for example in clean.dataset.examples}
    dataset, (evaluation, initial, pool) = corrupted.dataset, corrupted.runs[0].split
    np.testing.assert_array_equal(evaluation, clean.runs[0].split.evaluation)
    np.testing.assert_array_equal(dataset.test, clean.dataset.test)
    assert not set(dataset.text_group_ids[pool]) & set(
        dataset.text_group_ids[np.r_[evaluation, dataset.test]]
    )

    examples = [dataset.examples[index] for index in np.r_[initial, pool]]
    sources = [original[example.id.split("~")[0]] for example in examples]
    assert len({example.id for example in examples}) == len(examples)
    assert 1 - len({source.id for source in sources}) / len(sources) == pytest.approx(0.2, abs=0.03)
    is_mislabelled = [
        (example.label, example.tags, example.questions)
        != (source.label, source.tags, source.questions)
        for example, source in zip(examples, sources, strict=True)
    ]
    assert np.mean(is_mislabelled) == pytest.approx(0.3, abs=0.04)
    words = np.split(np.take(dataset.vocabulary, dataset.words), dataset.first_token[1:])
    assert all(
        list(words[index]) == [x.lower() for x in dataset.examples[index].tokens] for index in pool
    )


def test_imbalance_subsamples_the_rarer_classes_of_the_pool():
    def count_pool_classes(**fields):
        simulator = create_simulator(create_text_config(**fields), "random")
        pool = simulator.runs[0].split.pool
        return collections.Counter(simulator.dataset.examples[index].label for index in pool)

    before, after = count_pool_classes(), count_pool_classes(pool__imbalance=4)
    retained_fractions = [after[label] / count for label, count in before.most_common()]
    assert retained_fractions == pytest.approx([1, 1, 0.25, 0.25], abs=0.08)
    with pytest.raises(InputError, match="needs data with two or more classes"):
        create_simulator(create_text_config("questions", pool__imbalance=4))
