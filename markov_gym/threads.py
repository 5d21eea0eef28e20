"""Keeping NumPy's linear algebra to one thread."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any


@functools.cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """For many small products: BLAS's threads wait for each other, which on busy cores can take 100 times as long."""
    with _controller().limit(limits=1):
        yield
