"""The `learn` command."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ltal_jax.api.defaults import WorkdirChoice, resolve_custom_task, with_task_name
from ltal_jax.api.inputs import FilePath, list_sources, store_corpus_objects
from ltal_jax.config import Config, load_config
from ltal_jax.engine.cache import use_compilation_cache
from ltal_jax.experiments.dagger import DaggerExperiment
from ltal_jax.experiments.local import run_locally
from ltal_jax.experiments.sizes import list_adjustable_sizes
from ltal_jax.progress import show_notes
from ltal_jax.reporting.learning import Learning, create_noise_monitor
from ltal_jax.storage.inheritance import StudyLocation
from ltal_jax.storage.workdir import open_workdir

logger = logging.getLogger(__name__)


@use_compilation_cache()
def learn(
    config: str | os.PathLike[str] | Config = "demo",
    overrides: Mapping[str, Any] | None = None,
    *,
    workdir: str | os.PathLike[str] | None = None,
    episodes: int | None = None,
    include: FilePath | Iterable[FilePath] = (),
    task: Any = None,
    progress: bool = True,
) -> Learning:
    """Learns a policy by imitating the oracle, and writes it to `policy.npz` in `workdir`.

    An episode is one run of the config, on a fresh split. `episodes` is 100 by default, or 32 for
    tagging. The same call resumes, and one with more `episodes` adds to them. The policy is also
    trained on the episodes in `include`: work directories of `learn` on other corpora. The other
    arguments are those of `simulate`.
    """
    overrides = store_corpus_objects(overrides or {})
    task = resolve_custom_task(task, config, overrides)
    fields = with_task_name(overrides, task)
    adjustable_sizes = list_adjustable_sizes(config, fields)
    experiment = DaggerExperiment.from_episode_count(
        load_config(config, fields), episodes, task, adjustable_sizes
    )
    with show_notes(progress):
        choice = WorkdirChoice.from_arguments(
            workdir, experiment, adjustable_sizes, suffix="-policy"
        )
        experiment.location = StudyLocation(choice.find_existing())
        manifest = experiment.build_manifest()
        directory = choice.resolve_path([manifest])
        paths = {Path(x).expanduser().resolve() for x in list_sources(include)}
        other_buffers = list(
            map(experiment.read_other_buffer, sorted(paths - {directory.resolve()}))
        )
        with open_workdir(directory, manifest, experiment.record_type) as writer:
            for note in manifest.notes:
                logger.info(note)
            check_noise = create_noise_monitor(writer.records, experiment.config)
            run_locally([(experiment, writer)], progress, check_noise)
            experiment.save_policy(writer, other_buffers)
            if other_count := sum(len(buffer.targets) for buffer in other_buffers):
                logger.info("The policy is also trained on %d rounds of include.", other_count)
            return Learning(directory)
