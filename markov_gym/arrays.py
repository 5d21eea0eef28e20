"""Names for the array types that the project passes around."""

import functools
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Record: TypeAlias = Any
"""A NumPy record: named scalars that Python and kernels both read and write in place."""

_A = TypeVar("_A", bound=Array)


def frozen(array: _A) -> _A:
    """The same array, made read-only."""
    array.setflags(write=False)
    return array


def record(**fields: Any) -> Record:
    """A record with these fields, each of the type of its first value."""
    values = tuple(fields.values())
    return np.array([values], _record_type(tuple(fields), tuple(map(type, values))))[0]


@functools.cache
def _record_type(names: tuple[str, ...], kinds: tuple[type, ...]) -> np.dtype[Any]:
    return np.dtype((np.record, np.dtype(list(zip(names, kinds, strict=True)), align=True)))


def as_record(structured: Array) -> Record:
    """A writable record with the contents of a structured scalar."""
    return np.array(structured, ndmin=1).view(np.recarray)[0]
