"""`runweave ui` in a process of its own, on the default store of a folder."""

import signal
from contextlib import contextmanager

from tests.cli.driver import finish, start


@contextmanager
def serving(folder, *arguments):
    """Give the printed address. Ctrl-C must then stop a viewer that has logged no error."""
    process = start("ui", *arguments, cwd=folder)
    try:
        yield process.stdout.readline().strip()
    finally:
        process.send_signal(signal.SIGINT)
        finished = finish(process)
    assert (finished.code, finished.out) == (130, "")
    assert "Traceback" not in finished.err, finished.err
