"""The `learn` command: DAgger, the policy file, and simulating the learned policy."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

import ltal_jax
from ltal_jax import InputError
from ltal_jax.policies.candidate_features import FEATURES, compute_candidate_features
from ltal_jax.policies.learned import LearnedPolicy
from ltal_jax.policies.network import read_network
from ltal_jax.reporting.learning import create_noise_monitor
from ltal_jax.simulation.dagger import FIRST_SEED, ReplayBuffer, train_network
from ltal_jax.simulation.records import SimulationRecord
from ltal_jax.storage.journal import read_records
from tests.support.processes import run_rejected_command
from tests.support.studies import (
    create_simulator,
    create_text_config,
    run_first_round,
    shuffle_pool_labels,
)
from tests.support.workdirs import RELEASED_DIRECTORY

pytestmark = [pytest.mark.slow, pytest.mark.trains_long]


def create_planted_rule_config(path, class_count, seed):
    """Writes a generated corpus in which each text of more than 4 words has a random label."""
    rng = np.random.default_rng(seed)
    labels, lengths = rng.integers(class_count, size=1500), rng.integers(1, 9, 1500)
    features = rng.normal(size=(class_count, 12))[labels] * 0.7 + rng.normal(size=(1500, 12))
    labels = np.where(lengths > 4, rng.integers(class_count, size=1500), labels)
    texts = [" ".join(f"w{seed}x{n}" for n in rng.integers(10**6, size=size)) for size in lengths]
    np.savez(path, features=features, labels=labels, texts=np.array(texts))
    sizes = {"initial_size": 5, "num_rounds": 25, "candidate_size": 1, "eval_size": 400}
    return create_text_config(data__train=str(path), test_every=5, **sizes)


@pytest.fixture(scope="module")
def source_config(tmp_path_factory):
    return create_planted_rule_config(
        tmp_path_factory.mktemp("source") / "source.npz", class_count=3, seed=0
    )


@pytest.fixture(scope="module")
def learning(source_config, tmp_path_factory):
    return ltal_jax.learn(source_config, workdir=tmp_path_factory.mktemp("learn"), episodes=40)


def test_policy_learns_a_planted_rule_and_beats_random_on_other_data(learning, tmp_path):
    assert learning.agreement.mean > learning.chance + 0.05
    assert 0 <= learning.agreement.low <= learning.agreement.high <= 1
    assert f"{learning.agreement.mean:.1%}" in str(ltal_jax.report(learning.workdir))
    target_config = create_planted_rule_config(tmp_path / "target.npz", class_count=5, seed=1)
    policies = ["random", "oracle", learning.policy]
    study = ltal_jax.simulate(
        target_config, workdir=tmp_path / "study", policies=policies, seeds="0-29"
    )
    name = LearnedPolicy(learning.policy).name
    gains = {x.policy: x.by["examples"] for x in study.findings.against_random()}
    assert gains[name].outcome == "better"
    share = study.findings.recovered[name]["examples"]
    assert share.mean == pytest.approx(gains[name].points.mean / gains["oracle"].points.mean)
    assert f"recovers {share.mean:.0%}" in " ".join(str(study).split())
    assert study.findings.best_heuristic is None


def test_later_iterations_mix_in_the_network_and_train_on_oracle_picks(learning):
    records = [x for x in read_records(learning.workdir, SimulationRecord) if not x.is_final]

    def compute_oracle_pick_share(episodes):
        return np.mean(
            [
                record.scores[0][record.candidates.index(record.chosen)] == max(record.scores[0])
                for record in records
                if record.seed - FIRST_SEED in episodes
            ]
        )

    assert compute_oracle_pick_share(range(4)) == 1
    assert 0.55 < compute_oracle_pick_share(range(4, 40)) < 0.8
    held_out_episodes = {1, 11, 21, 31}
    held_out_buffer = ReplayBuffer.from_records(records, learning.config, held_out=True)
    assert set(held_out_buffer.episode_indices) == held_out_episodes
    last_record = max(
        (record for record in records if record.seed == FIRST_SEED + 31 and np.ptp(record.scores)),
        key=lambda record: record.number,
    )
    assert held_out_buffer.targets[-1].argmax() == np.argmax(last_record.scores[0])

    train_records = [x for x in records if x.seed - FIRST_SEED not in held_out_episodes]
    with np.load(learning.policy, allow_pickle=False) as arrays:
        np.testing.assert_array_equal(
            arrays["kernel"], train_network(train_records, learning.config).kernel
        )


def test_resumed_learning_writes_an_identical_policy(learning, source_config, tmp_path):
    workdir = shutil.copytree(learning.workdir, tmp_path / "copy")
    (workdir / "policy.npz").unlink()
    journal = workdir / "journal.jsonl"
    os.truncate(journal, journal.stat().st_size * 2 // 3)
    complete_lines = journal.read_bytes().split(b"\n")[:-1]
    finished_count = sum(not json.loads(line)["chosen"] for line in complete_lines)
    assert 1 < finished_count < 40
    partial = ltal_jax.report(workdir)
    assert (partial.episodes, partial.policy, partial.agreement) == (finished_count, None, None)
    assert str(partial).split("\n\n")[0] == f"{finished_count} episodes so far."

    resumed = ltal_jax.learn(source_config, workdir=workdir, episodes=40)
    assert resumed.policy.read_bytes() == learning.policy.read_bytes()
    pd.testing.assert_frame_equal(
        pd.read_csv(workdir / "rounds.csv"), pd.read_csv(learning.workdir / "rounds.csv")
    )


@pytest.mark.parametrize("search", ["candidates", "pool"])
def test_learned_policy_ignores_the_pool_labels(learning, search):
    config = create_text_config(search=search)
    records, shuffled_records = (
        run_first_round(create_simulator(config, [learning.policy], [0], transform))
        for transform in (None, shuffle_pool_labels)
    )
    assert records == shuffled_records
    assert len(set(records[0].chosen)) == 3


def test_features_are_finite_without_labels_and_track_length_and_unseen_words(monkeypatch):
    simulator = create_simulator(
        create_text_config("ner_linear", initial_size=0, eval_size=30), "margin", [0]
    )
    observations = []

    def record_offer(offer, judge=simulator.runs[0].policy.judge):
        observations.append((offer.choices[0], *compute_candidate_features(offer)))
        return judge(offer)

    monkeypatch.setattr(simulator.runs[0].policy, "judge", record_offer)
    list(simulator)
    assert all(np.isfinite(features).all() for _, features in observations)
    choice, features = observations[-1]
    words = [[word.lower() for word in example.tokens] for example in simulator.dataset.examples]
    vocabulary = {word for index in choice.labelled for word in words[index]}
    candidate_words = [words[index] for index in choice.candidates.flat]
    for name, expected in [
        ("length", np.log(list(map(len, candidate_words)))),
        (
            "share of unseen words",
            [np.mean([word not in vocabulary for word in x]) for x in candidate_words],
        ),
    ]:
        actual = features[..., FEATURES.index(name)].ravel()
        assert np.corrcoef(actual, expected)[0, 1] == pytest.approx(1, abs=1e-3)


def test_invalid_policy_file_is_rejected(learning, tmp_path):
    with np.load(learning.policy) as file:
        arrays = dict(file)
    (tmp_path / "truncated.npz").write_bytes(learning.policy.read_bytes()[:900])
    for name, changes in {
        "newer": {"format_version": 2},
        "nan": {"bias": arrays["bias"] * np.nan},
        "shape": {"bias": np.zeros(3)},
        "pickle": {"bias": np.array([{}])},
        "huge": {"bias": np.zeros(10**6)},
    }.items():
        np.savez_compressed(tmp_path / f"{name}.npz", **arrays | changes)
    for name, cause in [
        ("absent", "does not exist"),
        ("truncated", "is damaged"),
        ("newer", "its format is 2"),
        ("nan", "NaNs"),
        ("shape", "wrong shapes"),
        ("pickle", "allow_pickle"),
        ("huge", "too large"),
    ]:
        with pytest.raises(InputError, match=cause):
            ltal_jax.simulate(
                create_text_config(),
                policies=tmp_path / f"{name}.npz",
                workdir=tmp_path / "rejected",
            )
    with pytest.raises(InputError, match="learned for classification, and this task is tagging"):
        ltal_jax.simulate(
            create_text_config("ner_linear"),
            policies=learning.policy,
            workdir=tmp_path / "rejected",
        )
    assert not (tmp_path / "rejected").exists()


def test_simulate_rejects_a_workdir_of_learn(learning, capsys):
    arguments = ["simulate", f"--workdir={learning.workdir}"]
    message = run_rejected_command(arguments, learning.workdir, capsys)
    assert "is a work directory of `learn`" in message


@pytest.mark.parametrize("is_noise", [True, False])
def test_mrr_near_chance_warns_once(is_noise, caplog):
    rng, records = np.random.default_rng(0), []
    check_noise = create_noise_monitor(records, create_text_config())
    for number in range(100):
        scores = rng.normal(size=(2, 5)) + rng.normal(size=5) * (0 if is_noise else 9)
        records.append(
            SimulationRecord(
                "apprentice", number % 4, number, 0, 0, None, ["a"], [], scores.tolist(), 0
            )
        )
        check_noise()
    output = " ".join(caplog.messages)
    assert " ".join(output.split()).count("little to imitate") == is_noise


def test_released_policy_scores_are_unchanged():
    path = RELEASED_DIRECTORY / "policy_format_1.npz"
    (record,) = run_first_round(create_simulator(create_text_config(), [path], [0]))
    assert record.policy == "learned-0566da"
    assert record.scores[0] == pytest.approx([0.262, 0.352, -0.093, 0.21, 0.185], abs=0.02)


def test_include_adds_another_corpus_and_refuses_other_shapes(learning, tmp_path):
    config = create_planted_rule_config(tmp_path / "other.npz", class_count=3, seed=0)
    options = {"workdir": tmp_path / "other", "episodes": 2}
    held_out = ReplayBuffer.from_records(
        read_records(learning.workdir, SimulationRecord), learning.config, held_out=True
    )

    def compute_distance(policy_path):
        first, second = (
            read_network(x)[0](held_out.descriptions) for x in (policy_path, learning.policy)
        )
        return (first - second).std(axis=1).mean()

    alone = compute_distance(ltal_jax.learn(config, **options).policy)
    combined = ltal_jax.learn(config, include=[learning.workdir, options["workdir"]], **options)
    assert compute_distance(combined.policy) < alone / 3
    with pytest.raises(InputError, match=r"num_candidates is 5 in .*, and 4 here"):
        ltal_jax.learn(
            config, {"num_candidates": 4}, workdir=tmp_path / "k4", include=learning.workdir
        )
    assert not (tmp_path / "k4").exists()
