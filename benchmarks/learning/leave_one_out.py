"""Learns a policy on two classified corpora, and simulates it on the third.

Usage: python -m benchmarks.learning.leave_one_out DATA_DIRECTORY OUTPUT_DIRECTORY
"""

import shutil
import sys
from pathlib import Path

import pandas as pd

import ltal_jax
from benchmarks.project.corpora import load_corpus_config
from ltal_jax.reporting.formatting import format_interval

CORPORA = "trec", "sst2", "reviews"


def main() -> None:
    data_directory, directory = map(Path, sys.argv[1:3])
    configs = {name: load_corpus_config(name, data_directory, directory) for name in CORPORA}
    for name, config in configs.items():
        ltal_jax.learn(config, workdir=directory / name)
    gains = {}
    for target in CORPORA:
        first, second = (name for name in CORPORA if name != target)
        learning = ltal_jax.learn(
            configs[first], workdir=directory / first, include=directory / second
        )
        policy_path = shutil.copy(learning.policy, directory / f"without_{target}.npz")
        study = ltal_jax.simulate(
            configs[target],
            {"test_every": 4},
            policies=["random", "margin", "badge", "oracle", policy_path],
            seeds="0-29",
            workdir=directory / f"{target}_study",
        )
        gains[target] = {
            x.policy.partition("-")[0]: format_interval(x.by["examples"].points, "+.1f")
            for x in study.findings.against_random()
        }
    print(pd.DataFrame(gains).to_markdown())


if __name__ == "__main__":
    main()
