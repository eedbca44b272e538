"""The shapes of the batches that each engine trains and scores on."""

import dataclasses
import math
from collections.abc import Callable

from ltal_jax.batching.buckets import BucketPacker, get_base_width
from ltal_jax.batching.packing import Layout, PackedBatches, Packer
from ltal_jax.config import Config
from ltal_jax.data.dataset import Dataset
from ltal_jax.data.splits import Indices
from ltal_jax.ops.products import SIMD_WIDTH
from ltal_jax.tasks.base import Task, get_slot_counts, is_convex, is_fine_tuning

Pack = Callable[[Indices], PackedBatches]

_SCORING_BATCH_SIZE = 48
_SCORING_HEADROOM = 1.25  # So that a smaller set nearly always fits one batch.
_MIN_SCORING_SLOTS = 256
# An LSTM step's product is a third slower with more rows, and fewer examples cross wider rows.
_MAX_SCORING_ROWS = 16
# A convex fit's batches are only a unit of work. These are in slots, for sentences and for texts.
_CONVEX_TRAINING_SLOTS = 300, 128
_CONVEX_SCORING_SLOTS = 1200, 512
_MAX_CONVEX_SLOTS = 2048
_UNLABELLED_POOL_MAX_ROWS = 3  # The size of some predictions grows with a batch's maximum length.
_BATCHED_CONVEX_SLOTS = 1024
_BATCHED_SCORING_SLOTS = 2**14  # Of all the batches that one model scores at once.
# Attention costs little in rows this wide, and fewer buckets compile sooner.
_MIN_ATTENTION_WIDTH = 48
_ATTENTION_SCORING_SLOTS = 512
_BATCHED_ATTENTION_SCORING_SLOTS = 2**12


class Layouts:
    """Each method returns a packer for any `max_examples` of `examples`."""

    def __init__(self, task: Task, dataset: Dataset, config: Config, is_batched: bool) -> None:
        self._lengths = get_slot_counts(task)
        self._train_lengths = self._lengths[dataset.train]
        self._window_size = task.window_size if is_fine_tuning(task) else 0
        self._is_convex, self._is_batched = is_convex(task), is_batched
        self._is_whole_text = int(self._train_lengths.max() == 1)
        self._batch_size = min(config.train.batch_size, config.final_size)
        self._has_unlabelled_pool = dataset.has_unlabelled_pool

    def create_training_packer(self, examples: Indices, max_examples: int) -> Pack:
        lengths = self._train_lengths
        if self._window_size:
            return self._create_attention_packer(examples, self._batch_size, max_examples)
        if self._is_batched:
            batch_size = (
                _BATCHED_CONVEX_SLOTS / lengths.mean() if self._is_convex else self._batch_size
            )
            return BucketPacker(
                self._lengths, examples, get_base_width(lengths), batch_size, max_examples
            )
        if self._is_convex:
            # A fit pads half a batch on average, so a large batch must be a small part of it.
            max_slot_count = min(_MAX_CONVEX_SLOTS, max_examples * lengths.mean() / 4)
            layout = self._create_convex_layout(_CONVEX_TRAINING_SLOTS, examples, max_slot_count)
        else:
            layout = Layout.from_batch_size(self._batch_size, lengths)
        return Packer(self._lengths, examples, layout, max_examples)

    def create_scoring_packer(self, examples: Indices, max_examples: int) -> Pack:
        lengths = self._train_lengths
        if self._window_size:
            return self._create_attention_packer(
                examples,
                _ATTENTION_SCORING_SLOTS / lengths.mean(),
                max_examples,
                _BATCHED_ATTENTION_SCORING_SLOTS if self._is_batched else 0,
            )
        min_batch_size = _MIN_SCORING_SLOTS / lengths.mean()
        if self._is_batched:
            return BucketPacker(
                self._lengths,
                examples,
                get_base_width(lengths),
                min_batch_size,
                max_examples,
                _BATCHED_SCORING_SLOTS,
            )
        if self._is_convex:
            layout = self._create_convex_layout(_CONVEX_SCORING_SLOTS, examples, _MAX_CONVEX_SLOTS)
        else:
            batch_size = min(_SCORING_BATCH_SIZE, _SCORING_HEADROOM * max_examples)
            layout = Layout.from_batch_size(max(batch_size, min_batch_size), lengths)
            if layout.row_count > _MAX_SCORING_ROWS and not self._is_whole_text:
                row_width = math.ceil(layout.row_count * layout.row_width / _MAX_SCORING_ROWS)
                layout = Layout.from_shape(_MAX_SCORING_ROWS, row_width, lengths)
            if self._has_unlabelled_pool:
                layout = dataclasses.replace(layout, max_rows=_UNLABELLED_POOL_MAX_ROWS)
        return Packer(self._lengths, examples, layout, max_examples)

    def _create_convex_layout(
        self, slot_counts: tuple[int, int], examples: Indices, max_slot_count: float
    ) -> Layout:
        """Adds rows for an example of up to `max_slot_count`, as a second shape compiles again."""
        layout = Layout.from_slot_count(slot_counts[self._is_whole_text], self._train_lengths)
        max_length = self._lengths[examples].max(initial=0)
        if not layout.max_length < max_length <= max_slot_count:
            return layout
        row_count = SIMD_WIDTH * math.ceil(max_length / layout.row_width / SIMD_WIDTH)
        return dataclasses.replace(layout, row_count=row_count)

    def _create_attention_packer(
        self, examples: Indices, batch_size: float, max_examples: int, max_vmap_slots: int = 0
    ) -> Pack:
        """A transformer attends within rows, so both engines give it buckets."""
        base_width = get_base_width(self._train_lengths, _MIN_ATTENTION_WIDTH)
        sizes = base_width, batch_size, max_examples, max_vmap_slots, self._window_size
        return BucketPacker(self._lengths, examples, *sizes)
