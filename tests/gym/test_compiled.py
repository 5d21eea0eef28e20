"""Compiled code: its disk cache, and how it shares memory with Python."""

import copy
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from markov_gym.arrays import record
from markov_gym.compiled import Pack, compiled, kernel

CALLEE = """
from markov_gym.compiled import kernel
from amounts import AMOUNT
@kernel
def change(x):
    return x {} AMOUNT
"""
CALLER = """
import sys
from callee import change
from markov_gym.compiled import compiled

@compiled
def run(x):
    return change(x)

print(run(eval(sys.argv[1])), bool(run.stats.cache_hits))
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "amounts.py").write_text("AMOUNT = 3")
    (tmp_path / "callee.py").write_text(CALLEE.format("+"))
    (tmp_path / "caller.py").write_text(CALLER)
    return tmp_path


def start(project, argument, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    command = [sys.executable, "-B", project / "caller.py", argument]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def output(process):
    return process.communicate()[0].strip()


def test_edits_in_other_files_are_never_missed(project):
    assert output(start(project, "10")) == "13 False"
    (project / "callee.py").write_text(CALLEE.format("-"))
    assert output(start(project, "10")) == "7 False"
    (project / "amounts.py").write_text("AMOUNT = 4")
    assert output(start(project, "10")) == "6 False"


def test_processes_that_start_together_keep_their_own_code(project):
    for cached in (False, True):
        processes = [start(project, argument) for argument in ("10", "0.5")]
        assert [output(process) for process in processes] == [f"13 {cached}", f"3.5 {cached}"]


def test_no_folder_needs_to_be_writable(project):
    (project / "__pycache__").write_text("")  # a file in a folder's place stops root too
    blocked = str(project / "__pycache__")
    assert output(start(project, "10", HOME=blocked, XDG_CACHE_HOME=blocked)) == "13 False"


class Inner(NamedTuple):
    now: object
    table: object


class Outer(NamedTuple):
    flag: bool
    inner: Inner
    scale: float
    shift: int


@kernel
def weighted(outer, row, power=1, offset=0.0):
    return outer.inner.table[row][outer.shift :].size * outer.scale**power + offset


@compiled
def stamp(outer):
    inner = outer.value.inner
    for row in range(inner.table.shape[0]):
        for column in range(inner.table.shape[1]):
            inner.now.total += inner.table[row, column] * (row + 1)
            inner.table[row, column] = weighted(outer.value, row, offset=10.0 * row + column) * outer.value.flag


@pytest.mark.parametrize("view", [lambda table: table, lambda table: table.T[::-2]], ids=["contiguous", "strided"])
def test_a_pack_shares_its_arrays_and_records_and_its_copy_does_not(view):
    table = view(np.arange(12.0).reshape(3, 4))
    rows, columns = np.indices(table.shape)
    total = (table * (rows + 1)).sum()
    packed = Pack(Outer(True, Inner(record(total=0.5), table), 0.25, 1))
    before = table.copy()
    stamp(copy.deepcopy(packed))
    assert np.array_equal(table, before)
    stamp(packed)
    assert packed.value.inner.now.total == total + 0.5
    assert np.array_equal(table, (table.shape[1] - 1) * 0.25 + 10 * rows + columns)
