"""No framework: a plain loop, two SQLite commits a turn, and httpx with `json.loads`."""

import asyncio
import json
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from typing import Any

from ._job import PROMPT, Chat, Job, Runner

SCHEMA = """
PRAGMA journal_mode=WAL;
PRAGMA synchronous=FULL;
CREATE TABLE IF NOT EXISTS messages (run TEXT, body TEXT);
"""


@asynccontextmanager
async def agent(job: Job) -> AsyncIterator[Runner]:
    def keep(id: str, messages: list[Any], message: dict[str, object]) -> None:
        messages.append(message)
        if job.database:
            db.execute("INSERT INTO messages VALUES (?, ?)", (id, json.dumps(message)))

    async def run(id: str) -> str:
        total, messages = 0, list[Any]()
        if job.database:
            total = max(await results(id), default=0)
        while True:
            if job.pause:
                await asyncio.sleep(job.pause)
            if not job.wants_more(total):
                keep(id, messages, {"role": "assistant", "content": str(total)})
                return str(total)
            arguments = f'{{"a":{total},"b":1}}'
            keep(id, messages, {"role": "assistant", "tool": "add", "arguments": arguments})
            total = job.add(**json.loads(arguments))
            keep(id, messages, {"role": "tool", "content": total})

    async def results(id: str) -> list[int]:
        rows = db.execute("SELECT body FROM messages WHERE run = ? ORDER BY rowid", (id,))
        messages = (json.loads(body) for (body,) in rows)
        return [message["content"] for message in messages if message["role"] == "tool"]

    job.opened = time.perf_counter()
    with closing(sqlite3.connect(job.database or ":memory:", isolation_level=None)) as db:
        db.executescript(SCHEMA)
        yield Runner(run, run, results)


@asynccontextmanager
async def chat(url: str) -> AsyncIterator[Chat]:
    """Keep a client for each request in flight, which is faster than any one pool."""
    import httpx

    tls, idle = httpx.create_ssl_context(), list[httpx.AsyncClient]()
    body = {"model": "m", "messages": [{"role": "user", "content": PROMPT}], "stream": True}

    async def ask() -> list[str]:
        if not idle:
            idle.append(await stack.enter_async_context(httpx.AsyncClient(verify=tls, timeout=60)))
        client, deltas = idle.pop(), []
        async with client.stream("POST", url + "chat/completions", json=body) as response:
            async for line in response.aiter_lines():
                if line.startswith("data: {"):
                    deltas.append(json.loads(line[6:])["choices"][0]["delta"].get("content"))
        idle.append(client)
        return list(filter(None, deltas))

    async with AsyncExitStack() as stack:
        yield ask
