"""Text classification by a linear head on mean word vectors. Set data.train to your file."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "task": "classify",
            "initial_size": 20,
            "num_rounds": 48,
            "candidate_size": 10,
            "test_every": 1,
            "data": {"embeddings": "glove"},
            "model": {"embedding_size": 1024},
            "train": {"l2": 5.0},
        }
    )
