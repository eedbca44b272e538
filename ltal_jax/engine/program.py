"""Compiles a per-model function once, and runs it for several models in one dispatch."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from ltal_jax.engine.devices import Backend
from ltal_jax.engine.trace_cache import TraceCacheEntry
from ltal_jax.ops.mode import use_batched_ops
from ltal_jax.tasks.base import Params

_MAX_OUTPUT_BYTES = 2**23  # Of one dispatch, unless a single job has more.


class Compiler:
    """Traces with the operations of one backend, and compiles with its options."""

    def __init__(self, backend: Backend, matmul_precision: str | None = None) -> None:
        # A CPU's products are float32 by default, and 10 times slower under an explicit precision.
        is_cpu = backend.devices[0].platform == "cpu"
        self.backend, self._matmul_precision = backend, None if is_cpu else matmul_precision

    def wrap_function[**Arguments, Output](
        self, function: Callable[Arguments, Output]
    ) -> Callable[Arguments, Output]:
        """Returns a wrapper that traces `function` with the backend's operations and precision."""

        def call_function(*arguments: Arguments.args, **options: Arguments.kwargs) -> Output:
            precision = self._matmul_precision or jax.config.values["jax_default_matmul_precision"]
            with use_batched_ops(self.backend.is_batched), jax.default_matmul_precision(precision):
                return function(*arguments, **options)

        return call_function

    def compile_program(self, program: Any, *arguments: Any) -> jax.stages.Compiled:
        """`program` is the result of `jax.jit` or `jax.pmap`."""
        return program.lower(*arguments).compile(self.backend.get_compiler_options())


class LoopProgram[Job, Result]:
    """Loops `function(shared, params, job) -> (params, result)` over jobs, on one device.

    Parameters enter and leave as device arrays, while jobs and results are on the host. A dispatch
    has at most `max_job_count` jobs. Any thread may call it. Between calls, `shared` may be
    replaced with arrays of the same shapes. If `hash_function` returns a hash of all that
    `function` reads but its arguments, the trace is cached on disk.
    """

    def __init__(
        self,
        function: Callable[[Any, Params, Job], tuple[Params, Result]],
        shared: Any,
        compiler: Compiler,
        max_job_count: int,
        hash_function: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._function, self.shared = jax.jit(compiler.wrap_function(function)), shared
        self._compiler, self._job_count = compiler, max_job_count
        self._hash_function = hash_function
        self._executable: jax.stages.Compiled | None = None
        self._lock = threading.Lock()

    def __call__(self, inputs: Iterable[tuple[Params, Job]]) -> Iterator[tuple[Params, Result]]:
        """Yields outputs in the order of `inputs`, which are read one dispatch at a time."""
        remaining = iter(inputs)
        for first_input in remaining:
            executable = self.get_executable(*first_input)
            group = [first_input, *itertools.islice(remaining, self._job_count - 1)]
            params, results = executable(self.shared, *self._stack_inputs(group))
            leaves, structure = jax.tree.flatten(results)
            rows = zip(*map(np.asarray, leaves), strict=True)
            yield from zip(
                params[: len(group)],
                map(functools.partial(jax.tree.unflatten, structure), rows),
                strict=False,
            )

    def get_executable(self, params: Params, job: Job) -> jax.stages.Compiled:
        """Returns the executable for inputs of these shapes. The first call compiles it."""
        with self._lock:
            if self._executable is None:
                program = self._create_program(params, job)
                arguments = self.shared, *self._stack_inputs([(params, job)])
                # `shared` selects the device, so it is kept even where `function` ignores it.
                self._executable = self._compiler.compile_program(
                    jax.jit(program, keep_unused=True), *arguments
                )
        return self._executable

    def _create_program(self, params: Params, job: Job) -> Callable[..., Any]:
        """Returns the function of one dispatch, and sets the number of its jobs."""
        backend, run_jobs = self._compiler.backend, functools.partial(_run_jobs, self._function)
        if backend.devices[0].platform != "cpu" or not (state_hash := self._hash_function()):
            self._limit_job_count(params, job)
            return run_jobs
        entry = TraceCacheEntry(
            f"{state_hash} {backend.engine} {self._job_count}", (self.shared, params, job)
        )
        if not (exported := entry.load_program()):
            self._limit_job_count(params, job)
            exported = entry.save_program(
                run_jobs, (self.shared, *self._stack_inputs([(params, job)]))
            )
        self._job_count = exported.out_avals[-1].shape[0]
        return lambda *arguments: exported.call(*jax.tree.leaves(arguments))

    def _limit_job_count(self, params: Params, job: Job) -> None:
        outputs = jax.tree.leaves(self._function.eval_shape(self.shared, params, job))
        output_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in outputs)
        self._job_count = max(1, min(self._job_count, _MAX_OUTPUT_BYTES // output_bytes))

    def _stack_inputs(self, group: Sequence[tuple[Params, Job]]) -> tuple[Any, ...]:
        """Pads to the dispatch's size by repeating the first job, which the program skips."""
        params, jobs = zip(*group, *[group[0]] * (self._job_count - len(group)), strict=True)
        return params, jax.tree.map(lambda *leaves: np.array(leaves), *jobs), np.int32(len(group))


def _run_jobs(
    function: Any, shared: Any, params: tuple[Params, ...], jobs: Any, job_count: Int[Array, ""]
) -> tuple[list[Params], Any]:
    if len(params) == 1:
        output, result = function(shared, params[0], jax.tree.map(lambda leaf: leaf[0], jobs))
        return [output], jax.tree.map(lambda leaf: leaf[None], result)

    def run_or_skip(inputs: tuple[Any, ...]) -> tuple[Params, Any]:
        index, *arguments = inputs
        zeros = jax.tree.map(jnp.zeros_like, function.eval_shape(shared, *arguments))
        return lax.cond(index < job_count, lambda: function(shared, *arguments), lambda: zeros)

    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *params)
    outputs, results = lax.map(run_or_skip, (jnp.arange(len(params)), stacked, jobs))
    leaves, structure = jax.tree.flatten(outputs)
    unstacked = [jnp.unstack(leaf) for leaf in leaves]
    return [
        jax.tree.unflatten(structure, [x[index] for x in unstacked]) for index in range(len(params))
    ], results
