"""The cases of `suite.py`: each task, policy and command at four sizes, and whole studies."""

import dataclasses
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from corpora import GLOVE, SOURCES, write_corpus, write_srl_files

import ltal_jax
from ltal_jax.data.corpus import Kind

_CRFSUITE = "peers.crfsuite.CrfsuitePeer"
_SKACTIVEML = "peers.scikit_activeml.ScikitActivemlPeer"
_SKLEARN = "peers.scikit_learn.ScikitLearnPeer"
_PYTORCH = "peers.torch_base.TorchPeer"
_TEST_SIZE = 200


class Size(NamedTuple):
    pool_size: int
    eval_size: int
    seed_count: int


SIZES = {
    "small": Size(500, 30, 2),
    "usual": Size(5_000, 300, 2),
    "10x_data": Size(50_000, 3_000, 2),
    "10x_seeds": Size(5_000, 300, 20),
}


class PeerRun(msgspec.Struct):
    """How a peer runs the study that a case's `config` and `fields` describe."""

    class_path: str
    corpus_kind: Kind
    policy: str
    seed_count: int


class Case(msgspec.Struct):
    command: str = "simulate"
    config: str = ""
    fields: dict[str, Any] = {}
    options: dict[str, Any] = {}  # Flags of the command line, and keyword arguments of the API.
    peer: PeerRun | None = None


class Measurement(msgspec.Struct):
    work_seconds: float  # Excludes start-up.
    score: float | None
    call_seconds: float = 0.0  # Of the whole API call.


