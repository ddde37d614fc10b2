"""Tools and shorthands that the agent's tests share."""

import asyncio
from typing import Any

from runweave.model import ToolCall, ToolResult
from runweave.tool import tool


def use(name, id="c", **arguments):
    return ToolCall.of(id, name, arguments)


def results(messages):
    return [part for m in messages for part in m.content if isinstance(part, ToolResult)]


def roles(messages):
    return " ".join(message.role for message in messages)


class Shop:
    """Tools that write their calls in `log`. `slow` ends only once `release` is set."""

    def __init__(self):
        self.log = []
        self.entered, self.release = asyncio.Event(), asyncio.Event()
        self.look = self.make("look", effect="read_only")
        self.email = self.make("email", effect="non_idempotent_write")
        self.refund = self.make("refund", effect="destructive")
        self.slow = self.make("slow", self._linger, effect="non_idempotent_write")
        self.tools = [self.look, self.email, self.refund, self.slow]

    def make(self, name, behave=None, **options):
        async def act(n: int = 0) -> Any:
            self.log.append(f"{name} {n}")
            return await behave(n) if behave else f"{name} {n} done"

        return tool(act, name=name, description=f"Use {name}.", **options)

    async def _linger(self, n):
        self.entered.set()
        await self.release.wait()
        return "at last"


async def cancel(work, when):
    """Run `work` until `when` ends, cancel its task, and give what it raised."""
    raised = []

    async def watch():
        try:
            await work
        except BaseException as error:
            raised.append(error)

    task = asyncio.create_task(watch())
    await when
    task.cancel()
    await task
    return raised[0]
