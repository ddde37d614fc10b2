"""A program for the crash tests: `python -m tests.context.billing FOLDER [KILL_AT]`.

It prices three items, bills each once and sums the bills. Its steps are its writes to the store,
before and after, and each bill; it sends itself SIGKILL at the step `KILL_AT`.
"""

import asyncio
import itertools
import json
import os
import signal
import sys
from pathlib import Path

from runweave.context import Consume, Runtime, SessionStore, context_hash
from runweave.effect import Recovery
from runweave.store_sqlite import SqliteStore
from tests.context.models import LOOK, SEND, Item, Memo, Result, filled, reactor, send


def reactors(outbox):
    async def price(call):
        await send(call.run, [], call.trigger.data.n, LOOK)
        return Result(n=call.trigger.data.n * 2)

    async def bill(call):
        await send(call.run, outbox, call.trigger.data.n)
        call.changes.create(Memo(text="billed")).link("for", call.trigger)

    def total(call):
        call.changes.create(Memo(text=str(sum(result.data.n for result in call.inputs))), "total")

    return [
        reactor("price", price, Item, Result, derived=True, capabilities=[LOOK]),
        reactor("bill", bill, Result, Memo, capabilities=[SEND]),
        reactor("total", total, Consume(Result, debounce=True), Memo, derived=True),
    ]


async def bill_all(session, outbox, concurrency=1, **options):
    context = filled(1, 2, 3, context=session.context)
    runtime = Runtime(context, reactors(outbox), session=session, max_concurrency=concurrency)
    return await runtime.run(**options)


async def main(folder, kill_at=0):
    steps = itertools.count(1)

    def step():
        if next(steps) == int(kill_at):
            os.kill(os.getpid(), signal.SIGKILL)

    class Outbox:
        def append(self, amount):
            with Path(folder, "bills").open("a") as file:
                print(amount, file=file)
            step()

    class Store(SqliteStore):
        async def append(self, appends, *, lease=None):
            step()
            await super().append(appends, lease=lease)
            step()

    async with Store(Path(folder, "store.db")) as store:
        session = await SessionStore(store).open("s")
        outcome = await bill_all(session, Outbox(), policies=[Recovery(retry_safe=True)])
    return {"status": outcome.status, "hash": context_hash(session.context), "steps": next(steps)}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
