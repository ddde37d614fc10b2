"""Runs the application's code so that it can neither block nor stop the event loop."""

import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from runweave.core.extend import ThreadCall


@contextmanager
def exit_as_error() -> Iterator[None]:
    """Turn a `SystemExit`, as from argparse, into an error. It would stop the event loop."""
    try:
        yield
    except SystemExit as exit:
        raise RuntimeError("The function raised SystemExit.") from exit


def start_thread(work: Callable[[], Any]) -> ThreadCall:
    """Start `work` in a thread of its own: a pool would let stuck tools hold up all others."""
    call = ThreadCall(work)
    threading.Thread(target=contextvars.copy_context().run, args=(call.run,)).start()
    return call
