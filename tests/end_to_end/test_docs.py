"""Runs the manual's examples, page by page, in a directory of generated files."""

import functools
import json
import random
import re
import shlex

import numpy as np
import pytest

import ltal_jax
from ltal_jax import format_srl, read_srl
from ltal_jax.api import learn, simulate
from ltal_jax.blackbox.query import embeddings
from ltal_jax.cli import flags
from ltal_jax.cli.main import main
from ltal_jax.config import BLACK_BOX, flatten_config
from ltal_jax.data.generated_news import generate_classified, generate_tagged
from ltal_jax.data.generated_srl import generate_srl
from ltal_jax.engine.devices import Backend
from ltal_jax.storage.cache import get_cache_directory
from ltal_jax.storage.manifest import read_manifest
from tests.conftest import ROOT
from tests.support.machine_labels import generate_machine_labels
from tests.support.srl_studies import inject_errors

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
EXHAUSTIVE_PAGES = "docs/learn.md", "docs/sweeps.md", "docs/tools.md"
# These need a cluster, the user's own program, or a download. Only their flags are checked.
PARSE_ONLY_PATTERN = re.compile(r"slurm|java|hf:|ltal reproduce(?!.*--dry_run)")
# CI has its own installation steps, and the benchmarks need public corpora.
SKIPPED_COMMAND_PATTERN = re.compile(r"python3 -m venv|pip install|python (-m )?benchmarks")
FAST_FIELDS = {"num_rounds": 2, "eval_size": 100, "train.max_epochs": 3, "model.num_layers": 1}
FAST_FIELDS |= {"num_candidates": 2, "train.tolerance": 0.03}


def read_code_blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def iter_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        if (argv := shlex.split(line, comments=True)) and not SKIPPED_COMMAND_PATTERN.match(line):
            assert argv[0] == "ltal", line
            yield argv


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    """Writes the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    tagged_corpus, classified_corpus = generate_tagged(500), generate_classified(500)
    sentences = [
        re.sub(r" \S+\n?", " ", block).strip() for block in tagged_corpus.split("\n\n")[100:]
    ]
    region = {"start": 0, "end": len(sentences[0].split()[0]), "labels": ["PER"]}
    task = {"data": {"text": sentences[0]}, "annotations": [{"result": [{"value": region}]}]}
    contents = {
        "train.conll english.conll spanish.conll": tagged_corpus,
        "done.conll": generate_tagged(30),
        "pool.txt": "\n".join(sentences),
        "export.json": json.dumps([task]),
        "reviews.csv source.csv target.csv": classified_corpus,
        "machine.csv": generate_machine_labels(200).to_csv(index=False),
        "roles.conllu": generate_srl(300),
        "gold.conllu": generate_srl(100, seed=1),
    }
    for names, content in contents.items():
        for name in names.split():
            (tmp_path / name).write_text(content)
    for name, source in ("system.conllu", "gold.conllu"), ("new.conllu", "roles.conllu"):
        (tmp_path / name).write_text(format_srl(inject_errors(read_srl(source), random.Random(0))))

    monkeypatch.setenv("LTAL_CACHE", str(tmp_path / "cache"))
    words = sorted(set(re.findall(r"\w+", classified_corpus.lower())))
    rng = np.random.RandomState(0)
    # A cached download, so that no example fetches it.
    vectors_path = get_cache_directory() / "downloads" / "glove.6B.100d.txt"
    vectors_path.parent.mkdir(parents=True)
    lines = (f"{word} {' '.join(map(str, rng.randn(8)))}\n" for word in words)
    vectors_path.write_text("".join(lines))


@pytest.fixture
def fast_commands(monkeypatch):
    """Limits the rounds, epochs and seeds of each study, and keeps its other settings."""

    def run_limited(command, limit_options, config="demo", overrides=None, **options):
        sizes = {"initial_size": 60, "srl.query_size": 40} if config == BLACK_BOX else {}
        return command(config, (overrides or {}) | FAST_FIELDS | sizes, **options | limit_options)

    for (
        name
    ) in ltal_jax.__all__:  # A module first imported under a patch would keep it permanently.
        getattr(ltal_jax, name)
    monkeypatch.setattr(
        simulate, "simulate", functools.partial(run_limited, simulate.simulate, {"seeds": 0})
    )
    monkeypatch.setattr(
        learn, "learn", functools.partial(run_limited, learn.learn, {"episodes": 2})
    )
    monkeypatch.setattr(embeddings, "_STEPS", 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.exhaustive] * (page in EXHAUSTIVE_PAGES))
        for page in PAGES
        if read_code_blocks(page) and "own_model" not in page
    ],
)
def test_page_examples_run(page, example_files, fast_commands):
    namespace = {"input": lambda prompt: prompt[0], "X": np.eye(2), "y": [0, 1]}
    for language, block in read_code_blocks(page):
        if language == "python":
            code = compile(block, page, "exec")
            if not PARSE_ONLY_PATTERN.search(block):
                exec(code, namespace)
            continue
        for argv in iter_commands(block):
            flags.parse_arguments(argv[1:])
            assert PARSE_ONLY_PATTERN.search(shlex.join(argv)) or main(argv[1:]) == 0, argv


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cpu", pytest.param("gpu", marks=pytest.mark.exhaustive)])
def test_documented_custom_models_improve_and_policies_rank_candidates(
    tmp_path, monkeypatch, platform
):
    monkeypatch.setattr("jax.default_backend", lambda: platform)
    monkeypatch.setattr("ltal_jax.engine.choice._is_host_faster", lambda *_: False)
    monkeypatch.setattr("ltal_jax.experiments.simulation.DEFAULT_SEEDS", [0])
    monkeypatch.chdir(tmp_path)
    namespace, covered_names = {}, set()
    for _, code in read_code_blocks("docs/own_model.md"):
        exec(code, namespace)
        study = namespace["study"]
        manifest = read_manifest(study.workdir)
        is_batched = platform == "gpu" and not manifest.is_estimator
        assert Backend.from_manifest(manifest).is_batched == is_batched
        table = study.table()
        covered_names |= {study.config.task, *table.index}
        assert (table.iloc[:, -1] > table.iloc[:, 0]).all()
        scores = study.rounds.query("policy != 'random' and round == 3").filter(like="score_")
        assert (np.ptp(scores.to_numpy(), axis=1) > 0).any()
    assert covered_names >= {"GatedClassifier", "EntityTokens", "new_words", "max_logit"}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_page_links_resolve_and_code_blocks_have_a_known_language(page):
    text = (ROOT / page).read_text()
    assert set(re.findall(r"^```(\w+)", text, re.M)) <= {"sh", "python", "json", "mermaid"}
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]


def test_config_reference_lists_every_field():
    text = "".join((ROOT / "docs" / f"{p}.md").read_text() for p in ("config", "policies", "srl"))
    fields = flatten_config(ltal_jax.Config())
    assert [name for name in fields if not re.search(rf"`{re.escape(name)}[`=]", text)] == []
