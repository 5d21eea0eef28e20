"""Howard's policy iteration for small models, in one compiled loop over a dense matrix.

On a few dozen states the arithmetic costs less than the calls to NumPy around it. This covers the usual cases, a
discount below 1 or one recurrent class, and gives None for the rest. It eliminates without subtraction, as
`elimination` does, and runs twice, as `policy_iteration` does.
"""

import math
from typing import NamedTuple

import numpy as np

from markov_gym.arrays import Floats, Integers
from markov_gym.compiled import compiled, kernel
from markov_gym.solvers.bellman import Gain, discounted_floor, shaped
from markov_gym.solvers.model import EPSILON, SMALL, Model, Rows
from markov_gym.solvers.results import Optimum


class Run(NamedTuple):
    """What is known of the last policy of a run.

    Attributes:
        values: Its values, or its bias.
        shares: The long-run visits to each state per step. They and `gain` are 0 under a discount.
        residual: The most that the optimality equation can be off by.
        runner_up: The most that the advantage of a pair that is not played can be.
        largest: The greatest size of a value.
    """

    values: Floats
    shares: Floats
    gain: float
    residual: float
    runner_up: float
    largest: float


def run(model: Model, policy: Integers, factor: float, negligible: float = 0.0) -> Run | None:
    """Improve `policy` in place, at the discount `factor`, until no advantage is above `negligible`."""
    n = len(policy)
    if n > SMALL:
        return None
    values, shares, matrix = np.empty(n), np.zeros(n), np.empty((n + 1, n + 1))
    operator = model.first_pair, *model.rows, model.rewards, model.durations, factor
    found = Run(values, shares, *_howard(*operator, negligible, policy, matrix, values, shares))
    return found if found.residual < math.inf and found.largest < 1e290 else None


def optimum(model: Model, myopic: Integers, scale: float, tolerance: float) -> Optimum | None:
    """The optimum, if it can be proved within `tolerance`. `scale` is the size of the myopic rewards."""
    policy, factor, average = myopic.copy(), model.factor, model.discount is None
    if model.discount == 1 or (average and not run(model, policy, model.near_one)):
        return None
    rough, horizon = run(model, policy, factor), 1.0 if average else 1 / (1 - factor)
    if rough is None or (average and rough.largest > 1e6 * scale):
        return None
    rough_policy = policy.tobytes()
    fine = run(shaped(model, rough.values), policy, factor, tolerance / horizon / 4)
    if fine is None or (average and policy.tobytes() != rough_policy):  # the bias is centred for the rough policy
        return None
    rewards = model.rewards[policy]
    if average:
        noise = 32 * EPSILON * float(rough.shares @ np.abs(rewards))
        gain, floor = Gain(np.full(len(policy), fine.gain), np.full(len(policy), noise)), 2 * noise
    else:
        gain, floor = Gain.zero(len(policy)), discounted_floor(rough.largest, rewards, horizon)
    error = floor + horizon * fine.residual
    unique = fine.runner_up < -1e-6 * scale
    return Optimum(policy, rough.values, fine.values, gain, error, floor, 0.0, unique) if error <= tolerance else None


