"""Value iteration and its faster relatives."""

import math

import numpy as np

from markov_gym.arrays import Floats, Integers
from markov_gym.compiled import compiled
from markov_gym.solvers.backups import Backups, expectation
from markov_gym.solvers.equations import Equations, Experience
from markov_gym.solvers.model import EPSILON, Rows
from markov_gym.solvers.results import Optimum

SLOW = 0.85
"""The contraction per sweep beyond which solving a policy's equations beats sweeping them."""


def value_iteration(backups: Backups) -> Integers:
    """The greedy policy once the bounds meet or Th − h stops changing, or after a few seconds' work."""
    model, values = backups.model, np.zeros(backups.model.n_states)
    restarts, change = np.flatnonzero(model.durations == 0), values
    restart = model.matrix[model.first_pair[restarts[:1]]]
    for _ in range(min(50_000, 1000 + 2_000_000_000 // len(model.rows.weights))):
        previous, change = change, backups.values - values
        if backups.settled or (model.factor == 1 and np.abs(change - previous).max() < backups.goal):
            break
        values = values + change * (0.5 if model.factor == 1 else 1)  # half steps cure periodicity
        if len(restarts):
            values[restarts] = restart @ values
        values -= values[0]
        backups.apply(values)
    return backups.policy


def modified_policy_iteration(backups: Backups) -> Optimum | None:
    """Sweep each greedy policy for as long as that pays. Give up if the process mixes slowly."""
    for _ in range(40):
        if backups.settled:
            break
        size = float(np.ptp(backups.values))
        # Stop when the residual is small beside what the next improvement is likely to add.
        enough = max(backups.span * min(0.1, backups.span / size) if size else 0, backups.goal / 2, 64 * EPSILON * size)
        relaxed = _relaxed(backups, backups.rewards, backups.values, backups.gain, enough)
        if relaxed is None:
            return None
        backups.apply(relaxed[0])
    return backups.optimum()


def centred(backups: Backups, optimum: Optimum) -> Optimum | None:
    """What `modified_policy_iteration` found, with its bias in full. None if the process mixes slowly."""
    if backups.model.discount is not None:
        return optimum
    # Groups of states that are all but closed could hide from these rewards, but not from irregular ones.
    values, irregular = optimum.fine, np.random.default_rng(0).random(len(optimum.fine))
    if _relaxed(backups, irregular, irregular, 0.5, 1e-6) is None:
        return None
    # The bias has a long-run mean of 0, and the long-run mean of h is the gain of the reward h.
    enough = max(4 * backups.goal, 64 * EPSILON * float(np.ptp(values)))
    relaxed = _relaxed(backups, values, values, float(values.mean()), enough)
    return None if relaxed is None else optimum._replace(fine=values - relaxed[1])


def _relaxed(
    backups: Backups, rewards: Floats, values: Floats, gain: float, enough: float
) -> tuple[Floats, float] | None:
    """Gauss-Seidel on h + g = r + γPh, until a sweep changes h by a span of `enough`. None if that comes slowly."""
    values, spans = values - values.mean(), list[float]()
    while not spans or spans[-1] > enough:
        span, rise = _relax(backups.rows, rewards, backups.model.factor, gain, values)
        gain += rise / 2  # about half of a state's successors have already been updated, so h rises by twice the error
        spans.append(span)
        if len(spans) > 5 and not spans[-1] <= SLOW**5 * spans[-6]:
            return None
    return values, gain


@compiled
def _relax(rows: Rows, rewards: Floats, factor: float, gain: float, values: Floats) -> tuple[float, float]:
    low, high, total = math.inf, -math.inf, 0.0
    for state in range(len(values)):
        value = rewards[state] - gain + factor * expectation(rows, state, values)
        change, values[state] = value - values[state], value
        low, high, total = min(low, change), max(high, change), total + change
    return max(high, 0) - min(low, 0), total / len(values)


def look_ahead_iteration(backups: Backups, experience: Experience) -> Optimum | None:
    """Policy iteration for slowly mixing, discounted models, with Gauss-Seidel sweeps to improve the policy.

    Howard's step carries news of a reward one state further for each solve. A sweep can carry it across the model.
    """
    model, factor = backups.model, backups.model.factor
    values = backups.values + factor / (1 - factor) * backups.low
    operator = model.first_pair, model.rows, model.rewards, factor, np.empty(len(model.rewards))
    _stays(model.first_pair, model.rows, factor, operator[-1])
    policy, least_span, patience = backups.policy.copy(), math.inf, 0
    while patience < 30 + model.n_states // 50:
        switches = _gauss_seidel(*operator, values, policy)
        if switches and experience.iterates:
            switches = _gauss_seidel(*operator, values, policy)
        process = model.following(policy)
        equations = Equations(process, experience)
        residual = equations.residual(process.rewards, values)
        span = float(np.ptp(residual))
        # The horizon magnifies what a solve leaves undone, which can make the policy wander without progress.
        reduction = max(1e-7, min(0.1, 100 * (1 - factor)) * 0.3 ** max(0, patience - 5))
        if not switches:
            reduction = min(reduction, max(1e-3, 0.1 * backups.goal / (span or 1)))
        values += equations.solve(residual, reduction=reduction)
        if not switches or span * reduction < max(10 * backups.goal, 1e3 * EPSILON * np.abs(values).max()):
            backups.apply(values)
            if backups.settled or not (switches or experience.iterates or least_span == math.inf):
                return backups.optimum()
        least_span, patience = (span, 0) if span < least_span / 2 else (least_span, patience + 1)
    backups.apply(values)
    return backups.optimum()


@compiled
def _stays(first_pair: Integers, rows: Rows, factor: float, stays: Floats) -> None:
    """The discounted number of times that each pair is played in a row."""
    for state in range(len(first_pair) - 1):
        for pair in range(first_pair[state], first_pair[state + 1]):
            leaving = 0.0
            for entry in range(rows.first[pair], rows.first[pair + 1]):
                leaving += rows.weights[entry] * (rows.targets[entry] != state)
            stays[pair] = 1 / (1 - factor + factor * leaving)


@compiled
def _gauss_seidel(
    first_pair: Integers, rows: Rows, rewards: Floats, factor: float, stays: Floats, values: Floats, policy: Integers
) -> int:
    """Sweep up the states and down again, in place. Return the number of switches."""
    switches, n = 0, len(values)
    for step in range(2 * n):
        state = np.uint32(min(step, 2 * n - 1 - step))
        values[state] = 0  # `stays` accounts for the state's own loop
        best, choice, own = -math.inf, policy[state], 0.0
        for pair in range(np.uint32(first_pair[state]), np.uint32(first_pair[state + 1])):
            value = (rewards[pair] + factor * expectation(rows, pair, values)) * stays[pair]
            if pair == policy[state]:
                own = value
            if value > best:
                best, choice = value, pair
        if best > own + 32 * EPSILON * abs(own):
            policy[state], own = choice, best
            switches += 1
        values[state] = own
    return switches
