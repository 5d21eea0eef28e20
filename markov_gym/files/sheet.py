"""The cells of a delimited text file, by column, with the means to name the line of any row."""

import contextlib
import csv
import dataclasses
import itertools
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from markov_gym.arrays import Array, Flags, Integers
from markov_gym.chains.validation import check_size
from markov_gym.files.header import Header, find_header
from markov_gym.files.spreadsheet import as_integer

MAX_BYTES = 4 * 2**30
NUMBER_COLUMNS = ("control", "probability", "reward", "cost")
_ENCODING = "utf-8-sig"
_BULK_BYTES = 100_000
"""From this size pandas is faster than the csv module."""
_BLOCK_ROWS = 2**14


@dataclasses.dataclass(frozen=True)
class Sheet:
    """The rows of a file that are not blank. A column holds text, or numbers if they were plain enough."""

    path: Path
    header: Header
    columns: dict[str, Array]
    selected: Integers | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        size = path.stat().st_size
        check_size(f"The size in bytes of {path}", size, MAX_BYTES)
        try:
            with path.open(encoding=_ENCODING) as file:
                header = find_header(path, file.read(2**18))
            columns = _plain_columns(path, header) if size >= _BULK_BYTES else None
            return cls(path, header, columns or _text_columns(path, header))
        except UnicodeDecodeError:
            with path.open(encoding=_ENCODING, errors="replace") as file:
                line = next(line for line, text in enumerate(file, 1) if "\ufffd" in text)
            raise ValueError(f"{path}, line {line}: this is not UTF-8 text. Save the file as CSV UTF-8.") from None

    def only(self, rows: Flags) -> Self:
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        return dataclasses.replace(self, columns=columns, selected=np.flatnonzero(rows))

    def line(self, row: int | np.integer) -> int:
        """The line of a row. Only messages need it, so it is found by reading the file again."""
        place = row if self.selected is None else self.selected[row]
        return next(itertools.islice(_records(self.path, self.header), int(place), None))[0]

    def fault(self, row: int | np.integer, cause: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.line(row)}: {cause}")


def _records(path: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The first line and the cells of each row below the header that has something in a needed column."""
    needed, least = operator.itemgetter(*header.columns.values()), max(header.columns.values()) + 1
    with path.open(encoding=_ENCODING, newline="") as file:
        lines = itertools.islice(file, header.line, None)
        reader, line = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True), header.line + 1
        try:
            for cells in reader:
                if least <= len(cells) <= header.width or _has_spare_delimiters(cells, least, header.width):
                    if "".join(needed(cells)).strip():
                        yield line, cells
                elif "".join(cells).strip():
                    raise csv.Error(f"there {_count(len(cells))}, but the header has {header.width}")
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{path}, line {line}: {error}. Give one transition a line, with quotes around any cell that holds "
                f"{header.delimiter!r}, and close every quote."
            ) from None


def _has_spare_delimiters(cells: list[str], least: int, width: int) -> bool:
    """Empty cells beyond the header are harmless, unless an ignored last column could hold half of a split number."""
    return len(cells) > width == least and not "".join(cells[width:]).strip()


def _count(cells: int) -> str:
    return "is 1 cell" if cells == 1 else f"are {cells} cells"


def _text_columns(path: Path, header: Header) -> dict[str, Array]:
    needed = operator.itemgetter(*header.columns.values())
    cells = itertools.chain.from_iterable(needed(cells) for _, cells in _records(path, header))
    blocks = []  # of packed text, which takes a quarter of the memory of Python's strings
    while block := list(itertools.islice(cells, _BLOCK_ROWS * len(header.columns))):
        blocks.append(np.array(block, np.dtypes.StringDType()))
    if not blocks:
        raise ValueError(f"{path}, line {header.line}: there is nothing below the header. Add a line per transition.")
    return dict(zip(header.columns, np.concatenate(blocks).reshape(-1, len(header.columns)).T, strict=True))


def _plain_columns(path: Path, header: Header) -> dict[str, Array] | None:
    """The columns, parsed in bulk, if every row is blank or as regular as the first, and every number is plain."""
    _, first = next(_records(path, header), (0, []))
    if len(first) != header.width:
        return None
    sample = {name: first[place] for name, place in header.columns.items()}
    words = {name for name, cell in sample.items() if name not in NUMBER_COLUMNS and as_integer(cell) is None}
    words |= {"state", "next state"} if words & {"state", "next state"} else set()
    mark = next((mark for mark in ".," if mark in sample["probability"]), header.customary_mark)
    frame = _frame(path, header, [place for name, place in header.columns.items() if name not in words], mark)
    if frame is None:
        return None

    columns = {name: frame[place].to_numpy() for name, place in header.columns.items()}
    if (blank := np.isnan(columns["probability"])).any():
        rest = frame.loc[blank, list(header.columns.values())]
        if not (rest.isna() | rest.eq("")).all(axis=None):
            return None
        columns = {name: cells[~blank] for name, cells in columns.items()}
    for name in columns.keys() - words:
        cells = columns[name]
        if name in NUMBER_COLUMNS:
            if np.isnan(cells.min()):
                return None
        elif max(-cells.min(), cells.max()) < 2**53 and (np.floor(cells) == cells).all():
            columns[name] = cells.astype(np.int64)
        else:
            return None
    return columns


def _frame(path: Path, header: Header, numeric: list[int], mark: str) -> Any:
    """The rows as pandas reads them, with NaN for an empty number, or None if it cannot."""
    import pandas as pd

    with path.open(encoding=_ENCODING) as file:
        if mark == header.delimiter or any(line.count('"') % 2 for line in itertools.islice(file, header.line)):
            return None
    with contextlib.suppress(ValueError):
        frame = pd.read_csv(
            path.resolve(),
            sep=header.delimiter,
            decimal=mark,
            skiprows=header.line,
            header=None,
            dtype={place: np.float64 if place in numeric else object for place in range(header.width)},
            keep_default_na=False,
            na_values={place: [""] for place in numeric},
            skipinitialspace=len(numeric) < header.width,  # it is slow, and numbers are read despite their padding
            encoding=_ENCODING,
        )
        return frame if frame.shape[1] == header.width else None
    return None
