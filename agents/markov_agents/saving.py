"""Saving agents as arrays and JSON. Loading only looks classes up, and never imports what a file names."""

import collections
import dataclasses
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

import markov_agents
from markov_agents.agent import Agent
from markov_agents.task import Task
from markov_agents.wrapping import Env
from markov_gym.archive import PathLike, read_archive, write_archive
from markov_gym.arrays import Array, as_record

FORMAT_VERSION = 2
"""Format 1 is the same without the pool: every array is a member of the archive."""

_POOLED_BYTES = 2**16
"""Arrays up to this size share one member, since a member costs as much time as this many bytes do."""
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def save(agent: Agent, path: PathLike) -> None:
    encoder = _Encoder()
    description = encoder.encode(agent, "agent")
    description["pool"], members = _pooled(encoder.arrays)
    write_archive(path, "agent", FORMAT_VERSION, description, members)


def load(path: PathLike, env: Env | None = None, **functions: Callable[..., Any]) -> Agent:
    """Read a saved agent, to carry on exactly where it stopped.

    No code from the file runs, except that an `SB3Agent` holds an archive of Stable-Baselines3's own, which is
    pickled: load those from sources that you trust.

    Args:
        path: What `agent.save` wrote. The class of an agent of your own must have been imported.
        env: Needed for `learn`. A fresh env of ours is put back where the saved run stood; any other is reset.
        functions: A file holds no code, so pass again any function that the agent keeps, such as `radius=`.
    """
    for name, function in functions.items():
        if not callable(function):
            raise ValueError(
                f"A saved agent keeps its settings, and load takes only env and functions. Leave out {name}=."
            )
    if isinstance(env, Task):
        raise ValueError("A saved agent keeps its Task. Pass load an env to learn on, or leave it out.")
    archive = read_archive(path, "agent", FORMAT_VERSION)
    try:
        arrays = _unpooled(archive.description.get("pool", {}), archive.arrays)
        agent: Agent = _Decoder(arrays, functions).decode({"agent": archive.description["agent"]})
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged or not a saved markov-gym agent: {error!r}.") from None
    if env is not None:
        agent.set_env(env)
    return agent


def _pooled(arrays: dict[str, Array]) -> tuple[dict[str, Any], dict[str, Array]]:
    """The type, shape and offset of each small array in the member "pool", and all the members to write."""
    index, members, pool = {}, {}, bytearray()
    for key, array in arrays.items():
        if 0 < array.nbytes <= _POOLED_BYTES:
            index[key] = [dtype_to_descr(array.dtype), array.shape, len(pool)]
            pool += array.tobytes()
        else:
            members[key] = array
    return index, members | {"pool": np.frombuffer(pool, np.uint8)}


def _unpooled(index: dict[str, Any], members: dict[str, Array]) -> dict[str, Array]:
    return members | {
        key: np.frombuffer(members["pool"], descr_to_dtype(kind), math.prod(shape), offset).reshape(shape).copy()
        for key, (kind, shape, offset) in index.items()
    }


class _Encoder:
    """Turns a value into JSON, as {kind: content}, and sets its arrays aside."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._stored: dict[int, tuple[str, Any]] = {}

    def encode(self, value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return {"array": self._store(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Agent):
            state = value.__getstate__() | {"_run": None, "_bookmark": value._place()}
            return {"agent": [type(value).__module__, type(value).__qualname__, self._fields(state)]}
        if isinstance(value, Task):
            return {"task": self._fields({f.name: getattr(value, f.name) for f in dataclasses.fields(value)})}
        if isinstance(value, np.random.Generator):
            return {"generator": self.encode(value.bit_generator.state, name)}
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return {"named": [type(value).__module__, type(value).__name__, self._fields(value._asdict())]}
        if type(value) is dict:
            return {"dict": [[self.encode(key, name), self.encode(item, name)] for key, item in value.items()]}
        if type(value) is collections.deque:
            return {"deque": [self.encode(list(value), name), value.maxlen]}
        if type(value) in _COLLECTIONS.values():
            return {type(value).__name__: [self.encode(item, name) for item in value]}
        if callable(value):
            return {"function": name.lstrip("_")}
        raise ValueError(
            f"The attribute {name!r} is of type {type(value).__name__}, which cannot be saved without pickle. Keep it "
            "as arrays, numbers, text, lists or dicts, or convert it in __getstate__ and __setstate__."
        )

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value, name) for name, value in fields.items()}

    def _store(self, value: Any) -> list[str]:
        key, _ = self._stored.setdefault(id(value), (str(len(self._stored)), value))  # aliases stay aliases
        self.arrays[key] = np.asarray(value)
        if isinstance(value, np.generic):
            return [key, "record" if value.dtype.names else "scalar"]
        return [key, "writable" if value.flags.writeable else "frozen"]


class _Decoder:
    def __init__(self, arrays: dict[str, Array], functions: dict[str, Callable[..., Any]]) -> None:
        self._arrays, self._functions = arrays, functions
        self._records: dict[str, Any] = {}

    def decode(self, encoded: Any) -> Any:
        if not isinstance(encoded, dict):
            return encoded
        [(kind, content)] = encoded.items()
        match kind:
            case "array":
                return self._array(*content)
            case "agent":
                agent = object.__new__(_agent_class(*content[:2]))
                agent.__setstate__(self._fields(content[2]))
                return agent
            case "task":
                return Task(**self._fields(content))
            case "generator":
                state = self.decode(content)
                bits = {name: getattr(np.random, name) for name in _BIT_GENERATORS}[state["bit_generator"]]()
                bits.state = state
                return np.random.Generator(bits)
            case "named":
                return _named_tuple_class(*content[:2])(**self._fields(content[2]))
            case "dict":
                return {self.decode(key): self.decode(item) for key, item in content}
            case "deque":
                return collections.deque(self.decode(content[0]), content[1])
            case "function":
                if content not in self._functions:
                    raise ValueError(f"a file holds no code, so pass the agent's function as load(..., {content}=...).")
                return self._functions[content]
        return _COLLECTIONS[kind](map(self.decode, content))

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in fields.items()}

    def _array(self, key: str, form: str) -> Any:
        array = self._arrays[key]
        if form == "record":
            return self._records.setdefault(key, as_record(array))
        array.flags.writeable = form == "writable"
        return array[()] if form == "scalar" else array


def _agent_class(module: str, name: str) -> type[Agent]:
    if module.startswith("markov_agents.") and name in markov_agents.AGENTS:
        ours: type[Agent] = getattr(markov_agents, name)
        return ours
    namesakes = [kind for kind in _descendants(Agent) if kind.__qualname__ == name]
    # A class saved from a script has the module __main__, and another name once that script is imported.
    matches = [kind for kind in namesakes if kind.__module__ == module] or namesakes
    if not matches:
        raise ValueError(f"it holds an agent of class {name} from {module}. Import that class first.")
    return matches[-1]


def _descendants(kind: Any) -> Iterator[type[Agent]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def _named_tuple_class(module: str, name: str) -> Any:
    kind = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if not (isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")):
        raise ValueError(f"it holds a named tuple {name} from {module}. Import that module first.")
    return kind
