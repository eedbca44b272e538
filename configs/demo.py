"""A tiny span detector on a generated corpus. It needs no download."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "task": "span",
            "initial_size": 20,
            "num_rounds": 12,
            "candidate_size": 5,
            "eval_size": 100,
            "test_every": 2,
            "replicas": 2,
            "data": {"train": "generated"},
            "model": {
                "embedding_size": 16,
                "indicator_size": 8,
                "hidden_size": 16,
                "num_layers": 2,
                "head_size": 32,
            },
            "train": {"learning_rate": 2e-2},
        }
    )
