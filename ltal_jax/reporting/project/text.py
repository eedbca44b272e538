"""The sentences and table rows that `select`, `forecast` and `report` share."""

from collections.abc import Sequence

from ltal_jax.project.replay import SimulatedStops
from ltal_jax.reporting.formatting import MISSING, format_count, wrap_paragraph
from ltal_jax.reporting.table_formats import TextRow, to_text
from ltal_jax.validation.score import Interval, ScoreEstimate
from ltal_jax.validation.stopping import Advice

_MAX_TERMINAL_CLASSES = 12


def format_score(score: Interval) -> str:
    return f"{score.value:.1f} ({score.low:.1f} to {score.high:.1f})"


def describe_estimate(estimate: ScoreEstimate) -> str:
    score = estimate.score
    return (
        f"Estimated {estimate.metric} with {format_count(estimate.labelled_count, 'label')}: "
        f"{score.value:.1f} (90% interval {score.low:.1f} to {score.high:.1f})."
    )


def describe_method(estimate: ScoreEstimate) -> str:
    if estimate.is_calibrated:
        return "It is for texts like the pool's, from confidence calibrated by cross-validation."
    return "It is plain cross-validation, which is too low if a strategy picked the labels."


def build_class_rows(estimate: ScoreEstimate) -> list[TextRow]:
    """Returns the weakest class first."""
    return [
        {"Class": x.name, "Labels": f"{x.label_count:,}", "F1": format_score(x.f1)}
        for x in sorted(estimate.classes, key=lambda x: x.f1.value)
    ]


def format_estimate(estimate: ScoreEstimate) -> str:
    """Returns the terminal's lines, with the weakest classes."""
    rows, lines = build_class_rows(estimate), [describe_estimate(estimate)]
    lines.append(describe_method(estimate))
    if rows:
        lines.append(to_text(rows[:_MAX_TERMINAL_CLASSES]))
    if len(rows) > _MAX_TERMINAL_CLASSES:
        lines.append(f"These are the weakest {_MAX_TERMINAL_CLASSES} of {len(rows):,} classes.")
    return "\n".join(lines)


def format_decision(advice: Advice) -> str:
    return "Stop" if advice.should_stop else "Go on"


def list_reasons(advice: Advice) -> list[str]:
    stability = "No comparable model with a tenth fewer labels is in the history yet."
    if advice.change is not None:
        state = "still change" if advice.reason == "changing" else "are stable: they change"
        stability = (
            f"Predictions {state} by {advice.change:.1f}% per doubling of the labels, and the "
            f"limit is {advice.change_limit:.1f}%."
        )
    batch = format_count(advice.count, "label")
    return [stability, f"The forecast for the next {batch} is {advice.gain:+z.1f} points."]


def format_advice(advice: Advice) -> str:
    return wrap_paragraph(f"Advice: {format_decision(advice).lower()}.", *list_reasons(advice))


def build_stop_rows(stops: Sequence[SimulatedStops]) -> list[TextRow]:
    return [
        {
            "Strategy": x.policy,
            "Runs stopped": f"{len(x.sizes):,} of {x.run_count:,}",
            "Mean labels": f"{x.mean_size:,.0f}" if x.sizes else MISSING,
            "Mean loss": f"{x.mean_loss:z.1f}" if x.sizes else MISSING,
            "Largest loss": f"{max(x.losses):z.1f}" if x.sizes else MISSING,
            "Against": _get_reference_name(x),
        }
        for x in stops
    ]


def describe_stops(stops: Sequence[SimulatedStops]) -> str:
    """Describes the policy that stops in the most runs, and then soonest."""
    if not (stopped := [x for x in stops if x.sizes]):
        return "The stopping rule of select would have gone on in every run." if stops else ""
    first = min(stopped, key=lambda x: (-len(x.sizes) / x.run_count, x.mean_size))
    return (
        f"The stopping rule of select would have ended {len(first.sizes):,} of "
        f"{format_count(first.run_count, 'run')} of {first.policy}, at {first.mean_size:,.0f} "
        f"labels and a loss of {first.mean_loss:z.1f} points against {_get_reference_name(first)}, "
        "on average."
    )


def _get_reference_name(stops: SimulatedStops) -> str:
    return "the whole pool" if stops.is_against_ceiling else "the last round"
