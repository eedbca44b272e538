import contextlib
import dataclasses
import json
import re

import pytest

import ltal_jax
from ltal_jax import InputError, Proposition, Sentence, load_config
from ltal_jax.blackbox import experiment
from ltal_jax.blackbox.labellers import KINDS, Pipeline
from ltal_jax.blackbox.loop import ActiveSrlLoop
from ltal_jax.blackbox.propositions import ROOT, compute_scores, get_label_values, iter_labels
from ltal_jax.cli.main import main
from tests.support.srl_studies import COMMAND_FIELDS, read_tables, simulate_srl

BUDGETED_POLICIES = ["active_srl", "active_srl_nj", "random", "uncertainty"]


@pytest.fixture(scope="module")
def study(fields, tmp_path_factory):
    return simulate_srl(fields, tmp_path_factory.mktemp("study"))


class SpyLabeller:
    """Has only `fit` and `predict`, and records their inputs. Interrupts after `max_fit_count`."""

    def __init__(self, max_fit_count=99):
        self._pipeline, self._max_fit_count = Pipeline(KINDS["neighbours"], 0), max_fit_count
        self.fit_inputs, self.predict_inputs = [], []

    def fit(self, sentences):
        if len(self.fit_inputs) == self._max_fit_count:
            raise KeyboardInterrupt
        self.fit_inputs.append([(x.parse.id, x.propositions) for x in sentences])
        self._pipeline.fit(sentences)

    def predict(self, sentences):
        self.predict_inputs += sentences
        return self._pipeline.predict(sentences)


@pytest.mark.slow
def test_policies_have_equal_costs_and_active_srl_beats_random(study):
    curves = study.curves
    costs = [curves[curves["policy"] == name]["examples"].tolist() for name in BUDGETED_POLICIES]
    assert costs == [costs[0]] * 4
    assert costs[0][0] == 0 < costs[0][1] < costs[0][2] < costs[0][3]
    table = study.table()
    initial_f1, active_f1, upper_f1 = table.loc[["initial", "active_srl", "upper_bound"], "f1"]
    assert initial_f1 < table.loc["random", "f1"] < active_f1
    expected_gap_closed = 100 * (active_f1 - initial_f1) / (upper_f1 - initial_f1)
    assert table.loc["active_srl", "gap_closed"] == pytest.approx(expected_gap_closed)
    expected_share = 100 * costs[0][-1] / table.loc["upper_bound", "checked"]
    assert table.loc["active_srl", "checked_share"] == pytest.approx(expected_share)
    aurocs = {name: estimates["in domain"].mean for name, estimates in study.srl.aurocs.items()}
    assert aurocs["active_srl"] > max(0.75, aurocs["error rates by role"])


@pytest.mark.slow
def test_report_uses_srl_terms_and_no_simulator_terms(study):
    reloaded = ltal_jax.report(study.workdir)
    html = re.sub(r"base64,[^\"]*", "", (study.workdir / "report.html").read_text())
    for text in repr(reloaded), html:
        assert all(term in text for term in ("Too few seeds", "Labels checked", "out of domain"))
        assert not re.search("oracle|token|example|S_eval", text)
    assert json.loads((study.workdir / "summary.json").read_text())["leads"][0]["seeds"] == 1


