"""How long the viewer takes to open its pages, with 1,000 runs in the store and with many.

Each run is a copy of a real agent run of five model calls. One in ten waits for an approval, one in
fifty has failed, and one in ten has a label. A time is one whole HTTP request to `runweave ui`, in
its own process, on a SQLite store. The two viewers are asked in turn, so they share any other load.
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from runweave import Agent, MemoryStore, RunweaveError, ops, tool
from runweave.core import Append
from runweave.core.extend import Chain, Manifest, is_index
from runweave.core.store import Header
from runweave.model import ProviderError, Request, ToolCall
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel

FEW, REPEATS, BATCH = 1_000, 20, 500
PAGES = {
    "The list": ("./", ">run-"),
    "The list, failed": ("./?status=failed", "ProviderError 503"),
    "The list, by a label": ("./?label=tier%3Dgold", ">run-"),
    "One run": ("run?id=run-502&span=turn-4/call-1", "Order 3 is paid."),
    "Its transcript": ("transcript?id=run-502", "All are paid."),
    "The inbox": ("inbox", "Allow refund?"),
    "The overview": ("overview", "ProviderError 503"),
    "A search that fills a page": ("./?q=RUN-", ">run-"),
    "A search that finds nothing": ("./?q=nobody", "No run matches"),
}

Stream = tuple[Header, Append]


@tool(effect="read_only")
async def lookup(order: int) -> str:
    """Look up an order."""
    return f"Order {order} is paid."


@tool(effect="destructive")
async def refund(order: int) -> None:
    """Refund an order."""


def respond(request: Request) -> ToolCall | str:
    turn = sum(message.role == "assistant" for message in request.messages)
    if turn < 4:
        return ToolCall.of(f"c{turn}", "lookup", {"order": turn})
    if request.messages[0].text == "fails":
        raise ProviderError("The service is unavailable.", metadata={"http.status": 503})
    is_refund = request.messages[0].text == "waits"
    return ToolCall.of("c4", "refund", {"order": 3}) if is_refund else "All are paid."


def sort_of(number: int) -> str:
    return "fails" if number % 50 == 1 else {0: "waits", 5: "gold"}.get(number % 10, "plain")


async def original(sort: str) -> list[Stream]:
    memory, streams = MemoryStore(), []
    agent = Agent("support", ScriptedModel(respond=respond), tools=[lookup, refund])
    with suppress(RunweaveError):
        labels = {"tier": "gold"} if sort == "gold" else None
        await agent.run(sort, store=memory, id="ORIGINAL", labels=labels)
    for header in await memory.headers(root="ORIGINAL"):
        entries = await memory.read(header.stream)
        streams.append((header, Append(header.stream, 0, entries, summary=header.summary)))
    return streams


def copy(streams: list[Stream], id: str) -> list[Append]:
    records, markers = list[Append](), list[Append]()
    for header, encoded in streams:
        name = header.stream.replace("ORIGINAL", id)
        made = Append(name, 0, kind=header.kind, root=id, status=header.status)
        if header.length:
            made.rows, made.summary = encoded.rows, encoded.summary
        elif is_index(header):
            Chain(name).seal(made)
        (records if header.length else markers).append(made)
    return [*Manifest(id).seal(records), *markers]


async def fill(path: Path, runs: int) -> float:
    """Store the runs, and give the seconds of CPU that counting them for the first time takes."""
    originals = {sort: await original(sort) for sort in ("plain", "gold", "waits", "fails")}
    async with SqliteStore(path) as store:
        for start in range(0, runs, BATCH):
            numbers = range(start, min(start + BATCH, runs))
            await store.append(
                [a for n in numbers for a in copy(originals[sort_of(n)], f"run-{n}")]
            )
        began = time.process_time()
        assert (await ops.overview(store)).total.runs.total() == runs
        return time.process_time() - began


@contextmanager
def viewing(store: Path) -> Iterator[httpx.Client]:
    command = [sys.executable, "-m", "runweave.cli", "ui", "--store", str(store)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as viewer:
        assert viewer.stdout
        try:
            url = viewer.stdout.readline().decode().strip()
            with httpx.Client(base_url=url, trust_env=False, timeout=300) as client:
                yield client
        finally:
            viewer.terminate()


def measure(client: httpx.Client, path: str, expected: str) -> float:
    began = time.perf_counter()
    response = client.get(path)
    assert response.status_code == 200 and expected in response.text, path
    return (time.perf_counter() - began) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2,000 runs instead of 100,000")
    quick = parser.parse_args().quick
    many = 2_000 if quick else 100_000
    with tempfile.TemporaryDirectory() as folder:
        stores = {runs: Path(folder, f"{runs}.db") for runs in (FEW, many)}
        counting = [asyncio.run(fill(path, runs)) for runs, path in stores.items()][-1]
        print(f"| Page | Median ms at {FEW:,} runs | At {many:,} | Ratio |\n|---|--:|--:|--:|")
        with viewing(stores[FEW]) as small, viewing(stores[many]) as large:
            for name, page in PAGES.items():
                repeats = range(3 if quick or "nothing" in name else REPEATS)
                pairs = [(measure(small, *page), measure(large, *page)) for _ in repeats]
                few, most = map(statistics.median, zip(*pairs, strict=True))
                print(f"| {name} | {few:,.1f} | {most:,.1f} | {most / few:.2f} |", flush=True)
    print(
        f"\nCounting {many:,} runs for the overview, which is done once: {counting:.1f} s of CPU."
    )


if __name__ == "__main__":
    main()
