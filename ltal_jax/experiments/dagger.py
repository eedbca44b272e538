"""The `Experiment` of `learn`: DAgger episodes, and the policy that is trained on them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from ltal_jax.config import TASK_KINDS, Config
from ltal_jax.data.dataset import Dataset
from ltal_jax.errors import InputError
from ltal_jax.experiments.seeds import MAX_SEEDS
from ltal_jax.experiments.simulation import SimulationExperiment
from ltal_jax.limits import check_integer
from ltal_jax.policies.learned import RolloutPolicy
from ltal_jax.policies.network import serialize_network
from ltal_jax.simulation.dagger import (
    FIRST_SEED,
    MAX_EPISODES_PER_ITERATION,
    ReplayBuffer,
    run_dagger,
    train_network,
)
from ltal_jax.simulation.records import SimulationRecord
from ltal_jax.simulation.simulator import Simulator
from ltal_jax.storage.files import write_atomically
from ltal_jax.storage.journal import Journal, read_records
from ltal_jax.storage.manifest import read_manifest
from ltal_jax.storage.workdir import POLICY
from ltal_jax.tasks.registry import TaskClass, resolve_task_class

# A tagging episode is longer, and its oracle is less noisy.
_EPISODE_COUNT, _TAGGING_EPISODE_COUNT = 100, 32


class DaggerExperiment(SimulationExperiment):
    """Each episode is a seed."""

    policies: list[RolloutPolicy]
    command = "learn"
    max_active_runs = MAX_EPISODES_PER_ITERATION

    @classmethod
    def from_episode_count(
        cls,
        config: Config,
        episode_count: int | None,
        custom_task: TaskClass | None,
        adjustable_sizes: frozenset[str] = frozenset(),
    ) -> Self:
        if episode_count is None:
            is_tagging = resolve_task_class(config, custom_task).kind == "tagging"
            episode_count = _TAGGING_EPISODE_COUNT if is_tagging else _EPISODE_COUNT
        check_integer(episode_count, "episodes", 2, MAX_SEEDS)
        if config.search == "pool" or config.num_candidates < 2:
            raise InputError(
                "learn imitates the oracle's choice among candidates, so it needs "
                f"search=candidates and num_candidates of 2 or more, not search={config.search} "
                f"and num_candidates={config.num_candidates}. Its policy can search a pool."
            )
        unsupported_fields = {
            "picks": config.picks,
            "oracle.epsilon": config.oracle.epsilon,
            "oracle.rounds": config.oracle.rounds,
        }
        for name, value in unsupported_fields.items():
            if value:
                raise InputError(f"learn asks the oracle in every round. Remove {name}={value}.")
        seeds = range(FIRST_SEED, FIRST_SEED + episode_count)
        policies, config = [RolloutPolicy(config.oracle)], _omit_curve(config)
        return cls(config, policies, seeds, custom_task, adjustable_sizes | {"test_every"})

    def read_other_buffer(self, directory: Path) -> ReplayBuffer:
        """Returns the training rounds of another work directory of `learn`."""
        manifest = read_manifest(directory)
        if manifest.command != self.command:
            raise InputError(f"include: {directory} is a study of simulate, and not of learn.")
        kind = resolve_task_class(self.config, self.custom_task).kind
        for name, value, expected in [
            ("kind of task", manifest.kind or TASK_KINDS.get(manifest.config.task), kind),
            ("num_candidates", manifest.config.num_candidates, self.config.num_candidates),
            ("candidate_size", manifest.config.candidate_size, self.config.candidate_size),
        ]:
            if value != expected:
                raise InputError(
                    f"include: the {name} is {value} in {directory}, and {expected} here."
                )
        records = read_records(directory, SimulationRecord)
        return ReplayBuffer.from_records(records, manifest.config, held_out=False)

    def save_policy(
        self, journal: Journal[SimulationRecord], other_buffers: Sequence[ReplayBuffer] = ()
    ) -> None:
        network = train_network(journal.records, self.config, other_buffers)
        if network is None:
            raise InputError(
                "There is nothing to imitate: in every round, the oracle's candidates tied or a "
                f"fit diverged. Raise eval_size ({self.config.eval_size}) or candidate_size "
                f"({self.config.candidate_size})."
            )
        kind = resolve_task_class(self.config, self.custom_task).kind
        write_atomically(journal.directory / POLICY, serialize_network(network, kind))

    def _shrink_sizes(self, dataset: Dataset) -> Config:
        return _omit_curve(super()._shrink_sizes(dataset))

    def _run_simulator(
        self, simulator: Simulator, records: Sequence[SimulationRecord]
    ) -> Iterable[list[SimulationRecord]]:
        return run_dagger(simulator, self.policies[0], len(self.seeds), records)


def _omit_curve(config: Config) -> Config:
    """DAgger does not use the curve, so only its first and last points are computed."""
    return replace(config, test_every=config.num_rounds, test_at=())
