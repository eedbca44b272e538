"""ActiveSRL (Wang et al. 2017) with a linear labeller, on a generated corpus. See docs/srl.md."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "task": "srl_blackbox",
            "initial_size": 300,
            "num_rounds": 5,
            "data": {"train": "generated"},
        }
    )