@compiled
def _howard(
    first_pair: Integers,
    first: Integers,
    targets: Integers,
    weights: Floats,
    rewards: Floats,
    durations: Floats,
    factor: float,
    negligible: float,
    policy: Integers,
    matrix: Floats,
    values: Floats,
    shares: Floats,
) -> tuple[float, float, float, float]:
    """The scalars of a `Run`, with an infinite residual if it fails."""
    rows, n = Rows(first, targets, weights), len(policy)
    reference, moves = n - 1 if factor == 1 else -1, 0
    for _ in range(100 + 4 * n):
        better = _factorise(rows, policy, factor, reference, matrix)
        if better < 0 and factor == 1:
            better = _share(matrix, durations, shares)
        if better >= 0:
            reference, moves = better, moves + 1
            if moves > 3:  # with several recurrent classes, no reference will do
                break
            continue
        moves = 0
        gain, largest = _evaluate(matrix, reference, rewards, policy, durations, shares, values)
        switched, residual, runner_up = False, 0.0, -math.inf
        for state in range(n):
            owed = (1 - factor) * values[state] + gain * durations[state]
            held, own, best, highest = policy[state], 0.0, 0, -math.inf
            for pair in range(first_pair[state], first_pair[state + 1]):
                drift = 0.0
                for entry in range(first[pair], first[pair + 1]):
                    drift += weights[entry] * (values[targets[entry]] - values[state])
                advantage = rewards[pair] - owed + factor * drift
                size = math.fabs(rewards[pair]) + math.fabs(owed) + 2 * largest
                noise = (first[pair + 1] - first[pair] + 8.0) * EPSILON * size
                if pair == held:
                    own = math.fabs(advantage) + noise
                elif advantage + noise > runner_up:
                    runner_up = advantage + noise
                if advantage - noise > highest:
                    best, highest = pair, advantage - noise
            if highest > own + negligible:
                policy[state], switched = best, True
            residual = residual if residual >= own else own
        if not switched:
            return gain, runner_up if runner_up > residual else residual, runner_up, largest
    return 0.0, math.inf, math.inf, math.inf


@kernel
def _factorise(rows: Rows, policy: Integers, factor: float, reference: int, matrix: Floats) -> int:
    """Factorise I − γP, cut at `reference`. Return a state that cannot reach it, or −1.

    The last column holds the chances of ending, and the last row the reference's own transitions.
    """
    n = len(policy)
    for i in range(n + 1):
        for j in range(n + 1):
            matrix[i, j] = 0.0
    for state in range(n):
        row, pair = n if state == reference else state, policy[state]
        matrix[state, n] = 1.0 if state == reference else 1 - factor
        for entry in range(rows.first[pair], rows.first[pair + 1]):
            matrix[row, rows.targets[entry]] += factor * rows.weights[entry]
    for k in range(n):
        pivot, start, end = 0.0, np.uint32(k + 1), np.uint32(n + 1)
        for j in range(start, end):
            pivot += matrix[k, j]
        if pivot < 1e-100:
            return k
        matrix[k, k] = pivot
        for i in range(start, end):
            if matrix[i, k] > 0:
                matrix[i, k] = weight = matrix[i, k] / pivot
                for j in range(start, end):
                    matrix[i, j] += weight * matrix[k, j]
    return -1


@kernel
def _share(matrix: Floats, durations: Floats, shares: Floats) -> int:
    """Find each state's visits per step. Return one that is far busier than the reference, or −1."""
    n, steps, busiest, most = len(shares), 0.0, -1, 100.0
    for k in range(n - 1, -1, -1):
        visits = matrix[n, k]
        for i in range(k + 1, n):
            visits += shares[i] * matrix[i, k]
        shares[k], steps = visits, steps + visits * durations[k]
        if visits > most:
            busiest, most = k, visits
    for k in range(n):
        shares[k] /= steps
    return busiest


@kernel
def _evaluate(
    matrix: Floats, reference: int, rewards: Floats, policy: Integers, durations: Floats, shares: Floats, values: Floats
) -> tuple[float, float]:
    """Find the values, or the bias. Return the gain and the greatest size of a value."""
    n, gain, mean, largest = len(values), 0.0, 0.0, 0.0
    for _ in range(2):  # the second time adds what rounding lost
        excess = 0.0
        for i in range(n):
            excess += shares[i] * (rewards[policy[i]] - gain * durations[i])
        gain += excess
    for i in range(n):
        total = 0.0 if i == reference else rewards[policy[i]] - gain * durations[i]
        for k in range(i):
            total += matrix[i, k] * values[k]
        values[i] = total
    for i in range(n - 1, -1, -1):
        total = values[i]
        for k in range(np.uint32(i + 1), np.uint32(n)):
            total += matrix[i, k] * values[k]
        values[i] = total / matrix[i, i]
        mean += shares[i] * durations[i] * values[i]
    for i in range(n):
        values[i] -= mean
        if not math.fabs(values[i]) <= largest:
            largest = math.fabs(values[i]) if values[i] == values[i] else math.inf
    return gain, largest
