"""Processes that spend from the account `acme` until it is spent: `python -m ... STORE RECORD`.

Eight begin together, and four of them get SIGKILL. Each model call first appends its tokens to the
file RECORD. It prints their exit codes. They are forked, so that the imports are paid for once.
"""

import asyncio
import itertools
import multiprocessing
import os
import random
import signal
import sys
from functools import partial

from runweave import BudgetExceeded
from runweave.core import Leasing
from runweave.effect import Recovery
from runweave.model import OutputLimits
from runweave.ops import open_store
from tests.accounts.conftest import chatter

DEATHS = ["call-1", "call-4", "write-1", "write-6"]


class Record:
    def __init__(self, path):
        self.file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def append(self, tokens):
        os.write(self.file, b"%d\n" % tokens)


async def spend(location, record, name, death, go_on):
    calls, writes, pauses = itertools.count(1), itertools.count(1), random.Random(name)

    def die_at(moment):
        if moment == death:
            os.kill(os.getpid(), signal.SIGKILL)

    async def during():
        die_at(f"call-{next(calls)}")
        await asyncio.sleep(pauses.uniform(0, 0.01))

    async def append(*args, **options):
        await store_append(*args, **options)
        die_at(f"write-{next(writes)}")

    async def chats(lane):
        policies = [Recovery(retry_models=True, retry_safe=True), Leasing(5, wait=True, poll=0.05)]
        options = {"store": store, "account": "acme", "policies": policies}
        for number in itertools.count():
            try:
                await agent.run("Hi", id=f"{name}-{lane}-{number}", **options)
            except BudgetExceeded as error:
                assert error.account == "acme"
                return
            while not go_on.value:  # so that the others are left enough to die on
                await asyncio.sleep(0.05)

    agent = chatter(Record(record), 3, during=during, output=OutputLimits(usual=60))
    async with open_store(location) as store:
        store_append, store.append = store.append, append
        await asyncio.gather(chats(0), chats(1))


def main(location, record):
    forks = multiprocessing.get_context("fork")
    go_on = forks.RawValue("b", False)

    def start(number, death=None):
        work = partial(spend, location, record, f"p{number}", death, go_on)
        (process := forks.Process(target=lambda: asyncio.run(work()))).start()
        return process

    processes = [start(*each) for each in enumerate([*DEATHS, None, None, None, None])]
    for process in processes[: len(DEATHS)]:
        process.join()
    go_on.value = True
    processes += [start(1), start(3)]  # the holds of the other two are left to be reclaimed
    for process in processes:
        process.join()
        print(process.exitcode)


if __name__ == "__main__":
    main(*sys.argv[1:])
