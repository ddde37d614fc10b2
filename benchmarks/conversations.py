"""What a late message of a long conversation costs beside an early one, under `Summary`.

Two conversations are grown, one to each length, and their next messages then take turns. A figure
is the median time from `send` to the end of the reply's run. It uses SQLite, and PostgreSQL too if
RUNWEAVE_TEST_POSTGRES is set.
"""

import argparse
import asyncio
import os
import statistics
import time

from accounts import new_store

from runweave import Agent
from runweave.agent import Summary
from runweave.service import Service
from runweave.service.conversations import Conversation
from runweave.testkit import ScriptedModel

EARLY = 10
TEXT = "Where is the parcel that I ordered last week, and when will it be here? " * 3


def new_agent() -> Agent[str]:
    return Agent("support", ScriptedModel(respond=lambda _: TEXT), policies=[Summary(2000)])


async def exchange(service: Service, chat: Conversation) -> tuple[float, float]:
    """Give the milliseconds that one message takes, by the clock and in CPU time."""
    began, cpu = time.perf_counter(), time.process_time()
    reply = await chat.reply(await chat.send(TEXT))
    await service.handle(reply.id).result()
    return (time.perf_counter() - began) * 1000, (time.process_time() - cpu) * 1000


async def row(kind: str, late: int, rounds: int) -> str:
    agent, early_times, late_times = new_agent(), [], []
    async with new_store(kind) as store, Service(store, [agent]) as service:
        long = service.conversation(agent, "long")
        for _ in range(late - 1):
            await exchange(service, long)
        for number in range(rounds):  # enough for the long one to go through a whole summary
            short = service.conversation(agent, f"short-{number}")
            for _ in range(EARLY - 1):
                await exchange(service, short)
            early_times.append(await exchange(service, short))
            late_times.append(await exchange(service, long))
    (first, first_cpu), (last, last_cpu) = (
        map(statistics.median, zip(*times, strict=True)) for times in (early_times, late_times)
    )
    figures = f"{first:.1f} | {last:.1f} | {last / first:.2f}× | {last_cpu / first_cpu:.2f}×"
    return f"| {kind} | {figures} | {'yes' if last <= 2 * first else 'no'} |"


async def main(late: int, rounds: int) -> None:
    print(
        f"| Store | ms, message {EARLY} | ms, message {late:,} | Ratio | By CPU time | At most 2× |"
    )
    print("|---|--:|--:|--:|--:|---|")
    for kind in ["SQLite", *(["PostgreSQL"] if "RUNWEAVE_TEST_POSTGRES" in os.environ else [])]:
        print(await row(kind, late, rounds), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round, at message 30")
    asyncio.run(main(*((30, 1) if parser.parse_args().quick else (1000, 20))))
