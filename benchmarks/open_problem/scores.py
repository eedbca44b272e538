"""Scores a span detector on S_eval by its F1, and by two smoother measures."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ltal_jax.batching.batch import Batch
from ltal_jax.data.splits import Indices
from ltal_jax.engine.solver import BatchMeasure
from ltal_jax.engine.trainer import Query, Trainer
from ltal_jax.ops.spans import Spans, fold_spans
from ltal_jax.tasks.span import SpanTask, get_gold_table


@dataclasses.dataclass(frozen=True)
class _ExpectedCounts(BatchMeasure):
    """The sums of p, of p over gold spans, of gold spans and of the loss, then `Task.counts`.

    A batch's four sums are in the row of its first example.
    """

    task: SpanTask

    def measure_batch(self, params: Any, arrays: Any, batch: Batch) -> jax.Array:
        gold_table = get_gold_table(arrays, batch)

        def add_spans(sums: jax.Array, spans: Spans) -> jax.Array:
            is_gold, probability = gold_table.look_up(spans) > 0, jax.nn.sigmoid(spans.logit)
            loss = jax.nn.softplus(jnp.where(is_gold, -spans.logit, spans.logit))
            terms = jnp.stack([probability, probability * is_gold, is_gold, loss])
            return sums + terms.reshape(4, -1) @ spans.is_real.ravel()

        sums = fold_spans(
            add_spans, jnp.zeros(4), self.task.build_scorer(params, arrays, batch), batch
        )
        counts = self.task.counts(params, arrays, batch)
        return jnp.hstack(
            [jnp.zeros((len(counts), 4)).at[jnp.argmax(batch.is_occupied)].set(sums), counts]
        )


def compute_scores(trainer: Trainer, models: list[Any], examples: Indices) -> dict[str, np.ndarray]:
    """Returns each model's scores by name. Higher is better."""
    queries = [Query((params,), examples) for params in models]
    values = trainer.compute_measure(_ExpectedCounts(trainer.task), queries, len(examples))
    expected, expected_correct, gold, loss, *counts = np.sum(list(values), axis=1).T
    soft_f1 = 200 * expected_correct / (expected + gold)
    return {"F1": trainer.task.score(np.array(counts)), "soft F1": soft_f1, "loss": -loss}
