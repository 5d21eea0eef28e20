"""A chain as a learner sees it, through the wrappers of its env."""

from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorActionWrapper, VectorEnv, VectorObservationWrapper

from markov_gym.arrays import Array, Integers
from markov_gym.chains import Chain, FiniteChain
from markov_gym.envs.actions import read_control, read_index
from markov_gym.envs.chain_env import ChainEnv
from markov_gym.envs.common import Simulator
from markov_gym.envs.layers import wrappers

Discount: TypeAlias = float | EllipsisType | None
"""A criterion, or `...` for the default."""

_ON_ACTIONS = (gym.ActionWrapper, VectorActionWrapper)
_ON_OBSERVATIONS = (gym.ObservationWrapper, VectorObservationWrapper)


def chain_of(base: Any, discount: Discount) -> Chain:
    """The chain of an unwrapped env: its own if it is ours, or else read from its table `P`."""
    if isinstance(base, Simulator):
        return base.chain if discount is ... else base.chain.with_discount(discount)
    return FiniteChain.from_env(base) if discount is ... else FiniteChain.from_env(base, discount)


def read_action(chain: Chain, action: Any) -> Any:
    if isinstance(chain, FiniteChain):
        return read_index("The action", action, chain.n_actions)
    return read_control(action)


class View:
    """Turns states into what a learner observes, and its actions into those that reach the chain.

    Attributes:
        env: The single env, with its wrappers; of a vector env, the first. A native vector env has none.
        states: The states in which the learner acts, which leaves out terminal ones.
    """

    def __init__(self, source: Any, discount: Discount = ...) -> None:
        source = ChainEnv(source) if isinstance(source, Chain) else source
        if not isinstance(source, gym.Env | VectorEnv):
            raise ValueError(
                f"A chain or a Gymnasium env is needed, not {type(source).__name__}. Pass what gym.make gives."
            )
        self.layers, self.env = list(wrappers(source)), source
        self.observation_space, self.action_space = _spaces(source)
        if isinstance(source.unwrapped, SyncVectorEnv):
            self.env = source.unwrapped.envs[0]
        elif isinstance(source.unwrapped, AsyncVectorEnv):
            self.env = source.unwrapped.env_fns[0]()
        if self.env is not source:
            self.layers += wrappers(self.env)
        self.chain = chain_of(self.env.unwrapped, discount)
        self.states: Integers = np.flatnonzero(~self.chain.terminal)
        for layer in self.layers:
            if not _is_memoryless(layer):
                raise ValueError(
                    f"Under {type(layer).__name__}, what is played does not depend on the state alone, so it cannot "
                    "be evaluated exactly. Leave that wrapper out, or score the run with RecordRegret."
                )

    def observations(self, states: Integers) -> list[Any]:
        values: list[Any] = states.tolist()
        for layer in reversed(self.layers):
            if isinstance(layer, gym.ObservationWrapper):
                values = [layer.observation(value) for value in values]
            elif isinstance(layer, VectorObservationWrapper):
                values = _in_batches(layer.observations, values, layer.num_envs)
        return values

    def played(self, actions: Sequence[Any] | Array) -> Array:
        """The chain's action, or its control in [0, 1], for each of the learner's actions."""
        values = list(actions)
        for layer in self.layers:
            if isinstance(layer, gym.ActionWrapper):
                values = [layer.action(value) for value in values]
            elif isinstance(layer, VectorActionWrapper):
                values = _in_batches(layer.actions, values, layer.num_envs)
        return np.array([read_action(self.chain, value) for value in values])

    def whole_policy(self, rows: Array) -> Array:
        """A policy for the chain from one row for each of `states`."""
        policy = np.repeat(rows[:1], self.chain.n_states, axis=0)
        policy[self.states] = rows
        return policy


def _spaces(env: Any) -> tuple[Any, Any]:
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def _is_memoryless(layer: Any) -> bool:
    if type(layer).__module__.endswith((".stateful_action", ".stateful_observation")):
        return getattr(layer, "update_running_mean", True) is False
    (seen, taken), (given, wanted) = _spaces(layer), _spaces(layer.env)
    return (seen == given or isinstance(layer, _ON_OBSERVATIONS)) and (
        taken == wanted or isinstance(layer, _ON_ACTIONS)
    )


def _in_batches(function: Callable[[Any], Any], values: list[Any], size: int) -> list[Any]:
    """Apply a vector wrapper's function, which takes exactly `size` values, to any number."""
    padded = np.array(values + values[:1] * (-len(values) % size))
    batches = [np.array(function(batch)) for batch in np.split(padded, len(padded) // size)]
    return list(np.concatenate(batches)[: len(values)])
