"""A program that does as it is told, with a worker and a caller for it."""

import asyncio
from collections import Counter
from functools import partial

import pytest

from runweave import MemoryStore, RunweaveError
from runweave.core import (
    Usage,
)
from runweave.effect import ask
from runweave.temporal import Remote, Worker

MISDEEDS = {
    "exit": SystemExit,
    "cancel": asyncio.CancelledError,
    "garble": partial(RunweaveError, "Desk raised \ud800.", metadata={"desk.raw": b"\xff"}),
}


class Desk:
    """A program that does what its input says, and counts how often it was started for it."""

    def __init__(self):
        self.starts = Counter()
        self.hanging = asyncio.Event()
        self.stopped = asyncio.Event()

    async def main(self, run, input):
        self.starts[input] += 1
        if input == "ask":
            return (await ask(run, "colour", "Which colour?")).text
        if input == "spend":
            run.meter.charge(Usage(tokens=10))
        if input == "raise":
            raise ValueError("secret-text")
        if input in MISDEEDS:
            raise MISDEEDS[input]()
        if input == "hang":
            self.hanging.set()
            try:
                await asyncio.Event().wait()
            finally:
                self.stopped.set()
        return input


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def serve(client, store, queue):
    return partial(Worker, client, store, task_queue=queue, grace=0)


@pytest.fixture
def remote(client, store, queue):
    return Remote(client, store, task_queue=queue)


@pytest.fixture
def handle(client, queue):
    return lambda id: client.get_workflow_handle(f"{queue}/{id}")


async def history_of(handle):
    history = await handle.fetch_history()
    return b"".join(event.SerializeToString() for event in history.events)
