"""The paper's NER-MULTILANG (section 5.2), on word vectors projected to 40 by PCA."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "task": "ner_bilstm",
            "initial_size": 0,
            "num_rounds": 200,
            "eval_size": 1000,
            "test_every": 10,
            "data": {"train": "conll2003-train", "test": "conll2003-dev", "embeddings": "glove"},
            "model": {"embedding_size": 40, "hidden_size": 32, "num_layers": 1},
            "train": {"learning_rate": 2e-2},
        }
    )
