"""A worker's life: its lease, its engine and its loop, and an orderly stop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio

from runweave.core import Leasing, StoreError
from runweave.core.extend import GRACE, HeldLease

from .._jobs.job import Job
from .._jobs.workers import forget_dead, lease_of, register
from .dispatcher import Dispatcher
from .engine import Engine, serve_here
from .runner import Runner
from .settings import Settings

_PAUSE_AFTER_FAILURE = 1.0


@asynccontextmanager
async def working(
    settings: Settings,
    engine: Engine | None,
    on_end: Callable[[str, Job | None], None] = lambda id, job: None,
) -> AsyncIterator[Callable[[Job | None], None]]:
    """Work on jobs while the block runs. It gives a function that makes the worker look at once.

    `on_end` is called whenever this worker has finished with a job, as `Runner.advance` gives it.
    """
    runner = Runner(settings)
    dispatcher = Dispatcher(runner, is_embedded=engine is None)

    def ended(id: str, job: Job | None) -> None:
        dispatcher.ended(id, job)
        on_end(id, job)

    runner.on_claim, runner.on_end = dispatcher.claimed, ended
    await forget_dead(settings.store)
    for schedule in settings.schedules:
        await schedule.register(settings.store, settings.clock.time())
    presence, stack = _Presence(runner), AsyncExitStack()
    try:
        await presence.begin()
        stack.push_async_callback(presence.end)
        await stack.enter_async_context(_background(presence.keep()))
        wake = await stack.enter_async_context(
            engine.serve(runner) if engine else serve_here(runner)
        )
        stack.callback(_stop, runner)
        await stack.enter_async_context(_background(dispatcher.run(wake)))
        await stack.enter_async_context(_background(dispatcher.follow_notices(wake)))
        await stack.enter_async_context(_background(_watch(settings, dispatcher.notice)))
        yield dispatcher.look_soon
    finally:
        with anyio.CancelScope(shield=True):  # a cancelled block hands its runs on too
            await stack.aclose()


def _stop(runner: Runner) -> None:
    runner.stop()
    asyncio.get_running_loop().call_later(runner.settings.grace, runner.interrupt)


class _Presence:
    """Holds the worker's lease, and takes it again if it was lost in a freeze."""

    def __init__(self, runner: Runner) -> None:
        self._id, self._settings = runner.id, runner.settings
        self._lost = asyncio.Event()
        self._held = AsyncExitStack()

    async def begin(self) -> None:
        store, policy = self._settings.store, Leasing(self._settings.lease, wait=True)
        lease = HeldLease(
            store, lease_of(self._id), policy=policy, on_lost=lambda _: self._lost.set()
        )
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(lease)
            programs = self._settings.programs
            await register(
                store, self._id, programs, [n for n, p in programs.items() if p.is_guarded]
            )
            self._held = stack.pop_all()

    async def keep(self) -> None:
        while True:
            await self._lost.wait()
            await self._held.aclose()
            try:
                await self.begin()
                self._lost.clear()
            except StoreError:
                await asyncio.sleep(_PAUSE_AFTER_FAILURE)

    async def end(self) -> None:
        async with self._held:
            with anyio.move_on_after(GRACE), suppress(StoreError):
                await self._settings.store.delete([lease_of(self._id)])


async def _watch(settings: Settings, changed: Callable[[str | None], None]) -> None:
    """Listen to a store that can say when there is work. Polling goes on behind it."""
    while (watch := getattr(settings.store, "watch", None)) is not None:
        with suppress(StoreError):
            await watch(changed)
            return
        await asyncio.sleep(_PAUSE_AFTER_FAILURE)


@asynccontextmanager
async def _background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
