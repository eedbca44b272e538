"""Packs sets of examples into batches of a fixed shape, on the host.

A batch has `row_count` rows of `row_width` token slots. Short examples share a row. An example
longer than a row starts at a row's first slot and wraps into the following rows. An oversized
example, which exceeds the layout's `max_length`, gets a batch of its own with more rows. So no
example is truncated, and none adds padding to the batch of another.
"""

import bisect
import dataclasses
import math
from collections.abc import Sequence
from typing import Self, TypeAlias

import jax
import numpy as np
from jaxtyping import Bool, Int

from ltal_jax.ops.products import SIMD_WIDTH
from ltal_jax.storage.splits import Indices

EMPTY_SEAT = -1
WIDTH_PERCENTILE = 98

# Created on the host, and read on the device. jaxtyping needs a plain union, not a `type` alias.
AnyArray: TypeAlias = jax.Array | np.ndarray  # noqa: UP040
_Placement = tuple[int, int, int]  # Flat seat index, example index and start column.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batches:
    """Batches of one shape. Only the first `count` contain examples."""

    example: Int[AnyArray, "batches rows seats"]  # EMPTY_SEAT where no example starts.
    column: Int[AnyArray, "batches rows seats"]  # The column in which the example starts.
    is_pinned: Bool[AnyArray, "batches rows"]  # Rows of a wrapped example, which stay adjacent.
    count: Int[AnyArray, ""]
    row_width: int = dataclasses.field(metadata={"static": True})
    max_length: int = dataclasses.field(metadata={"static": True})  # Bounds the examples' lengths.
    # The number of batches that scoring handles at once. It divides their capacity.
    vmap_width: int = dataclasses.field(default=1, metadata={"static": True})


# A packed set of examples: one `Batches` for each shape, with the longest examples first.
PackedBatches = tuple[Batches, ...]


@dataclasses.dataclass(frozen=True)
class Layout:
    """The shape of a batch."""

    row_count: int
    row_width: int
    seats_per_row: int  # The maximum number of examples that start in one row.
    max_rows: float = math.inf  # An example that needs more rows is oversized.

    @property
    def max_length(self) -> int:
        return int(min(self.row_count, self.max_rows)) * self.row_width

    @classmethod
    def from_batch_size(cls, batch_size: float, lengths: Int[np.ndarray, " examples"]) -> Self:
        """Returns a layout with capacity for `batch_size` examples of the mean length."""
        slot_count = batch_size * float(lengths.mean())
        row_count = max(1, round(slot_count / np.percentile(lengths, WIDTH_PERCENTILE)))
        return cls.from_shape(row_count, math.ceil(slot_count / row_count), lengths)

    @classmethod
    def from_slot_count(cls, slot_count: int, lengths: Int[np.ndarray, " examples"]) -> Self:
        """Returns a layout of about `slot_count` slots, whose columns fill vector registers."""
        row_width = math.ceil(np.percentile(lengths, WIDTH_PERCENTILE))
        row_count = SIMD_WIDTH * max(1, round(slot_count / row_width / SIMD_WIDTH))
        return cls.from_shape(row_count, row_width, lengths)

    @classmethod
    def from_shape(
        cls, row_count: int, row_width: int, lengths: Int[np.ndarray, " examples"]
    ) -> Self:
        seats_per_row = min(row_width, math.ceil(row_width / lengths.mean()) + 2)
        return cls(row_count, row_width, seats_per_row)


