"""Learned policies with finitely many actions, set against the optimal one state by state."""

from typing import NamedTuple

import numpy as np

from markov_bench.results import Results
from markov_bench.running.record import NO_ACTION


class Cell(NamedTuple):
    """The action that most seeds settle on in a state, and the chance over seeds of an optimal one."""

    action: str
    optimal: float


def policy_row(results: Results, problem: str, agent: str, step: int) -> list[Cell]:
    labels, sketches = results.problems[problem]["action_labels"], results.policies(problem, agent, step)
    cells = []
    for actions, optimal in zip(sketches[:, 0].T.astype(int), sketches[:, 1].T, strict=True):
        values, counts = np.unique(actions, return_counts=True)
        favourite = values[counts.argmax()]
        cells.append(Cell("·" if favourite == NO_ACTION else labels[favourite], float(optimal.mean())))
    return cells
