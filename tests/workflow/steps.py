"""Steps that say what happened to them."""

import asyncio

import anyio

from runweave.core import Capability, MemoryStore
from runweave.effect import Inbox, Recovery
from runweave.testkit import CrashingStore
from runweave.workflow import step

READ = Capability("read", effect="read_only")
WRITE = Capability("write", effect="idempotent_write")
RETRY = [Recovery(retry_steps=True)]


class Bench:
    def __init__(self):
        self.store = MemoryStore()
        self.inbox = Inbox(self.store)
        self.ran = []
        self.cancelled = []
        self.hanging = asyncio.Event()

    def step(self, id, *results, **options):
        """A step that gives, raises or (for `...`) hangs on each result in turn, then its id."""
        results = list(results)

        async def work(value, run):
            self.ran.append(id)
            result = results.pop(0) if results else id
            if result is ...:
                self.hanging.set()
                try:
                    await anyio.sleep_forever()
                finally:
                    self.cancelled.append(id)
            if isinstance(result, Exception):
                raise result
            return await result(value, run) if callable(result) else result

        return step(work, id=id, **options)

    async def run(self, workflow, input=None, **options):
        return await workflow.run(input, **{"store": self.store, "id": "t"} | options)

    def dying(self, text, when="after"):
        """The store, dying at the first write that holds `text`."""

        def fatal(appends):
            return any(text in row for append in appends for row in append.rows)

        return CrashingStore(self.store, at=fatal, when=when)

    async def doubts(self):
        return [item.subject for item in await self.inbox.items()]
