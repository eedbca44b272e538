import gc
import importlib
import os
import sys
from pathlib import Path

import jax
import pytest
import threadpoolctl

from ltal_jax import load_config
from ltal_jax.data.generated_qasrl import generate_qasrl
from ltal_jax.engine import solver

jax.config.update("jax_num_cpu_devices", 3)
os.environ["JAX_NUM_CPU_DEVICES"] = "3"  # The count is part of the compilation cache's key.
# The workers fill the cores, so BLAS threads would only contend with them.
threadpoolctl.threadpool_limits(1)
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(50_000)  # Tracing allocates many small objects, which each collection visits.

ROOT = Path(__file__).parents[1]


def import_or_skip(module_name):
    """Imports a module with no build for Python 3.15. On earlier versions, its absence fails."""
    if sys.version_info < (3, 15):
        return importlib.import_module(module_name)
    reason = f"{module_name} has no build for Python 3.15. Run this test on Python 3.14."
    return pytest.importorskip(module_name, reason=reason)


def set_jax_option(name, value):
    """Sets it in this process and in subprocesses."""
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory, worker_id):
    """Replaces the user's cache. Workers and subprocesses share compiled programs."""
    worker_directory = tmp_path_factory.getbasetemp()
    os.environ["LTAL_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    shared_directory = worker_directory if worker_id == "master" else worker_directory.parent
    compiled_directory = os.environ.get("JAX_COMPILATION_CACHE_DIR", shared_directory / "compiled")
    set_jax_option("jax_compilation_cache_dir", str(compiled_directory))
    set_jax_option("jax_persistent_cache_min_compile_time_secs", 0.0)


@pytest.fixture(autouse=True)
def isolate_patched_traces(request):
    """The key of a cached trace covers the source files, and not a patch of their modules."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("monkeypatch").setattr(solver, "hash_state", lambda *_: None)


@pytest.fixture(scope="module", autouse=True)
def release_programs():
    """Each compiled program maps memory, and XLA aborts at Linux's limit of 65,530 mappings."""
    yield
    maps_path = Path("/proc/self/maps")
    if maps_path.exists() and maps_path.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Without LLVM's optimiser, a program compiles in a third of the time and runs far slower."""
    trains_long = item.get_closest_marker("trains_long")
    set_jax_option("jax_disable_most_optimizations", not trains_long)


@pytest.fixture(scope="session")
def real_data():
    directory = Path(os.environ.get("LTAL_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        reason = (
            f"The public corpora are not in {directory}; set LTAL_TEST_DATA (docs/architecture.md)."
        )
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return directory


@pytest.fixture(scope="module")
def cluster():
    from tests.support import slurm_cluster  # It imports this module.

    if not slurm_cluster.IS_INSTALLED:
        reason = "Slurm is not installed; .ci/run names its Debian packages."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with pytest.MonkeyPatch.context() as patch, slurm_cluster.start_cluster(patch):
        yield


@pytest.fixture(scope="session")
def corpus_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "generated.jsonl"
    path.write_text(generate_qasrl(200))
    return path


@pytest.fixture(scope="session")
def tiny_fields(corpus_file):
    """Overrides for a fast study whose fits score above 0."""
    return {
        "data.train": str(corpus_file),
        "num_rounds": 5,
        "num_candidates": 3,
        "candidate_size": 2,
        "eval_size": 30,
        "model.num_layers": 1,
        "train.learning_rate": 0.05,
        "train.max_epochs": 20,
    }


@pytest.fixture(scope="session")
def tiny_config(tiny_fields):
    return load_config("demo", tiny_fields)


@pytest.fixture(scope="session")
def count_compilations():
    """Returns a function that counts the tracings, lowerings and compilations so far."""
    events = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event)
    )
    return lambda: sum("/compile/" in event for event in events)


@pytest.fixture(scope="module")
def float32_products():
    """For comparisons within float32 rounding. An accelerator's default is coarser."""
    jax.config.update("jax_default_matmul_precision", "float32")
    yield
    jax.config.update("jax_default_matmul_precision", None)
