"""Eight processes spend from one account. A file outside the store has the calls that went out."""

import asyncio
import signal
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress
from pathlib import Path

import pytest

from runweave import Budget, ops
from runweave.core import get_account, set_account, verify_store

LIMIT = 30_000
DEATHS = ["call-1", "call-4", "write-1", "write-6", "never", "never", "never", "never"]
LARGEST_CALL = 250  # what one reserves: the estimate of its prompt, and 60 tokens of output


@pytest.fixture(
    params=[
        pytest.param("sqlite", marks=pytest.mark.slow),
        pytest.param("postgres", marks=pytest.mark.live),
    ]
)
def location(request, tmp_path):
    return request.getfixturevalue("url") if request.param == "postgres" else tmp_path / "runs.db"


@pytest.mark.contract("B2", "B3", "B4")
async def test_the_calls_that_go_out_never_pass_the_limit(plain, location, tmp_path):
    await set_account(plain, "acme", Budget(tokens=LIMIT))
    record, processes = tmp_path / "calls", []

    async def start(name, death):
        command = [sys.executable, "-m", "tests.accounts.spender", location, record, name, death]
        process = await asyncio.create_subprocess_exec(
            *command, cwd=Path(__file__).parents[2], stdin=PIPE, stdout=PIPE
        )
        processes.append(process)
        assert await process.stdout.readline() == b"ready\n"
        return process

    async def finish(process, successor=None):
        await process.communicate(b"go\n")
        return [process.returncode, *(await finish(successor) if successor else ())]

    try:
        async with asyncio.timeout(240):
            eight = await asyncio.gather(*(start(f"p{n}", at) for n, at in enumerate(DEATHS)))
            # Two of the dead are resumed, and the holds of two are left to be reclaimed.
            successors = {1: await start("p1", "never"), 3: await start("p3", "never")}
            codes = await asyncio.gather(
                *(finish(p, successors.get(n)) for n, p in enumerate(eight))
            )
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    killed = -signal.SIGKILL
    assert codes == [[killed], [killed, 0], [killed], [killed, 0], [0], [0], [0], [0]]
    sent = sum(map(int, record.read_text().split()))
    account = await get_account(plain, "acme")
    assert sent <= account.spent.tokens <= LIMIT
    assert LIMIT - account.spent.tokens < LARGEST_CALL
    assert account.spent.tokens - sent <= 4 * 2 * LARGEST_CALL  # each had two calls in flight
    assert account.reserved.tokens == 0
    runs = await ops.list_runs(plain, limit=10_000)
    assert sum(run.usage.tokens + run.reserved.tokens for run in runs) == account.spent.tokens
    assert not (await verify_store(plain)).damage
