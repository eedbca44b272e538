"""Hashes the state of objects, for the keys of caches."""

import hashlib
import io
import pickle
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

# A class or function is hashed by its name alone, so the key must also cover its package's version.
_KNOWN_PACKAGES = {"builtins", "copyreg", "flax", "functools", "jax", "jaxlib", "ltal_jax", "numpy"}
# At import, since an upgrade may replace the files while this process runs.
_SOURCE_HASH = hashlib.sha256(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))
).hexdigest()


class _StatePickler(pickle.Pickler):
    """Its output is only hashed, and never loaded."""

    def __init__(self, file: io.BytesIO, shape_only_arrays: Iterable[Any]) -> None:
        super().__init__(file)
        self._shape_only_ids = set(map(id, shape_only_arrays))

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, type | types.FunctionType):
            if value.__module__.partition(".")[0] not in _KNOWN_PACKAGES:
                raise pickle.PicklingError(f"The source of {value!r} may change.")
        elif id(value) in self._shape_only_ids:
            return f"{value.dtype}{value.shape}"
        elif isinstance(value, np.ndarray):
            return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
        return None


def hash_state(state: Any, shape_only_arrays: Iterable[Any] = ()) -> str | None:
    """Returns a hash of all that `state` refers to, and of this package's source.

    It is None if `state` refers to a closure or to a user's code. Of `shape_only_arrays`, only the
    shapes and dtypes are hashed.
    """
    file = io.BytesIO()
    try:
        _StatePickler(file, shape_only_arrays).dump((_SOURCE_HASH, state))
    except (pickle.PicklingError, AttributeError, TypeError, RuntimeError):
        return None
    return hashlib.sha256(file.getvalue()).hexdigest()
