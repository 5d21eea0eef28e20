"""Agents saved by a release must open, whole, in every later one."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import markov_agents

FILES = sorted((Path(__file__).parents[1] / "data").glob("agents_format_*/*.npz"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_file_opens_and_carries_on(path):
    saved = json.loads(path.with_name("contents.json").read_text(encoding="utf-8"))[path.stem]
    agent = markov_agents.load(path, gym.make(saved["problem"]))
    np.testing.assert_allclose(agent.policy()[..., :8], saved["policy"], atol=1e-6)
    assert agent.learn(200).steps == saved["steps"] + 200