@dataclasses.dataclass
class Inputs:
    data_directory: Path
    scratch_directory: Path
    size: Size

    def prepare_data_fields(self, corpus_kind: Kind) -> dict[str, Any]:
        """Writes a training and a test corpus, and returns the config fields that use them."""
        example_counts = self.size.pool_size + self.size.eval_size, _TEST_SIZE
        train_path, test_path = (
            write_corpus(corpus_kind, self.data_directory / source, count, self.scratch_directory)
            for source, count in zip(SOURCES[corpus_kind], example_counts, strict=True)
        )
        return {
            "data.train": str(train_path),
            "data.test": str(test_path),
            "data.embeddings": str(self.data_directory / GLOVE),
            "data.id_prefix": "",
            "eval_size": self.size.eval_size,
        }

    def prepare_srl_files(self) -> dict[str, str]:
        return write_srl_files(self.size.pool_size // 2, self.scratch_directory)


_NEURAL_FIELDS = {"initial_size": 100, "num_rounds": 1, "train.max_epochs": 2}
# By config: the corpus kind, the peer's class, and the overridden fields.
_TASKS: dict[str, tuple[Kind, str | None, dict[str, Any]]] = {
    "span": ("qasrl", _PYTORCH, _NEURAL_FIELDS),
    "span_small": ("qasrl", _PYTORCH, _NEURAL_FIELDS | {"num_rounds": 3}),
    "questions": ("qasrl", _PYTORCH, _NEURAL_FIELDS),
    "ner_bilstm": ("tagging", _PYTORCH, _NEURAL_FIELDS | {"num_rounds": 3}),
    "ner_linear": ("tagging", _CRFSUITE, {"num_rounds": 20, "data.embeddings": ""}),
    "classify": ("classification", _SKACTIVEML, {"num_rounds": 20, "metric": "accuracy"}),
    "classify_multilabel": ("multilabel", _SKLEARN, {"num_rounds": 20, "metric": "micro_f1"}),
    "classify_mlp": ("classification", None, {"num_rounds": 10}),
}
_HEURISTICS = "uncertainty least_confidence margin entropy mnlp committee coreset badge typiclust"
_PEER_POLICIES = "oracle", "random", *_HEURISTICS.split()
_POOL_SEARCH_FIELDS = {"search": "pool", "num_rounds": 10}


def _format_study_options(policy: str, seed_count: int) -> dict[str, Any]:
    return {"policies": policy, "seeds": f"0-{seed_count - 1}"}


def _create_task_case(config: str, policy: str, overrides: dict[str, Any], inputs: Inputs) -> Case:
    corpus_kind, peer_class, task_fields = _TASKS[config]
    fields = inputs.prepare_data_fields(corpus_kind) | task_fields | overrides
    case = Case("simulate", config, fields, _format_study_options(policy, inputs.size.seed_count))
    if peer_class and policy in _PEER_POLICIES:
        case.peer = PeerRun(peer_class, corpus_kind, policy, inputs.size.seed_count)
    return case


def _create_learned_policy_case(inputs: Inputs) -> Case:
    workdir = inputs.scratch_directory / "policy"
    fields = dataclasses.replace(inputs, size=SIZES["small"]).prepare_data_fields("classification")
    ltal_jax.learn("classify", fields | {"num_rounds": 10}, workdir=workdir, episodes=4)
    return _create_task_case("classify", str(workdir / "policy.npz"), _POOL_SEARCH_FIELDS, inputs)


def _create_learn_case(inputs: Inputs) -> Case:
    study = _create_task_case("ner_linear", "oracle", {}, inputs)
    return Case("learn", study.config, study.fields, {"episodes": inputs.size.seed_count})


def _create_report_case(inputs: Inputs) -> Case:
    """Uses 10 times `seed_count`, since a verdict needs at least 5 seeds."""
    workdir, seeds = inputs.scratch_directory / "study", range(10 * inputs.size.seed_count)
    fields = inputs.prepare_data_fields("classification") | {"num_rounds": 20}
    shutil.rmtree(workdir, ignore_errors=True)
    ltal_jax.simulate("classify", fields, workdir=workdir, seeds=seeds)
    return Case("report", options={"workdir": str(workdir)})


def _create_select_case(config: str, policy: str, inputs: Inputs) -> Case:
    """The peer trains on as many labels, which it takes from the pool's file."""
    sizes = {"initial_size": _TEST_SIZE, "eval_size": 1, "candidate_size": 100}
    study = _create_task_case(config, policy, sizes, inputs)
    paths = {"pool": study.fields["data.train"], "labeled": study.fields["data.test"]}
    peer = study.peer and msgspec.structs.replace(study.peer, seed_count=1)
    return Case("select", config, study.fields, paths | {"policy": policy, "count": 100}, peer)


def _create_project_case(command: str, config: str, inputs: Inputs) -> Case:
    """The large file is the pool or the input, and the small one has the labels."""
    fields = inputs.prepare_data_fields(_TASKS[config][0]) | _TASKS[config][2]
    large_path, small_path = fields["data.train"], fields["data.test"]
    if command == "predict":
        model_path = inputs.scratch_directory / f"{config}_model"
        if not model_path.exists():
            ltal_jax.train_model(config, fields, labeled=small_path, output=model_path)
        return Case(command, options={"model": str(model_path), "input": large_path})
    options = {
        "forecast": {"labeled": small_path, "pool": large_path},
        "inspect": {"labeled": large_path},
        "train": {"labeled": large_path},
        "triage": {"input": large_path},
    }
    return Case(command, config, fields, options[command])


def _create_srl_case(inputs: Inputs) -> Case:
    sizes = {"initial_size": 100, "srl.query_size": 100, "num_rounds": 2}
    fields = {"data.train": inputs.prepare_srl_files()["roles"], **sizes}
    options = _format_study_options("active_srl", inputs.size.seed_count)
    return Case("simulate", "srl_blackbox", fields, options)


def _create_triage_case(inputs: Inputs) -> Case:
    paths = inputs.prepare_srl_files()
    return Case("triage", options={name: paths[name] for name in ("gold", "predicted", "input")})


def _create_study_case(
    config: str, files: dict[str, str], fields: dict[str, Any], peer: PeerRun, inputs: Inputs
) -> Case:
    """`files` maps fields of `data` to paths within the data directory."""
    paths = {f"data.{field}": str(inputs.data_directory / path) for field, path in files.items()}
    options = _format_study_options(peer.policy, peer.seed_count)
    return Case("simulate", config, paths | fields, options, peer)


def _create_multilabel_study_case(inputs: Inputs) -> Case:
    fields = inputs.prepare_data_fields("multilabel") | {"search": "pool", "metric": "micro_f1"}
    peer = PeerRun(_SKLEARN, "multilabel", "margin", seed_count=500)
    return _create_study_case("classify_multilabel", {}, fields, peer, inputs)


CaseFactory = Callable[[Inputs], Case]
SIZED_CASES: dict[str, CaseFactory] = {
    **{config: partial(_create_task_case, config, "oracle", {}) for config in _TASKS},
    **{
        policy: partial(_create_task_case, "classify", policy, _POOL_SEARCH_FIELDS)
        for policy in ("random", "longest", "ceiling", *_HEURISTICS.split())
    },
    "bald": partial(_create_task_case, "classify_mlp", "bald", _POOL_SEARCH_FIELDS),
    "learned": _create_learned_policy_case,
    "crf_confidence": partial(
        _create_task_case,
        "ner_linear",
        "least_confidence",
        _POOL_SEARCH_FIELDS | {"initial_size": 20},
    ),
    "learn": _create_learn_case,
    "report": _create_report_case,
    "select_tagging": partial(_create_select_case, "ner_linear", "least_confidence"),
    "select_classify": partial(_create_select_case, "classify", "margin"),
    "srl_blackbox": _create_srl_case,
    "triage": _create_triage_case,
    **{
        f"{command}_{name}": partial(_create_project_case, command, config)
        for command in ("inspect", "forecast", "triage", "train", "predict")
        for name, config in (("classify", "classify"), ("tagging", "ner_linear"))
    },
}
STUDY_CASES: dict[str, CaseFactory] = {
    "demo_tagging": lambda _: Case(config="demo_tagging"),
    "demo": lambda _: Case(config="demo"),
    "conll_oracle": partial(
        _create_study_case,
        "ner_linear",
        {"train": "conll2003/eng.train.gz", "test": "conll2003/eng.testa.gz"},
        {"num_rounds": 100, "test_every": 100},
        PeerRun(_CRFSUITE, "tagging", "oracle", seed_count=20),
    ),
    "trec_margin": partial(
        _create_study_case,
        "classify",
        {"train": "classify/trec-train.csv", "test": "classify/trec-test.csv", "embeddings": GLOVE},
        {"search": "pool", "metric": "accuracy"},
        PeerRun(_SKACTIVEML, "classification", "margin", seed_count=500),
    ),
    "multilabel_margin": _create_multilabel_study_case,
}
OPTIONAL_CASES: dict[str, CaseFactory] = {  # Run only if `--cases` names them.
    "span_experiment": partial(  # It takes days on a CPU.
        _create_study_case,
        "span",
        {"train": SOURCES["qasrl"][0], "test": SOURCES["qasrl"][1], "embeddings": GLOVE},
        {},
        PeerRun(_PYTORCH, "qasrl", "oracle", seed_count=3),
    )
}
