"""Runs the application's code so that it cannot block the event loop."""

import contextvars
import inspect
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from runweave.core import InvalidInput
from runweave.core.extend import ThreadCall


def start_thread(work: Callable[[], Any]) -> ThreadCall:
    """Start `work` in a thread of its own: a pool would let stuck tools hold up all others."""
    call = ThreadCall(work)
    threading.Thread(target=contextvars.copy_context().run, args=(call.run,)).start()
    return call


def require_shareable(owner: str, function: Callable[..., Any], state: Mapping[str, Any]) -> None:
    """Refuse a sqlite3 connection that a plain function could not use from its thread.

    Left to fail there, it would put a write in doubt that never began.
    """
    sqlite3 = sys.modules.get("sqlite3")  # until it is imported, there are no connections
    for name, value in state.items():
        if sqlite3 and isinstance(value, sqlite3.Connection) and not _is_async(function):
            with ThreadPoolExecutor(1) as elsewhere:
                error = elsewhere.submit(value.cursor).exception()
            if "same thread" in str(error):
                raise InvalidInput(
                    f"{owner} is a plain function, which runs in a thread, and its state {name!r} "
                    "is a sqlite3 connection that only its own thread may use. Connect with "
                    "check_same_thread=False, or make the function async."
                )


def _is_async(function: Callable[..., Any]) -> bool:
    inner = inspect.unwrap(function)
    return inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)