@pytest.mark.slow
def test_custom_labeller_resumes_to_identical_tables(study, fields, tmp_path, no_plot):
    policies = ["active_srl", "random"]
    with pytest.raises(KeyboardInterrupt):
        simulate_srl(fields, tmp_path, policies=policies, labeller=SpyLabeller(max_fit_count=2))
    labeller = SpyLabeller()
    resumed = simulate_srl(fields, tmp_path, policies=policies, labeller=labeller)
    assert len(labeller.fit_inputs) == 5  # Two for active_srl and three for random.
    assert all(x[1:] == ("", {}) for _, inputs in labeller.predict_inputs for x in inputs)
    assert resumed.config.srl.labeller == "SpyLabeller"
    prefixes = (b"policy,", b"active_srl,", b"random,")
    for table, full_table in zip(read_tables(tmp_path), read_tables(study.workdir), strict=True):
        expected_lines = [line for line in full_table.splitlines() if line.startswith(prefixes)]
        assert table.splitlines() == expected_lines
    with pytest.raises(InputError, match="'uncertainty' needs a labeller that gives its conf"):
        simulate_srl(fields, tmp_path, policies="uncertainty", labeller=SpyLabeller())


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["active_srl", "random"])
def test_unchecked_gold_labels_do_not_affect_the_run(corpus, fields, policy):
    config = load_config("srl_blackbox", fields)

    def run_loop(corpus):
        labeller = SpyLabeller()
        loop = ActiveSrlLoop(corpus, config, 0, lambda: contextlib.nullcontext(labeller), False)
        reviews = [result.review for result in loop.run_policy(policy, [])][:-1]
        return loop, reviews, (labeller.fit_inputs, [review.checked_indices for review in reviews])

    def corrupt_sentence(sentence, sentence_index=None, predicted_keys=(), checked_keys=()):
        """Changes, adds and removes gold labels that no check revealed."""
        propositions = []
        for predicate, frame, roles in sentence.propositions:
            is_frame_checked = (sentence_index, predicate, ROOT) in checked_keys
            roles = dict(roles)
            for word_index in range(len(sentence.words)):
                key = sentence_index, predicate, word_index
                if key not in checked_keys and (key in predicted_keys or not is_frame_checked):
                    roles[word_index] = "NONSENSE"
                    if word_index % 2:
                        del roles[word_index]
            frame = frame if is_frame_checked else "no.99"
            propositions.append(Proposition(predicate, frame, roles))
        return Sentence(sentence.parse, propositions)

    loop, reviews, expected_trace = run_loop(corpus)
    corrupted_by_parse = {}
    for batch, review in zip(loop.batches[1:], reviews[1:], strict=True):
        keys = [label.key for label in iter_labels(review.predicted)]
        checked_keys = {keys[index] for index in review.checked_indices}
        added_keys = get_label_values(review.corrected).keys() - keys
        assert review.cost == len(checked_keys) + len(added_keys) < len(keys) / 3
        corrupted_by_parse |= {
            sentence.parse: corrupt_sentence(sentence, index, set(keys), checked_keys)
            for index, sentence in enumerate(batch)
        }
    tested = *corpus.test, *corpus.out_of_domain_test
    corrupted_by_parse |= {sentence.parse: corrupt_sentence(sentence) for sentence in tested}
    corrupted_corpus = dataclasses.replace(
        corpus, sentences=[corrupted_by_parse.get(x.parse, x) for x in corpus.sentences]
    )
    assert compute_scores(corrupted_corpus.train, corpus.train).f1 < 50
    assert run_loop(corrupted_corpus)[2] == expected_trace


@pytest.mark.slow
def test_grid_reports_a_verdict_for_each_cell(fields, tmp_path, no_plot):
    grid = simulate_srl(
        fields | {"num_rounds": 2},
        tmp_path,
        seeds="0-4",
        policies="random,uncertainty",
        grid={"srl.check_share": [0.001, 0.25]},
        margin=0.5,
    )
    answers = [cell["verdicts"][0]["answer"] for cell in grid.summary()["cells"]]
    assert answers[0].endswith("differ too little to matter.")
    assert answers[1] == "Yes: uncertainty beats random checking."
    assert answers[1] in repr(grid) and answers[1] in (tmp_path / "report.html").read_text()
    assert len(grid.table()) == 8


@pytest.mark.parametrize(
    ("overrides", "policies", "message"),
    [
        ({}, "oracle", "no policy 'oracle' for a black box"),
        (COMMAND_FIELDS, "uncertainty", "needs a labeller that gives its confidence"),
        ({"srl.labeller": "mate"}, None, "no labeller 'mate'"),
        ({"srl.train_command": "true {train}"}, None, "predict_command must be a command with"),
        (COMMAND_FIELDS | {"srl.train_command": "no-such {train}"}, None, "no program 'no-such'"),
        ({"srl.held_out_genre": "poems"}, None, "forum, letters, news, reviews, none"),
        ({"initial_size": 400}, None, "leave 0 for num_rounds=3"),
    ],
)
def test_invalid_settings_raise_before_the_workdir_is_created(
    fields, tmp_path, overrides, policies, message
):
    with pytest.raises(InputError, match=message):
        simulate_srl(fields | overrides, tmp_path / "study", policies=policies)
    assert not (tmp_path / "study").exists()


@pytest.mark.slow
def test_shipped_config_runs_from_the_command_line(tmp_path, capsys, no_plot):
    flags = "--config=srl_blackbox --config.num_rounds=1 --policies=random --seeds=0"
    assert main([*flags.split(), f"--workdir={tmp_path}"]) == 0
    assert "This corpus is generated. For your own" in capsys.readouterr().out
    assert ltal_jax.report(tmp_path).curves["score"].min() > 85


@pytest.mark.slow
def test_seeds_in_worker_processes_give_the_same_tables(fields, tmp_path, no_plot, monkeypatch):
    options = {"seeds": "0-2", "policies": "random,uncertainty"}
    simulate_srl(fields, tmp_path / "serial", **options)
    simulate_srl(fields, tmp_path / "parallel", seeds=1, policies="random")
    monkeypatch.setattr(experiment, "_MIN_PARALLEL_COST", 0)
    monkeypatch.setattr(experiment, "count_cores", lambda: 2)
    monkeypatch.setattr(Pipeline, "fit", None)  # Only another process can train now.
    simulate_srl(fields, tmp_path / "parallel", **options)
    assert read_tables(tmp_path / "parallel") == read_tables(tmp_path / "serial")
