"""What is stored of a failure, and what is kept out."""

from contextlib import suppress

import pytest

from runweave import Agent, MemoryStore, Run, RunweaveError, ops, tool
from runweave.core import Failure, KeepErrors, MemoryJournal, StorageError
from runweave.model import ToolCall
from runweave.service import get_job
from runweave.workflow import Workflow
from tests.cli.desk import Desk, refused_by_provider
from tests.cli.driver import cli
from tests.cli.histories import done, model, stored
from tests.cli.programs import program

__all__ = ["cli"]

pytestmark = pytest.mark.contract("O100")


def broken():
    raise ValueError("MARKER for ann@example.com")


async def everything(store):
    return repr([(each, await store.read(each.stream)) for each in await store.headers()])


async def in_the_root(**options):
    async with Run(**options):
        broken()


async def in_a_group(**options):
    async with Run(**options):
        try:
            broken()
        except ValueError as error:
            raise ExceptionGroup("two", [error, KeyError("MARKER")]) from None


async def in_a_step(**options):
    async def ship(order: int) -> str:
        return broken()

    await Workflow("fulfil", ship).run(7, **options)


async def in_a_child_that_is_caught(**options):
    async with Run(**options) as run:
        with suppress(ValueError):
            async with run.child("try"):
                broken()


def in_a_tool(effect):
    @tool(effect=effect, approval=False)
    async def act() -> str:
        """Act."""
        return broken()

    agent = Agent("clerk", model(ToolCall.of("a", "act", {}), "Sorry."), tools=[act])
    return lambda **options: agent.run("Go", **options)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize(
    "work",
    [
        *(in_the_root, in_a_group, in_a_step, in_a_child_that_is_caught),
        *(in_a_tool("read_only"), in_a_tool("non_idempotent_write")),
    ],
)
async def test_class_and_place_are_always_stored_and_the_text_only_on_request(work, keep):
    store, journal = MemoryStore(), MemoryJournal()
    with suppress(ValueError, ExceptionGroup, RunweaveError):
        await work(store=store, id="r", journal=journal, policies=[KeepErrors()] * keep)

    record = await ops.RunRecord.read(store, "r")
    failure = record.failure or [span.failure for _, span in record.root.walk() if span.failure][-1]
    assert (failure.type, failure.is_withheld) == ("ValueError", not keep)
    assert failure.place == f"test_failures.py:{broken.__code__.co_firstlineno + 1} in broken"
    assert str(failure).endswith(": MARKER for [REDACTED:email]") == keep
    assert ("MARKER" in await everything(store)) == keep
    assert "ann@" not in await everything(store)
    assert "MARKER" not in repr(journal.events)


@pytest.mark.parametrize("status", [401, 404])
async def test_a_providers_status_and_message_are_stored_until_the_run_succeeds(status):
    await refused_by_provider(store := MemoryStore(), status=status)

    (run,) = await ops.list_runs(store)
    assert (run.failure.cause, run.failure.is_withheld) == (f"ProviderError {status}", False)
    assert "Incorrect API key." in str(run.failure)
    await done(store, run.id)
    assert (await ops.get_run(store, run.id)).failure is None


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app:hunter2@db/x",
        "GET /a?key=hunter2&b=1",
        "{'password': 'a hunter2'}",
        "Authorization: Basic hunter2",
        "API_KEY=hunter2",
        "sk-hunter2hunter2hunter2",
        "x" * 1995 + " sk-hunter2hunter2hunter2",
    ],
)
def test_kept_text_has_no_credential(text):
    kept = Failure.of(ValueError(text), keep_text=True).text
    assert "hun" not in kept and len(kept) <= 2000


async def test_odd_exceptions_are_stored_and_a_drivers_own_is_not():
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    ours = StorageError("The database is down.")
    ours.__cause__ = OSError("MARKER")
    store = MemoryStore()
    for id, error in enumerate([Mute(), ValueError("\0\ud800"), ours]):
        with pytest.raises(type(error)):
            async with Run(store=store, id=str(id), policies=[KeepErrors()]):
                raise error

    found = [(run.failure.type, run.failure.text) for run in await ops.list_runs(store)]
    assert found == [("StorageError", None), ("ValueError", r"\x00\ud800"), ("Mute", "")]


@pytest.mark.contract("S9")
@pytest.mark.parametrize("options", [{}, {"keep_errors": False}])
async def test_a_worker_keeps_the_text_unless_told_not_to(options):
    async with Desk().service(store := MemoryStore(), **options) as service:
        with pytest.raises(RunweaveError, match=r"ValueError at desk\.py"):
            await (await service.start("ship", "7", id="r")).result()

    queue = await ops.read_queue(store)
    said = str((await ops.get_run(store, "r")).failure), queue.note(*queue.jobs["failed"])
    assert "courier" not in (await get_job(store, "r")).error.message
    assert ["No courier for [REDACTED:email]" in each for each in said] == [not options] * 2
    assert ("No courier" in await everything(store)) == (not options)


@pytest.mark.contract("O107", "O108")
def test_show_and_runs_give_the_reason_the_input_the_result_and_no_price(cli, tmp_path):
    file = program(tmp_path, "async def main(run: Run, n: str):\n    return {'next': int(n) + 1}")
    cli("run", file, "--n", "x", "--id", "plain")
    cli("run", file, "--n", "x", "--id", "kept", "--keep-errors")
    cli("run", file, "--n", "1", "--id", "fine")
    stored(Desk(price=None).ticket)

    plain, kept, listed = cli("show", "plain").out, cli("show", "kept").out, cli("runs").out
    assert plain.splitlines()[1].startswith("Reason: ValueError at job.py:")
    assert ("--keep-errors" in plain, "invalid literal" in plain) == (True, False)
    assert ("--keep-errors" in kept, "invalid literal" in kept) == (False, True)
    assert kept.splitlines()[1].removeprefix("Reason: ") in listed
    assert 'Input: {"n": "1"}\nResult: {"next": 2}' in cli("show", "fine").out
    assert "No price" in cli("show", "ticket-1").out
    assert listed.splitlines()[1].endswith("No price")
