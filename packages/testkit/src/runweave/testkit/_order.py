"""Reorders tasks that were started together, in the same way every time.

Tasks still begin in the order in which they were made, as asyncio has it. Each is then kept back
after its first await, as if that had taken longer. The lag is counted in event loop iterations,
so no real time passes.
"""

import asyncio
import random
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

_LAG = 20  # loop iterations between two siblings: enough for one to make a call

_current: ContextVar["Order | None"] = ContextVar("order", default=None)


class Order:
    """An order for sibling tasks. Number 1 reverses them, and a higher one seeds a shuffle."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.applied = False
        """Whether it has met any siblings."""
        self._unstarted: dict[object, list[_Lagging]] = {}  # by the task that made them

    def __str__(self) -> str:
        return "reverse order" if self.number == 1 else f"shuffled order {self.number}"

    @contextmanager
    def imposed(self) -> Iterator[None]:
        """Apply the order to tasks created in the block and their descendants, and no others."""
        loop = asyncio.get_running_loop()
        found = loop.get_task_factory()
        factory = found if isinstance(found, _Factory) else _Factory(found)
        factory.users += 1
        loop.set_task_factory(factory)
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            factory.users -= 1
            if not factory.users:
                loop.set_task_factory(factory.previous)

    def wrap(self, coroutine: Coroutine[Any, Any, Any]) -> "_Lagging":
        """Return what a new task runs in place of `coroutine`."""
        if (parent := asyncio.current_task()) not in self._unstarted:
            asyncio.get_running_loop().call_soon(self._arrange, parent)
        self._unstarted.setdefault(parent, []).append(lagging := _Lagging(coroutine))
        return lagging

    def _arrange(self, parent: object) -> None:
        siblings = self._unstarted.pop(parent)[::-1]
        self.applied |= len(siblings) > 1
        if self.number > 1:
            random.Random(self.number).shuffle(siblings)
        for place, sibling in enumerate(siblings):
            sibling.lag = place * _LAG


class _Factory:
    """A loop's task factory for as long as any order is imposed on it."""

    def __init__(self, previous: Callable[..., Any] | None) -> None:
        self.previous = previous
        self.users = 0

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        make = partial(self.previous, loop) if self.previous else partial(asyncio.Task, loop=loop)
        order = None if _is_background_task(coroutine) else _current.get()
        return make(order.wrap(coroutine) if order else coroutine, **options)


def _is_background_task(coroutine: Any) -> bool:
    """Return whether it is one of the execution's own tasks, such as lease renewal."""
    frame = getattr(coroutine, "cr_frame", None)
    owner = frame.f_locals.get("self") if frame else None
    return type(owner).__module__.startswith("runweave.core.")


class _Lagging(Coroutine[Any, Any, Any]):
    """A coroutine that is delayed by `lag` loop iterations when it first wakes."""

    def __init__(self, inner: Coroutine[Any, Any, Any]) -> None:
        self.lag = 0
        self._inner = inner
        self._begun = False

    def send(self, value: Any) -> Any:
        if self._begun and self.lag:
            self.lag -= 1
            return None  # what `asyncio.sleep(0)` yields
        self._begun = True
        return self._inner.send(value)

    def throw(self, *error: Any) -> Any:
        self.lag = 0
        return self._inner.throw(*error)

    def close(self) -> None:
        self._inner.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._inner.__await__()

    def __getattr__(self, name: str) -> Any:  # asyncio and anyio look at a coroutine's frame
        return getattr(self._inner, name)
