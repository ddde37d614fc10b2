"""The socket of a command that serves this machine only."""

import os
import socket

from ..._terminal._errors import CommandError

LOOPBACK = "127.0.0.1"


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise CommandError(f"Port {port} cannot be used: {reason}. Give another --port.") from error
    # Connections inherit this. Without it, a body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
