"""Policies for the root runs that other people's code makes, as an evaluation's target does."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Adjust = Callable[[Any, tuple[object, ...]], tuple[object, ...]]

_IN_BLOCK: ContextVar[tuple[Adjust, ...]] = ContextVar("runweave.ambient", default=())
_OTHER_THREADS: list[tuple[int, Adjust]] = []


@contextmanager
def adjust_roots(adjust: Adjust) -> Iterator[None]:
    """Let `adjust(run, policies)` give the policies of each root that is made inside the block.

    That includes the block's tasks, and threads that copy its context. The run is not open yet.
    """
    token = _IN_BLOCK.set((*_IN_BLOCK.get(), adjust))
    try:
        yield
    finally:
        _IN_BLOCK.reset(token)


@contextmanager
def adjust_stray_roots(adjust: Adjust) -> Iterator[None]:
    """Do as `adjust_roots` does, for the roots that other threads make outside any such block."""
    _OTHER_THREADS.append(entry := (threading.get_ident(), adjust))
    try:
        yield
    finally:
        _OTHER_THREADS.remove(entry)


def policies_for(root: object, given: Iterable[object]) -> tuple[object, ...]:
    policies, here = tuple(given), threading.get_ident()
    for adjust in _IN_BLOCK.get() or [a for thread, a in _OTHER_THREADS[:] if thread != here]:
        policies = adjust(root, policies)
    return policies
