"""The chain in a table with one transition a line."""

import difflib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from markov_gym.arrays import Flags, Floats, Integers
from markov_gym.chains import Chain, ContinuousChain, FiniteChain
from markov_gym.chains.chain import Labels
from markov_gym.chains.knots import Knots
from markov_gym.chains.validation import ROUNDING, ROW_SUM_TOLERANCE, leaks
from markov_gym.files.labels import Numbering, look_alikes, near_misses, read_labels
from markov_gym.files.numbers import read_numbers
from markov_gym.files.sheet import Sheet


class _Lines(NamedTuple):
    """A table's columns, with the states numbered. `terms` is "reward" or "cost"."""

    sheet: Sheet
    labels: Labels
    terminal: Flags
    origins: Integers
    targets: Integers
    probabilities: Floats
    terms: str
    payoffs: Floats

    @property
    def barring(self) -> Flags:
        """The lines that mark their action as unavailable."""
        flags: Flags = self.payoffs == (np.inf if self.terms == "cost" else -np.inf)
        return flags


def read_table(path: Path, discount: float | None, initial: Any, terminal: Any, outcome: Any) -> Chain:
    sheet = _one_outcome(Sheet.read(path), outcome)
    numbers = read_numbers(sheet)
    states = read_labels(sheet, "state", "next state")
    terms = "cost" if "cost" in numbers else "reward"
    origins, targets = states.columns
    ends = _flags(sheet, states, "terminal", terminal)
    lines = _Lines(sheet, states.labels, ends, origins, targets, numbers["probability"], terms, numbers[terms])
    _check_numbers(lines, numbers.get("control"))
    starts = _flags(sheet, states, "initial", initial)
    _check_states(lines, starts)
    options = {"terminal": ends, "discount": discount, "state_labels": states.labels}
    options["initial"] = starts / starts.sum() if starts.any() else None
    return _continuous(lines, numbers["control"], options) if "control" in numbers else _finite(lines, options)


def _one_outcome(sheet: Sheet, outcome: Any) -> Sheet:
    if "idoutcome" not in sheet.columns:
        if outcome is not None:
            raise ValueError(f"{sheet.path} has no idoutcome column, so it holds one model. Leave out outcome=.")
        return sheet
    models = read_labels(sheet, "idoutcome")
    choices = _some(models.labels)
    if outcome is None:
        if len(models.labels) > 1:
            count = len(models.labels)
            raise ValueError(f"{sheet.path} holds {count} models, by idoutcome. Pick one with outcome=: {choices}.")
        return sheet
    [chosen] = models.find([outcome])
    if chosen is None:
        raise ValueError(f"{sheet.path} has no idoutcome {outcome!r}. Set outcome= to one of {choices}.")
    return sheet.only(models.columns[0] == chosen)


def _flags(sheet: Sheet, states: Numbering, option: str, given: Any) -> Flags:
    """The states that an option names."""
    if option == "initial" and isinstance(given, Mapping):
        raise ValueError("initial= takes a label or a list of them. For other odds, build the chain from arrays.")
    several = np.iterable(given) and not isinstance(given, str)
    names = list(given) if several else [] if given is None else [given]
    flags = np.zeros(len(states.labels), bool)
    for name, state in zip(names, states.find(names), strict=True):
        if state is None:
            hint = _nearest(name, states.labels) or f" Its states are {_some(states.labels)}."
            raise ValueError(f"{option}= names {name!r}, which is not a state of {sheet.path}.{hint}")
        flags[state] = True
    return flags


def _check_numbers(lines: _Lines, controls: Floats | None) -> None:
    chances, finite = lines.probabilities, np.isfinite(lines.payoffs)
    rules = [
        ("probability", chances, (chances > -ROUNDING) & (chances <= 1 + ROW_SUM_TOLERANCE), "from 0 to 1"),
        (lines.terms, lines.payoffs, finite | lines.barring if controls is None else finite, "a finite number"),
    ]
    if controls is not None:
        rules.append(("control", controls, (controls >= 0) & (controls <= 1), "from 0 to 1"))
    for name, values, valid, rule in rules:
        if not valid.all():
            row = valid.argmin()
            raise lines.sheet.fault(row, f"the {name} is {str(values[row]).replace('nan', 'NaN')}, but must be {rule}.")


def _check_states(lines: _Lines, starts: Flags) -> None:
    left, entered = lines.terminal.copy(), starts.copy()
    left[lines.origins] = entered[lines.targets] = True
    if not left.all():
        row = left[lines.targets].argmin()
        label = lines.labels[lines.targets[row]]
        raise lines.sheet.fault(
            row,
            f"state {label!r} is only ever a destination, so it has no available action."
            f"{_nearest(label, lines.labels)} Correct it, add its lines, or name it in terminal= if it is an end.",
        )
    if entered.all():
        return
    for group in look_alikes(lines.labels):
        if not entered[group].all():
            raise _misspelt(lines.sheet, "state", lines.labels, group, group[entered[group].argmin()], lines.origins)
    # A word that is one letter off may be a state in its own right, so this model cannot be refused.
    for suspect, twin in near_misses(lines.labels, entered):
        doubt = _misspelt(lines.sheet, "state", lines.labels, [suspect, twin], suspect, lines.origins)
        warnings.warn(f"{doubt} Nothing leads to it: if it is a start, name it in initial=.", stacklevel=4)
        break


