"""The paper's question generator and sizes (section 5.2), on the science part of QA-SRL Bank."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "task": "questions",
            "initial_size": 500,
            "num_rounds": 250,
            "candidate_size": 10,
            "test_every": 25,
            "data": {
                "train": "qasrl-train",
                "test": "qasrl-dev",
                "embeddings": "glove",
                "id_prefix": "TQA:",
            },
            "model": {"hidden_size": 72},
        }
    )
