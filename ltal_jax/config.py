"""The typed settings, and loading them from a file in `configs/` with overrides."""

import difflib
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ltal_jax.errors import InputError

Count = Annotated[int, msgspec.Meta(ge=0)]
Size = Annotated[int, msgspec.Meta(ge=1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Engine = Literal["sequential", "batched"]
Cost = Literal["labels", "tokens"]
MetricSetting = Literal["auto", "accuracy", "macro_f1", "micro_f1"]

DEFAULT_SEEDS = [0, 1, 2]
GENERATED = "generated"  # As `data.train`: the corpus of the demo.
BLACK_BOX = "srl_blackbox"  # As `task`: ActiveSRL's loop, instead of Algorithm 1.
# `Task.kind` of each task in `tasks/registry.py`, for `inspect`, which does not import JAX.
TASK_KINDS = {
    "span": "qasrl",
    "questions": "qasrl",
    "ner_linear": "tagging",
    "ner_bilstm": "tagging",
    "classify": "classification",
    "classify_multilabel": "multilabel",
    "classify_mlp": "classification",
    "classify_transformer": "classification",
    "classify_multilabel_transformer": "multilabel",
    "ner_transformer": "tagging",
}
# The built-in tasks that read `model.pretrained`.
FINE_TUNING_TASKS = ("span", *(name for name in TASK_KINDS if name.endswith("_transformer")))

# A wheel carries the configs inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).parent
CONFIG_DIRECTORY = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A hashable group of settings. docs/config.md describes each field."""


class DataConfig(Settings, frozen=True):
    train: str = ""
    test: str = ""
    embeddings: str = ""
    test_share: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.2
    id_prefix: str = ""
    min_valid_judgments: Size = 3
    text_column: str = ""
    label_column: str = ""
    machine_column: str = ""
    format: str = "auto"
    pool_format: str = ""
    label_names: str = ""
    exact_labels: bool = False


class ModelConfig(Settings, frozen=True):
    embedding_size: Size = 100
    indicator_size: Size = 40
    hidden_size: Size = 104
    num_layers: Size = 4
    head_size: Size = 100
    dropout: Share = 0.1
    pretrained: str = ""
    tuning: Literal["lora", "full", "top_layers"] = "top_layers"
    tuned_layers: Count = 0
    lora_rank: Size = 8
    max_pieces: Annotated[int, msgspec.Meta(ge=8)] = 256
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"


class TrainConfig(Settings, frozen=True):
    learning_rate: Positive = 3e-3
    encoder_learning_rate: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    clip_norm: Positive = 1.0
    batch_size: Size = 13
    steps: Count = 0
    max_epochs: Size = 100
    min_epochs: Count = 15
    patience: Size = 5
    stopping: Literal["eval", "epochs", "holdout"] = "eval"
    warm_start: bool = False
    engine: Literal["auto", "sequential", "batched"] = "auto"
    vmap_width: Count = 0
    l2: Positive = 0.1
    tolerance: Positive = 1e-4


class OracleConfig(Settings, frozen=True):
    score: Literal["metric", "loss"] = "metric"
    start: Literal["model", "fresh"] = "model"
    examples: Literal["union", "candidate"] = "union"
    epsilon: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    rounds: Count = 0
    pick: Literal["first", "mean"] = "first"


class PoolConfig(Settings, frozen=True):
    label_noise: Share = 0.0
    duplicates: Share = 0.0
    imbalance: Annotated[float, msgspec.Meta(ge=1)] = 1.0


class SrlConfig(Settings, frozen=True):
    labeller: str = "linear"
    train_command: str = ""
    predict_command: str = ""
    time_limit: Positive = 3600.0
    query_size: Size = 150
    check_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.25
    counts: bool = True
    held_out_genre: str = "smallest"


class Config(Settings, frozen=True):
    task: str = "span"
    initial_size: Count = 50
    num_rounds: Size = 460
    token_budget: Count = 0
    num_candidates: Size = 5
    candidate_size: Size = 1
    eval_size: Count = 500
    test_every: Size = 50
    test_at: tuple[Count, ...] = ()
    replicas: Size = 1
    search: Literal["candidates", "pool"] = "candidates"
    picks: str = ""
    metric: MetricSetting = "auto"
    tagging_metric: Literal["entity", "token"] = "entity"
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    oracle: OracleConfig = OracleConfig()
    pool: PoolConfig = PoolConfig()
    srl: SrlConfig = SrlConfig()

    @property
    def final_size(self) -> int:
        """Examples in S_lab after the last round."""
        return self.count_labelled_examples(self.num_rounds + 1)

    @property
    def required_pool_size(self) -> int:
        """The smallest initial S_unlab that still has the last round's candidates."""
        candidate_count = self.num_candidates if self.search == "candidates" else 1
        return (self.num_rounds - 1 + candidate_count) * self.candidate_size

    def count_labelled_examples(self, round_number: int) -> int:
        """Examples in S_lab when this round (counted from 1) begins."""
        return self.initial_size + (round_number - 1) * self.candidate_size

    def is_warm_round(self, round_number: int) -> bool:
        """Whether a neural line 2 may start from the previous round's parameters."""
        is_enabled = self.train.warm_start and self.train.stopping == "eval"
        return is_enabled and not self.is_curve_point(round_number)

    def is_curve_point(self, round_number: int) -> bool:
        """Whether the model that begins this round is always tested."""
        is_regular = (round_number - 1) % self.test_every == 0 or round_number > self.num_rounds
        size = self.count_labelled_examples(round_number)
        return is_regular or any(
            0 <= size - test_size < self.candidate_size for test_size in self.test_at
        )


def list_shipped_configs() -> list[str]:
    return sorted(path.stem for path in CONFIG_DIRECTORY.glob("*.py"))


def load_config(
    source: str | os.PathLike[str] | Config = "demo", overrides: Mapping[str, Any] | None = None
) -> Config:
    """Loads a shipped config by name, or a config file by path, and sets dotted fields.

    A config file is Python: its `get_config()` returns the fields that differ from the
    defaults, as a dict or an `ml_collections.ConfigDict`, or else a whole `Config`.
    """
    loaded = source if isinstance(source, Config) else _run_config_file(source)
    fields = flatten_config(loaded) if isinstance(loaded, Config) else flatten_fields(loaded)
    changes = flatten_fields(overrides or {})
    if source in list_shipped_configs() and "data.train" in changes:
        fields["data.test"] = ""  # A shipped config's test set belongs to its own corpus.
    if changes.get("model.pretrained"):
        fields["data.embeddings"] = ""  # A fine-tuned model reads none, so none is downloaded.
    fields |= changes

    known_fields = flatten_config(Config())
    nested_fields: dict[str, Any] = {}
    for name, value in fields.items():
        if name not in known_fields:
            raise InputError(describe_unknown_field(name))
        group, _, field = name.rpartition(".")
        (nested_fields.setdefault(group, {}) if group else nested_fields)[field] = value
    try:
        config = msgspec.convert(msgspec.to_builtins(nested_fields, enc_hook=_to_builtin), Config)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"Bad setting: {str(error).replace('`$.', '`config.')}") from error
    is_built_in = config.task in (*TASK_KINDS, BLACK_BOX)
    if config.model.pretrained and is_built_in and config.task not in FINE_TUNING_TASKS:
        raise InputError(
            f"model.pretrained is {config.model.pretrained}, but the task '{config.task}' "
            f"fine-tunes no transformer. These do: {', '.join(FINE_TUNING_TASKS)}. For frozen "
            "features, set data.embeddings."
        )
    return config


def flatten_config(config: Config) -> dict[str, Any]:
    return flatten_fields(msgspec.to_builtins(config))


def flatten_fields(fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Converts nested mappings to one mapping with dotted names."""
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        flat |= (
            flatten_fields(value, f"{prefix}{name}.")
            if hasattr(value, "items")
            else {f"{prefix}{name}": value}
        )
    return flat


def describe_unknown_field(name: str) -> str:
    fields = list(flatten_config(Config()))
    matches = difflib.get_close_matches(name, fields, n=1)
    hint = f"Did you mean {matches[0]}?" if matches else f"The fields are {', '.join(fields)}."
    return f"The config has no field '{name}'. {hint}"


def _run_config_file(source: str | os.PathLike[str]) -> Config | Mapping[str, Any]:
    path = CONFIG_DIRECTORY / f"{source}.py" if source in list_shipped_configs() else Path(source)
    if not path.is_file() or path.suffix != ".py":
        raise InputError(
            f"The config '{source}' is neither a Python file nor one of "
            f"{', '.join(list_shipped_configs())}."
        )
    try:
        loaded = runpy.run_path(str(path))["get_config"]()
        return loaded if isinstance(loaded, Config) else dict(loaded)
    except SyntaxError as error:
        raise InputError(f"{path} must be Python, saved as UTF-8: {error}") from error
    except Exception as error:  # The file is the user's code, and may raise anything.
        raise InputError(f"{path}: can't get settings from get_config(): {error!r}") from error


def _to_builtin(value: Any) -> Any:
    """Converts a path to a string, and a NumPy scalar to a number."""
    return value.item() if hasattr(value, "item") else os.fspath(value)
