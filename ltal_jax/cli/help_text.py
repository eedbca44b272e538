"""The text of --help."""

import textwrap

from ltal_jax.cli.flags import COMMANDS, FLAGS_BY_COMMAND, define_flags
from ltal_jax.config import Config, flatten_config


def format_help(program: str) -> str:
    flag_values = define_flags()
    flag_names = dict.fromkeys(" ".join(FLAGS_BY_COMMAND.values()).split())
    lines = [
        f"Usage: {program} [COMMAND] [--flags]",
        "\nCommands:",
        *(f"  {name:<12}{text}" for name, text in COMMANDS.items()),
        "\nFlags:",
        *(
            _wrap_text(flag_values[name].help, f"  --{name}")
            for name in flag_names
            if name in flag_values
        ),
        "  --slurm.NAME=VALUE sets the number of jobs (default 16), each job's cpus (1), gpus (0),",
        "              time (60 minutes), mem or partition, or any other long option of sbatch.",
        "  --config.FIELD=VALUE changes one field of the config. The fields:",
        _wrap_text(", ".join(flatten_config(Config()))),
        "  --version   Prints the version.",
        "\nExamples:",
        f"  {program}",
        f"  {program} --config.num_rounds=30 --policies=oracle,random --seeds=0-9",
        f"  {program} --config=ner_linear --config.data.train=train.conll --seeds=0-19",
        f"  {program} --config=classify --config.data.train=reviews.csv --seeds=0-19",
        f"  {_format_data_example(program)}",
        f"  {program} report --workdir=runs/span_small --cost=labels --price=0.05",
        f"  {program} learn --config=ner_linear --workdir=runs/policy",
        f"  {program} select --config=ner_linear --labeled=done.conll --pool=new.txt --count=50",
        f"  {program} forecast --config=classify --labeled=done.csv --pool=new.txt --target=85",
        f"  {program} train --config=classify --labeled=done.csv --output=model",
        f"  {program} predict --model=model --input=new.csv --output=labelled.csv",
        f"  {program} inspect --config=ner_linear --labeled=export.json --output=clean.jsonl",
        f"  {program} --config=srl_blackbox --config.data.train=roles.conllu --seeds=0-4",
        f"  {program} triage --config=classify --input=labels.csv --output=check.csv",
        f"  {program} triage --gold=g.conllu --predicted=p.conllu --input=i.conllu --output=o.csv",
        f"  {program} reproduce --scale=laptop --only=table2,figure3",
        f"  {program} --grid=num_candidates=5,10 --grid=candidate_size=1,5",
        f"  {program} --seeds=0-49 --executor=slurm --slurm.jobs=25 --slurm.cpus=4 --slurm.mem=8G",
    ]
    return "\n".join(lines)


def _format_data_example(program: str) -> str:
    return (
        f"{program} --config=span_small --config.replicas=2 --workdir=runs/span_small \\\n"
        "    --config.data.train=qasrl-v2/orig/train.jsonl.gz \\\n"
        "    --config.data.test=qasrl-v2/orig/dev.jsonl.gz \\\n"
        "    --config.data.embeddings=glove.6B.100d.txt"
    )


def _wrap_text(text: str, label: str = "") -> str:
    prefix = f"{label} ".ljust(14)
    return textwrap.fill(
        " ".join(text.split()), 92, initial_indent=prefix, subsequent_indent=" " * 14
    )
