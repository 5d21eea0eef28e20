"""The harness itself: how it scales with workers and with size, and what it costs beside a loop of one's own.

Each time is that of a whole command, from starting Python to the last file of the report.
"""

import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import markov_gym
from benchmarks.speed.timing import Comparison, seconds_of

SHORT_RUNS = 10_000
LONG_RUNS = 40
LOOP_STEPS = 100_000
USUAL = {"agents": 3, "seeds": 10, "steps": 10_000}
_PROBLEM = "MarkovGym/Toymaker-v0"
_LOOP_SEEDS = 10


class PlainQLearning:
    """ε-greedy Q-learning, as one would write it in an afternoon."""

    def __init__(self, env: Any, seed: int) -> None:
        self.values = [[0.0] * env.action_space.n for _ in range(env.observation_space.n)]
        self.discount, self.random = env.unwrapped.chain.discount, random.Random(seed)

    def act(self, state: int) -> int:
        row = self.values[state]
        return self.random.randrange(len(row)) if self.random.random() < 0.1 else row.index(max(row))

    def observe(self, state: int, action: int, reward: float, next_state: int, *_: bool) -> None:
        row = self.values[state]
        row[action] += 0.1 * (reward + self.discount * max(self.values[next_state]) - row[action])

    def policy(self) -> Any:
        return np.argmax(self.values, axis=1)


def plain_loop(steps: int) -> None:
    """Print each seed's regret and final optimality gap. There are no checkpoints, stored runs or figures."""
    env, chain = gym.make(_PROBLEM), markov_gym.make_chain(_PROBLEM)
    gaps = np.asarray(markov_gym.solve(chain).gaps).tolist()
    for seed in range(_LOOP_SEEDS):
        agent, (state, _), regret = PlainQLearning(env, seed), env.reset(seed=seed), 0.0
        for _ in range(steps):
            action = agent.act(state)
            regret += gaps[state][action]
            next_state, reward, *_ = env.step(action)
            agent.observe(state, action, reward, next_state)
            state = next_state
        print(seed, regret, markov_gym.evaluate(chain, agent.policy()).optimality_gap)


def _python(*words: object) -> float:
    return seconds_of(lambda: subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True))


def _bench(agent: str, steps: int, seeds: int, workers: int, report: bool = False) -> list[float]:
    """The seconds for a benchmark in a new folder, and if asked for its report alone. `agent` is in TOML."""
    with tempfile.TemporaryDirectory() as out:
        suite = Path(out) / "suite.toml"
        suite.write_text(f'problems = ["{_PROBLEM}"]\nagents = [{agent}]\nsteps = {steps}\nseeds = {seeds}\n')
        commands = [("bench", suite, "--workers", workers, "--out", out), *[("report", out)] * report]
        return [_python("-m", "markov_bench", *command) for command in commands]


def _sized(agents: int, seeds: int, steps: int) -> list[float]:
    rates = np.linspace(0.05, 0.5, agents).round(3).tolist()
    return _bench(f'{{name = "QLearning", settings = {{epsilon = {rates}}}}}', steps, seeds, workers=2, report=True)


def _growth() -> Iterator[Comparison]:
    bench, report = _sized(**USUAL)
    size = "{agents} agents × {seeds} seeds × {steps:,} steps".format(**USUAL)
    yield Comparison(f"report, {size}", "bench, which writes it too", report, bench)
    for axis, usual in USUAL.items():
        larger = _sized(**USUAL | {axis: 10 * usual})
        for command, ours, once in zip(("bench", "report"), larger, (bench, report), strict=True):
            yield Comparison(f"{command}, ten times the {axis}", "ten of the usual size", ours, 10 * once, 1)


def _against_a_loop() -> Iterator[Comparison]:
    loop = _python("-c", f"from {__name__} import plain_loop; plain_loop({LOOP_STEPS})")
    for name, agent in [("our QLearning", "QLearning"), ("the loop's own agent", f"{__name__}:PlainQLearning")]:
        [ours] = _bench(f'"{agent}"', LOOP_STEPS, _LOOP_SEEDS, workers=1)
        job = f"bench and report, {_LOOP_SEEDS} runs of {LOOP_STEPS:,} steps of {name}, one worker"
        yield Comparison(job, "a Gymnasium loop, no report", ours, loop)


def comparisons() -> Iterator[Comparison]:
    _bench('"BetaAutomata", "QLearning"', steps=10, seeds=1, workers=1)  # fills numba's cache
    [one], [two] = (_bench('"BetaAutomata"', 5_000_000, LONG_RUNS, workers) for workers in (1, 2))
    yield Comparison(f"bench, {LONG_RUNS} runs of 5e6 steps on two workers", "one worker", two, one, 1.7)
    whole, report = _bench('"BetaAutomata"', 100, SHORT_RUNS, workers=2, report=True)
    yield Comparison(f"bench, {SHORT_RUNS:,} runs of 100 steps", "10 ms a run", whole, SHORT_RUNS * 0.01, 1)
    yield Comparison("report of those runs", "playing them", report, whole)
    yield from _growth()
    yield from _against_a_loop()