class Packer:
    """Packs any `max_examples` of `examples` into batches that always have the same shapes."""

    def __init__(
        self,
        lengths: Int[np.ndarray, " corpus"],
        examples: Indices,
        layout: Layout,
        max_examples: int,
        vmap_width: int = 1,
    ) -> None:
        self._lengths, self._vmap_width = lengths, vmap_width
        self._layout = layout
        self._is_oversized = lengths > layout.max_length

        oversized_lengths = lengths[examples[self._is_oversized[examples]]]
        self._oversized_capacity = min(len(oversized_lengths), max_examples)
        oversized_row_count = math.ceil(oversized_lengths.max(initial=0) / layout.row_width)
        self._oversized_layout = Layout(oversized_row_count, layout.row_width, seats_per_row=1)

        # Best fit leaves all rows but one over half full or without a free seat, and all batches
        # but one over half full.
        regular_lengths = lengths[examples[~self._is_oversized[examples]]]
        regular_lengths = np.sort(regular_lengths)[::-1][:max_examples]
        example_count, token_count = len(regular_lengths), int(regular_lengths.sum())
        row_bound = 2 * token_count // layout.row_width + example_count // layout.seats_per_row + 1
        self._capacity = max(1, min(example_count, 2 * row_bound // layout.row_count + 1))
        self._has_single_slot_rows = layout.row_width == 1 and lengths[examples].max() == 1
        if self._has_single_slot_rows:
            self._capacity = math.ceil(example_count / layout.row_count)
        self._capacity += -self._capacity % vmap_width

    def __call__(self, examples: Indices) -> PackedBatches:
        if self._has_single_slot_rows:
            batch_count = -(-len(examples) // self._layout.row_count)
            batches = _create_batches(self._layout, self._capacity, batch_count)
            np.ravel(batches.example)[: len(examples)] = examples
            return (dataclasses.replace(batches, max_length=1, vmap_width=self._vmap_width),)

        is_oversized = self._is_oversized[examples]
        batches = self._pack_regular(examples[~is_oversized])
        if not self._oversized_capacity:
            return (batches,)
        return self._pack_oversized(examples[is_oversized]), batches

    def _pack_regular(self, examples: Indices) -> Batches:
        examples = examples[np.argsort(-self._lengths[examples], kind="stable")]
        allocator = _BestFitAllocator(self._layout)
        lengths = self._lengths[examples].tolist()
        for example, length in zip(examples.tolist(), lengths, strict=True):
            allocator.add_example(example, length)
        batches = _create_batches(
            self._layout,
            self._capacity,
            allocator.batch_count,
            allocator.placements,
            allocator.pinned_rows,
        )
        return dataclasses.replace(batches, vmap_width=self._vmap_width)

    def _pack_oversized(self, examples: Indices) -> Batches:
        layout, capacity = self._oversized_layout, self._oversized_capacity
        placements = [
            (index * layout.row_count, example, 0) for index, example in enumerate(examples)
        ]
        pinned_rows = range(len(examples) * layout.row_count)
        return _create_batches(layout, capacity, len(examples), placements, pinned_rows)


def _create_batches(
    layout: Layout,
    capacity: int,
    batch_count: int,
    placements: Sequence[_Placement] = (),
    pinned_rows: Sequence[int] = (),
) -> Batches:
    shape = (capacity, layout.row_count, layout.seats_per_row)
    example, column = np.full(shape, EMPTY_SEAT, np.int32), np.zeros(shape, np.int32)
    is_pinned = np.zeros(shape[:2], bool)
    if placements:
        seats, examples, columns = np.array(placements, np.int32).T
        example.flat[seats], column.flat[seats] = examples, columns
        is_pinned.flat[list(pinned_rows)] = True
    count = np.array(batch_count, np.int32)
    return Batches(example, column, is_pinned, count, layout.row_width, layout.max_length)


class _BestFitAllocator:
    """Assigns examples, in order of decreasing length, to rows that are indexed across batches."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.batch_count = 0
        self.placements: list[_Placement] = []
        self.pinned_rows: list[int] = []
        self._open_rows: list[tuple[int, int, int]] = []  # Sorted (free slots, row, used seats).
        self._empty_rows: list[range] = []  # One range for each batch that has empty rows.

    def add_example(self, example: int, length: int) -> None:
        row_width, seats_per_row = self._layout.row_width, self._layout.seats_per_row
        best_fit = bisect.bisect_left(self._open_rows, (length,))
        if best_fit < len(self._open_rows):
            free_slots, row, used_seats = self._open_rows.pop(best_fit)
        else:
            free_slots, used_seats = row_width, 0
            row = self._allocate_rows(math.ceil(length / row_width))
        self.placements.append((row * seats_per_row + used_seats, example, row_width - free_slots))

        free_slots, used_seats = free_slots - length, used_seats + 1
        if free_slots < 0:
            extra_row_count = math.ceil(-free_slots / row_width)
            self.pinned_rows.extend(range(row, row + extra_row_count + 1))
            free_slots += extra_row_count * row_width
            row, used_seats = row + extra_row_count, 0
        if free_slots and used_seats < seats_per_row:
            bisect.insort(self._open_rows, (free_slots, row, used_seats))

    def _allocate_rows(self, row_count: int) -> int:
        """Returns the index of the first of `row_count` adjacent empty rows in one batch."""
        rows = next((rows for rows in self._empty_rows if len(rows) >= row_count), None)
        if rows is None:
            first_row = self.batch_count * self._layout.row_count
            rows = range(first_row, first_row + self._layout.row_count)
            self.batch_count += 1
        else:
            self._empty_rows.remove(rows)
        if rows[row_count:]:
            self._empty_rows.append(rows[row_count:])
        return rows[0]
