"""Injects signals, full disks and truncated files into small studies, and counts the outcomes.

    python benchmarks/faults.py [--seed=0] [--kills=60] [--engine=batched] [FAULT_TYPE...]

The types are kill, signal, disk, output and cut; and project, which has all of these for the model
of `train` and the history of `select`.

After each fault, no finished round may be lost, each table must be a subset of a fault-free run's,
and standard error may have at most two lines besides progress. Once resumed, each study must equal
the fault-free one. It needs Linux. The full disk is a tmpfs if one can be mounted, and otherwise a
file size limit.
"""

import argparse
import contextlib
import importlib
import os
import random
import sys
import tempfile
from pathlib import Path

from fault_injection.command import CORPUS_PATH, format_config_flags
from fault_injection.files import CURVES, JOURNAL, POLICY, ROUNDS
from fault_injection.full_disk import (
    LimitedDisk,
    fill_cache_disk,
    fill_output_disk,
    fill_workdir_disk,
)
from fault_injection.project import (
    HistoryScenario,
    ModelScenario,
    fill_project_disk,
    interrupt_command,
    truncate_stored_files,
)
from fault_injection.scenario import PHASES, Scenario
from fault_injection.signals import exit_latencies, interrupt_study
from fault_injection.trials import FAILED, outcome_counts
from fault_injection.truncation import truncate_cache, truncate_workdir_file

_FAULT_TYPES = ["kill", "signal", "disk", "output", "cut", "project"]
_STUDY_FIELDS = f"data.train={CORPUS_PATH}", "candidate_size=2", "eval_size=60", "test_every=4"
# Imported once for all forked commands. None of them starts JAX's threads.
_PRELOADED_MODULES = (
    "api.simulate",
    "api.learn",
    "api.select",
    "api.train",
    "cli.main",
    "reporting.plots",
)


def run_trials(
    fault_types: list[str], seed: int, kill_count: int, engine: str, stack: contextlib.ExitStack
) -> None:
    from ltal_jax.data.generated_news import generate_classified

    CORPUS_PATH.write_text(generate_classified(400))
    study_fields = *_STUDY_FIELDS, f"train.engine={engine}"
    simulate_flags = format_config_flags(*study_fields, "num_rounds=12")
    simulate_flags += ["--policies=oracle,random,margin", "--seeds=0-2"]
    learn_flags = format_config_flags(*study_fields, "num_rounds=4")
    simulate = Scenario("simulate", simulate_flags)
    learn = Scenario("learn", ["learn", *learn_flags, "--episodes=6"])
    for scenario in simulate, learn:
        scenario.run_reference()
        scenario.time_phases()
        rng = random.Random(f"{seed} {scenario.name}")
        if "kill" in fault_types:
            for _ in range(kill_count // (2 * len(PHASES))):
                interrupt_study(scenario, "SIGKILL", 2, rng)
        if "signal" in fault_types:
            for fault, trials_per_phase in ("Ctrl-C", 2), ("SIGTERM", 1), ("double Ctrl-C", 1):
                interrupt_study(scenario, fault, trials_per_phase, rng)

    rng = random.Random(seed)
    if "disk" in fault_types:
        fill_workdir_disk(simulate, LimitedDisk(stack), rng)
        fill_workdir_disk(learn, LimitedDisk(stack), rng)
        fill_cache_disk(simulate, LimitedDisk(stack), rng)
    if "output" in fault_types:
        fill_output_disk(LimitedDisk(stack))
    if "cut" in fault_types:
        grid = Scenario("grid", [*simulate_flags, "--policies=random", "--grid=test_every=5,10"])
        grid.run_reference()
        for scenario, file_name, trial_count in [
            (simulate, JOURNAL, 6),
            (learn, JOURNAL, 4),
            (simulate, "manifest.json", 20),
            (grid, "grid.json", 20),
            (learn, POLICY, 5),
            (simulate, CURVES, 5),
            (simulate, ROUNDS, 5),
        ]:
            truncate_workdir_file(scenario, file_name, trial_count, rng)
        truncate_cache(simulate, 4, rng)
    if "project" in fault_types:
        for project in ModelScenario(), HistoryScenario():
            interrupt_command(project, kill_count // 3, rng)
            fill_project_disk(project, LimitedDisk(stack), rng)
            truncate_stored_files(project, rng)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault_types", nargs="*", default=_FAULT_TYPES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, default=60, help="Per command; a multiple of 10.")
    parser.add_argument("--engine", choices=["auto", "batched"], default="auto")
    options = parser.parse_args()
    # Set before NumPy is imported. Further BLAS threads would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for module_name in _PRELOADED_MODULES:
        importlib.import_module(f"ltal_jax.{module_name}")
    with contextlib.ExitStack() as stack:
        trials_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()), "trials")
        trials_directory.mkdir()
        stack.enter_context(contextlib.chdir(trials_directory))
        run_trials(options.fault_types, options.seed, options.kills, options.engine, stack)
    for (fault, target, outcome), count in outcome_counts.items():
        print(f"{fault:<26}{target:<28}{count:>3}  {outcome}")
    failure_count = sum(count for key, count in outcome_counts.items() if key[-1] == FAILED)
    trial_count, cpu_seconds = outcome_counts.total(), sum(os.times()[:4])
    print(f"{trial_count} trials, {failure_count} failed, {cpu_seconds:.0f} CPU seconds.")
    if exit_latencies:
        print(f"The slowest exit after a signal took {max(exit_latencies):.1f} s.")
    return bool(failure_count)


if __name__ == "__main__":
    sys.exit(main())
