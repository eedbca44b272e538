"""Caches traced programs on disk. JAX's own cache finds a program only after tracing it."""

import contextlib
import hashlib
import sys
from collections.abc import Callable
from typing import Any

import jax
from jax import export

from ltal_jax.engine.convex import ConvexParams
from ltal_jax.engine.solver import FitResult, TestScores
from ltal_jax.storage.cache import get_cache_directory
from ltal_jax.storage.files import write_atomically
from ltal_jax.tasks.metrics.classes import ClassScores

_LIBRARIES = "flax", "jax", "jaxlib", "numpy", "optax"

for _output_type in ClassScores, ConvexParams, FitResult, TestScores:
    export.register_namedtuple_serialization(
        _output_type, serialized_name=f"ltal_jax.{_output_type.__name__}"
    )


class TraceCacheEntry:
    """A program for the CPU. `state_hash` must cover all that it reads, but its arguments."""

    def __init__(self, state_hash: str, arguments: Any) -> None:
        leaves, structure = jax.tree.flatten(arguments)
        settings = {k: v for k, v in jax.config.values.items() if "cache" not in k}
        versions = [getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES]
        key = repr([state_hash, structure, [*map(jax.typeof, leaves)], settings, versions])
        self._path = get_cache_directory() / "traced" / hashlib.sha256(key.encode()).hexdigest()

    def load_program(self) -> export.Exported | None:
        """Returns None if the entry is absent or damaged."""
        with contextlib.suppress(OSError):
            content = self._path.read_bytes()
            if content[:32] == hashlib.sha256(content[32:]).digest():
                return export.deserialize(bytearray(content[32:]))
        return None

    def save_program(self, function: Callable[..., Any], arguments: Any) -> export.Exported:
        """Traces `function`. The result takes the leaves of `arguments`."""
        leaves, structure = jax.tree.flatten(arguments)
        program = jax.jit(lambda *leaves: function(*jax.tree.unflatten(structure, leaves)))
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in map(jax.typeof, leaves)]
        content = export.export(program, platforms=["cpu"])(*shapes).serialize()
        with contextlib.suppress(OSError):  # A full or read-only cache only costs time.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, hashlib.sha256(content).digest() + content)
        return export.deserialize(content)  # So a later process has the same key in JAX's cache.
