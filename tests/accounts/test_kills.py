"""Eight processes spend from one account. A file outside the store has the calls that went out."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

from runweave import Budget, ops
from runweave.core import get_account, set_account, verify_store

LIMIT = 7_000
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
    command = [
        sys.executable,
        "-m",
        "tests.accounts.spender",
        location,
        record := tmp_path / "calls",
    ]
    spenders = await asyncio.create_subprocess_exec(
        *command, cwd=Path(__file__).parents[2], stdout=PIPE, start_new_session=True
    )
    try:
        async with asyncio.timeout(240):
            codes = list(map(int, (await spenders.communicate())[0].split()))
    finally:
        if spenders.returncode is None:
            os.killpg(spenders.pid, signal.SIGKILL)
            await spenders.wait()

    assert codes == [-signal.SIGKILL] * 4 + [0] * 6
    sent = sum(map(int, record.read_text().split()))
    account = await get_account(plain, "acme")
    assert sent <= account.spent.tokens <= LIMIT
    assert LIMIT - account.spent.tokens < LARGEST_CALL
    assert account.spent.tokens - sent <= 4 * 2 * LARGEST_CALL  # each had two calls in flight
    assert account.reserved.tokens == 0
    runs = await ops.list_runs(plain, limit=10_000)
    assert sum(run.usage.tokens + run.reserved.tokens for run in runs) == account.spent.tokens
    assert not (await verify_store(plain)).damage
