"""Text classification by an MLP on mean word vectors. Set data.train to your file."""

from ltal_jax import Config, load_config


def get_config() -> Config:
    return load_config("classify", {"task": "classify_mlp"})
