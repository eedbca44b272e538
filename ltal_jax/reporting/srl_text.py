"""The sentences and tables of an ActiveSRL study's report."""

from collections.abc import Iterator
from typing import NamedTuple

from ltal_jax.analysis.comparison import Outcome
from ltal_jax.analysis.srl_findings import DOMAIN_BY_SUFFIX, ROLE_TABLE, SrlFindings, SrlGain
from ltal_jax.blackbox.loop import ACTIVE_SRL
from ltal_jax.reporting.formatting import (
    format_count,
    format_interval,
    format_number,
    format_plus_minus,
)
from ltal_jax.reporting.study_text import describe_unfinished_runs, list_version_warnings
from ltal_jax.reporting.table_formats import TextRow
from ltal_jax.reporting.verdicts import Tone, Verdict, describe_too_few_seeds

GRID_CAPTION = "Verdicts are Holm-corrected over the whole grid. Intervals are 95%, over seeds."
_QUESTION = "Does choosing which labels to check beat checking at random?"
_SCORES_CAPTION = (
    "Labelled scores as CoNLL-2009 counts them, with 95% intervals over seeds, for these test sets "
    "only. Labels checked include those that train the query model, which every policy gets. "
    "Their share is of all the labels outside the seed and test sets."
)
_AUROC_CAPTION = (
    "Each has learned from the query-training set alone, and ranks the labels that the black box "
    "then predicts for the test sets. Chance is 0.5."
)


class Section(NamedTuple):
    title: str
    caption: str
    rows: list[TextRow]


def build_verdict(findings: SrlFindings) -> Verdict:
    gain = findings.get_headline_gain()
    if gain is None:
        reason = f"That takes finished runs of random and of {ACTIVE_SRL}, under the same seeds."
        return Verdict(_QUESTION, "open", "No verdict.", [reason])
    name = gain.policy
    answers: dict[Outcome, tuple[Tone, str]] = {
        Outcome.BETTER: ("yes", f"Yes: {name} beats random checking."),
        Outcome.WORSE: ("no", f"No: {name} is worse than random checking."),
        Outcome.EQUIVALENT: ("no", f"No: {name} and random checking differ too little to matter."),
        Outcome.UNSETTLED: ("open", f"Not yet known: {name} is not shown to beat random checking."),
        Outcome.TOO_FEW: ("open", describe_too_few_seeds(gain.seeds)),
    }
    return Verdict(_QUESTION, *answers[gain.outcome], list(_list_reasons(gain, findings)))


def build_sections(findings: SrlFindings) -> list[Section]:
    """Omits a section that has no rows."""
    sections = [
        Section(
            f"Scores {domain}",
            "" if suffix else _SCORES_CAPTION,
            _build_score_rows(findings, suffix),
        )
        for suffix, domain in DOMAIN_BY_SUFFIX.items()
    ]
    gains_caption = (
        "A gain is the lead in F1 after the last round, with the same seed and as many labels "
        f"checked. One within {findings.margin:g} of zero is no practical difference."
    )
    sections += [
        Section("Against random checking", gains_caption, _build_gain_rows(findings)),
        Section("Finding wrong labels", _AUROC_CAPTION, _build_auroc_rows(findings)),
    ]
    return [section for section in sections if section.rows]


def list_warnings(findings: SrlFindings) -> Iterator[str]:
    yield from list_version_warnings(findings.versions)
    if findings.unfinished_runs:
        yield describe_unfinished_runs(findings.unfinished_runs)
    if findings.has_different_seeds:
        yield "The settings have different seeds. Gains and gaps are paired, but the means are not."


def _list_reasons(gain: SrlGain, findings: SrlFindings) -> Iterator[str]:
    measures = findings.settings[gain.policy]
    yield (
        f"At equal effort, {gain.policy} gains {format_interval(gain.points, '+z.2f')} points of "
        f"F1 in domain, over {format_count(gain.seeds, 'seed')}."
    )
    if gap_closed := measures.get("gap_closed"):
        yield (
            f"With {measures['checked_share'].mean:.0f}% of the labels checked, it closes "
            f"{gap_closed.mean:.0f}% of the gap from the initial F1 to the upper bound."
        )
    if auroc := findings.aurocs.get(gain.policy, {}).get(gain.domain):
        yield (
            f"As a finder of wrong labels its AUROC is {auroc.mean:.2f}, where a table of "
            f"{ROLE_TABLE} gets {findings.aurocs[ROLE_TABLE][gain.domain].mean:.2f}."
        )


def _build_score_rows(findings: SrlFindings, suffix: str) -> list[TextRow]:
    return [
        {
            "Setting": setting,
            "Labels checked": (
                f"{measures['checked'].mean:,.0f} ({measures['checked_share'].mean:.0f}%)"
            ),
            "P": format_plus_minus(measures[f"precision{suffix}"], ".1f"),
            "R": format_plus_minus(measures[f"recall{suffix}"], ".1f"),
            "F1": format_plus_minus(measures[f"f1{suffix}"], ".1f"),
            "Gap closed (%)": format_plus_minus(measures.get(f"gap_closed{suffix}"), "z.0f"),
        }
        for setting, measures in findings.settings.items()
        if f"f1{suffix}" in measures
    ]


def _build_gain_rows(findings: SrlFindings) -> list[TextRow]:
    return [
        {
            "Policy": gain.policy,
            "Test set": gain.domain,
            "Verdict": gain.outcome.value,
            "Gain": format_interval(gain.points, "+z.2f"),
            "p (Holm)": format_number(gain.p_differs_holm, ".2g"),
            "Seeds": str(gain.seeds),
        }
        for gain in findings.leads
    ]


def _build_auroc_rows(findings: SrlFindings) -> list[TextRow]:
    return [
        {"Finder": detector}
        | {
            f"AUROC {domain.replace(' ', '-')}": format_plus_minus(auroc, ".3f")
            for domain, auroc in auroc_by_domain.items()
        }
        for detector, auroc_by_domain in findings.aurocs.items()
    ]
