"""DAgger: iterations of episodes, with the policy network retrained on all data between them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ltal_jax.config import Config
from ltal_jax.policies.candidate_features import FEATURES
from ltal_jax.policies.learned import RolloutPolicy
from ltal_jax.policies.network import Network, fit_network
from ltal_jax.policies.oracle import Oracle
from ltal_jax.simulation.records import SimulationRecord
from ltal_jax.simulation.simulator import Simulator

FIRST_SEED = 1_000_000  # Of the episodes, so that they repeat no split of a simulation.
_MIN_EPISODES_PER_ITERATION = 4
MAX_EPISODES_PER_ITERATION = 20
_HELD_OUT_INTERVAL = 10


class ReplayBuffer(NamedTuple):
    """Line 8's training examples."""

    episode_indices: np.ndarray
    descriptions: Float[np.ndarray, "states candidates size features"]
    targets: Float[np.ndarray, "states candidates"]  # The oracle's choice, uniform over ties.

    @classmethod
    def from_records(
        cls, records: Iterable[SimulationRecord], config: Config, held_out: bool
    ) -> "ReplayBuffer":
        """Skips each round in which all candidates tie or a fit diverged."""
        selected = sorted(
            (x for x in records if not x.is_final and is_held_out(x.seed) == held_out),
            key=lambda record: (record.seed, record.number),
        )
        reduce_replicas = Oracle(config.oracle).reduce_replicas
        scores = np.array([reduce_replicas(np.array(record.scores, float)) for record in selected])
        scores = scores.reshape(len(selected), config.num_candidates)
        is_best = scores == scores.max(axis=1, keepdims=True)
        is_informative = is_best.any(axis=1) & ~is_best.all(axis=1)
        shape = len(selected), config.num_candidates, config.candidate_size, len(FEATURES)
        description_bytes = b"".join(record.description for record in selected)
        descriptions = np.frombuffer(description_bytes, "<f2").reshape(shape)
        is_best = is_best[is_informative]
        return cls(
            np.array([record.seed - FIRST_SEED for record in selected], int)[is_informative],
            descriptions[is_informative].astype(np.float32),
            (is_best / is_best.sum(axis=1, keepdims=True)).astype(np.float32),
        )


def is_held_out(seed: int) -> bool:
    """The second of every ten episodes is not trained on, and only measures agreement."""
    return (seed - FIRST_SEED) % _HELD_OUT_INTERVAL == 1


def iter_iteration_seeds(episode_count: int) -> Iterator[range]:
    """Yields each iteration's seeds. Early iterations are small, as the network changes most."""
    first_episode = 0
    while first_episode < episode_count:
        iteration_size = min(
            max(first_episode, _MIN_EPISODES_PER_ITERATION), MAX_EPISODES_PER_ITERATION
        )
        end_episode = min(first_episode + iteration_size, episode_count)
        yield range(FIRST_SEED + first_episode, FIRST_SEED + end_episode)
        first_episode += iteration_size


def train_network(
    records: Iterable[SimulationRecord], config: Config, other_buffers: Sequence[ReplayBuffer] = ()
) -> Network | None:
    buffers = ReplayBuffer.from_records(records, config, held_out=False), *other_buffers
    buffer = ReplayBuffer._make(map(np.concatenate, zip(*buffers, strict=True)))
    return fit_network(buffer.descriptions, buffer.targets) if len(buffer.targets) else None


def run_dagger(
    simulator: Simulator,
    policy: RolloutPolicy,
    episode_count: int,
    records: Sequence[SimulationRecord],
) -> Iterator[list[SimulationRecord]]:
    """Runs the unfinished episodes. The caller appends each yielded record to `records`.

    An iteration's network depends only on the records of earlier iterations, so resuming needs no
    other state.
    """
    config = simulator.config
    for iteration_seeds in iter_iteration_seeds(episode_count):
        if runs := [x for x in simulator.runs if x.seed in iteration_seeds and not x.is_finished]:
            earlier_records = (record for record in records if record.seed < iteration_seeds.start)
            policy.network = train_network(earlier_records, config)
            # The first iteration always has replicas, for an early estimate of the oracle's MRR.
            policy.min_replicas = 2 if iteration_seeds.start == FIRST_SEED else 1
            yield from simulator.iter_records(runs)
