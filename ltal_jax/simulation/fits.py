"""The fits of a round: line 2's model, the candidates' fine-tunings, and a committee."""

import math

import numpy as np

from ltal_jax.config import Config
from ltal_jax.engine.scheduler import Call, Coroutine
from ltal_jax.engine.trainer import Fit, FitRequest
from ltal_jax.policies.base import Choice, Policy
from ltal_jax.random_streams import Stream, create_rng, derive_key_data
from ltal_jax.simulation.run import Environment, Run
from ltal_jax.tasks.base import Params

# The most rounds between starts from new parameters. A resumed run repeats at most these fits.
_RESTART_INTERVAL = 25
COMMITTEE_SIZE = 5
COMMITTEE_FRACTION = 2 / 3  # Of S_lab, for each member: about what a bootstrap sample holds.


def train_base_model(run: Run, environment: Environment, is_scored: bool) -> Coroutine[Fit]:
    """Line 2. If `is_scored`, the fit has its score on S_eval. A seed's policies share the keys."""
    if environment.trainer.is_convex:
        return (yield from _solve_base_model(run, environment, is_scored))
    init_key, key = (
        derive_key_data(run.seed, x, run.round) for x in (Stream.WEIGHTS, Stream.TRAIN)
    )
    trainer = environment.trainer
    request = trainer.create_fresh_request(run.labelled, run.split.evaluation, init_key, key)
    if is_warm_round(run, environment) and not is_scored:
        start_params = yield from _get_previous_params(run, environment)
        request = request._replace(params=start_params, is_fresh=start_params is None)
    (fit,) = yield [request]
    if environment.config.train.warm_start:
        run.latest_params = fit.params
    return (yield from score_base_model(fit, run, environment)) if is_scored else fit


def is_warm_round(run: Run, environment: Environment) -> bool:
    """Returns whether `train.warm_start` applies to the current round's line 2, unless tested."""
    return environment.trainer.stopping is not None and environment.config.is_warm_round(run.round)


def score_base_model(model: Fit, run: Run, environment: Environment) -> Coroutine[Fit]:
    """Adds the score on S_eval, if there is one, to a fit that was trained without `is_scored`."""
    trainer = environment.trainer
    if trainer.stopping == "eval" or not len(run.split.evaluation):
        return model
    score_models, argument = trainer.score_on_evaluation, (model.params, run.split.evaluation)
    (score,) = yield [Call(score_models, argument, score_models)]
    return model._replace(score=score)


def evaluate_candidates(
    run: Run, policy: Policy, choice: Choice, model: Fit | None, environment: Environment
) -> Coroutine[list[list[Fit]]]:
    """Lines 4 to 6: returns fits by replica and candidate, if the policy sees the pool's labels."""
    if not (run.policy.sees_labels and policy.sees_labels):
        return []
    trainer, _, config = environment
    oracle, candidate_count = config.oracle, len(choice.candidates)
    start_params = model.params if model and oracle.start == "model" else None
    # A convex model's fit with a candidate is, bit for bit, the next line 2 if that is chosen.
    variant = oracle.start, oracle.examples, oracle.score
    is_reusable = trainer.is_convex and variant == ("model", "union", "metric")

    def create_request(replica: int, index: int) -> FitRequest:
        key_path, candidate = (run.round, replica, index), choice.candidates[index]
        return FitRequest(
            params=start_params,
            init_key=derive_key_data(run.seed, Stream.WEIGHTS, *key_path)
            if start_params is None
            else None,
            examples=np.concatenate([run.labelled, candidate])
            if oracle.examples == "union"
            else candidate,
            evaluation=run.split.evaluation,
            key=derive_key_data(run.seed, Stream.FINE_TUNE, *key_path),
            is_fresh=start_params is None or not len(run.labelled),
            scores_by_loss=oracle.score == "loss",
            keeps_params=is_reusable and replica == 0,
        )

    replica_count = max(policy.min_replicas, config.replicas)
    fits = yield [
        create_request(*key_path) for key_path in np.ndindex(replica_count, candidate_count)
    ]
    if is_reusable:  # Only the best candidates' params stay in memory.
        best_score = max(fit.score[0] for fit in fits[:candidate_count])
        fits = [x if x.score[0] == best_score else x._replace(params=None) for x in fits]
    return [
        fits[offset : offset + candidate_count] for offset in range(0, len(fits), candidate_count)
    ]


def train_committee(run: Run, environment: Environment) -> Coroutine[tuple[Params, ...]]:
    """Trains each member with its own keys, on its own random subset of S_lab."""

    def create_request(member: int) -> FitRequest:
        key_path = run.seed, Stream.COMMITTEE, run.round, member
        examples = create_rng(*key_path, 1).permutation(run.labelled)
        examples = examples[: math.ceil(COMMITTEE_FRACTION * len(examples))]
        keys = derive_key_data(*key_path, 0), derive_key_data(*key_path, 2)
        return environment.trainer.create_fresh_request(examples, run.split.evaluation, *keys)

    fits = yield list(map(create_request, range(COMMITTEE_SIZE)))
    return tuple(fit.params for fit in fits)


def _solve_base_model(run: Run, environment: Environment, is_scored: bool) -> Coroutine[Fit]:
    """A convex model has one optimum, which is reached sooner from that of an earlier round."""
    fit = run.next_model if _find_previous_fit(run, environment.config) else None
    if fit is None:
        start_params = yield from _get_previous_params(run, environment)
        evaluation = run.split.evaluation if is_scored else run.split.evaluation[:0]
        key = np.zeros(2, np.uint32)  # A convex fit is deterministic.
        (fit,) = yield [FitRequest(start_params, key, run.labelled, evaluation, key, is_fresh=True)]
    run.latest_params = fit.params
    return fit


def _get_previous_params(run: Run, environment: Environment) -> Coroutine[Params | None]:
    """Returns the params of `_find_previous_fit`'s round. A resumed run trains them again."""
    if not (previous_round := _find_previous_fit(run, environment.config)):
        return None
    if run.latest_params is not None:
        return run.latest_params
    earlier_run = run.rewind_to_round(previous_round, environment.config)
    return (yield from train_base_model(earlier_run, environment, is_scored=False)).params


def _find_previous_fit(run: Run, config: Config) -> int | None:
    """Returns the latest earlier round since the last restart in which the run had a model."""
    last_restart = (run.round - 1) // _RESTART_INTERVAL * _RESTART_INTERVAL
    for round_number in range(run.round - 1, last_restart, -1):
        if (
            config.is_curve_point(round_number)
            or run.policy.in_round(run.seed, round_number).needs_model
        ):
            return round_number
    return None
