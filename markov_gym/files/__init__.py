"""Chains in files: .npz keeps the whole chain, and .csv or .tsv its transitions, rewards and labels."""

from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from markov_gym.checks import criterion

if TYPE_CHECKING:
    from markov_gym.archive import PathLike
    from markov_gym.chains import Chain

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
"""The delimiter that each kind of text file is written with. Spreadsheets call tab-separated files .txt."""
SUFFIXES = (*DELIMITERS, ".npz")


def read_chain(
    path: "PathLike",
    *,
    discount: float | EllipsisType | None = ...,
    initial: Any = None,
    terminal: Any = None,
    outcome: Any = None,
) -> "Chain":
    """Read a finite or continuous chain from a .csv, .tsv or .npz file.

    Args:
        path: The file. A table has one transition a line: state, action (or control), next state, probability, and
            reward or cost.
        discount: The criterion. Left out, it is as saved in an .npz, and the long-run average for a table.
        initial: For a table, the label or labels of the states to start in, each as likely. By default all but the
            terminal ones. Under the average criterion this is also where an episode restarts.
        terminal: For a table, the label or labels of the states that end an episode.
        outcome: For a table with several models, the `idoutcome` of the one to read.

    Raises:
        ValueError: With the line and the cause, if the file is not a valid chain.
    """
    from markov_gym.files.npz import read_npz
    from markov_gym.files.reading import read_table

    if discount is not ...:
        discount = criterion(discount)
    if _suffix(path) != ".npz":
        return read_table(Path(path), None if discount is ... else discount, initial, terminal, outcome)
    for name, value in {"initial": initial, "terminal": terminal, "outcome": outcome}.items():
        if value is not None:
            raise ValueError(f"{path} holds one whole chain. Leave out {name}=, which is for tables.")
    chain = read_npz(path)
    return chain if discount is ... else chain.with_discount(discount)


def write_chain(chain: "Chain", path: "PathLike") -> None:
    """Write a chain, in the format that the suffix of `path` names. The file appears whole or not at all."""
    from markov_gym.files.npz import write_npz
    from markov_gym.files.writing import write_table

    if (suffix := _suffix(path)) == ".npz":
        write_npz(chain, path)
    else:
        write_table(chain, path, DELIMITERS[suffix])


def _suffix(path: "PathLike") -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(
            f"{path} must end in .csv, .tsv or .npz. From a spreadsheet, save the sheet as CSV UTF-8. "
            'From Python, call chain.save("model.npz").'
        )
    return suffix
