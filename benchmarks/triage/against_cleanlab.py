"""Compares `triage` with cleanlab at finding the 10% of labels that were corrupted.

    python -m benchmarks.triage.against_cleanlab DATA_DIRECTORY OUTPUT_DIRECTORY PEER_PYTHON

PEER_PYTHON has cleanlab and python-crfsuite. cleanlab gets the L2 penalty with the best average
precision under a separate seed, and its best method in hindsight. The same command resumes.
`--timing` times both as whole processes instead.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import ltal_jax
from benchmarks.triage.corpora import CORPORA, write_examples
from benchmarks.triage.noise import Noise, compute_calibration_error, corrupt_labels
from ltal_jax.analysis.statistics import compute_half_width
from ltal_jax.data.schema.registry import get_schema
from ltal_jax.label_errors.rows import load_label_rows
from ltal_jax.tasks.text_features import compute_text_features

MAX_SENTENCES, TUNING_SEED = 2000, 1000
# With more BLAS threads, scikit-learn takes up to 4 times as long on these small matrices.
_SINGLE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
CLASS_PENALTIES, TAG_PENALTIES = (0.5, 5, 15, 50, 150, 500), (0.01, 0.03, 0.1, 0.3)


class Comparison:
    def __init__(self, name: str, arguments: argparse.Namespace) -> None:
        self.name, self.corpus, self.peer_python = name, CORPORA[name], arguments.peer_python
        self.directory = arguments.output_directory / name
        self.examples = self.corpus.read_sample(arguments.data_directory, MAX_SENTENCES)
        self.penalties = TAG_PENALTIES if self.corpus.is_tagging else CLASS_PENALTIES
        path = write_examples(self.directory / "clean.jsonl", self.examples)
        if not self.corpus.is_tagging:
            overrides = self.corpus.get_overrides(arguments.data_directory)
            config = ltal_jax.load_config(self.corpus.config, overrides)
            rows, *_ = load_label_rows(config, get_schema("classification"), {"input": path})
            self.features = compute_text_features(rows.dataset)

    def write_input(self, noise: Noise, seed: int) -> tuple[Path, np.ndarray]:
        """Returns the file that both read, and which of its examples are wrong."""
        examples = corrupt_labels(self.examples, noise, seed)
        is_wrong = np.array([x != y for x, y in zip(examples, self.examples, strict=True)])
        if self.corpus.is_tagging:
            return write_examples(self.directory / f"{noise}_{seed}.jsonl", examples), is_wrong
        path = self.directory / f"{noise}_{seed}.npz"
        labels, texts = zip(*((x.label, x.text) for x in examples), strict=True)
        if not path.exists():
            np.savez(path, features=self.features, labels=labels, texts=texts)
        return path, is_wrong

    def build_peer_command(self, paths: list[Path], penalties: tuple[float, ...]) -> list[str]:
        module = "benchmarks.triage.cleanlab_peer"
        return list(map(str, [self.peer_python, "-m", module, *paths, "--penalties", *penalties]))

    def run_peer(self, paths: list[Path], penalties: tuple[float, ...]) -> list[dict]:
        """Returns the scores by method, for each path and then each penalty."""
        outputs = [Path(f"{x}.{penalty:g}.scores.npz") for x in paths for penalty in penalties]
        missing = {x for x in paths if not self._has_scores(x, penalties)}
        if missing:
            command = self.build_peer_command(sorted(missing), penalties)
            subprocess.run([*command, "--all_methods"], check=True)
        return [dict(np.load(path)) for path in outputs]

    def tune_penalty(self) -> float:
        path, is_wrong = self.write_input("random", TUNING_SEED)
        precisions = [
            max(average_precision_score(is_wrong, -x) for x in scores.values())
            for scores in self.run_peer([path], self.penalties)
        ]
        return self.penalties[int(np.argmax(precisions))]

    def run_triage(self, path: Path) -> np.ndarray:
        if not (output := Path(f"{path}.csv")).exists():
            ltal_jax.triage(self.corpus.config, input=path, output=output, progress=False)
        return pd.read_csv(output).sort_values("id")["p_correct"].to_numpy()

    def measure_precision(self, noise: Noise, seed_count: int, penalty: float) -> dict[str, object]:
        paths, masks = zip(*(self.write_input(noise, x) for x in range(seed_count)), strict=True)
        p_correct = list(map(self.run_triage, paths))
        runs = zip(masks, p_correct, self.run_peer(list(paths), (penalty,)), strict=True)
        precisions = pd.DataFrame(
            {name: average_precision_score(mask, -x) for name, x in ({"": ours} | peer).items()}
            for mask, ours, peer in runs
        )
        triage, means = precisions.pop(""), precisions.mean()
        leads = (triage - precisions[means.idxmax()]).to_numpy()
        is_ensemble = means.index.str.startswith("ensemble")
        return {
            "corpus": self.name,
            "noise": noise,
            "triage": triage.mean(),
            "cleanlab": means[~is_ensemble].max(),
            "ensemble": means[is_ensemble].max(),
            "lead": f"{leads.mean():+.3f} +/-{compute_half_width(leads):.3f}",
            "wrong": np.mean(masks),
            "expected": 1 - np.mean(p_correct),
            "calibration error": np.mean(list(map(compute_calibration_error, p_correct, masks))),
            "best method": f"{means.idxmax()}, L2 {penalty:g}",
        }

    def measure_seconds(self) -> dict[str, object]:
        """Times `triage` with an empty cache and then a warm one."""
        path, _ = self.write_input("random", TUNING_SEED + 1)
        row: dict[str, object] = {"corpus": self.name}
        with tempfile.TemporaryDirectory() as directory:
            for state in "cold", "warm":
                flags = f"--config={self.corpus.config}", f"--output={directory}/{state}.csv"
                command = [sys.executable, "launch.py", "triage", f"--input={path}", *flags]
                row[f"triage, {state}"] = time_command(command, {"LTAL_CACHE": directory})
        default_penalty = ltal_jax.load_config(self.corpus.config).train.l2
        for name, penalties in ("one penalty", (default_penalty,)), ("tuning", self.penalties):
            row[f"cleanlab, {name}"] = time_command(
                self.build_peer_command([path], penalties), _SINGLE_THREAD
            )
        return row

    def _has_scores(self, path: Path, penalties: tuple[float, ...]) -> bool:
        return all(Path(f"{path}.{penalty:g}.scores.npz").exists() for penalty in penalties)


def time_command(command: list[str], environment: dict[str, str]) -> str:
    """Returns the wall-clock seconds, and the CPU seconds in brackets."""
    start_times, start = os.times(), time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    cpu_seconds = sum(os.times()[2:4]) - sum(start_times[2:4])
    return f"{time.perf_counter() - start:.1f} ({cpu_seconds:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("peer_python")
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=list(CORPORA))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--tagging_seeds", type=int, default=3)
    parser.add_argument("--timing", action="store_true")
    arguments, rows = parser.parse_args(), []
    for name in arguments.corpora:
        comparison = Comparison(name, arguments)
        if arguments.timing:
            rows.append(comparison.measure_seconds())
            continue
        is_tagging = comparison.corpus.is_tagging
        penalty = (Comparison("conll2003", arguments) if is_tagging else comparison).tune_penalty()
        seed_count = arguments.tagging_seeds if is_tagging else arguments.seeds
        rows += [
            comparison.measure_precision(x, seed_count, penalty) for x in ("random", "confusion")
        ]
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".3f"))


if __name__ == "__main__":
    main()
