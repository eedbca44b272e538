"""The cache of traced programs: when it is used, and what its keys cover."""

import dataclasses

import jax
import msgspec
import numpy as np
import pytest

from ltal_jax import Classifier
from ltal_jax.batching.batch import unpack_batch
from ltal_jax.engine.program import Compiler, LoopProgram
from ltal_jax.engine.trainer import create_solver
from ltal_jax.policies.measures import compute_margin, compute_mean_entropy
from ltal_jax.storage.cache import get_cache_directory
from ltal_jax.tasks.classify import LinearClassifier
from ltal_jax.tasks.registry import load_task
from tests.support.studies import create_text_config, get_backend


def test_a_program_is_traced_again_only_for_a_new_key_or_a_damaged_entry():
    traces = []

    def run_program(state_hash, size=3):
        def add_offset(offset, params, job):
            traces.append(job)
            return {"weights": params + 1}, offset.sum() + job

        compiler, offset = Compiler(get_backend("sequential")), np.ones(size, np.float32)
        program = LoopProgram(add_offset, offset, compiler, 4, lambda: state_hash)
        outputs = program((np.int32(x), np.int32(10 * x)) for x in range(6))
        assert [(int(x["weights"]), y) for x, y in outputs] == [
            (x + 1, size + 10 * x) for x in range(6)
        ]
        return len(traces)

    entries_before = set(get_cache_directory().glob("traced/*"))
    assert [run_program("a"), run_program("a")] == [1, 1]
    (entry,) = set(get_cache_directory().glob("traced/*")) - entries_before
    assert [run_program("b"), run_program("a", 5), run_program(None), run_program(None)] == [
        2,
        3,
        4,
        5,
    ]
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [run_program("a"), run_program("a")] == [6, 6]


def test_the_key_covers_settings_and_measures_but_not_labels():
    config = create_text_config()
    _, dataset = load_task(config)
    examples = [
        msgspec.structs.replace(x, label=dataset.examples[index - 1].label)
        for index, x in enumerate(dataset.examples)
    ]

    def hash_program(
        config=config, dataset=dataset, task_class=LinearClassifier, measure=compute_margin
    ):
        return create_solver(task_class(dataset, config), dataset, config).hash_program(measure)

    class OwnClassifier(Classifier):
        pass

    assert hash_program() == hash_program(dataset=dataclasses.replace(dataset, examples=examples))
    hashes = {
        hash_program(),
        hash_program(create_text_config(train__l2=1.0)),
        hash_program(create_text_config(metric="macro_f1")),
        hash_program(measure=compute_mean_entropy),
    }
    assert len(hashes - {None}) == 4
    assert hash_program(task_class=OwnClassifier) is None
    assert hash_program(measure=create_text_config) is None  # Its module is not the package's.


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "classify",
        "classify_mlp",
        "classify_multilabel",
        "ner_linear",
        "ner_bilstm",
        "span_small",
        "questions",
    ],
)
def test_tracing_reads_no_array_that_the_key_omits(name):
    config = create_text_config(name, model__num_layers=1)
    task, dataset = load_task(config)
    solver = create_solver(task, dataset, config)
    arguments = solver.shared, solver.param_shapes, solver._sample_batches
    assert solver.hash_program("test")
    task.arrays = None
    if hasattr(task, "sparse_features"):
        task.sparse_features = None

    def use_task(shared, params, packed):
        batch = unpack_batch(packed[0], 0, shared.lengths)
        inputs = solver.bind_params(shared, params)(batch), shared.arrays, batch, None
        return (
            task.loss(*inputs),
            task.predict(*inputs),
            solver.compute_score(shared, params, packed),
        )

    assert jax.eval_shape(use_task, *arguments)[0].shape == ()
