"""What the tests of abuse share: the switch for their long forms, and cheap processes."""

import multiprocessing
import os
from contextlib import contextmanager

ABUSE = int(os.environ.get("RUNWEAVE_ABUSE", "1"))
"""Multiplies the number of trials, which `-s` shows. 50 is the long form."""
PATIENCE = 120  # seconds for one trial: only a hang comes near it

# Children are forked from a process that has imported everything and has no threads.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "pytest",
        "tests.reliability.programs",
        "tests.reliability.trials",
        "runweave.cli._commands._run",
        "benchmarks.sizes",
    ]
)


@contextmanager
def child(function, *arguments):
    """Start `function(pipe, *arguments)` in a process, and give that and the pipe's other end."""
    ours, theirs = _FORKS.Pipe()
    process = _FORKS.Process(target=function, args=(theirs, *arguments))
    with ours:
        with theirs:
            process.start()
        try:
            yield process, ours
        finally:
            if process.is_alive():
                process.kill()
            process.join()


def hear(pipe, patience=PATIENCE):
    """Give a child's next message, or None if it has ended."""
    assert pipe.poll(patience), "the child hangs"
    try:
        return pipe.recv()
    except EOFError:
        return None


def apart(function, *arguments, patience=PATIENCE):
    """Give what a function returns in a process of its own."""
    with child(_reply, function, *arguments) as (process, pipe):
        result = hear(pipe, patience)
        process.join()
        assert process.exitcode == 0, "the child failed: see its stderr"
        return result


def _reply(pipe, function, *arguments):
    pipe.send(function(*arguments))
