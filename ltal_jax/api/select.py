"""The `select` command."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ltal_jax.api.inputs import FilePath, list_sources
from ltal_jax.api.learner import ActiveLearner
from ltal_jax.api.selection import Selection, resolve_output
from ltal_jax.config import Config
from ltal_jax.errors import InputError
from ltal_jax.policies.registry import PolicySpec
from ltal_jax.progress import show_notes
from ltal_jax.project import history as histories
from ltal_jax.project.evaluator import check_fold_count, estimate_score, get_incompatibility
from ltal_jax.reporting.project import text
from ltal_jax.simulation.pool_model import PoolModel

logger = logging.getLogger(__name__)


def select(
    config: FilePath | Config = "demo",
    overrides: Mapping[str, Any] | None = None,
    *,
    pool: FilePath | Iterable[Any],
    labeled: FilePath | Iterable[Any] | None = None,
    policy: PolicySpec = "margin",
    count: int = 100,
    output: FilePath | None = None,
    tool: str | None = None,
    workdir: FilePath | None = None,
    folds: int | None = None,
    seed: int = 0,
    task: Any = None,
    progress: bool = True,
) -> Selection:
    """Chooses the `count` examples of `pool` to label next. See `ActiveLearner` for the rest.

    Args:
        output: A new .csv or .xlsx file, or a .json or .jsonl file for `tool`.
        tool: `"label_studio"`, which is the default for .json, `"argilla"`, `"doccano"` or
            `"prodigy"`.
        workdir: A directory for the project's history, from which it advises to go on or stop.
        folds: Of the cross-validation that estimates the score, or 0 for no estimate. The default
            is 5, or 3 for a fine-tuned model.
        progress: Whether to show what was read, the rule and the score, on standard error.

    Raises:
        InputError: A file or a setting can't be used, and nothing was written.
    """
    labeled = list_sources(labeled)
    if output is not None:
        paths = [x for x in [*labeled, pool] if isinstance(x, str | os.PathLike)]
        _, tool = resolve_output(output, tool, [Path(path).expanduser() for path in paths])
    elif tool is not None:
        raise InputError(f"--tool={tool} needs --output.")
    check_fold_count(None if folds == 0 else folds)
    if folds == 0 and workdir is not None:
        raise InputError("--workdir needs the score that --folds=0 turns off.")
    learner = ActiveLearner(
        config, overrides, pool=pool, labeled=labeled, policy=policy, seed=seed, task=task
    )
    with show_notes(progress), contextlib.ExitStack() as stack:
        if workdir is not None:
            directory = Path(workdir).expanduser()
            history = stack.enter_context(
                histories.open_history(directory, learner._task_class.kind)
            )
        selection, model = learner.query(count), learner._get_pool_model()
        _save_selection(selection, output, tool)
        has_estimate = folds != 0 and not get_incompatibility(model)
        estimate = functools.partial(estimate_score, model, folds) if has_estimate else None
        selection = dataclasses.replace(selection, _estimate_score=estimate)
        try:
            if workdir is not None:
                entry = histories.create_entry(
                    history, model, learner._policy.name, len(selection), folds
                )
                histories.append_entry(directory, history, entry)
                selection = dataclasses.replace(
                    selection, _estimate_score=lambda: entry.estimate, advice=entry.advice
                )
            if folds != 0 and (progress or workdir is not None):
                _show_estimate(selection, model)
        except InputError as error:  # The batch is valid, though a fold failed.
            logger.warning("Warning: there is no estimate of the score. %s", error)
        if workdir is not None and histories.has_history(directory):
            _save_report(directory)
    return selection


def _save_selection(selection: Selection, output: FilePath | None, tool: str | None) -> None:
    notes = list(selection.notes)
    if output is not None:
        selection.save(output, tool)
        notes.append(f"Wrote {len(selection):,} examples to {output}.")
        if tool == "label_studio":
            notes += ["Label Studio's labeling interface for them:", selection.labeling_config]
    for note in notes:
        logger.info(note)


def _show_estimate(selection: Selection, model: PoolModel) -> None:
    if not selection.estimate:
        if selection.kind != "qasrl":
            logger.info("There is no score yet: %s.", get_incompatibility(model))
        return
    logger.info(text.format_estimate(selection.estimate))
    if selection.advice:
        logger.info(text.format_advice(selection.advice))


def _save_report(directory: Path) -> None:
    from ltal_jax.reporting.project.project import Project  # It imports pandas, which is slow.

    Project(directory).save()
    logger.info("History: %s.", directory / "report.html")
