"""Runs an app under Uvicorn, until Ctrl-C or SIGTERM."""

import signal
import socket
import threading
from contextlib import suppress

from starlette.types import ASGIApp

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


async def run_server(app: ASGIApp, listener: socket.socket) -> None:
    """Return once the server has stopped. A second signal then ends the process at once."""
    import uvicorn

    _allow_many_connections()
    # Connections inherit this. Without it, a token waits 40 ms for the last to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(config)
    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    # Uvicorn sends its signal again once it has stopped, which must not cut the worker off.
    for number in numbers:
        signal.signal(number, server.handle_exit)
    try:
        await server.serve([listener])
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _allow_many_connections() -> None:
    """Lift the usual soft limit of 1,024 open files, since each stream takes one."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
