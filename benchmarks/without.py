"""What a turn would take if runweave gave up a part of what it does.

Each measurement is a fresh process in which that part is replaced by nothing, so the figure is the
most that any tuning of the part could gain. The variants take turns. The figures are the fastest,
since the differences are smaller than a shared machine's noise.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from _databases import database
from peers import _queues, _workloads, with_runweave
from pydantic_core import to_json

from runweave.core import Append, Run
from runweave.core.extend import EffectId
from runweave.effect import EffectCall, EffectRequest, EffectResult


async def call_at_once(
    run: Run, request: EffectRequest, handler: Callable[[EffectCall], Awaitable[Any]], **_: object
) -> EffectResult:
    id = EffectId("")
    call = EffectCall(id, request, "", 1, run.id, run.cancellation, run.ids)
    return EffectResult(id, await handler(call), replayed=False)


def store_as_given(
    _: object, append: Append, entries: list[tuple[str, str]], summary: object = None
) -> None:
    append.rows = [text for text, _ in entries]
    append.summary = None if summary is None else to_json(summary).decode()


PARTS: dict[str, dict[str, object]] = {
    "effects": {
        "runweave.agent._model_calls.call.perform": call_at_once,
        "runweave.tool._tool.perform": call_at_once,
    },
    "checksums": {
        "runweave.core._storage.checksums._CANONICAL": lambda value, level: (),
        "runweave.core._storage.checksums._has_checksum": lambda value, wanted: True,
        "runweave.core._records.manifest.Manifest.extend": store_as_given,
        "runweave.core._records.manifest.Manifest.end_commit": store_as_given,
    },
    "events": {"runweave.core._run.recorder.Recorder.record": lambda *given, **named: None},
    "verifying": {"runweave.core._storage.checksums._has_checksum": lambda value, wanted: True},
    "history": {},  # the run has five turns
}
ROWS = (
    ("loop", "A turn of the loop, µs", "effects"),
    ("fan_out", "1,000 runs at once, s", "effects"),
    ("durable", "A durable turn, ms", "checksums"),
    ("durable", "A durable turn, ms", "events"),
    ("durable", "A durable turn, ms", "checksums events"),
    ("queue", "A turn through the queue on PostgreSQL, ms", "checksums events"),
    ("resume", "Resuming 1,000 turns, ms", "verifying"),
    ("resume", "Resuming 1,000 turns, ms", "history"),
)


async def measure(workload: str, parts: list[str], quick: bool) -> float:
    for part in parts:
        for name, nothing in PARTS[part].items():
            patch(name, nothing).start()
    if workload == "loop":
        return (await _workloads.loop(with_runweave, 100, 0 if quick else 0.3))["us"]
    if workload == "fan_out":
        return (await _workloads.fan_out(with_runweave, 10 if quick else 1000))["s"]
    if workload == "queue":
        from peers import with_runweave_queue  # late, or the other rows would have its imports

        async with database("PostgreSQL") as url, with_runweave_queue.opened(url, work=True) as it:
            return 1000 / (await _queues.throughput(it, 4 if quick else 200))["rate"]
    if workload in ("resume", "die"):
        turns = 5 if quick or "history" in parts else 1000
        return (await _workloads.resume(with_runweave, turns, workload == "die"))["ms"]
    with patch.object(_workloads, "read_back"):  # what has no checksums cannot be read
        return (await _workloads.durable(with_runweave, 10 if quick else 200))["ms"]


def in_a_process(workload: str, parts: str, quick: bool) -> float:
    command = [sys.executable, __file__, *["--quick"] * quick, "--one"]
    with TemporaryDirectory() as folder:
        if workload == "resume":
            subprocess.run([*command, "die", *parts.split()], cwd=folder, check=False)
        command += workload, *parts.split()
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True)
    return float(json.loads(done.stdout))


def main(quick: bool) -> None:
    rows = [row for row in ROWS if row[0] != "queue" or "RUNWEAVE_TEST_POSTGRES" in os.environ]
    times: dict[tuple[str, str], list[float]] = {
        (workload, each): [] for workload, _, parts in rows for each in ("", parts)
    }
    for _ in range(1 if quick else 7):
        for (workload, parts), found in times.items():
            found.append(in_a_process(workload, parts, quick))
    print("| Workload | Given up | As it is | Without | Ratio |\n|---|---|--:|--:|--:|")
    for workload, title, parts in rows:
        whole, less = min(times[workload, ""]), min(times[workload, parts])
        named = " and ".join(parts.split()).capitalize()
        print(f"| {title} | {named} | {whole:.3g} | {less:.3g} | {less / whole:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    parser.add_argument("--one", nargs="+", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.one:
        print(asyncio.run(measure(given.one[0], given.one[1:], given.quick)))
    else:
        main(given.quick)
