"""Running a blocking function without blocking the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def start_thread(work: Callable[[], Any]) -> "asyncio.Future[Callable[[], Any]]":
    """Give a future for when `work` ends. Calling its result returns or raises what `work` did.

    Each call has a thread of its own, since a pool would let stuck tools hold up all others.
    """
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[Callable[[], Any]] = loop.create_future()

    def main() -> None:
        value, failure = None, None
        try:
            value = work()
        except BaseException as error:
            failure = error

        def unwrap() -> Any:
            if failure is not None:
                raise failure
            return value

        with suppress(RuntimeError):  # the loop has closed, and nobody is left to tell
            loop.call_soon_threadsafe(ended.set_result, unwrap)

    threading.Thread(target=contextvars.copy_context().run, args=(main,)).start()
    return ended
