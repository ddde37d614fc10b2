"""Time to the first token beside a bare Starlette proxy, and many streams on one process.

The model is a local server that speaks OpenAI's chat protocol and begins to answer at once. It,
the server under test and the readers are three processes.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import resource
import socket
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from runweave import Agent, MemoryStore
from runweave.serve import App, Caller
from runweave.service import Service
from runweave.store_sqlite import SqliteStore

WORDS = [f"word{number} " for number in range(20)]
BETWEEN_WORDS, TARGET_MS = 0.01, 10


def model_app() -> Starlette:
    def chunk(delta: dict[str, str], finish: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return f"data: {json.dumps({'id': 'c', 'model': 'm', 'choices': [choice]})}\n\n"

    async def words() -> AsyncIterator[str]:
        for word in WORDS:
            yield chunk({"content": word})
            await asyncio.sleep(BETWEEN_WORDS)
        yield chunk({}, "stop") + "data: [DONE]\n\n"

    async def complete(request: Request) -> Response:
        await request.body()
        return StreamingResponse(words(), media_type="text/event-stream")

    return Starlette(routes=[Route("/v1/chat/completions", complete, methods=["POST"])])


def proxy_app(model: str) -> Starlette:
    client = httpx.AsyncClient(base_url=model)

    async def relay(body: Any) -> AsyncIterator[bytes]:
        async with client.stream("POST", "/chat/completions", json=body) as response:
            async for data in response.aiter_raw():
                yield data

    async def chat(request: Request) -> Response:
        return StreamingResponse(relay(await request.json()), media_type="text/event-stream")

    return Starlette(routes=[Route("/chat", chat, methods=["POST"])])


def runweave_app(model: str, path: str | None) -> Starlette:
    async def authenticate(request: Request) -> Caller:
        return Caller("reader", account=None, rights=["chat", "all_accounts"])

    os.environ.update(OPENAI_BASE_URL=model, OPENAI_API_KEY="unused")
    store = SqliteStore(path) if path else MemoryStore()
    return App(Service(store, [Agent("a", "openai-chat:m")]), authenticate=authenticate)


@contextmanager
def serving(make: Any, *arguments: Any) -> Iterator[int]:
    """Serve an app from a process of its own, and give its port."""

    def serve() -> None:
        uvicorn.Server(uvicorn.Config(make(*arguments), log_level="error")).run([listener])

    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (process := multiprocessing.get_context("fork").Process(target=serve)).start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()


@asynccontextmanager
async def requesting(port: int, path: str, body: Any = None) -> AsyncIterator[asyncio.StreamReader]:
    """Make a request over a bare socket, so that the client's own cost hides nothing."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    data = b"" if body is None else json.dumps(body).encode()
    head = f"{'POST' if data else 'GET'} {path} HTTP/1.0\r\nContent-Length: {len(data)}\r\n\r\n"
    writer.write(head.encode() + data)
    try:
        assert b" 20" in (await reader.readuntil(b"\r\n\r\n"))[:12], path
        yield reader
    finally:
        writer.close()


async def until_reply_ends(reader: asyncio.StreamReader) -> list[dict[str, Any]]:
    events: list[dict[str, Any]] = []
    while not events or events[-1]["type"] != "reply_ended":
        if (line := await reader.readuntil(b"\n")).startswith(b"data: "):
            events.append(json.loads(line[6:]))
    return events


async def in_one_request(port: int, path: str, body: Any) -> float:
    began = time.perf_counter()
    async with requesting(port, path, body) as reader:
        await reader.readuntil(b"word0")
        took = time.perf_counter() - began
        await reader.read()
    return took


async def on_open_stream(port: int, id: str) -> float:
    """Time a conversation's second message, to a reader who is following it."""
    chat = f"/v1/agents/a/conversations/{id}"
    async with requesting(port, f"{chat}/events") as reader:
        for _ in range(2):
            began = time.perf_counter()
            async with requesting(port, f"{chat}/messages", {"text": "Hi"}):
                await reader.readuntil(b"word0")
            took = time.perf_counter() - began
            await until_reply_ends(reader)
            await asyncio.sleep(0.02)  # the worker is still storing the end of its job
    return took


async def first_tokens(proxy: int, ports: dict[str, int], rounds: int) -> None:
    times: dict[str, list[float]] = {}
    for round in range(rounds + 1):
        found = {"A bare Starlette proxy": await in_one_request(proxy, "/chat", {"stream": True})}
        for store, port in ports.items():
            found[f"runweave, {store}"] = await on_open_stream(port, f"one-{round}")
            message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
            body = {"id": f"new-{round}", "messages": [message]}
            name = f"runweave, {store}, a new conversation through the AI SDK"
            found[name] = await in_one_request(port, "/ai-sdk/a", body)
        for name, took in found.items() if round else ():  # the first round warms up
            times.setdefault(name, []).append(took * 1000)
    print(f"| First token | Median ms | Fastest ms | Over the proxy | Within {TARGET_MS} ms |")
    print("|---|--:|--:|--:|---|")
    floor = statistics.median(next(iter(times.values())))
    for name, each in times.items():
        over = statistics.median(each) - floor
        verdict = f"{over:.1f} | {'yes' if over <= TARGET_MS else '**no**'}" if over else " | "
        print(f"| {name} | {statistics.median(each):.1f} | {min(each):.1f} | {verdict} |")


async def many_streams(port: int, count: int) -> None:
    """Open every stream, send each a message, and compare what it got with what is stored."""
    everyone = asyncio.Barrier(count)

    async def converse(number: int) -> tuple[int, int]:
        chat = f"/v1/agents/a/conversations/many-{number}"
        async with requesting(port, f"{chat}/events") as reader:
            await everyone.wait()
            async with requesting(port, f"{chat}/messages", {"text": "Hi"}):
                live = await until_reply_ends(reader)
            await everyone.wait()
            ended.append(time.perf_counter())
        async with requesting(port, f"{chat}/events") as reader:
            stored = await until_reply_ends(reader)
        text = "".join(each["text"] for each in live if each["type"] == "text_added")
        return len(live), live != stored or text != "".join(WORDS)

    began, ended = time.perf_counter(), list[float]()
    found = await asyncio.gather(*map(converse, range(count)))
    events, faulty = map(sum, zip(*found, strict=True))
    print("\n| Open streams | Events | Streams that lost or repeated one | Seconds for all |")
    print(f"|--:|--:|--:|--:|\n| {count:,} | {events:,} | {faulty} | {min(ended) - began:.1f} |")
    if faulty:
        raise SystemExit("Events were lost.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    rounds, streams = (2, 20) if parser.parse_args().quick else (30, 1000)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as folder, serving(model_app) as port:
        model = f"http://127.0.0.1:{port}/v1"
        with (
            serving(proxy_app, model) as proxy,
            serving(runweave_app, model, f"{folder}/runs.db") as durable,
            serving(runweave_app, model, None) as in_memory,
        ):
            asyncio.run(first_tokens(proxy, {"SQLite": durable, "in memory": in_memory}, rounds))
            asyncio.run(asyncio.wait_for(many_streams(durable, streams), 900))


if __name__ == "__main__":
    main()
