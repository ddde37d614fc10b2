"""How the cost of each input grows with its size: ten times as large should cost ten times as much.

Each figure is the least CPU time of several tries. Making the input is not counted.
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

import httpx
from pydantic import BaseModel

from runweave import Run, tool
from runweave.context import Context
from runweave.eval import Dataset
from runweave.model import Model, complete
from runweave.providers import connect
from runweave.recipes import tables

Reading = Callable[[], Awaitable[int]]
"""Takes in one input, and gives its size as found in the result."""


def serving(pieces: Iterable[bytes]) -> Model:
    """Give a model whose reply is these bytes, with no network."""

    async def body() -> AsyncIterator[bytes]:
        for piece in pieces:
            yield piece

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=body()))
    client = httpx.AsyncClient(transport=transport, trust_env=False)
    return connect("openai-chat:m", base_url="http://127.0.0.1/v1", client=client, prices=None)


def said(text: str, finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


def replying(body: bytes) -> Reading:
    body += said("", "stop") + b"data: [DONE]\n\n"
    model = serving([body[at : at + 16384] for at in range(0, len(body), 16384)])

    async def read() -> int:
        return len((await complete(model, "Hi")).text)

    return read


def stream_event(size: int, folder: Path) -> Reading:
    return replying(said("x" * size))


def reply(size: int, folder: Path) -> Reading:
    return replying(said("x") * size)


class Order(BaseModel):
    lines: list[Any]


def lines(size: int) -> list[Any]:
    return [{"item": f"item-{n}", "count": n} for n in range(size)]


@tool(effect="read_only")
async def count(order: Order) -> int:
    """Count the lines of an order."""
    return len(order.lines)


def tool_arguments(size: int, folder: Path) -> Reading:
    arguments = {"order": {"lines": lines(size)}}

    async def read() -> int:
        async with Run(grant=[count]) as run:
            return (await count.run(arguments, run=run)).output

    return read


def artifact(size: int, folder: Path) -> Reading:
    order = Order(lines=lines(size))

    async def read() -> int:
        return len(Context().create(order).data.lines)

    return read


def ledger(text: str, folder: Path) -> Callable[[], tables.Records]:
    (path := folder / "ledger.csv").write_text(f"Date,Merchant,Amount\n{text}")
    fields: dict[str, Any] = {
        "date": tables.Dates(),
        "merchant": tables.Texts("Merchant"),
        "amount": tables.Amounts(),
    }
    return lambda: tables.read_records(path, fields)


def csv_cell(size: int, folder: Path) -> Reading:
    records = ledger(f"2025-03-04,{'x' * size},1.50\n" * 10, folder)

    async def read() -> int:
        return len(records().rows[-1].values["merchant"])

    return read


def csv_rows(size: int, folder: Path) -> Reading:
    records = ledger("".join(f"2025-03-04,Shop {n},{n}.50\n" for n in range(size)), folder)

    async def read() -> int:
        return len(records().rows)

    return read


def dataset_line(size: int, folder: Path) -> Reading:
    (path := folder / "cases.jsonl").write_text(json.dumps({"id": "a", "input": lines(size)}))

    async def read() -> int:
        return len(Dataset.load(path, name="orders", version="1").cases[0].input)

    return read


INPUTS = [
    ("Stream event", stream_event, 1_000_000, "characters"),
    ("Reply", reply, 5_000, "events"),
    ("Tool arguments", tool_arguments, 2_000, "objects"),
    ("Artifact", artifact, 5_000, "objects"),
    ("CSV cell", csv_cell, 13_000, "characters"),
    ("CSV file", csv_rows, 5_000, "rows"),
    ("Dataset line", dataset_line, 5_000, "objects"),
]


async def seconds(make: Callable[[int, Path], Reading], size: int, tries: int) -> list[float]:
    """Time the size and ten times it alternately, so that a busy moment slows both alike."""
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        readings = {size: make(size, Path(one)), size * 10: make(size * 10, Path(other))}
        spent: dict[int, list[float]] = {each: [] for each in readings}
        for each, read in [*readings.items()] * tries:
            started = time.process_time()
            assert await read() == each
            spent[each].append(time.process_time() - started)
    return [min(times) for times in spent.values()]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use small sizes")
    shrink, tries = (10, 2) if parser.parse_args().quick else (1, 5)
    print("| Input | Size | CPU ms | At ten times the size | Ratio |")
    print("|---|---:|---:|---:|---:|")
    for name, make, size, unit in INPUTS:
        size //= shrink
        usual, large = await seconds(make, size, tries)
        figures = f"{usual * 1000:.2f} | {large * 1000:.1f} | {large / usual:.1f}"
        print(f"| {name} | {size:,} {unit} | {figures} |")


if __name__ == "__main__":
    asyncio.run(main())
