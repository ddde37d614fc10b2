"""A store, a clock and a tool that writes, for tests of programs that wait."""

from functools import partial

from runweave import execute, tool
from runweave.effect import Inbox, replay, send_signal

DAY = 86_400


class Sleeper:
    def __init__(self, store, clock):
        self.store, self.clock, self.inbox = store, clock, Inbox(store)
        self.sent, self.grant = [], []

        @self.granted
        @tool(effect="non_idempotent_write")
        async def send(text: str) -> str:
            """Send a message."""
            self.sent.append(text)
            return text

        self._send = send

    def granted(self, each):
        self.grant.append(each)
        return each

    async def send(self, run, text):
        await self._send.run({"text": text}, run=run)

    @property
    def options(self):
        return {"store": self.store, "id": "r", "clock": self.clock}

    def program(self, work):
        return partial(execute, work, "run", self.grant)

    async def run(self, work, after=0, **options):
        self.clock.advance(after)
        return await self.program(work)(**self.options | options)

    async def finish(self, work):
        return await self.clock.fast_forward(self.program(work), **self.options)

    async def replay(self, work):
        return await replay(self.store, "r", self.program(work))

    async def signal(self, name, value=None, **options):
        await send_signal(self.store, "r", name, value, **options)

    @property
    def days(self):
        return self.clock.monotonic() / DAY
