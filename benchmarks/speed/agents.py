"""Each agent's other calls against Stable-Baselines3's PPO, and how its `learn` grows with ten times the job."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import markov_agents
from benchmarks.speed.timing import Comparison, best_seconds, tenfold

_STEPS, _SIZES = 20_000, (12, 120)
_PROBLEMS = {"finite": "markov_gym:MarkovGym/Garnet-v0", "continuous": "markov_gym:MarkovGym/RandomContinuous-v0"}


def _calls(agent: Any, load: Callable[[Path], object], file: Path, policy: Callable[[], object]) -> dict[str, Any]:
    return {
        "predict": lambda: agent.predict(1, deterministic=True),
        "policy": policy,
        "save": lambda: agent.save(file),
        "load": lambda: load(file),
    }


def _learned(kind: Any, env: gym.Env, steps: int = _STEPS) -> Any:
    return kind(env, seed=0).learn(steps)


def comparisons() -> Iterator[Comparison]:
    for actions, problem in _PROBLEMS.items():
        envs = [gym.make(problem, n_states=size) for size in _SIZES]
        for name in sorted(markov_agents.AGENTS.keys() - {"SB3Agent", "RandomAgent"}):
            kind = getattr(markov_agents, name)
            if getattr(kind, f"takes_{actions}"):
                for env in envs:
                    yield from _against_ppo(_learned(kind, env), f"{actions}, {env.observation_space.n} states")
                usual, wider = (functools.partial(_learned, kind, env) for env in envs)
                yield tenfold(f"{name}.learn, {actions}: states", wider, usual)
                yield tenfold(f"{name}.learn, {actions}: steps", functools.partial(usual, 10 * _STEPS), usual)


def _against_ppo(agent: Any, case: str) -> Iterator[Comparison]:
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", agent.env, device="cpu")
    read_out = functools.partial(model.predict, np.arange(agent.task.n_states), deterministic=True)
    with tempfile.TemporaryDirectory() as folder:
        theirs = _calls(model, PPO.load, Path(folder, "model.zip"), read_out)
        ours = _calls(agent, markov_agents.load, Path(folder, "agent.npz"), functools.partial(_fresh_policy, agent))
        for call, job in ours.items():
            yield Comparison(f"{type(agent).__name__}.{call}, {case}", "SB3's PPO", *best_seconds(job, theirs[call]), 2)


def _fresh_policy(agent: Any) -> object:
    """`policy` is remembered between steps, so forget it first."""
    vars(getattr(agent, "agent", agent)).pop("_known_policy", None)
    return agent.policy()
