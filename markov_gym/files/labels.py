"""Numbering the labels of states and actions: in numeric order if all are integers, else as they first appear."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from markov_gym.arrays import Array, Flags, Integers
from markov_gym.chains.chain import Labels
from markov_gym.files.sheet import Sheet
from markov_gym.files.spreadsheet import as_integer, from_text

_MOST_TYPED, _LONGEST_TYPED = 2000, 60
"""More labels than this, or longer ones, come from a program and have no slips."""


class Numbering(NamedTuple):
    """Labels in order, and for each column the number of the label in each row."""

    labels: Labels
    columns: list[Integers]

    def find(self, names: Iterable[Any]) -> list[int | None]:
        """The number of each label that a user names, for whom 3 and "3" are the same."""
        numeric = isinstance(self.labels[0], int)
        wanted = [as_integer(str(name)) if numeric else from_text(str(name)) for name in names]
        places: dict[Any, int] = dict(zip(self.labels, range(len(self.labels)), strict=True)) if wanted else {}
        return [places.get(label) for label in wanted]


def read_labels(sheet: Sheet, *names: str) -> Numbering:
    """Number the labels that the named columns share."""
    columns = [sheet.columns[name] for name in names]
    if columns[0].dtype == np.int64:
        return _of_integers(columns)
    by_cell: dict[str, int] = defaultdict()
    by_cell.default_factory = by_cell.__len__  # type: ignore[attr-defined]
    codes = np.empty((len(columns[0]), len(columns)), np.int32)
    for start in range(0, len(codes), 2**16):
        block = np.stack([column[start : start + 2**16] for column in columns], axis=1)
        cells = map(by_cell.__getitem__, block.ravel().tolist())
        codes[start : start + 2**16] = np.fromiter(cells, np.int32, block.size).reshape(block.shape)
    for code, cell in enumerate(by_cell):
        if not cell.strip():
            row, column = np.argwhere(codes == code)[0]
            raise sheet.fault(row, f"the {names[column]} is empty. Fill it in on every line, or remove the line.")

    numeric = all(as_integer(cell) is not None for cell in by_cell)
    meant: list[Any] = list(map(as_integer if numeric else from_text, by_cell))
    labels = sorted(set(meant)) if numeric else list(dict.fromkeys(meant))
    places = {label: place for place, label in enumerate(labels)}
    renumbered = np.array([places[label] for label in meant], np.int32)
    return Numbering(labels, [renumbered[column] for column in codes.T])


def look_alikes(labels: Labels) -> list[list[int]]:
    """The groups of labels that differ only as a slip would make them: in case, spacing or a final full stop."""
    groups = defaultdict(list)
    for place, label in enumerate(labels):
        if isinstance(label, str):
            groups[re.sub(r"[\s\0\u200b\ufeff]|\.$", "", unicodedata.normalize("NFKC", label).casefold())].append(place)
    return [group for group in groups.values() if len(group) > 1]


def near_misses(labels: Labels, sound: Flags) -> Iterator[tuple[int, int]]:
    """Each label that is not `sound`, with a sound one that it would be but for one slip in a long word."""
    if len(labels) <= _MOST_TYPED:
        known = {key: place for place in np.flatnonzero(sound).tolist() for key in _shortened(labels[place])}
        for place in np.flatnonzero(~sound).tolist():
            yield from ((place, known[key]) for key in _shortened(labels[place]) if key in known)


def _shortened(label: int | str) -> Iterator[str]:
    """The label, and each form of it that lacks one letter. A last letter often tells states apart, so it stays."""
    if isinstance(label, str) and len(label) <= _LONGEST_TYPED:
        yield label
        for word in re.finditer(r"[^\W\d_]{5,}", label):
            yield from (label[:place] + label[place + 1 :] for place in range(word.start(), word.end() - 1))


def _of_integers(columns: list[Array]) -> Numbering:
    low, high = min(int(column.min()) for column in columns), max(int(column.max()) for column in columns)
    if high - low > 4 * len(columns[0]):  # labels far apart, which must not be taken for a size
        labels = np.unique(np.concatenate([np.unique(column) for column in columns]))
        return Numbering(labels.tolist(), [np.searchsorted(labels, column).astype(np.int32) for column in columns])
    used = np.zeros(high - low + 1, bool)
    offsets = [column - low if low else column for column in columns]
    for column in offsets:
        used[column] = True
    if used.all():
        return Numbering(range(low, high + 1), [column.astype(np.int32) for column in offsets])
    places = np.cumsum(used, dtype=np.int32) - 1
    return Numbering((np.flatnonzero(used) + low).tolist(), [places[column] for column in offsets])
