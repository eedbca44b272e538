"""The paper's small span detector (section 5.4), on word vectors projected to 40 by PCA."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    data = {"train": "qasrl-train", "test": "qasrl-dev", "embeddings": "glove", "id_prefix": "TQA:"}
    return ConfigDict(
        {
            "task": "span",
            "initial_size": 50,
            "num_rounds": 460,
            "data": data,
            "model": {"embedding_size": 40, "indicator_size": 20, "hidden_size": 20},
            "train": {"learning_rate": 1e-2},
        }
    )
