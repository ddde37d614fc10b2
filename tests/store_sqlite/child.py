"""The other process in the tests of both SQL stores: `child.py ROLE STORE [ARGUMENT...]`."""

import asyncio
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import anyio

from runweave.core import (
    Append,
    Capability,
    Checkpoint,
    InProgress,
    Leasing,
    StorageError,
    execute,
)
from runweave.effect import EffectRequest, perform

SEND = Capability("send", effect="non_idempotent_write")


@contextmanager
def spawn(*arguments):
    command, pipe = [sys.executable, __file__, *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def hear(process):
    return process.stdout.readline().strip()


def tell(process):
    print(file=process.stdin, flush=True)


def start_together(stack, commands):
    children = [stack.enter_context(spawn(*command)) for command in commands]
    assert {hear(child) for child in children} == {"ready"}
    for child in children:
        tell(child)
    return children


def say(text):
    os.write(1, f"{text}\n".encode())


async def job(store, id, outbox, *, turns=3, after_effect=lambda turn: None, wait=False):
    """Each turn adds a line to a file, and then to the checkpoint."""

    async def send(call):
        with open(outbox, "a") as file:
            file.write(f"{call.key}\n")

    async def work(run):
        checkpoint = await Checkpoint.open(run, kind="test.job", version=1)
        for turn in range(checkpoint.revision, turns):
            await perform(run, EffectRequest(SEND, name=f"turn-{turn}"), send)
            after_effect(turn)
            checkpoint.append({"text": "x" * 2000})
        return checkpoint.revision

    policies = [Leasing(wait=wait, poll=0.02)]
    return (await execute(work, store=store, id=id, grant=[SEND], policies=policies)).output


async def hold(store):
    async with store:
        lease = await store.acquire("job", 3600)
        say("holding")
        input()
        await store.append([Append("a", 0)], lease=lease)
        say("wrote")


async def die_after_an_effect(store, outbox):
    def die(turn):
        if turn == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    async with store:
        await job(store, "job", outbox, after_effect=die)


async def count(store):
    async with store:
        for n in range(len(await store.read("a")), 10**9):
            await store.append([Append(name, n, [{"n": n, "pad": "x" * 3000}]) for name in "ab"])
            say(n)


async def fill_the_disk(store, outbox):
    _, room = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(turn):
        if turn == 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(f"{store.path}-wal"), room))

    async with store:
        try:
            await job(store, "job", outbox, after_effect=fill)
        except StorageError as error:
            say(error)
        input()
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        say(await job(store, "job", outbox))


async def open_without_privileges(store):
    if os.getuid() == 0:
        await anyio.sleep(0)
        await asyncio.to_thread(int)  # nothing can be imported afterwards
        os.setuid(65534)
    try:
        async with store:
            await store.append([Append("b", 0)])
    except StorageError as error:
        say(error)


async def race(store, outbox, me):
    say("ready")
    input()
    async with store:
        for n in range(5):
            await job(store, f"own-{me}-{n}", outbox)
            with suppress(InProgress):
                await job(store, f"shared-{n}", outbox)
            await job(store, f"shared-{n}", outbox, wait=True)


async def churn(store, me):
    say("ready")
    input()
    async with store:
        largest = 0
        for n in range(600):
            await store.append([Append(me, n, [{"pad": "x" * 30_000}])])
            await store.read(me, n)
            largest = max(largest, os.path.getsize(f"{store.path}-wal"))
        say(largest)


if __name__ == "__main__":
    role, where, *rest = sys.argv[1:]
    if "://" in where:
        from runweave.store_postgres import PostgresStore as Store
    else:
        from runweave.store_sqlite import SqliteStore as Store
    asyncio.run(globals()[role](Store(where), *rest))
