"""Algorithm 1 of Koshorek et al. (2019), for one run. The scheduler batches many runs."""

import msgspec

from ltal_jax.engine.scheduler import Coroutine
from ltal_jax.engine.trainer import Fit
from ltal_jax.simulation.fits import (
    evaluate_candidates,
    is_warm_round,
    score_base_model,
    train_base_model,
)
from ltal_jax.simulation.offer import RoundState, judge_candidates
from ltal_jax.simulation.records import (
    PointScores,
    SimulationRecord,
    create_record,
    measure_curve_point,
)
from ltal_jax.simulation.run import Environment, Run


def run_algorithm(run: Run, environment: Environment) -> Coroutine[None]:
    """Yields requests for fits, and each round's record. Line 1 is the run's split."""
    config = environment.config
    model = test_scores = None
    while should_continue(run, environment):
        policy = run.policy.in_round(run.seed, run.round)
        is_tested = config.is_curve_point(run.round)
        if is_tested or policy.needs_model:
            model = yield from train_base_model(run, environment, is_tested)  # Line 2
            if is_tested:
                test_scores = yield from measure_curve_point(model, run, environment)
        choice = run.create_choice(config)  # Line 3
        fits = yield from evaluate_candidates(run, policy, choice, model, environment)  # Lines 4-6
        state = RoundState(run, policy, choice, model, fits)
        judgement = yield from judge_candidates(state, environment)
        best_indices = run.select_candidates(choice, judgement)  # Line 7
        chosen = choice.candidates[best_indices].ravel().tolist()
        if run.exceeds_budget(environment, chosen):
            break
        selection = state, judgement, chosen
        yield create_record(run, environment, model, test_scores, selection)  # Line 8
        run.add_labels(chosen, fits[0][best_indices[0]] if fits else None)  # Line 9
        model = test_scores = None

    if run.chosen and run.exceeds_budget(environment):
        yield (yield from _create_rollback_record(run, environment))
    else:
        yield (yield from _create_final_record(run, environment, model, test_scores))
    run.mark_finished()


def should_continue(run: Run, environment: Environment) -> bool:
    config = environment.config
    is_exhausted = config.token_budget and run.count_tokens(environment) >= config.token_budget
    has_round = run.round <= config.num_rounds and run.policy.has_round(run.seed, run.round)
    return has_round and not is_exhausted


def _create_final_record(
    run: Run, environment: Environment, model: Fit | None, test_scores: PointScores | None
) -> Coroutine[SimulationRecord]:
    """Computes whichever of `model` and `test_scores` the current round has not yet."""
    if model is None or (test_scores is None and is_warm_round(run, environment)):
        model = yield from train_base_model(run, environment, is_scored=True)
    elif test_scores is None:
        model = yield from score_base_model(model, run, environment)
    test_scores = test_scores or (yield from measure_curve_point(model, run, environment))
    return create_record(run, environment, model, test_scores)


def _create_rollback_record(run: Run, environment: Environment) -> Coroutine[SimulationRecord]:
    """Returns the final record without the last batch, which exceeded `token_budget`.

    Only a journal of release 0.1.0 has such a batch. The record has no scores if the journal
    already has the curve's point at that size.
    """
    previous_run = run.rewind_to_round(run.round - 1, environment.config)
    if environment.config.is_curve_point(previous_run.round):
        record = create_record(previous_run, environment, None, None)
    else:
        record = yield from _create_final_record(previous_run, environment, None, None)
    return msgspec.structs.replace(record, number=run.round)
