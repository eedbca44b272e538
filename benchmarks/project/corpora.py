"""The corpora of the benchmarks of the score, the forecast and the stopping rule."""

import collections
import csv
import json
from pathlib import Path

import numpy as np

from ltal_jax import Config, inspect_data, load_config
from ltal_jax.data.readers.lines import read_lines

TUNING = "trec", "trec_split", "trec_minilm", "trec_noisy", "organizations", "conll2003"
HELD_OUT = "sst2", "reviews", "conll2002"
DERIVED = "verbs77", "types"  # Also held out.

_GLOVE = "glove/glove.6B.100d.subset.txt.gz"
_FILES = {
    "trec": ("classify", "classify/trec-train.csv", "classify/trec-test.csv"),
    "trec_split": ("classify", "classify/trec-train.csv", None),  # A test set like its pool.
    "trec_minilm": ("classify", "classify/trec-train.csv", None),
    "sst2": ("classify", "classify/sst2-train.csv", "classify/sst2-test.csv"),
    "reviews": ("classify", "classify/customer-reviews.csv", None),
    "conll2003": ("ner_linear", "conll2003/eng.train.gz", "conll2003/eng.testa.gz"),
    "conll2002": ("ner_linear", "conll2002/esp.train.gz", "conll2002/esp.testa.gz"),
}
_NOISE_RATE = 0.12
_VERB_COUNT, _MAX_DERIVED_SIZE = 77, 6000


def load_corpus_config(name: str, data_directory: Path, output_directory: Path) -> Config:
    if name in _ROW_LISTERS:
        config_name = "classify_multilabel" if name == "types" else "classify"
        rows = _ROW_LISTERS[name](data_directory)
        train, test = output_directory / f"{name}.csv", ""
        order = np.random.RandomState(0).permutation(len(rows))[:_MAX_DERIVED_SIZE]
        with train.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *(rows[index] for index in order)])
    else:
        config_name, train, test = _FILES[name]
        train, test = data_directory / train, data_directory / test if test else ""
    embeddings = "" if config_name == "ner_linear" else str(data_directory / _GLOVE)
    if name == "trec_minilm":
        embeddings = "hf:sentence-transformers/all-MiniLM-L6-v2"
    fields = {"data.train": str(train), "data.test": str(test), "data.embeddings": embeddings}
    return load_config(config_name, fields)


def _list_verb_rows(data_directory: Path) -> list[tuple[str, str]]:
    """A QA-SRL question and its first answer, labelled with one of the most frequent verbs."""
    rows = []
    for line in read_lines(data_directory / "qasrl-v2/orig/test.jsonl.gz"):
        record = json.loads(line)
        for verb in record["verbEntries"].values():
            question = next(iter(verb["questionLabels"].values()), {"answerJudgments": []})
            if spans := [x["spans"][0] for x in question["answerJudgments"] if x["isValid"]]:
                words = question["questionString"], *record["sentenceTokens"][slice(*spans[0])]
                rows.append((" ".join(words), verb["verbInflectedForms"]["stem"]))
    verbs = dict(collections.Counter(verb for _, verb in rows).most_common(_VERB_COUNT))
    return [row for row in rows if row[1] in verbs]


def _list_type_rows(data_directory: Path) -> list[tuple[str, str]]:
    """A sentence of CoNLL-2003, labelled with all the entity types that it contains."""
    examples = inspect_data("ner_linear", labeled=data_directory / _FILES["conll2003"][1]).examples
    return [
        (" ".join(x.tokens), "|".join(sorted({tag[2:] for tag in x.tags} - {""}))) for x in examples
    ]


def _list_organization_rows(data_directory: Path) -> list[tuple[str, str]]:
    """A sentence of CoNLL-2003, labelled with whether it names an organization."""
    return [(text, str("ORG" in types)) for text, types in _list_type_rows(data_directory)]


def _list_noisy_rows(data_directory: Path) -> list[tuple[str, str]]:
    """A TREC question, labelled with one half of the classes. Some labels are flipped."""
    examples = inspect_data("classify", labeled=data_directory / _FILES["trec"][1]).examples
    is_flipped = np.random.RandomState(0).rand(len(examples)) < _NOISE_RATE
    return [
        (" ".join(x.tokens), str((x.label in ("HUM", "LOC", "NUM")) != flips))
        for x, flips in zip(examples, is_flipped, strict=True)
    ]


_ROW_LISTERS = {
    "verbs77": _list_verb_rows,
    "types": _list_type_rows,
    "organizations": _list_organization_rows,
    "trec_noisy": _list_noisy_rows,
}
