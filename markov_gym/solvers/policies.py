"""From a policy as users write it to the process that it makes of a chain."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from markov_gym.arrays import Flags, Floats, Integers
from markov_gym.chains import Chain, ContinuousChain, FiniteChain
from markov_gym.chains.knots import Knots
from markov_gym.chains.validation import ROW_SUM_TOLERANCE, real_array
from markov_gym.compiled import compiled
from markov_gym.solvers.choices import choices_of, not_a_chain
from markov_gym.solvers.model import Model


def process_of(chain: Chain, policy: ArrayLike) -> Model:
    if not isinstance(chain, FiniteChain | ContinuousChain):
        raise not_a_chain(chain)
    table = real_array("policy", policy)
    if table.ndim not in (1, 2) or not 0 <= chain.n_states - len(table) <= chain.terminal.item(-1):
        raise _wrong_shape(chain, table)
    if len(table) < chain.n_states:  # the sink's row is never played, so any valid one will do
        table = np.concatenate([table, table[:1]])
    if isinstance(chain, FiniteChain):
        return _finite_process(chain, table)
    return _continuous_process(chain, table)


def _finite_process(chain: FiniteChain, policy: Floats) -> Model:
    n, model = chain.n_states, choices_of(chain).moves
    if policy.ndim == 2 and policy.shape[1] == chain.n_actions and (chain.n_actions > 1 or policy.any()):
        return model.mixing(
            np.bincount(chain.pair_of.ravel(), _probabilities(chain, policy).ravel(), len(chain.rewards))
        )
    if policy.size != n:
        raise _wrong_shape(chain, policy)
    pairs = np.empty(n, np.int64)
    if (state := _find_pairs(policy.flatten(), chain.terminal, chain.pair_of, pairs)) >= 0:
        raise ValueError(
            f"The policy plays {policy.flat[state]:g} in state {chain.state_labels[state]}, "
            f"but actions are whole numbers from 0 to {chain.n_actions - 1}."
        )
    return model.following(pairs)


@compiled
def _find_pairs(actions: Floats, terminal: Flags, pair_of: Integers, pairs: Integers) -> int:
    """Return the first state whose action is not one, or −1."""
    for state in range(len(pairs)):
        action = 0.0 if terminal[state] else actions[state]
        if not (0 <= action < pair_of.shape[1] and action == int(action)):
            return state
        pairs[state] = pair_of[state, int(action)]
    return -1


def _continuous_process(chain: ContinuousChain, policy: Floats) -> Model:
    n = chain.n_states
    if policy.size == n:
        states, controls = chain.checked_points(np.arange(n), np.where(chain.terminal, 0, policy.ravel()))
        chances = np.ones(n)
    elif policy.size:
        probabilities = _probabilities(chain, policy)
        states, places = np.nonzero(probabilities)
        controls, chances = places / (policy.shape[1] - 1), probabilities[states, places]
    else:
        raise _wrong_shape(chain, policy)
    first = 2 * np.searchsorted(states, np.arange(n + 1)).astype(np.int32)

    def mixture(knots: Knots) -> sparse.csr_array:
        points = knots.interpolation(states, controls)
        return sparse.csr_array((points.data * np.repeat(chances, 2), points.indices, first), (n, points.shape[1]))

    rows = mixture(chain.transition_knots)
    rows.sum_duplicates()  # so that each knot's row is read once
    return Model.of(chain, np.arange(n + 1), rows @ chain.transitions, mixture(chain.reward_knots) @ chain.rewards)


def _probabilities(chain: Chain, policy: Floats) -> Floats:
    probabilities = policy.copy()
    if (state := _normalise(probabilities, chain.terminal)) >= 0:
        raise ValueError(
            f"The policy's probabilities in state {chain.state_labels[state]} must be non-negative and sum to 1, "
            f"but the least is {policy[state].min():g} and their sum {policy[state].sum():.9g}."
        )
    return probabilities


@compiled
def _normalise(rows: Floats, terminal: Flags) -> int:
    """Make each row sum to 1. Return the first state whose row is not one of probabilities, or −1."""
    for state in range(len(rows)):
        total = 0.0
        for place in range(rows.shape[1]):
            if terminal[state]:
                rows[state, place] = 1 / rows.shape[1]
            total += rows[state, place] if rows[state, place] >= 0 else math.nan
        if not math.fabs(total - 1) <= ROW_SUM_TOLERANCE:
            return state
        for place in range(rows.shape[1]):
            rows[state, place] /= total
    return -1


def _wrong_shape(chain: Chain, policy: Floats) -> ValueError:
    n = chain.n_states
    if isinstance(chain, FiniteChain):
        forms = f"({n},) actions or ({n}, {chain.n_actions}) probabilities"
    else:
        forms = f"({n},) controls or ({n}, m) probabilities over m evenly spaced controls"
    return ValueError(f"policy has shape {policy.shape}, but must be {forms}.")
