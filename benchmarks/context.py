"""What a context's look-ups, saves and reopening cost among 1,000 and 100,000 artifacts.

Half of the artifacts are rows, and half are results that a reactor derived from them, each in a
commit of its own with a link to its row. The session is on SQLite. Every look-up finds ten items.
Reopening is also measured beside the released commit, each on a store that it wrote.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sized
from functools import partial
from pathlib import Path
from statistics import median

from _released import ROOT, environment, released
from pydantic import BaseModel

from runweave.context import (
    Consume,
    Context,
    ProduceCall,
    Runtime,
    Session,
    SessionStore,
    context_hash,
    create_reactor,
    produce,
)
from runweave.core import Store, dump_json
from runweave.store_sqlite import SqliteStore

FEW, CHANGES = 10, 50


class Row(BaseModel):
    shop: str
    cents: int


class Tax(BaseModel):
    cents: int


class Note(BaseModel):
    text: str


@produce(Tax, derived=True)
def tax(call: ProduceCall) -> None:
    assert call.trigger
    call.changes.create(Tax(cents=call.trigger.data.cents // 5)).link("on", call.trigger)


def runtime(session: Session) -> Runtime:
    reactor = create_reactor("tax", consumes=[Consume(Row)], produces=[tax])
    return Runtime(session.context, [reactor], session=session)


async def fill(session: Session, size: int) -> None:
    rows = {f"row-{n}": Row(shop=f"Shop {n % 500}", cents=n) for n in range(size // 2)}
    session.context.replace_all(Row, rows)
    for n in range(FEW):
        session.context.link(session.context.create(Note(text=str(n))), "about", "row-0")
    assert (await runtime(session).run()).stats.runs == len(rows)


def look_ups(contexts: list[Context]) -> dict[str, list[float]]:
    """Time each context in turn, so that a change in the machine's speed reaches all alike."""

    def costs(look: Callable[[Context], Sized]) -> list[float]:
        assert all(len(look(context)) == FEW for context in contexts)
        rounds = [
            [timeit.timeit(partial(look, c), number=200) for c in contexts] for _ in range(15)
        ]
        return [min(times) / 200 * 1e6 for times in zip(*rounds, strict=True)]

    for context in contexts:
        for n in range(FEW):
            context.update(f"row-{n}", Row(shop="Corrected", cents=n))
    return {
        "Type query, µs": costs(lambda context: context.list_artifacts(Note)),
        "Link look-up, µs": costs(lambda context: context.incoming("row-0", "about")),
        "Stale list, µs": costs(Context.stale_artifacts),
    }


async def changes(session: Session, store: Store) -> dict[str, float]:
    saves, turns, sizes = [], [], []
    await runtime(session).run()
    for n in range(CHANGES):
        header = await store.header(f"session:{session.id}")
        assert header
        began = time.perf_counter()
        session.context.update(f"row-{100 + n}", Row(shop="Corrected", cents=7))
        await session.save()
        saves.append(time.perf_counter() - began)
        sizes.append(len(dump_json(await store.read(header.stream, header.length))))
        outcome = await runtime(session).run()
        assert outcome.stats.runs == 1 and not session.context.has_stale()
        turns.append(outcome.stats.duration)
    return {
        "One change saved, ms": median(saves) * 1e3,
        "One change saved, bytes": median(sizes),
        "The turn that follows, ms": median(turns) * 1e3,
    }


async def work_on(path: Path, size: int) -> tuple[dict[str, float], str]:
    async with SqliteStore(path) as store:
        await fill(session := await SessionStore(store).open("bench"), size)
        figures = await changes(session, store)
    return figures, context_hash(session.context)


async def measure(path: Path, size: int) -> tuple[dict[str, float], Context]:
    figures, expected = await work_on(path, size)
    async with SqliteStore(path) as store:
        context = (await SessionStore(store).open("bench")).context
    assert context_hash(context) == expected
    return figures, context


async def reopen(path: Path, size: int) -> None:
    """Fill a store if it is new, and otherwise print the CPU seconds that reopening it takes."""
    is_new, began = not path.exists(), time.process_time()
    async with SqliteStore(path) as store:
        session = await SessionStore(store).open("bench")
        print(time.process_time() - began)
        if is_new:
            await fill(session, size)
    assert len(session.context.list_artifacts()) == size + FEW


def reopening(sources: list[Path], size: int, rounds: int) -> list[float]:
    """Give each source's least time, in fresh processes that take turns."""

    def seconds(source: Path, path: Path) -> float:
        command = [sys.executable, __file__, "--reopen", str(path), str(size)]
        return float(subprocess.check_output(command, env=environment(source)))

    with tempfile.TemporaryDirectory() as folder:
        stores = {source: Path(folder, f"{n}.db") for n, source in enumerate(sources)}
        times = [[seconds(*pair) for pair in stores.items()] for _ in range(rounds + 1)]
    return [min(each) for each in zip(*times[1:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="1,000 and 2,000 artifacts")
    parser.add_argument("--reopen", nargs=2, help=argparse.SUPPRESS)
    if (options := parser.parse_args()).reopen:
        asyncio.run(reopen(Path(options.reopen[0]), int(options.reopen[1])))
        return
    sizes = (1_000, 2_000 if options.quick else 100_000)
    with released() as old:
        then, now = reopening([old, ROOT], sizes[1], rounds=1 if options.quick else 5)
    with tempfile.TemporaryDirectory() as folder:
        small, large = (asyncio.run(measure(Path(folder, f"{n}.db"), n)) for n in sizes)
    print(f"| Artifacts | {sizes[0]:,} | {sizes[1]:,} | Ratio |\n|---|--:|--:|--:|")
    rows = look_ups([small[1], large[1]]) | {n: [small[0][n], large[0][n]] for n in small[0]}
    for name, (few, many) in rows.items():
        print(f"| {name} | {few:.3g} | {many:.3g} | {many / few:.1f} |")
    print("\n| | Released | This | Ratio |\n|---|--:|--:|--:|")
    print(f"| Reopening {sizes[1]:,}, CPU s | {then:.3g} | {now:.3g} | {now / then:.2f} |")


if __name__ == "__main__":
    main()
