"""The disk cache of compiled code, which is never stale."""

import hashlib
import inspect
import types
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.extending import is_jitted

_MACHINERY = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()


def stamped(function: Any) -> Any:
    """Note the function's source now, while the file still holds what was imported."""
    source = Path(function.__code__.co_filename)
    function.source_digest = hashlib.sha256(source.read_bytes()).hexdigest() if source.is_file() else uuid.uuid4().hex
    return function


class ContentCache(NullCache):  # type: ignore[misc]
    """A disk cache with one entry per version of everything that a function is compiled from.

    numba's own cache misses edits to callees in other files, and numbers the signatures of a function in a shared
    index, which processes that start together can overwrite. Naming each entry by its content cures both.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = cast(types.FunctionType, function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        return self._entry(signature).load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        self._entry(signature).save_overload(signature, result)

    def _entry(self, signature: Any) -> Any:
        parts = [_MACHINERY, *_ingredients(self._function, set()), *_layout(signature)]
        digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:20]
        # numba names an entry after a function, and pickles its closure, so hand it a renamed one with empty cells.
        code = self._function.__code__
        namesake = types.FunctionType(code, {}, closure=tuple(types.CellType(None) for _ in code.co_freevars))
        namesake.__qualname__ = f"{code.co_name}_{digest}"
        try:
            return FunctionCache(namesake)
        except RuntimeError:  # no folder is writable
            return NullCache()


def _ingredients(function: Any, seen: set[Any]) -> Iterator[str]:
    """A line for each source file and constant that compiling `function` reads."""
    seen.add(function)
    yield f"{function.__module__}.{function.__qualname__} {function.source_digest}"
    for value in _references(function):
        callee = value.py_func if is_jitted(value) else value
        if inspect.isfunction(callee) and hasattr(callee, "source_digest"):
            yield callee.__qualname__
            if callee not in seen:
                yield from _ingredients(callee, seen)
        elif isinstance(value, np.ndarray):
            yield hashlib.sha256(value.tobytes()).hexdigest()
        elif isinstance(value, int | float | str | tuple | np.generic | np.dtype):
            yield repr(value)
        elif isinstance(value, type):
            yield repr(getattr(value, "_fields", ()))


def _references(function: Any) -> Iterator[Any]:
    """The closure cells, defaults, globals and attributes of our modules that `function` names."""
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    yield from function.__defaults__ or ()
    names = list(_names(function.__code__))
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        yield value
        if inspect.ismodule(value) and value is not np:
            yield from (vars(value)[name] for name in names if name in vars(value))


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _layout(numba_types: Any) -> Iterator[str]:
    """Argument types with the names of their fields, which numba leaves out of a NamedTuple's."""
    for numba_type in numba_types:
        yield str(numba_type)
        if isinstance(numba_type, numba.types.BaseTuple):
            yield repr((getattr(numba_type, "instance_class", None), getattr(numba_type, "fields", ())))
            yield from _layout(numba_type)
