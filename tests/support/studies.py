"""Small studies on the generated corpora, run without a work directory."""

import dataclasses

import jax
import msgspec
import numpy as np

from benchmarks.single_round import run_fits as run_fits
from benchmarks.single_round import run_single_round
from ltal_jax import load_config
from ltal_jax.batching.buckets import BucketPacker
from ltal_jax.batching.packing import Packer
from ltal_jax.engine.choice import DEFAULT_VMAP_WIDTH
from ltal_jax.engine.devices import Backend
from ltal_jax.engine.program import Compiler
from ltal_jax.policies.registry import resolve_policies
from ltal_jax.simulation.simulator import Simulator
from ltal_jax.simulation.start import start_runs
from ltal_jax.tasks.registry import load_task

GENERATED_DATA_FIELDS = {"data.train": "generated", "data.embeddings": "", "data.id_prefix": ""}


def create_text_config(name="classify", **fields):
    """Returns a small config on generated data. In the keys of `fields`, __ stands for a dot."""
    defaults = {"num_rounds": 4, "candidate_size": 3, "eval_size": 200, "train.max_epochs": 20}
    overrides = {field.replace("__", "."): value for field, value in fields.items()}
    return load_config(name, GENERATED_DATA_FIELDS | defaults | overrides)


ENGINES = "sequential", "batched"


def get_backend(engine, vmap_width=2):
    """On a CPU, the batched engine has three devices."""
    return Backend("batched", vmap_width) if engine == "batched" else Backend("sequential", 1)


def create_simulator(config, policies=None, seeds=(0, 1), transform_dataset=None):
    """If given, `change(dataset, runs)` returns the dataset to use once the splits are drawn."""
    task, dataset = load_task(config)
    runs = start_runs(resolve_policies(policies, config), seeds, dataset, config)
    if transform_dataset:
        dataset = transform_dataset(dataset, runs)
        task = type(task)(dataset, config)
    backend = get_backend(config.train.engine, config.train.vmap_width or DEFAULT_VMAP_WIDTH)
    return Simulator(runs, task, dataset, config, backend)


def run_simulator(simulator):
    """Returns the records by (policy, seed, round), sorted by key."""
    records = {(*record.run_key, record.number): record for batch in simulator for record in batch}
    return dict(sorted(records.items()))


def run_first_round(simulator):
    """Returns each run's first record, computed with the array shapes of the whole study."""
    return run_single_round(simulator, simulator.runs)


def flatten_params(params):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)])


def draw_params(solver, scale):
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda leaf: np.float32(rng.normal(0, scale, leaf.shape)), solver.param_shapes
    )


def create_test_packer(engine, lengths, examples, layout):
    """Returns a packer that wraps examples across rows, or for the batched engine uses buckets."""
    if engine == "sequential":
        return Packer(lengths, examples, layout, len(examples))
    return BucketPacker(lengths, examples, layout.row_width, layout.row_count, len(examples), 200)


def compile_for_engine(engine, function):
    return jax.jit(Compiler(get_backend(engine), "float32").wrap_function(function))


def shuffle_pool_labels(dataset, runs):
    """Returns a dataset in which the pool's class labels are rotated by one example."""
    examples = list(dataset.examples)
    pool = runs[0].split.pool
    for index, source_index in zip(pool, np.roll(pool, 1), strict=True):
        label = dataset.examples[source_index].label
        examples[index] = msgspec.structs.replace(examples[index], label=label)
    return dataclasses.replace(dataset, examples=examples)
