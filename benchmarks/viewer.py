"""How long the viewer takes to open its pages, with few runs in the store and with many.

Each run is a copy of one real agent run: five model calls and four tool calls. A time is one whole
HTTP request to `runweave ui`, in its own process, on a SQLite store.
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from runweave import Agent, MemoryStore, tool
from runweave.core import Append
from runweave.core.extend import Manifest
from runweave.model import Request, ToolCall
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel

TARGET_MS, REPEATS, BATCH = 200, 20, 500


@tool(effect="read_only")
async def lookup(order: int) -> str:
    """Look up an order."""
    return f"Order {order} is paid."


def respond(request: Request) -> ToolCall | str:
    turn = sum(message.role == "assistant" for message in request.messages)
    return ToolCall.of(f"c{turn}", "lookup", {"order": turn}) if turn < 4 else "All are paid."


async def fill(path: Path, runs: int) -> None:
    memory, agent = MemoryStore(), Agent("support", ScriptedModel(respond=respond), tools=[lookup])
    await agent.run("Check the orders", store=memory, id="ORIGINAL")
    originals = []
    for header in await memory.headers(root="ORIGINAL"):
        entries, kind, status = await memory.read(header.stream), header.kind, header.status
        originals.append(
            Append(header.stream, 0, entries, kind=kind, status=status, summary=header.summary)
        )

    def copy(original: Append, id: str) -> Append:
        stream = original.stream.replace("ORIGINAL", id)
        made = Append(stream, 0, kind=original.kind, root=id, status=original.status)
        made.rows, made.summary = original.rows, original.summary  # already encoded
        return made

    async with SqliteStore(path) as store:
        for start in range(0, runs, BATCH):
            ids = (f"run-{number}" for number in range(start, min(start + BATCH, runs)))
            made = (Manifest(id).seal([copy(each, id) for each in originals]) for id in ids)
            await store.append([append for appends in made for append in appends])


def measure(client: httpx.Client, path: str, expected: str) -> list[float]:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        response = client.get(path)
        times.append((time.perf_counter() - began) * 1000)
        assert response.status_code == 200 and expected in response.text, path
    return times


def report(store: Path, runs: int) -> None:
    pages = {
        "The list": ("./", f">run-{runs - 1}<"),
        "The list, completed": ("./?status=completed", f">run-{runs - 1}<"),
        "The list, failed (none)": ("./?status=failed", "No failed runs"),
        "The list, last page": ("./?before=100", ">run-0<"),
        "One run": (f"run?id=run-{runs // 2}&span=turn-4/call-1", "Order 3 is paid."),
        "Its transcript": (f"transcript?id=run-{runs // 2}", "All are paid."),
        "The inbox": ("inbox", "Nothing waits"),
    }
    command = [sys.executable, "-m", "runweave.cli", "ui", "--store", str(store)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as viewer:
        assert viewer.stdout
        try:
            url = viewer.stdout.readline().decode().strip()
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                for name, page in pages.items():
                    times = measure(client, *page)
                    figures = f"{times[0]:.1f} | {statistics.median(times):.1f} | {max(times):.1f}"
                    met = "yes" if max(times) < TARGET_MS else "no"
                    print(f"| {runs:,} | {name} | {figures} | {met} |", flush=True)
        finally:
            viewer.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2,000 runs instead of 100,000")
    most = 2_000 if parser.parse_args().quick else 100_000
    print(f"| Runs | Page | First ms | Median ms | Worst ms | Under {TARGET_MS} ms |")
    print("|--:|---|--:|--:|--:|---|")
    for runs in (100, most):
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(fill(Path(folder, "runs.db"), runs))
            report(Path(folder, "runs.db"), runs)


if __name__ == "__main__":
    main()
