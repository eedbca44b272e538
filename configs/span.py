"""The paper's span detector and sizes (section 5.2), on the science part of QA-SRL Bank."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    data = {"train": "qasrl-train", "test": "qasrl-dev", "embeddings": "glove", "id_prefix": "TQA:"}
    return ConfigDict({"task": "span", "initial_size": 50, "num_rounds": 460, "data": data})
