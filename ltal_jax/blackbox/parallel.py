"""Runs ActiveSRL's seeds in worker processes. Threads would share liblinear's random state."""

import contextlib
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures

from ltal_jax.blackbox.records import SrlRecord
from ltal_jax.engine.cache import use_compilation_cache
from ltal_jax.engine.devices import create_process_pool

# From a seed and its stored records, to its remaining records.
type SeedRunner = Callable[[int, Sequence[SrlRecord]], Iterator[SrlRecord]]

# In a worker: the iterator of a seed that has this many records.
_iterators: dict[tuple[int, int], Iterator[SrlRecord]] = {}


def iter_parallel_records(
    run_seed: SeedRunner, seeds: Sequence[int], stored: Sequence[SrlRecord], process_count: int
) -> Iterator[SrlRecord]:
    """Yields each round as it ends. The caller appends it to `stored` before the next."""
    unstarted, pending = list(seeds), dict[futures.Future, tuple[futures.Executor, int]]()
    runner_bytes = pickle.dumps(run_seed)  # It holds the corpus, which is decoded once a seed.

    def request_record(pool: futures.Executor, seed: int) -> None:
        seed_records = [record for record in stored if record.seed == seed]
        pending[pool.submit(_compute_next_record, runner_bytes, seed, seed_records)] = pool, seed

    with contextlib.ExitStack() as stack:
        for _ in range(process_count):  # A seed stays in one process, which caches its models.
            pool = create_process_pool(1)
            stack.callback(pool.shutdown, kill_workers=True)
            request_record(pool, unstarted.pop(0))
        while pending:
            future = next(futures.as_completed(pending))
            pool, seed = pending.pop(future)
            if record := future.result():
                yield record
                request_record(pool, seed)
            elif unstarted:
                request_record(pool, unstarted.pop(0))


@use_compilation_cache()
def _compute_next_record(
    runner_bytes: bytes, seed: int, stored: list[SrlRecord]
) -> SrlRecord | None:
    """A worker that has replaced an idle one resumes from `stored`."""
    iterator = _iterators.pop((seed, len(stored)), None) or pickle.loads(runner_bytes)(seed, stored)
    if record := next(iterator, None):
        _iterators[seed, len(stored) + 1] = iterator
    return record
