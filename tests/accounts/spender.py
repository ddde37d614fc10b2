"""Spends from the account `acme` until it is spent: `python -m ... STORE RECORD NAME DEATH`.

It begins on a line of input. Each model call first appends its tokens to the file RECORD. DEATH is
the moment at which the process gets SIGKILL, such as `call-3` or `write-5`.
"""

import asyncio
import itertools
import os
import random
import signal
import sys

from runweave import BudgetExceeded
from runweave.core import Leasing
from runweave.effect import Recovery
from runweave.model import OutputLimits
from runweave.ops import open_store
from tests.accounts.conftest import chatter


class Record:
    def __init__(self, path):
        self.file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def append(self, tokens):
        os.write(self.file, b"%d\n" % tokens)


async def main(location, record, name, death):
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

    agent = chatter(Record(record), 3, during=during, output=OutputLimits(usual=60))
    async with open_store(location) as store:
        store_append, store.append = store.append, append
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        await asyncio.gather(chats(0), chats(1))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
