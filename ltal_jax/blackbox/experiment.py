"""The `Experiment` of `srl_blackbox`: ActiveSRL's loop for each policy and seed."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import msgspec

from ltal_jax.blackbox.corpus import SrlCorpus, hash_srl_files, load_srl_corpus
from ltal_jax.blackbox.external_labeller import open_external_labeller, parse_commands
from ltal_jax.blackbox.labellers import KINDS, Labeller, Pipeline
from ltal_jax.blackbox.loop import SRL_POLICY_NAMES, UNCERTAINTY, UPPER_BOUND, ActiveSrlLoop
from ltal_jax.blackbox.parallel import iter_parallel_records
from ltal_jax.blackbox.records import SrlRecord, create_record, restore_review
from ltal_jax.config import DEFAULT_SEEDS, Config, flatten_config
from ltal_jax.errors import InputError
from ltal_jax.ops.host_arrays import count_cores
from ltal_jax.storage.inheritance import NO_LOCATION, StudyLocation, find_inheritance
from ltal_jax.storage.journal import Journal
from ltal_jax.storage.manifest import Manifest, check_same_study, get_library_versions
from ltal_jax.storage.records import find_unfinished_runs
from ltal_jax.storage.splits import StudySplits

_USED_FIELDS = ("task", "initial_size", "num_rounds", "data.train", "data.test", "srl.")
_UNSUPPORTED_FIELDS = ("picks", "token_budget", "pool.")
_MIN_PARALLEL_COST = 8000  # Training sentences. With fewer, starting processes costs more.


@dataclasses.dataclass
class SrlExperiment:
    config: Config
    policy_names: Sequence[str]
    seeds: Sequence[int]
    custom_labeller: Labeller | None = None
    location: StudyLocation = NO_LOCATION
    _splits: StudySplits | None = dataclasses.field(default=None, init=False, repr=False)
    record_type: ClassVar[type[SrlRecord]] = SrlRecord

    @classmethod
    def from_policy_names(
        cls,
        config: Config,
        names: Sequence[str] | None,
        seeds: Sequence[int] | None,
        custom_labeller: Labeller | None,
    ) -> Self:
        """By default, it has every policy that the labeller supports."""
        _check_config(config, custom_labeller)
        has_confidence = (
            hasattr(custom_labeller, "confidence")
            if custom_labeller is not None
            else not config.srl.train_command
        )
        supported_names = [
            name for name in SRL_POLICY_NAMES if has_confidence or name != UNCERTAINTY
        ]
        names = supported_names if names is None else names
        for name in names or [""]:
            if name not in supported_names:
                cause = f"There is no policy '{name}' for a black box."
                if name == UNCERTAINTY:
                    cause = f"The policy '{name}' needs a labeller that gives its confidence."
                raise InputError(f"{cause} Choose from {', '.join(supported_names)}.")
        return cls(config, names, seeds or DEFAULT_SEEDS, custom_labeller)

    def with_seeds(self, seeds: Sequence[int]) -> Self:
        return dataclasses.replace(self, seeds=seeds)

    def hash_inputs(self) -> dict[str, str]:
        return hash_srl_files(self.config.data)

    def build_manifest(self, platform: str | None = None) -> Manifest:
        self._splits = self._corpus.splits
        return Manifest(
            config=self.config,
            data_hashes=self._corpus.hashes,
            vmap_width=1,
            metric="labelled F1",
            leaks=self._splits.leaks,
            notes=self._corpus.notes,
            versions=get_library_versions("scikit-learn"),
        )

    def get_splits(self) -> StudySplits:
        return self._splits or self._corpus.splits

    def unload_data(self) -> None:
        vars(self).pop("_corpus", None)

    def estimate_round_costs(self, policy_name: str) -> list[int]:
        """The unit is one training sentence, with every batch taken as `srl.query_size`."""
        config = self.config
        batch_counts = range(config.num_rounds + 1)
        costs = [config.initial_size + count * config.srl.query_size for count in batch_counts]
        return costs[-1:] if policy_name == UPPER_BOUND else costs

    def iter_records(self, journal: Journal[SrlRecord]) -> Iterator[list[SrlRecord]]:
        if runs := find_unfinished_runs(self.policy_names, self.seeds, journal.records):
            self.location = StudyLocation(journal.directory)
            check_same_study(journal.directory, self.build_manifest())
        seeds, stored = sorted({seed for _, seed in runs}), journal.records
        if (process_count := self._count_processes(len(seeds))) > 1:
            records = iter_parallel_records(self._run_seed, seeds, stored, process_count)
        else:
            records = (record for seed in seeds for record in self._run_seed(seed, stored))
        for record in records:
            journal.append_records([record])
            yield [record]
        self.unload_data()

    def _count_processes(self, seed_count: int) -> int:
        """A user's labeller may keep state or fill an accelerator, so it runs alone."""
        is_built_in = self.custom_labeller is None and not self.config.srl.train_command
        seed_cost = sum(sum(self.estimate_round_costs(name)) for name in self.policy_names)
        is_long = seed_count * seed_cost >= _MIN_PARALLEL_COST
        return min(seed_count, count_cores()) if is_built_in and is_long else 1

    def _run_seed(self, seed: int, stored: Sequence[SrlRecord]) -> Iterator[SrlRecord]:
        """Yields the seed's records that `stored` lacks."""
        records = [record for record in stored if record.seed == seed]
        runs = find_unfinished_runs(self.policy_names, [seed], records)
        names = [name for name in self.policy_names if (name, seed) in runs]
        open_labeller = functools.partial(self._open_labeller, seed)
        loop = ActiveSrlLoop(self._corpus, self.config, seed, open_labeller, UNCERTAINTY in names)
        for name in names:
            for record in _resume_run(loop, name, records):
                records.append(record)
                yield record

    def _open_labeller(self, seed: int) -> contextlib.AbstractContextManager[Labeller]:
        settings = self.config.srl
        if settings.train_command:
            return open_external_labeller(settings, seed)
        if self.custom_labeller is not None:
            return contextlib.nullcontext(self.custom_labeller)
        return contextlib.nullcontext(Pipeline(KINDS[settings.labeller], seed))

    @functools.cached_property
    def _corpus(self) -> SrlCorpus:
        inherited = find_inheritance(self.location, self.config, self.hash_inputs(), kind="")
        corpus = load_srl_corpus(self.config, inherited.splits, inherited.is_format_1)
        seeds = sorted(inherited.journal_seeds.union(self.seeds))
        seed_sets = {seed: corpus.draw_seed_sets(self.config, seed) for seed in seeds}
        return dataclasses.replace(corpus, splits=corpus.splits._replace(seed_sets=seed_sets))


