"""`EventStream`, which `stream` returns on agents, workflows and runtimes."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, Protocol, Self, TypeVar

import anyio

from .._values.errors import InvalidInput

E = TypeVar("E")
E_contra = TypeVar("E_contra", contravariant=True)


class Send(Protocol[E_contra]):
    """Hands events to a stream's reader, returning once it has taken them and asks for more."""

    async def __call__(self, *events: E_contra) -> None: ...


class EventStream(Generic[E]):
    """The events of some work, read with `async with` and `async for`.

    Nothing runs before the first read, and the work goes at the reader's pace. What it returns is
    the last event; what it raises is raised to the reader, after the earlier events. Leaving the
    block, or `aclose` from any task, cancels the work and waits for it.
    """

    def __init__(self, work: Callable[[Send[E]], Awaitable[E]]) -> None:
        self._work = work
        self._ready: deque[E] = deque()
        self._wanted = asyncio.Event()
        self._arrived = asyncio.Event()
        self._scope: anyio.CancelScope | None = None
        self._task: asyncio.Task[None] | None = None
        self._error: Exception | None = None
        self._ended = False

    async def __aenter__(self) -> Self:
        self._scope = anyio.CancelScope()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> E:
        while not self._ready:
            if self._ended:
                error, self._error = self._error, None
                raise error or StopAsyncIteration
            if self._scope is None:
                raise InvalidInput("Open the stream first: `async with x.stream(...) as events:`.")
            self._task = self._task or asyncio.create_task(self._drive(self._scope))
            self._arrived.clear()
            self._wanted.set()
            await self._arrived.wait()
        return self._ready.popleft()

    async def aclose(self) -> None:
        """Stop the work, wait for it, and end the stream."""
        self._ended = True
        if self._task is not None and self._scope is not None and not self._task.done():
            self._scope.cancel()
            with anyio.CancelScope(shield=True):  # a run bounds its own clean-up
                await asyncio.wait([self._task])
        self._ready.clear()

    async def _drive(self, scope: anyio.CancelScope) -> None:
        try:
            with scope:
                if not self._ended:
                    self._ready.append(await self._work(self._send))
        except Exception as error:
            self._error = error
        finally:
            self._ended = True
            self._arrived.set()

    async def _send(self, *events: E) -> None:
        self._ready.extend(events)
        self._wanted.clear()
        self._arrived.set()
        await self._wanted.wait()
