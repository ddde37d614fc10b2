"""Runs sync functions in daemon threads, which block neither other trials nor exit.

`ThreadPoolExecutor` will not do: Python waits for its threads, so one function that never returns
would keep a finished evaluation from exiting.
"""

import asyncio
import inspect
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

_Jobs = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]


def asynchronous(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Return the function as an async one. Its idle threads end when the result is dropped."""
    if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
        return function
    jobs: _Jobs = SimpleQueue()
    idle = threading.Semaphore(0)

    async def call(*args: Any, **kwargs: Any) -> Any:
        if not idle.acquire(blocking=False):
            threading.Thread(None, _serve, "runweave-eval", [jobs, idle], daemon=True).start()
        future: Future[Any] = Future()
        jobs.put((future, partial(copy_context().run, function, *args, **kwargs)))
        value = await asyncio.wrap_future(future)
        return await value if inspect.isawaitable(value) else value

    weakref.finalize(call, jobs.put, None)
    return call


def _serve(jobs: _Jobs, idle: threading.Semaphore) -> None:
    while job := jobs.get():
        _run_job(*job)
        del job  # a failure's traceback leads back to `call`, which must be free to go
        idle.release()
    jobs.put(None)  # for the next thread


def _run_job(future: Future[Any], work: Callable[[], Any]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(work())
    except StopIteration:  # an asyncio future cannot hold one, and would never finish
        future.set_exception(RuntimeError("The function raised StopIteration."))
    except BaseException as error:
        future.set_exception(error)