def get_used_settings(config: Config) -> dict[str, Any]:
    fields = flatten_config(config)
    return {name: value for name, value in fields.items() if name.startswith(_USED_FIELDS)}


def _check_config(config: Config, custom_labeller: Labeller | None) -> None:
    settings, defaults = config.srl, flatten_config(Config())
    for name, value in flatten_config(config).items():
        if name.startswith(_UNSUPPORTED_FIELDS) and value != defaults[name]:
            raise InputError(f"A black-box study can't use {name}={value}.")
    if settings.train_command or settings.predict_command:
        if custom_labeller is not None:
            raise InputError("Give a labeller of your own or srl.train_command, not both.")
        parse_commands(settings)
    elif custom_labeller is None:
        if settings.labeller not in KINDS:
            raise InputError(
                f"There is no labeller '{settings.labeller}'. The built-in ones are "
                f"{', '.join(KINDS)}. For a program, set srl.train_command and srl.predict_command."
            )
    elif isinstance(custom_labeller, type) or not all(
        hasattr(custom_labeller, method) for method in ("fit", "predict")
    ):
        raise InputError(
            "The labeller must be an object with the methods fit and predict, "
            f"not {custom_labeller!r}."
        )


def _resume_run(
    loop: ActiveSrlLoop, policy: str, seed_records: Sequence[SrlRecord]
) -> Iterator[SrlRecord]:
    """Yields the records of the run that `seed_records` lack."""
    run_records = [record for record in seed_records if record.policy == policy]
    first_record = next((record for record in seed_records if not record.is_final), None)
    if first_record and not run_records and policy != UPPER_BOUND:
        # Share round 1, so that policies spend the same on it with a nondeterministic labeller.
        run_records = [msgspec.structs.replace(first_record, policy=policy)]
        yield run_records[0]
    reviews = [restore_review(loop, record) for record in run_records]
    for result in loop.run_policy(policy, list(reviews)):
        yield create_record(loop, policy, reviews, result)
        reviews += [result.review] if result.review else []
