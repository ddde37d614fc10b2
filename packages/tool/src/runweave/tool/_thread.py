"""Runs the application's code so that it cannot block the event loop."""

import contextvars
import threading
from collections.abc import Callable
from typing import Any

from runweave.core.extend import ThreadCall


def start_thread(work: Callable[[], Any]) -> ThreadCall:
    """Start `work` in a thread of its own: a pool would let stuck tools hold up all others."""
    call = ThreadCall(work)
    threading.Thread(target=contextvars.copy_context().run, args=(call.run,)).start()
    return call
