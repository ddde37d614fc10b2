"""The workloads of service.py. Each runs in a process of its own, and prints its figures."""

import asyncio
import importlib
import json
import os
import random
import resource
import sys
import time
from statistics import median, quantiles
from typing import Any, Protocol

TURNS = 10
Figures = dict[str, float]


class Queue(Protocol):
    """A contestant's queue. Its programs are `count`, `signal`, `answer`, `sleep` and `enter`."""

    async def start(self, program: str, id: str) -> None: ...

    async def result(self, id: str) -> Any: ...

    async def until_waiting(self, id: str) -> None: ...

    async def send(self, program: str, id: str) -> None: ...


async def throughput(queue: Queue, runs: int) -> Figures:
    async def one(id: str) -> None:
        await queue.start("count", id)
        assert int(await queue.result(id)) == TURNS

    await asyncio.gather(*(one(f"warm-{n}") for n in range(4)))
    ids = [f"count-{n}" for n in range(runs)]
    began, cpu = time.perf_counter(), time.process_time()
    await asyncio.gather(*(queue.start("count", id) for id in ids))
    assert [int(await queue.result(id)) for id in ids] == [TURNS] * runs
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    return {"rate": runs * TURNS / seconds, "cpu": 1000 * cpu / (runs * TURNS)}


async def receive(queue: Queue, program: str, runs: int) -> Figures:
    """Have runs wait, and another process send to each. A run gives the time of its next call."""
    ids = [f"{program}-{n}" for n in range(runs + 3)]
    for id in ids:
        await queue.start(program, id)
    for id in ids:
        await queue.until_waiting(id)
    task = json.dumps({"workload": "send", "program": program, "ids": ids})
    sender = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __spec__.name, *sys.argv[1:3], task, stdout=asyncio.subprocess.PIPE
    )
    sent = json.loads((await sender.communicate())[0])
    waits = [1000 * (await queue.result(id) - sent[id]) for id in ids][3:]  # the first warm up
    return {"median": median(waits), "p95": quantiles(waits, n=20, method="inclusive")[-1]}


async def send(queue: Queue, program: str, ids: list[str]) -> Figures:
    sent, pauses = {}, random.Random(0)
    for id in ids:
        await asyncio.sleep(pauses.uniform(0.05, 0.15))
        await queue.send(program, id)
        sent[id] = time.time()
    return sent


async def sleepers(queue: Queue, runs: int) -> Figures:
    ids = [f"sleep-{n}" for n in range(runs)]
    for id in ids:
        await queue.start("sleep", id)
    for id in ids:
        await queue.until_waiting(id)
    return {}


async def idle(queue: Queue, seconds: float, claims: int, runs: int = 0) -> Figures:
    """Measure a worker with nothing due, and then how soon it enters a run that is submitted."""
    await sleepers(queue, runs)
    await asyncio.sleep(seconds / 5)
    cpu = time.process_time()
    await asyncio.sleep(seconds)
    cpu, waits = time.process_time() - cpu, []
    for n in range(claims):
        began = time.time()
        await queue.start("enter", id := f"enter-{os.getpid()}-{n}")
        waits.append(await queue.result(id) - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    mib = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return {"claim": 1000 * median(waits), "cpu": 100 * cpu / seconds, "mib": mib}


async def main(contestant: str, url: str, task: dict[str, Any]) -> None:
    workloads: dict[str, Any] = {w.__name__: w for w in (throughput, receive, send, sleepers, idle)}
    workload = workloads[task.pop("workload")]
    module = importlib.import_module(f"peers.with_{contestant}_queue")
    async with module.opened(url, work=workload is not send) as queue:
        print(json.dumps(await workload(queue, **task)), flush=True)
        os._exit(0)  # DBOS's threads take seconds to end


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3])))
