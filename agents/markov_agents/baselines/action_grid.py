"""A finite agent on a continuous control, which it sees as evenly spaced actions from one end to the other.

The env stays continuous, so regret is against the continuous optimum and includes what the grid gives up: a fine grid
learns slowly, and a coarse one loses a little at every step for ever.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import markov_agents
from markov_agents.agent import Agent, Options
from markov_agents.baselines.base import Baseline
from markov_agents.compiled_agent import CompiledAgent
from markov_agents.loop import Kernels, Mind, calls_of
from markov_agents.run import Run
from markov_agents.task import Task
from markov_agents.wrapping import Env
from markov_gym.arrays import Array, Floats
from markov_gym.checks import unknown_name, whole_number
from markov_gym.compiled import Pack, kernel
from markov_gym.envs.actions import read_index

_ROUNDING = 1e-6


class ActionGrid(Agent):
    """Runs any agent for finite actions on a continuous problem.

    `observe` skips a step whose control is not on the grid, since it says nothing sure about any grid point.

    Args:
        agent: The name of one of our agents, or a class that is called as `agent(task, seed=seed, **settings)`.
        n_actions: The number of grid points, both ends included.
        settings: The inner agent's own keywords, and those that every agent takes.

    Attributes:
        agent: The inner agent. Its action k is the control `controls[k]`.
    """

    takes_finite = False

    def __init__(
        self, env: Env | Task, agent: str | Callable[..., Agent] = "PSRL", n_actions: int = 9, **settings: Any
    ) -> None:
        super().__init__(env, **{name: settings.pop(name) for name in Options.__annotations__ if name in settings})
        if not callable(agent) and not (isinstance(agent, str) and agent in markov_agents.AGENTS):
            raise unknown_name("agent", agent, markov_agents.AGENTS)
        build: Any = getattr(markov_agents, agent) if isinstance(agent, str) else agent
        if not (getattr(build, "takes_finite", True) and getattr(build, "learns_from_observe", True)):
            raise ValueError(
                f"ActionGrid needs an agent that learns finite actions through observe, such as PSRL. "
                f"Give {build.__name__} the continuous env itself."
            )
        n_actions = whole_number("n_actions", n_actions, 2)
        finite = dataclasses.replace(self.task, n_actions=n_actions, control_bounds=(0.0, 1.0))
        self.agent: Agent = build(finite, seed=self.seed, **settings)
        self.controls = np.arange(n_actions) / (n_actions - 1)

    def act(self, state: int) -> Array:
        action = self.agent.act(read_index("The state", state, self.task.n_states))
        point = read_index("The inner agent's action", action, len(self.controls))
        return self.task.to_action(self.controls.item(point))

    def observe(
        self, state: int, action: Any, reward: float, next_state: int, terminated: bool = False, truncated: bool = False
    ) -> None:
        state, control, reward, next_state = self.task.read_step(state, action, reward, next_state)
        nearest, (low, high) = round(control * (len(self.controls) - 1)), self.task.control_bounds
        # Actions are float32, whose rounding grows with their size and not with the width of their bounds.
        miss = abs(control - self.controls.item(nearest))
        if miss <= _ROUNDING or miss * (high - low) <= _ROUNDING * max(-low, high):
            self.agent.observe(state, nearest, reward, next_state, terminated, truncated)
        elif isinstance(self.agent, Baseline):
            self.agent.pass_over(state)

    def policy(self) -> Array:
        policy = np.asarray(self.agent.policy())
        return self.controls[policy] if policy.ndim == 1 else policy  # a row of weights already stands for a grid

    def action_values(self) -> Floats:
        """`[s, k]` estimates for `controls[k]`."""
        return self.agent.action_values()

    @property
    def stand_in(self) -> str | None:
        return self.agent.stand_in

    def _count_steps(self) -> int:
        return self.agent.steps if isinstance(self.agent, CompiledAgent) else super()._count_steps()

    def _play(self, run: Run, steps: int) -> int:
        inner = self.agent
        plain = type(self).act is ActionGrid.act and type(self).observe is ActionGrid.observe
        if not (plain and isinstance(inner, CompiledAgent) and inner._can_fuse(run)):
            return super()._play(run, steps)
        inner._settle()
        mind = Pack(Mind(_Grid(inner.memory, len(self.controls) - 1), inner._clock))
        return inner._play_fused(run, steps, calls_of(_on_a_grid(inner.kernels), True), mind)


class _Grid(NamedTuple):
    memory: Any
    intervals: int


@functools.cache
def _on_a_grid(kernels: Kernels) -> Kernels:
    propose, update = kernels

    @kernel
    def act(grid: _Grid, state: int) -> float:
        return float(propose(grid.memory, state) / grid.intervals)

    @kernel
    def observe(grid: _Grid, state: int, control: float, reward: float, arrival: int, ends: bool, cut: bool) -> bool:
        return update(grid.memory, state, int(control * grid.intervals + 0.5), reward, arrival, ends, cut)

    return Kernels(act, observe)
