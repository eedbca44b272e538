"""The sentences and tables of a simulated `triage`'s report."""

from collections.abc import Iterator

from ltal_jax.analysis.comparison import Outcome
from ltal_jax.analysis.triage.findings import HEADLINE_PERCENTAGE, Effort, TriageFindings
from ltal_jax.blackbox.triage import DEFAULT_THRESHOLD
from ltal_jax.reporting.formatting import format_count, format_interval, format_money
from ltal_jax.reporting.srl_text import Section
from ltal_jax.reporting.study_text import describe_unfinished_runs, list_version_warnings
from ltal_jax.reporting.table_formats import TextRow
from ltal_jax.reporting.verdicts import Tone, Verdict, describe_too_few_seeds

_QUESTION = "Does triage beat checking at random?"


def build_verdict(findings: TriageFindings) -> Verdict:
    if findings.gain is None:
        reason = "That takes finished runs of random and of triage, under the same seeds."
        return Verdict(_QUESTION, "open", "No verdict.", [reason])
    answers: dict[Outcome, tuple[Tone, str]] = {
        Outcome.BETTER: ("yes", "Yes: it finds the wrong labels sooner."),
        Outcome.WORSE: ("no", "No: it finds the wrong labels later."),
        Outcome.EQUIVALENT: ("no", "No: the two differ too little to matter."),
        Outcome.UNSETTLED: ("open", "Not yet known: it is not shown to find wrong labels sooner."),
        Outcome.TOO_FEW: ("open", describe_too_few_seeds(len(findings.seeds))),
    }
    return Verdict(_QUESTION, *answers[findings.gain.outcome], list(_list_reasons(findings)))


def build_sections(findings: TriageFindings) -> list[Section]:
    caption = (
        f"In {findings.cost}, of {findings.total_cost:,} in all. Brackets are 95% intervals over "
        f"{format_count(len(findings.seeds), 'seed')}, which vary the folds and the random order, "
        "and not the data."
    )
    rows = list(map(_build_effort_row, findings.efforts))
    return [Section("Checks needed", caption, rows)] if rows else []


def list_warnings(findings: TriageFindings) -> Iterator[str]:
    yield from list_version_warnings(findings.versions)
    if findings.unfinished_runs:
        yield describe_unfinished_runs(findings.unfinished_runs)


def _list_reasons(findings: TriageFindings) -> Iterator[str]:
    (effort,) = [x for x in findings.efforts if x.corrected_percentage == HEADLINE_PERCENTAGE]
    yield (
        f"Of {format_count(findings.label_count, 'machine label')}, {findings.wrong_count:,} "
        f"({findings.wrong_count / findings.label_count:.1%}) are wrong or missing."
    )
    yield (
        f"To correct {HEADLINE_PERCENTAGE}% of those, triage has a person check "
        f"{effort.triage.mean:,.0f} {findings.cost}, where a random order takes "
        f"{effort.random.mean:,.0f} and checking everything {findings.total_cost:,}."
    )
    if effort.money_against_random and effort.money_against_all:
        yield (
            f"At your price, that saves {format_money(effort.money_against_random)} against random "
            f"checking, and {format_money(effort.money_against_all)} against checking everything."
        )
    if single_pass := findings.single_pass:
        yield (
            f"A single pass at the threshold {DEFAULT_THRESHOLD:g} routes "
            f"{single_pass.routed.mean:.0f}% of the {findings.cost} to a person, and they hold "
            f"{single_pass.corrected.mean:.0f}% of the errors. Of the accepted labels, "
            f"{single_pass.accepted_error.mean:.1f}% are wrong, where p_correct expects "
            f"{single_pass.expected_accepted_error.mean:.1f}%."
        )


def _build_effort_row(effort: Effort) -> TextRow:
    return {
        "Errors corrected": f"{effort.corrected_percentage}%",
        "triage": f"{effort.triage.mean:,.0f}",
        "random": f"{effort.random.mean:,.0f}",
        "Saved against random": format_interval(effort.saved_against_random, "z,.0f"),
        "Saved against all": format_interval(effort.saved_against_all, "z,.0f"),
    }
