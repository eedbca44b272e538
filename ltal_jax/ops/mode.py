"""Selects the form that operations take while a program is traced.

The sequential forms have dynamic trip counts, scatters and optimization barriers, which suit one
model on a CPU core. The batched forms have static trip counts and dense arithmetic, which suit a
`vmap` on an accelerator, and they require that no example crosses rows.
"""

import contextlib

import jax

# Unlike a context variable, it is part of the key of JAX's tracing caches.
_IS_BATCHED = jax.make_user_context(False)


def use_batched_ops(enabled: bool = True) -> contextlib.AbstractContextManager[None]:
    """Applies to what the current thread traces."""
    return _IS_BATCHED(enabled)


def is_batched() -> bool:
    return _IS_BATCHED.value
