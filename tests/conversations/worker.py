"""A worker process whose model writes slowly, and whose bank and model keep records in files."""

import asyncio
import os
import sys
from pathlib import Path

from runweave import Agent, Completed, NotExecuted, ops, tool
from runweave.model import BlockEnded, BlockStarted, StreamCompleted, StreamStarted, TextDelta
from runweave.service import Retries, Service
from runweave.testkit import ScriptedModel
from tests.conversations.desk import respond


def agent_in(folder):
    def note(name, text):
        with (folder / name).open("a") as file:
            file.write(f"{os.getpid()} {text}\n")

    async def ask_the_bank(call):
        order = call.request.input["order"]
        is_paid = f" {order}\n" in (folder / "paid").read_text()
        return Completed(f"refunded {order}") if is_paid else NotExecuted()

    @tool(effect="destructive", reconciler=ask_the_bank)
    async def refund(order: str) -> str:
        """Refund an order."""
        note("paid", order)
        await asyncio.sleep(0.3)
        return f"refunded {order}"

    class Slow(ScriptedModel):
        async def generate(self, request, context):
            if not isinstance(said := respond(request), str):
                async for batch in super().generate(request, context):
                    yield batch
                return
            yield [StreamStarted("scripted", "model"), BlockStarted(0, "text")]
            for n, word in enumerate(f"[{os.getpid()}] {said}".split()):
                yield [TextDelta(0, f"{word} ")]
                await asyncio.sleep(0.06)
                if n == 1:
                    note("writing", said)
            yield [BlockEnded(0), StreamCompleted("stop")]

    return Agent("support", Slow(respond=respond), tools=[refund])


async def main(location, folder):
    store = ops.open_store(location)
    async with store as opened:
        service = Service(
            opened, [agent_in(folder)], lease=1, poll=0.02, retries=Retries(crashes=99)
        )
        async with service:
            await asyncio.sleep(300)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
