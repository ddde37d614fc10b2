"""What an adapter adds to bare httpx, for each chunk and with many calls at once.

The server is another process, so the times are the client's own CPU. The floor reads lines with
httpx and passes each to `json.loads`. On both sides every delta reaches the caller by itself.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from functools import partial
from statistics import median

import httpx

from runweave.model import Model, TextDelta, stream
from runweave.providers import connect
from runweave.testkit import Cassette, Exchange, HttpReply, Pause

WORD = "word "
Work = Callable[[], Awaitable[None]]


def serve(chunks: int, pause: float, pace: float, merged: bool) -> None:
    """Answer until standard input closes, waiting `pause` at first and `pace` after each chunk."""
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    word = head | {"choices": [{"index": 0, "delta": {"content": WORD}, "finish_reason": None}]}
    end = head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    step = [word, Pause(pace)] if pace else [word]
    reply = HttpReply.sse(Pause(pause), *step * chunks, end, "[DONE]")
    if merged:
        reply = replace(reply, chunks=["".join(map(str, reply.chunks[1:]))])
    with Cassette(Exchange("/chat/completions", reply), repeat=True) as cassette:
        print(cassette.url, flush=True)
        sys.stdin.read()


@contextmanager
def server(chunks: int, pause: float = 0, pace: float = 0, merged: bool = False) -> Iterator[str]:
    command = [sys.executable, __file__, "--serve", json.dumps([chunks, pause, pace, merged])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        yield process.stdout.readline().decode().strip()


async def bare(client: httpx.AsyncClient, url: str, chunks: int) -> None:
    deltas = []
    async with client.stream("POST", url + "chat/completions", json={"stream": True}) as response:
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                deltas.append(json.loads(line[6:])["choices"][0]["delta"].get("content"))
    assert deltas == [WORD] * chunks + [None]


async def adapted(model: Model, chunks: int) -> None:
    async with stream(model, "Hi") as events:
        deltas = [event.text async for event in events if type(event) is TextDelta]
        assert deltas == [WORD] * chunks
        assert (await events.response()).text == WORD * chunks


async def race(works: list[Work], rounds: int, clock: Callable[[], float]) -> list[float]:
    """Give each work's median time, taking turns, after a round to warm up."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds + 1):
        for work, taken in zip(works, times, strict=True):
            began = clock()
            await work()
            taken.append(clock() - began)
    return [median(taken[1:]) for taken in times]


async def per_chunk(chunks: int, pace: float, rounds: int, *, merged: bool = False) -> None:
    with server(chunks, pace=pace, merged=merged) as url:
        model = connect("custom:m", base_url=url)
        async with model, httpx.AsyncClient(timeout=None, trust_env=False) as client:
            works: list[Work] = [
                partial(bare, client, url, chunks),
                partial(adapted, model, chunks),
            ]
            floor, ours = await race(works, rounds, time.process_time)
    how = "one a read" if pace else "merged by a proxy" if merged else "as fast as they come"
    name = f"{chunks:,} chunks, {how}"
    each = 1e6 / chunks
    print(f"| {name} | {floor * each:.1f} µs | {ours * each:.1f} µs | {ours / floor:.2f} |")


async def at_once(calls: int, rounds: int) -> None:
    """The floor has a client for each call, which is faster than any one pool."""
    with server(20, pause=0.05) as url:
        tls = httpx.create_ssl_context()
        async with AsyncExitStack() as stack:
            model = await stack.enter_async_context(connect("custom:m", base_url=url))
            clients = [
                httpx.AsyncClient(verify=tls, timeout=None, trust_env=False) for _ in range(calls)
            ]
            for client in clients:
                await stack.enter_async_context(client)

            async def floor_work() -> None:
                await asyncio.gather(*[bare(client, url, 20) for client in clients])

            async def our_work() -> None:
                await asyncio.gather(*[adapted(model, 20) for _ in range(calls)])

            floor, ours = await race([floor_work, our_work], rounds, time.process_time)
    name, each = f"{calls} calls at once, for each call", 1e6 / calls
    print(f"| {name} | {floor * each:.0f} µs | {ours * each:.0f} µs | {ours / floor:.2f} |")


async def main(quick: bool) -> None:
    rounds = 1 if quick else 7
    print("| Workload | httpx and json.loads | runweave | Ratio |\n|---|---|---|---|")
    for chunks in (1000,) if quick else (10_000, 40_000):
        await per_chunk(chunks, 0, rounds)
    await per_chunk(1000 if quick else 10_000, 0, rounds, merged=True)
    await per_chunk(100 if quick else 500, 0.001, rounds)
    for calls in (20,) if quick else (20, 200):
        await at_once(calls, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    parser.add_argument("--serve", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(*arguments.serve)
    else:
        asyncio.run(main(arguments.quick))