def _finite(lines: _Lines, options: dict[str, Any]) -> FiniteChain:
    labels, [actions] = read_labels(lines.sheet, "action")
    for group in look_alikes(labels):
        users = [np.unique(lines.origins[actions == action]) for action in group]
        if len(np.unique(np.concatenate(users))) == sum(map(len, users)):  # no state offers a choice between them
            raise _misspelt(lines.sheet, "action", labels, group, group[-1], actions)
    try:
        options = options | {f"{lines.terms}s": lines.payoffs, "action_labels": labels}
        return FiniteChain.from_outcomes(lines.origins, actions, lines.targets, lines.probabilities, **options)
    except ValueError as error:
        _, pairs = np.unique(lines.origins.astype(np.int64) * len(labels) + actions, return_inverse=True)
        _checked_sums(lines, pairs, "action", np.array(labels, object)[actions])
        raise ValueError(f"{lines.sheet.path}: {error}") from None


def _continuous(lines: _Lines, controls: Floats, options: dict[str, Any]) -> ContinuousChain:
    """Each control of a state is a knot. Terminal states get knots at 0 and 1, and loop."""
    points, of_line = np.unique(lines.origins + 1j * controls, return_inverse=True)
    sums = _checked_sums(lines, of_line, "control", controls)
    live, ends = ~lines.terminal[lines.origins], np.flatnonzero(lines.terminal).repeat(2)
    of_line, loops = of_line[live], len(points) + np.arange(len(ends))
    kept = np.append(np.flatnonzero(~lines.terminal[points.real.astype(int)]), loops)
    points = np.append(points, ends + 1j * (np.arange(len(ends)) % 2))
    kept = kept[np.argsort(points[kept], kind="stable")]
    knots = Knots(np.searchsorted(points[kept].real, np.arange(len(lines.labels) + 1)), points[kept].imag)
    lowest, highest = knots.controls[knots.first[:-1]], knots.controls[knots.first[1:] - 1]
    if (short := (lowest > 0) | (highest < 1)).any():
        state = int(short.argmax())
        raise lines.sheet.fault(
            (lines.origins == state).argmax(),
            f"the controls of state {lines.labels[state]} run from {lowest[state]:g} to {highest[state]:g}. "
            "Add lines for control 0 and control 1.",
        )
    entries = np.append(of_line, loops), np.append(lines.targets[live], ends)
    weights = np.append(lines.probabilities[live], np.ones(len(ends)))
    rows = sparse.csr_array((weights, entries), (len(points), len(lines.labels)))
    payoffs = np.bincount(of_line, (lines.probabilities * lines.payoffs)[live] / sums[of_line], len(points))
    options = options | {f"{lines.terms}s": payoffs[kept]}
    return ContinuousChain.from_knots(knots, rows[kept], knots, **options)


def _checked_sums(lines: _Lines, groups: Integers, kind: str, choices: Any) -> Floats:
    """The total probability of each group of lines that share a state and one of `choices`."""
    sums: Floats = np.bincount(groups, lines.probabilities).astype(np.float64, copy=False)
    excused = (np.bincount(groups, lines.barring) > 0)[groups] | lines.terminal[lines.origins]
    if (faulty := leaks(sums)[groups] & ~excused).any():
        row = faulty.argmax()
        raise lines.sheet.fault(
            row,
            f"the probability of state {lines.labels[lines.origins[row]]}, {kind} {choices[row]} sums to "
            f"{sums[groups[row]]:.9g} over {_count_lines((groups == groups[row]).sum())}. Make it sum to 1, to within "
            f"{ROW_SUM_TOLERANCE:g}: look for a line that is missing, repeated, rounded or spelt differently.",
        ) from None
    return sums


def _count_lines(count: int) -> str:
    return "this line alone" if count == 1 else f"this line and {count - 1} more"


def _misspelt(sheet: Sheet, kind: str, labels: Labels, group: list[int], suspect: int, column: Integers) -> ValueError:
    twin = next(place for place in group if place != suspect)
    return sheet.fault(
        (column == suspect).argmax(),
        f"the {kind} {labels[suspect]!r} looks like another spelling of {labels[twin]!r}. "
        "Spell them alike, or rename one if they differ.",
    )


def _nearest(label: Any, labels: Labels) -> str:
    words = {other.casefold(): other for other in labels[:10_000] if isinstance(other, str) and other != label}
    close = difflib.get_close_matches(str(label).casefold(), words, n=1, cutoff=0.7)
    return f" Did you mean {words[close[0]]!r}?" if close else ""


def _some(labels: Labels) -> str:
    shown = labels if len(labels) <= 8 else [*labels[:5], "...", labels[-1]]
    return ", ".join(map(str, shown))
