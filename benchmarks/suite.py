"""Times each task, policy and command, beside its peer where it has one.

    python benchmarks/suite.py --data=DIRECTORY [--cases=span,margin] [--sizes=usual] [--modes=...]

The directory has the public corpora that docs/architecture.md lists. Every run is a separate
process, one after another. "Cold" starts with an empty cache, and "warm" with the cold run's cache.
The command line is timed as a whole process, and Python as one call. "Work" is the rounds, or the
selection, without reading, compiling and the report. It needs `pip install -e ".[test]" torch`.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
from absl import app, flags
from cases import OPTIONAL_CASES, SIZED_CASES, SIZES, STUDY_CASES, Case, Inputs, Measurement

_LTAL_MODES = ["cli_cold", "cli_warm", "python_cold", "python_warm"]
_MODES = [*_LTAL_MODES, "peer"]
_BENCHMARKS_DIRECTORY = Path(__file__).parent
_SINGLE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_CASES = SIZED_CASES | STUDY_CASES | OPTIONAL_CASES
# The commands that take no seeds, and the suffix of their `--output`.
_OUTPUT_SUFFIXES = {"select": ".csv", "triage": ".csv", "predict": ".csv", "inspect": ".jsonl"}
_OUTPUT_SUFFIXES |= {"train": "", "forecast": ""}

DATA = flags.DEFINE_string("data", None, "The directory of the corpora.", required=True)
CASE_NAMES = flags.DEFINE_list("cases", [*SIZED_CASES, *STUDY_CASES], f"Of: {', '.join(_CASES)}.")
SIZE_NAMES = flags.DEFINE_list("sizes", list(SIZES), "For the cases that have several sizes.")
MODES = flags.DEFINE_list("modes", _MODES, "A warm mode needs its cold mode.")
FIELDS = flags.DEFINE_string("fields", "{}", 'Overrides of each config, as {"num_rounds": 50}.')
OUTPUT = flags.DEFINE_string("output", None, "A CSV file. The rows that it has are not run again.")
for name, choices in ("cases", _CASES), ("sizes", SIZES), ("modes", _MODES):
    flags.register_validator(name, set(choices).issuperset, f"Choose among {', '.join(choices)}.")


def run_python(arguments: list[str], environment: dict[str, str]) -> tuple[float, float, str]:
    """Returns a Python process's seconds, peak memory in gigabytes, and standard output."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start, command = time.perf_counter(), [sys.executable, *arguments]
        process = subprocess.Popen(
            command, env=os.environ | environment, stdout=stdout, stderr=stderr
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        stdout.seek(0), stderr.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{stderr.read()}")
        return seconds, usage.ru_maxrss * 1024 / 1e9, stdout.read()


def run_ltal(case: Case, mode: str, directory: Path) -> tuple[float, float, Measurement | None]:
    """Returns the seconds, the peak gigabytes and, in a Python mode, the call's measurement."""
    interface, _, _ = mode.partition("_")
    if case.command in _OUTPUT_SUFFIXES:
        options = {"output": f"{directory / mode}{_OUTPUT_SUFFIXES[case.command]}"} | case.options
    else:
        options = {"workdir": str(directory / mode)} | case.options
    environment = {"LTAL_CACHE": str(directory / interface)}
    if interface == "python":
        case_json = msgspec.json.encode(msgspec.structs.replace(case, options=options)).decode()
        script = str(_BENCHMARKS_DIRECTORY / "api_runner.py")
        _, peak_gigabytes, stdout = run_python([script, case_json], environment)
        measurement = msgspec.json.decode(stdout, type=Measurement)
        return measurement.call_seconds, peak_gigabytes, measurement
    options |= {"config": case.config} if case.config else {}
    options |= {f"config.{field}": value for field, value in case.fields.items()}
    arguments = [case.command, *(f"--{name}={value}" for name, value in options.items())]
    script = str(_BENCHMARKS_DIRECTORY.parent / "launch.py")
    seconds, peak_gigabytes, _ = run_python([script, *arguments], environment)
    return seconds, peak_gigabytes, None


def run_peer(case: Case, directory: Path) -> tuple[float, Measurement]:
    """Returns the seconds of the whole process, and the peer's measurement."""
    import_paths = filter(None, [str(_BENCHMARKS_DIRECTORY), os.getenv("PYTHONPATH")])
    environment = _SINGLE_THREAD | {
        "LTAL_CACHE": str(directory / "peer"),
        "PYTHONPATH": os.pathsep.join(import_paths),
    }
    case_json = msgspec.json.encode(case).decode()
    seconds, _, stdout = run_python(["-m", "peers.runner", case_json], environment)
    return seconds, msgspec.json.decode(stdout, type=Measurement)


def measure_case(case: Case) -> dict[str, Any]:
    """Returns the case's values by column."""
    row: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as directory:
        for mode in (mode for mode in _LTAL_MODES if mode in MODES.value):
            row[mode], peak_gigabytes, measurement = run_ltal(case, mode, Path(directory))
            row["peak_gb"] = max(peak_gigabytes, row.get("peak_gb", 0))
            if measurement:
                row["work"], row["score"] = measurement.work_seconds, measurement.score
            elif (curves_path := Path(directory, mode, "curves.csv")).exists():
                row["score"] = pd.read_csv(curves_path).groupby("seed")["score"].last().mean()
        if case.peer and "peer" in MODES.value:
            row["peer"], measurement = run_peer(case, Path(directory))
            row["peer_work"], row["peer_score"] = measurement.work_seconds, measurement.score
    for ratio_column, ltal_column, peer_column in [
        ("cold_ratio", "cli_cold", "peer"),
        ("warm_ratio", "cli_warm", "peer"),
        ("work_ratio", "work", "peer_work"),
    ]:
        if ltal_column in row and peer_column in row:
            row[ratio_column] = row[peer_column] / row[ltal_column]
    return row


def create_case(name: str, inputs: Inputs) -> Case:
    return _CASES[name](inputs)


def main(_: list[str]) -> None:
    csv_path = Path(OUTPUT.value) if OUTPUT.value else None
    rows = pd.read_csv(csv_path).to_dict("records") if csv_path and csv_path.exists() else []
    with tempfile.TemporaryDirectory() as scratch_directory:
        for name in CASE_NAMES.value:
            for size_name in SIZE_NAMES.value if name in SIZED_CASES else ["its own"]:
                is_done = any((row["case"], row["size"]) == (name, size_name) for row in rows)
                if is_done or (
                    size_name == "10x_seeds" and name.startswith(tuple(_OUTPUT_SUFFIXES))
                ):
                    continue
                size = SIZES.get(size_name, SIZES["usual"])
                inputs = Inputs(Path(DATA.value), Path(scratch_directory), size)
                # A process inherits its parent's peak memory, so this one must stay small.
                with multiprocessing.get_context("fork").Pool(1) as process_pool:
                    case = process_pool.apply(create_case, (name, inputs))
                case.fields = case.fields | msgspec.json.decode(FIELDS.value)
                rows.append({"case": name, "size": size_name, **measure_case(case)})
                print(pd.DataFrame(rows[-1:]).round(2).to_string(index=False), file=sys.stderr)
                if csv_path:
                    pd.DataFrame(rows).round(3).to_csv(csv_path, index=False)
    print(pd.DataFrame(rows).to_string(index=False, na_rep="", float_format="{:.2f}".format))


if __name__ == "__main__":
    app.run(main)
