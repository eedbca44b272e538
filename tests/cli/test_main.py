"""The help, the version and the hints of the `ltal` command."""

import subprocess
import sys

import pytest

import ltal_jax
from ltal_jax.cli.main import main
from tests.conftest import ROOT


@pytest.mark.slow
def test_help_does_not_import_jax_and_the_api_does_not_configure_it():
    code = (
        "import sys; from ltal_jax.cli.main import main; main(['--help']);"
        "assert 'jax' not in sys.modules; import jax; before = dict(jax.config.values);"
        "from ltal_jax import simulate;"
        "assert all(jax.config.values[name] == value for name, value in before.items())"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert "--policies" in result.stdout


def test_help_separates_long_flag_from_its_text(capsys):
    assert main(["--help"]) == 0
    assert "--probabilities For predict" in capsys.readouterr().out


def test_version_flag_prints_the_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"{ltal_jax.__version__}\n"


def test_task_hint_is_printed_only_for_data_of_another_task(tmp_path, capsys):
    (tmp_path / "a.conll").write_text("Ana B-PER\nswims O\n")
    assert main([f"--config.data.train={tmp_path / 'a.conll'}"]) == 1
    assert "For tagged sentences use --config=ner_linear" in capsys.readouterr().err
    assert main([f"--config.data.train={tmp_path / 'QA-SRL.jsonl'}"]) == 1  # It doesn't exist.
    assert "--config=ner_linear" not in capsys.readouterr().err
