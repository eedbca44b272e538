"""The shapes of a convex task's batches, on a corpus with one long sentence."""

import numpy as np
import pytest

from ltal_jax import load_config
from ltal_jax.engine.layouts import Layouts
from ltal_jax.tasks.registry import load_task


@pytest.mark.parametrize(
    ("max_length", "max_examples", "expected_shape_counts"),
    [(1500, 20, [2, 1]), (1500, 1000, [1, 1]), (3000, 1000, [2, 2])],
)
def test_long_sentence_gets_its_own_shape_only_if_a_batch_would_grow_too_large(
    tmp_path, max_length, max_examples, expected_shape_counts
):
    lengths = [max_length, *[10] * 200]
    sentences = (
        "".join(f"w{index}x{position} {'O' if position else 'B-PER'}\n" for position in range(size))
        for index, size in enumerate(lengths)
    )
    (tmp_path / "train.conll").write_text("\n".join(sentences))
    (tmp_path / "test.conll").write_text("Ana B-PER\nswims O\n")
    paths = {f"data.{name}": tmp_path / f"{name}.conll" for name in ("train", "test")}
    config = load_config("ner_linear", paths)
    task, dataset = load_task(config)
    layouts, examples = Layouts(task, dataset, config, is_batched=False), dataset.train[:20]
    packed_sets = [
        create_packer(dataset.train, max_examples)(examples)
        for create_packer in (layouts.create_training_packer, layouts.create_scoring_packer)
    ]
    assert list(map(len, packed_sets)) == expected_shape_counts
    for packed in packed_sets:
        seats = np.concatenate([batches.example.ravel() for batches in packed])
        assert sorted(seats[seats >= 0]) == examples.tolist()
