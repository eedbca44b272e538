"""Tests of the score in `select`, of its history, and of `forecast`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import ltal_jax
from ltal_jax import InputError
from ltal_jax.cli.main import main
from ltal_jax.project.history import read_history
from ltal_jax.project.snapshot import compare_snapshots
from tests.support.fine_tuning import create_study_fields
from tests.support.studies import GENERATED_DATA_FIELDS
from tests.support.workdirs import RELEASED_DIRECTORY

FIELDS = {"data.embeddings": "", "metric": "accuracy"}
CLASS_NAMES = np.array(["<b>x</b>", "y", "z"])


def generate_blobs(count):
    rng = np.random.RandomState(0)
    classes = rng.randint(3, size=count)
    return (2 * np.eye(3, 6)[classes] + rng.randn(count, 6)).astype("f4"), CLASS_NAMES[classes]


@pytest.fixture
def write_blobs(tmp_path):
    """Returns a function that writes these rows of one corpus as an .npz file."""
    features, labels = generate_blobs(600)

    def write_rows(name, rows):
        np.savez(
            tmp_path / name, features=features[rows], labels=labels[rows], ids=rows.astype(str)
        )
        return tmp_path / name

    return write_rows


@pytest.mark.slow
def test_estimate_is_not_inflated_by_picks_that_encode_earlier_labels():
    """Labels that no feature predicts have a true accuracy of 50."""
    rng = np.random.RandomState(0)
    features, labels = rng.randn(4000, 60).astype("f4"), rng.choice(["a", "b"], 4000)
    learner = ltal_jax.ActiveLearner("classify", FIELDS, pool=features, policy="margin")
    for _ in range(6):
        batch = learner.query(80)
        learner.teach(batch, labels[[int(x) - 1 for x in batch.ids]])
    assert learner.estimate_score().score.value < 57


@pytest.mark.slow
def test_estimate_is_closer_than_cross_validation_after_active_rounds():
    features, labels = generate_blobs(3000)
    learner = ltal_jax.ActiveLearner("classify", FIELDS, pool=features)
    assert learner.query(1).estimate is None
    with pytest.raises(InputError, match="needs 20 distinct labelled texts, and there are 0"):
        learner.estimate_score()
    rows = []
    for count in 100, 50, 50, 50:
        batch = learner.query(count)
        rows += [int(x) - 1 for x in batch.ids]
        learner.teach(batch, labels[rows[-count:]])
    truth = 100 * LogisticRegression().fit(features[rows], labels[rows]).score(features, labels)
    estimate = learner.estimate_score()
    plain = 100 * cross_val_score(LogisticRegression(), features[rows], labels[rows]).mean()
    assert abs(estimate.score.value - truth) < (truth - plain) / 2
    assert estimate == learner.query(5).estimate


@pytest.mark.slow
def test_select_keeps_a_history_and_report_shows_it(tmp_path, write_blobs, capsys):
    workdir, rows = tmp_path / "project", np.arange(600)
    for count in 400, 500:  # Labelled rows leave the pool, so the stop set's order changes.
        files = write_blobs("pool.npz", rows[count:]), write_blobs("done.npz", rows[:count])
        flags = f"--pool={files[0]} --labeled={files[1]} --workdir={workdir} --count=50".split()
        assert main(["select", "--config=classify", "--config.data.embeddings=", *flags]) == 0
    output = capsys.readouterr()
    assert "Estimated accuracy with 500 labels" in output.err
    assert "Estimated" not in output.out
    assert output.err.index("Advice: go on") < output.err.index("Advice: stop")

    project = ltal_jax.report(workdir)
    assert project.table.examples.tolist() == [400, 500]
    assert 0 <= project.advice.change < project.advice.change_limit
    page = (workdir / "report.html").read_text()
    assert "&lt;b&gt;x" in page
    assert "<b>x" not in page


def test_stored_history_opens_and_rejects_another_kind(tmp_path, capsys):
    workdir = shutil.copytree(RELEASED_DIRECTORY / "history_format_1", tmp_path / "project")
    *earlier, latest = read_history(workdir).entries
    change = compare_snapshots("classification", latest.snapshot, [x.snapshot for x in earlier])
    assert change == pytest.approx(latest.advice.change)
    assert main(["report", f"--workdir={workdir}"]) == 0
    assert "Advice: stop." in capsys.readouterr().out
    with pytest.raises(InputError, match="has a project of classification"):
        ltal_jax.select("ner_linear", pool=["a b"], workdir=workdir)


def test_select_refuses_the_directory_of_a_study(tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(InputError, match=r"has a manifest\.json but no history\.json"):
        ltal_jax.select("classify", FIELDS, pool=["a"], workdir=tmp_path)
    with pytest.raises(InputError, match="--workdir needs the score"):
        ltal_jax.select("classify", FIELDS, pool=["a"], workdir=tmp_path, folds=0)


@pytest.mark.slow
def test_forecast_writes_the_table_and_prices_the_target(tmp_path, write_blobs, capsys):
    rows, output = np.arange(600), tmp_path / "forecast"
    pool, labeled = write_blobs("pool.npz", rows), write_blobs("done.npz", rows[:40])
    flags = f"--pool={pool} --labeled={labeled} --output={output} --target=99.9".split()
    assert main(["forecast", "--config=classify", "--config.data.embeddings=", *flags]) == 0
    assert "out of reach. With 600 labels, the whole pool" in capsys.readouterr().out
    table = pd.read_csv(output / "forecast.csv")
    assert list(table) == ["examples", "score", "low", "high"]
    assert table.examples.tolist() == list(range(40, 201, 8))
    assert table.score.is_monotonic_increasing
    assert (table.low < table.score).all()

    options = {"pool": pool, "labeled": labeled, "output": output, "price": 0.5}
    forecast = ltal_jax.forecast_score("classify", FIELDS, target=table.score[10], **options)
    assert forecast.labels_needed == pytest.approx(120, rel=0.1)
    assert f"for {0.5 * (forecast.labels_needed - 40):.2f}" in (output / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": 0.85}, "above 1 and at most 100, such as 85, not 0.85"),
        ({"price": -1}, "must be a number above 0"),
        ({"folds": 1}, "folds must be an integer from 2"),
        ({"output": "."}, "has a report.html but no forecast.json"),
    ],
)
def test_forecast_rejects_bad_options_before_reading(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match=message):
        ltal_jax.forecast_score("classify", labeled="missing.csv", **options)


@pytest.mark.slow
def test_forecast_compares_a_fine_tuned_model_with_its_frozen_encoder(tmp_path):
    fields = create_study_fields("classify_transformer", tmp_path)
    forecast = ltal_jax.forecast_score(
        "classify_transformer", fields, labeled=fields["data.train"], output=tmp_path / "forecast"
    )
    assert [model.name for model in forecast.models] == ["fine-tuned", "frozen"]
    assert all(model.estimate.score.value > 60 for model in forecast.models)
    assert "plain cross-validation" in str(forecast).replace("\n", " ")  # There is no pool.
    assert (tmp_path / "forecast" / "forecast_frozen.csv").exists()


@pytest.mark.slow
def test_simulate_shows_where_the_rule_would_have_stopped_in_seeds_below_50(tmp_path, write_blobs):
    fields = {"data.train": str(write_blobs("all.npz", np.arange(600))), "search": "pool"}
    fields |= {"eval_size": 0, "initial_size": 30, "candidate_size": 40, "num_rounds": 10}
    study = ltal_jax.simulate(
        "classify",
        GENERATED_DATA_FIELDS | fields,
        workdir=tmp_path / "study",
        policies="margin,ceiling",
        seeds=[0, 50],
    )
    (stops,) = json.loads((study.workdir / "summary.json").read_text())["stops"]
    scores = study.curves.query("seed == 0").set_index(["policy", "examples"]).score
    (size,), (loss,) = stops["sizes"], stops["losses"]
    assert 70 < size < 430
    assert loss == pytest.approx(scores["ceiling"].item() - scores["margin", size])
    assert "would have ended 1 of 1 run of margin" in str(study)
