"""The policy interface."""

import abc
import contextlib
import dataclasses
import functools
import inspect
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, TypedDict, Unpack

import numpy as np

from markov_agents.interrupts import deferred_interrupt
from markov_agents.prediction import actions_of
from markov_agents.run import Run
from markov_agents.task import Task
from markov_agents.wrapping import Env
from markov_gym.archive import PathLike
from markov_gym.arrays import Array, Floats
from markov_gym.checks import unknown_name, whole_number

_BATCH_SECONDS = 0.02
"""Batches of steps grow until they take about this long, which keeps Ctrl-C and the progress bar prompt."""
_LONGEST_BATCH = 2**16


class Options(TypedDict, total=False):
    """The keywords that every agent takes. `discount` and `reward_range` override the task's."""

    seed: int | None
    discount: float | None
    reward_range: tuple[float, float] | None


class Agent(abc.ABC):
    """A learner that sees its `Task` and its own steps, and nothing else.

    A subclass writes `act`, `observe` and `policy`, in plain Python if it likes, and draws from `self.rng`. It
    inherits `learn`, `predict` and `save`, which keeps every attribute made of arrays, numbers, text and containers.

    Args:
        env: A Gymnasium env with a `Discrete` observation, or a `Task` for a live system that has no env.
        seed: Seeds the agent, and the first `learn` calls `env.reset(seed=seed)`. The two streams are unrelated.
    """

    takes_finite: ClassVar[bool] = True
    takes_continuous: ClassVar[bool] = True
    learns_from_observe: ClassVar[bool] = True
    """False for a library that runs its own loop, and so has neither private streams nor exact resumption."""

    def __init__(self, env: Env | Task, **options: Unpack[Options]) -> None:
        for name in options:
            if name not in Options.__annotations__:
                raise unknown_name(f"option of {type(self).__name__}", name, self.option_names())
        overrides: dict[str, Any] = dict(options)
        seed = overrides.pop("seed", None)
        self.seed = secrets.randbits(32) if seed is None else whole_number("seed", seed)
        task = env if isinstance(env, Task) else Task.from_env(env)
        self.task = dataclasses.replace(task, **overrides) if overrides else task
        if not (self.takes_continuous if self.task.continuous else self.takes_finite):
            kinds = ["finite actions", "a continuous control"]
            raise ValueError(
                f"{type(self).__name__} needs {kinds[not self.task.continuous]}, but this problem has "
                f"{kinds[self.task.continuous]}. Choose an agent for that kind, such as Adaptive."
            )
        self._steps_learned = 0
        self._run = None if isinstance(env, Task) else Run(env)
        self._bookmark: dict[str, Any] = {"state": None, "position": None}

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """The agent's own stream. Gymnasium seeds an env with the parent sequence, so the agent takes a child."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=[0]))

    @functools.cached_property
    def _predict_rng(self) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=[1]))

    @classmethod
    def option_names(cls) -> list[str]:
        """The keywords that the constructor names."""
        signatures = [inspect.signature(vars(base)["__init__"]) for base in cls.__mro__ if "__init__" in vars(base)]
        parameters = [p for signature in signatures for p in list(signature.parameters.values())[2:]]
        named = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        return list(dict.fromkeys([*named, *Options.__annotations__]))

    @abc.abstractmethod
    def act(self, state: int) -> Any:
        """The action to try in `state`: an int, or a float32 array of shape (1,)."""

    @abc.abstractmethod
    def observe(
        self, state: int, action: Any, reward: float, next_state: int, terminated: bool = False, truncated: bool = False
    ) -> None:
        """Learn from one step. `action` is the one that really ran, whether or not `act` proposed it."""

    @abc.abstractmethod
    def policy(self) -> Array:
        """What the agent would commit to now, ready for `markov_gym.evaluate`. Asking changes nothing."""

    def action_values(self) -> Floats:
        """`[s, a]` estimates, with −inf for unavailable actions, where the algorithm has them."""
        raise NotImplementedError(f"{type(self).__name__} does not estimate action values.")

    @property
    def stand_in(self) -> str | None:
        """What the agent optimises in place of the task's criterion, if it cannot optimise that."""
        return None

    @property
    def steps(self) -> int:
        """How many steps the agent has learned from. Unless a subclass keeps its own count here, those of `learn`."""
        return int(vars(self)["steps"]) if "steps" in vars(self) else self._count_steps()

    @steps.setter
    def steps(self, count: int) -> None:
        vars(self)["steps"] = count

    def _count_steps(self) -> int:
        return self._steps_learned

    @property
    def env(self) -> Env | None:
        return None if self._run is None else self._run.env

    @env.setter
    def env(self, env: Env | Task) -> None:
        if env is not self.env and not isinstance(env, Task):
            self.set_env(env)

    def set_env(self, env: Env) -> None:
        """Carry on in `env`: one of ours from where the last stood, any other from a reset."""
        theirs = Task.from_env(env)
        if not self.task.same_spaces(theirs):
            raise ValueError(f"The agent has learned {self.task}, but the env's spaces or masks differ: {theirs}.")
        bookmark, self._run = self._place(), Run(env)
        self._run.resume(bookmark, self.seed, self.steps)

    def learn(self, total_timesteps: int, progress_bar: bool = False) -> Self:
        """Act and learn for that many more steps. After Ctrl-C the agent can be saved or carry on."""
        remaining, batch = whole_number("total_timesteps", total_timesteps), 64
        if "_run" not in vars(self):
            raise ValueError(f"{type(self).__name__}.__init__ must call super().__init__(env, **options).")
        if self._run is None:
            raise ValueError("This agent has no env to learn on. Call set_env(env), or use act and observe.")
        with _progress(type(self).__name__, remaining, progress_bar) as advance:
            while remaining:
                start = time.perf_counter()
                played = self._play(self._run, min(batch, remaining))
                seconds = time.perf_counter() - start
                if played == batch or seconds > _BATCH_SECONDS:
                    batch = max(1, min(int(played * _BATCH_SECONDS / (seconds + 1e-9)), 8 * batch, _LONGEST_BATCH))
                remaining -= played
                advance(played)
        return self

    def _play(self, run: Run, steps: int) -> int:
        """Play at least one and at most `steps` steps, and say how many."""
        before = self._steps_learned
        with deferred_interrupt() as interrupted:
            state = run.current_state(self.seed)
            while self._steps_learned < before + steps and not interrupted:
                action = self.act(state)
                observation, reward, terminated, truncated, _ = run.env.step(action)
                run.state = next_state = int(observation)
                try:
                    self.observe(state, action, float(reward), next_state, terminated, truncated)
                finally:
                    state = run.reset() if terminated or truncated else next_state
                self._steps_learned += 1
            run.leave()
        return self._steps_learned - before

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Array, Any]:
        """The actions of `policy()` for one state or a batch, as in Stable-Baselines3. Learning is not affected."""
        return actions_of(self, observation, action_masks, None if deterministic else self._predict_rng), state

    def _shared_policy(self) -> Array:
        """`policy()` for callers that promise not to change it."""
        return np.asarray(self.policy())

    def save(self, path: PathLike) -> None:
        """Write the agent and its place in the env, atomically. `markov_agents.load` resumes from it exactly."""
        from markov_agents.saving import save

        save(self, path)

    def _place(self) -> dict[str, Any]:
        return self._bookmark if self._run is None else self._run.bookmark()

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: seed {self.seed}, {self.steps:,} steps>"


@contextlib.contextmanager
def _progress(name: str, total: int, shown: bool) -> Iterator[Callable[[int], None]]:
    if not shown:
        yield lambda _: None
        return
    from rich.progress import Progress

    with Progress() as bar:
        task = bar.add_task(name, total=total)
        yield lambda steps: bar.advance(task, steps)
