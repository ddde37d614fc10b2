"""A worker process that gets stuck in mid-reply and mid-refund, and whose bank keeps a file."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

from runweave import Agent, Completed, NotExecuted, ops, tool
from runweave.model import BlockEnded, BlockStarted, StreamCompleted, StreamStarted, Text, TextDelta
from runweave.service import Retries, Service
from runweave.testkit import ScriptedModel
from tests.conversations.desk import respond


def agent_in(folder):
    def note(name, text):
        with (folder / name).open("a") as file:
            file.write(f"{os.getpid()} {text}\n")

    async def stick_once(place):
        """Wait to be killed, unless a worker has done so at this place before."""
        with suppress(FileExistsError):
            (folder / f"stuck-at-{place}").touch(exist_ok=False)
            await asyncio.sleep(0.3)  # in which the text so far is stored
            note("stuck", place)
            await asyncio.sleep(300)

    async def ask_the_bank(call):
        order = call.request.input["order"]
        is_paid = f" {order}\n" in (folder / "paid").read_text()
        return Completed(f"refunded {order}") if is_paid else NotExecuted()

    @tool(effect="destructive", reconciler=ask_the_bank)
    async def refund(order: str) -> str:
        """Refund an order."""
        note("paid", order)
        await stick_once("refund")
        return f"refunded {order}"

    class Slow(ScriptedModel):
        async def generate(self, request, context):
            if not isinstance(said := respond(request), str):
                async for batch in super().generate(request, context):
                    yield batch
                return
            yield [StreamStarted("scripted", "model"), BlockStarted(0, Text(""))]
            for n, word in enumerate(f"[{os.getpid()}] {said}".split()):
                yield [TextDelta(0, f"{word} ")]
                await (stick_once(said.split()[-2]) if n == 1 else asyncio.sleep(0.01))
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
