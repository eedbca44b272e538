"""The command line's flags, parsed by absl, with config overrides through ml_collections."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from absl import flags
from ml_collections import ConfigDict, config_flags

from ltal_jax.config import Config, describe_unknown_field, flatten_fields, list_shipped_configs
from ltal_jax.errors import InputError
from ltal_jax.experiments.grid import expand_grid
from ltal_jax.experiments.slurm.settings import parse_slurm_settings

COMMANDS = {
    "simulate": "Simulate active learning for each policy and seed (the default).",
    "report": "Show the results so far of the study, grid or labelling project in --workdir.",
    "learn": "Learn a policy by imitating the oracle, and write policy.npz in --workdir.",
    "select": "Choose the examples of --pool to label next, and estimate the score.",
    "forecast": "Forecast the score with more labels, and how many reach --target.",
    "train": "Train the model on --labeled, and save it in the directory --output.",
    "predict": "Label each row of --input with the saved --model.",
    "inspect": "Show how --labeled or --pool is read, and convert it to --output.",
    "triage": "Flag the labels of --input that need a person, and suggest corrections.",
    "reproduce": "Rebuild the tables and figures of Koshorek et al. It estimates its time first.",
}
FLAGS_BY_COMMAND = {
    "simulate": "config workdir policies seeds grid executor slurm margin cost price",
    "report": "workdir margin cost price",
    "learn": "config workdir episodes include",
    "train": "config labeled pool output seed",
    "predict": "model input output probabilities",
    "select": "config pool labeled policy count output tool workdir folds seed",
    "forecast": "config labeled pool target output cost price folds seed",
    "inspect": "config labeled pool output",
    "triage": "config input gold predicted output threshold seed",
    "reproduce": "workdir scale only policies seeds sources dry_run",
}
_REQUIRED_FLAGS = {
    "report": "workdir",
    "select": "pool",
    "forecast": "config labeled",
    "train": "labeled output",
    "predict": "model input output",
    "triage": "input output",
}
_SLURM_PREFIX = "--slurm."
_OUTPUT_HELP = (
    "A new file. For select: .csv, .xlsx, or .json or .jsonl for --tool; by default CSV is "
    "printed. For inspect: .jsonl. For triage: .csv. For predict: .csv or .jsonl. For train and "
    "forecast: a directory."
)
_WORKDIR_HELP = (
    "Where the study is kept and resumed. Default: a directory under runs/. For select: keeps the "
    "project's history, and advises to go on or stop."
)
_POLICIES_HELP = (
    "Names between commas. Default: oracle, random, longest, uncertainty. Also: least_confidence, "
    "margin, entropy, mnlp, bald, committee, coreset, badge, typiclust, random_twin, ceiling, "
    "or the path of a policy.npz. For srl_blackbox: active_srl, active_srl_nj, random, "
    "uncertainty, upper_bound (by default all). With data.machine_column: triage, random."
)


class Invocation(NamedTuple):
    command: str
    options: dict[str, Any]  # By their names in the API.


def parse_arguments(arguments: Sequence[str]) -> Invocation:
    flag_values = define_flags()
    _, *unparsed = _parse_flags(flag_values, ["ltal", *arguments], known_only=True)
    slurm_flags = [argument for argument in unparsed if argument.startswith(_SLURM_PREFIX)]
    pairs = (flag.removeprefix(_SLURM_PREFIX).partition("=") for flag in slurm_flags)
    slurm = {name: value if has_value else True for name, has_value, value in pairs}
    overrides, positionals = _parse_fields([x for x in unparsed if x not in slurm_flags])
    command = _parse_command(positionals)
    passed_flags = {
        name: flag_values[name].value for name in flag_values if flag_values[name].present
    }
    passed_flags |= {"slurm": slurm} if slurm else {}
    _check_flags(command, passed_flags)

    grid = _parse_grid(flag_values.grid or [])
    # The API checks these too, but only after JAX has been imported.
    expand_grid(flag_values.config, overrides, grid)
    parse_slurm_settings(flag_values.executor, slurm)
    command_flags = FLAGS_BY_COMMAND[command].split()
    parsed = passed_flags | {"grid": grid, "sources": _parse_sources(flag_values.sources or [])}
    options = {name: parsed[name] for name in command_flags if name in passed_flags}
    has_overrides = not {"config", "model"}.isdisjoint(command_flags)
    return Invocation(command, options | ({"overrides": overrides} if has_overrides else {}))


def _parse_command(positionals: list[str]) -> str:
    command, *extra_positionals = positionals or ["simulate"]
    if command not in COMMANDS:
        raise InputError(
            f"There is no command '{command}'. The commands are {', '.join(COMMANDS)}."
        )
    if extra_positionals:
        raise InputError(
            f"'{extra_positionals[0]}' needs a flag in front. "
            f"{command} has {_format_flag_names(command)}."
        )
    return command


def _check_flags(command: str, passed_flags: dict[str, Any]) -> None:
    # `report` accepts the flags of `simulate`, so that only the command name has to change.
    allowed_flags = FLAGS_BY_COMMAND["simulate" if command == "report" else command].split()
    if unknown_flags := [name for name in passed_flags if name not in allowed_flags]:
        raise InputError(
            f"{command} has no flag --{unknown_flags[0]}. It has {_format_flag_names(command)}."
        )
    required_flags = _REQUIRED_FLAGS.get(command, "").split()
    if missing_flags := [name for name in required_flags if not passed_flags.get(name)]:
        raise InputError(f"{command} needs --{', --'.join(missing_flags)}. See --help.")


def _format_flag_names(command: str) -> str:
    return ", ".join(f"--{name}" for name in FLAGS_BY_COMMAND[command].split())


def define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    for name, default, text in [
        ("config", "demo", f"A config file, or one of: {', '.join(list_shipped_configs())}."),
        ("workdir", None, _WORKDIR_HELP),
        ("policies", None, _POLICIES_HELP),
        ("seeds", None, "Such as 3, 0-9 or 1,4. Default: 0-2, or more for a demo."),
        ("executor", "local", "local (the default), or slurm to submit a job array."),
        ("cost", None, "What you pay for: labels or tokens. Default: tokens only for tagging."),
        (
            "pool",
            None,
            "For select, forecast, train and inspect: the examples that have no labels.",
        ),
        (
            "tool",
            None,
            "For select: label_studio (the default for .json), argilla, doccano, prodigy.",
        ),
        ("policy", None, "For select: a name, or the path of a policy.npz. Default: margin."),
        ("output", None, _OUTPUT_HELP),
        ("gold", None, "For triage: true labels of a random sample. Optional with --config."),
        ("predicted", None, "For triage: the labeller's labels for the texts of --gold."),
        (
            "input",
            None,
            "For predict: texts. For triage: labels; with no --config, semantic roles.",
        ),
        ("scale", None, "For reproduce: paper (the default), or laptop."),
        ("model", None, "For predict: a directory that train wrote."),
        ("only", None, "For reproduce: parts between commas, such as table2,figure3."),
    ]:
        flags.DEFINE_string(name, default, text, flag_values=values)
    text = "For select, forecast, train and inspect: the examples labelled so far, if any"
    flags.DEFINE_multi_string("labeled", None, text, flag_values=values)
    text = "For select: how many examples to choose. Default: 100."
    flags.DEFINE_integer("count", None, text, lower_bound=1, flag_values=values)
    text = (
        "For select, forecast, train and triage: it draws the weights and breaks ties. Default: 0."
    )
    flags.DEFINE_integer("seed", None, text, lower_bound=0, flag_values=values)
    text = "For triage: a label with a lower p_correct goes to a person. Default: 0.8."
    flags.DEFINE_float("threshold", None, text, lower_bound=0, upper_bound=1, flag_values=values)
    text = "FIELD=V1,V2 runs a study for each value"  # absl adds that it may be repeated.
    flags.DEFINE_multi_string("grid", None, text, flag_values=values)
    text = "The points of score that count as no practical difference. Default: 1."
    flags.DEFINE_float("margin", 1.0, text, lower_bound=0, flag_values=values)
    text = "The price of one label or token, to give a saving or a forecast in money."
    flags.DEFINE_float("price", None, text, flag_values=values)
    text = "For forecast: the score to reach, such as 85."
    flags.DEFINE_float("target", None, text, flag_values=values)
    text = (
        "For select and forecast: of the cross-validation. Default: 5, or 3 if fine-tuned. "
        "With 0, select gives no score."
    )
    flags.DEFINE_integer("folds", None, text, lower_bound=0, flag_values=values)
    text = "For learn: how many runs to learn from. Default: 100, or 32 for tagging."
    flags.DEFINE_integer("episodes", None, text, flag_values=values)
    text = "For learn: the work directory of another corpus, whose episodes it also learns from"
    flags.DEFINE_multi_string("include", None, text, flag_values=values)
    text = "For reproduce: NAME=PATH reads a local file in place of a download, such as glove"
    flags.DEFINE_multi_string("sources", None, text, flag_values=values)
    text = "For predict: add a column p_NAME with the probability of each class."
    flags.DEFINE_bool("probabilities", False, text, flag_values=values)
    text = "For reproduce: only estimate the time left, and write the results so far."
    flags.DEFINE_bool("dry_run", False, text, flag_values=values)
    return values


def _parse_fields(arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns the typed config fields that `arguments` set, and the positional arguments."""
    defaults = msgspec.to_builtins(Config())
    fields = flatten_fields(defaults)
    for argument in arguments:
        name = argument.lstrip("-").partition("=")[0]
        if name.startswith("config.") and name.removeprefix("config.") not in fields:
            raise InputError(describe_unknown_field(name.removeprefix("config.")))
        similar_fields = [field for field in fields if f".{field}".endswith(f".{name}")]
        if similar_fields and argument.startswith("-"):
            raise InputError(
                f"There is no flag --{name}. Did you mean --config.{similar_fields[0]}?"
            )
    values, argv = flags.FlagValues(), ["ltal", *arguments]
    config_flags.DEFINE_config_dict(
        "config", ConfigDict(defaults), flag_values=values, sys_argv=argv
    )
    _, *positionals = _parse_flags(values, argv, known_only=False)
    return dict(config_flags.get_override_values(values["config"])), positionals


def _parse_grid(axes: Sequence[str]) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {}
    for axis in axes:
        field, _, texts = axis.removeprefix("config.").partition("=")
        if not texts:
            raise InputError(f"Can't read --grid={axis}. Write it like --grid=num_candidates=5,10.")
        for text in texts.split(","):
            typed, _ = _parse_fields([f"--config.{field}={text.strip()}"])
            grid.setdefault(field, []).append(typed[field])
    return grid


def _parse_sources(pairs: Sequence[str]) -> dict[str, str]:
    sources = dict(pair.partition("=")[::2] for pair in pairs)
    if pathless_names := [name for name, path in sources.items() if not path]:
        raise InputError(
            f"Can't read --sources={pathless_names[0]}. Write it like --sources=glove=PATH."
        )
    return sources


def _parse_flags(values: flags.FlagValues, argv: list[str], known_only: bool) -> list[str]:
    try:
        return values(argv, known_only=known_only)
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.')}. See --help.") from error
