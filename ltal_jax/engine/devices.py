"""The devices that each engine runs on, and the compiler options for them."""

import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ltal_jax.config import Engine
from ltal_jax.interrupts import initialize_worker
from ltal_jax.ops.host_arrays import count_cores
from ltal_jax.storage.manifest import Manifest

Device = Any

_MAX_EXTRA_WORKERS = 4
_PROCESS_IDLE_TIMEOUT = 60  # Seconds.
_PROCESS_ENVIRONMENT = {"JAX_PLATFORMS": "cpu"} | {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS")
}
_SEQUENTIAL_OPTIONS = {
    # Each core runs a fit of its own, so an operation gains nothing from further threads.
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    # The optimization barriers must last until fusion.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,cse_barrier_expander",
}
GPU_OPTIONS = {
    # Atomic float additions and timed kernel choices would change the last bits between runs.
    "xla_gpu_exclude_nondeterministic_ops": True,
    "xla_gpu_autotune_level": 0,
}


class Backend(NamedTuple):
    """An engine, and the maximum number of fits that one device trains at once."""

    engine: Engine
    vmap_width: int

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> "Backend":
        return cls(manifest.resolved_engine, manifest.vmap_width)

    @property
    def is_batched(self) -> bool:
        return self.engine == "batched"

    @property
    def devices(self) -> list[Device]:
        return jax.local_devices() if self.is_batched else [get_host_device()]

    def describe_devices(self) -> str:
        """Returns the device count and kind, such as "2 x cpu"."""
        device_count = len(self.devices) if self.is_batched else count_cores()
        return f"{device_count} x {self.devices[0].device_kind}"

    def get_compiler_options(self) -> dict[str, Any]:
        """Returns the options that this jax supports and that `XLA_FLAGS` doesn't set."""
        device, flags = self.devices[0], os.environ.get("XLA_FLAGS", "")
        options: dict[str, Any] = dict(GPU_OPTIONS) if device.platform == "gpu" else {}
        if device.platform == "cpu" and not jax.config.values["jax_disable_most_optimizations"]:
            options["xla_backend_optimization_level"] = 1  # Higher levels only compile longer.
        if device.platform == "cpu" and not self.is_batched:
            options |= _SEQUENTIAL_OPTIONS
        return {
            name: value
            for name, value in options.items()
            if name not in flags and (device.platform == "cpu" or _is_known_option(name, value))
        }


def get_host_device() -> Device:
    """Returns the CPU, unless `JAX_PLATFORMS` excludes it."""
    platforms = jax.config.values["jax_platforms"]
    return jax.local_devices(backend="cpu" if "cpu" in (platforms or "cpu") else None)[0]


def count_workers() -> int:
    """Returns more than the core count, so that no core idles while a thread waits for the GIL."""
    return count_cores() + min(count_cores(), _MAX_EXTRA_WORKERS)


def create_process_pool(process_count: int) -> Any:
    """Returns an executor of processes with one BLAS thread."""
    # Unlike the standard library's, it accepts a notebook's classes, and needs no main guard.
    from joblib.externals.loky import ProcessPoolExecutor

    return ProcessPoolExecutor(
        process_count,
        timeout=_PROCESS_IDLE_TIMEOUT,
        initializer=initialize_worker,
        initargs=(os.getpid(),),
        env=_PROCESS_ENVIRONMENT,
    )


def get_memory_limit(device: Device) -> int | None:
    """Returns the bytes that JAX may allocate on `device`, or None for a CPU."""
    return (device.memory_stats() or {}).get("bytes_limit")


def replicate_tree(tree: Any, devices: Sequence[Device]) -> Any:
    """Puts one copy of `tree` on each of `devices`."""
    return jax.device_put(tree, NamedSharding(Mesh(devices, ("devices",)), PartitionSpec()))


@functools.cache
def _is_known_option(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda operand: operand).lower(np.float32(0)).compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
