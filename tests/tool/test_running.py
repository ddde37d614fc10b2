import asyncio
import threading
from functools import partial
from typing import Any

import pytest
from pydantic import BaseModel, PositiveInt, field_validator

from runweave.core import (
    Budget,
    BudgetExceeded,
    Cancelled,
    MemoryJournal,
    MemoryStore,
    Run,
    Waiting,
    execute,
)
from runweave.core.extend import dump_json
from runweave.effect import (
    Completed,
    EffectInDoubt,
    Inbox,
    OutcomeUnknown,
    Recovery,
    list_effects,
    replay,
)
from runweave.testkit import ManualClock
from runweave.tool import (
    InvalidArguments,
    InvalidOutput,
    Tool,
    ToolBlob,
    ToolContext,
    ToolError,
    ToolLink,
    ToolOutput,
    tool,
)


def made(behave, **options):
    """Give a tool that does `behave(n)`, and the list of its calls."""
    calls = []

    async def act(n: int = 0) -> Any:
        """Act."""
        calls.append(n)
        if isinstance(behave, Exception):
            raise behave
        return behave(n)

    return tool(act, **options), calls


async def call(one, args=None, *, key=None, **options):
    return await execute(lambda run: one.run(args, run=run, key=key), needs=[one], **options)


@pytest.fixture
def durable():
    return {"store": MemoryStore(), "id": "r"}


class Card(BaseModel):
    number: str
    months: list[int] = []

    @field_validator("number")
    @classmethod
    def known(cls, number):
        raise ValueError(f"{number} is unknown")


@pytest.mark.contract("A6")
async def test_invalid_input_names_paths_and_reasons_but_no_values():
    @tool(max_input_bytes=5000)
    async def pay(card: Card, extra: Any = None) -> None:
        """Pay."""
        pytest.fail("it ran")

    with pytest.raises(InvalidArguments, match=r"card.number.*card.months.0.*integer") as raised:
        await call(pay, {"card": {"number": "4242", "months": ["hunter2"]}})
    assert "4242" not in str(raised.value)
    assert "hunter2" not in str(raised.value)
    assert raised.value.__context__ is None
    deep = []
    for _ in range(150):
        deep = [deep]
    for extra, said in (("x" * 5000, "larger"), (float("nan"), "not JSON"), (deep, "nested")):
        with pytest.raises(InvalidArguments, match=said):
            await call(pay, {"extra": extra})


@pytest.mark.contract("A7")
@pytest.mark.parametrize("output", [object(), "secret" * 20])
async def test_output_that_cannot_be_stored_is_never_exposed(output):
    act, _ = made(lambda n: output, max_output_bytes=100)
    with pytest.raises(InvalidOutput) as raised:
        await call(act)
    assert "secret" not in str(raised.value)


@pytest.mark.contract("A7")
@pytest.mark.parametrize(
    "output", ["\x00" * 9, "\udce9" + "😀" * 9, 1 - 2**64, 10**40, False, None]
)
async def test_a_single_value_counts_towards_the_limit_as_it_is_stored(output):
    async def act():
        """Act."""
        return output

    act.__annotations__["return"] = type(output)
    size = len(dump_json({"data": output}).encode())
    assert (await call(tool(act, max_output_bytes=size))).output.data == output
    with pytest.raises(InvalidOutput, match="larger than"):
        await call(tool(act, max_output_bytes=size - 1))


@pytest.mark.contract("A6", "A7", "A8")
async def test_by_default_input_may_have_one_mebibyte_and_output_eight_and_a_model_may_see_it():
    @tool(effect="pure")
    async def pad(text: str = "", size: int = 0) -> str:
        """Pad."""
        return "x" * size

    result = (await call(pad, {"text": "x" * (2**20 - 99), "size": 2**23 - 99})).output
    assert result.host_only is False
    with pytest.raises(InvalidArguments, match="larger"):
        await call(pad, {"text": "x" * 2**20})
    with pytest.raises(InvalidOutput, match="larger"):
        await call(pad, {"size": 2**23})


@pytest.mark.contract("A7", "A64")
async def test_a_write_with_invalid_output_keeps_its_key():
    calls = []

    @tool(effect="non_idempotent_write")
    async def count() -> PositiveInt:
        """Count."""
        calls.append(1)
        return -1

    async with Run(grant=[count]) as run:
        for _ in range(2):
            with pytest.raises(InvalidOutput, match="greater than 0"):
                await count.run(run=run, key="k")
    assert calls == [1]


@pytest.mark.contract("A8", "F43")
async def test_a_schema_tool_gives_rich_output_that_replays(durable):
    content = ("Here.", ToolBlob("image/png", "AA=="), ToolLink("file:///a"))

    async def handler(arguments, context):
        return ToolOutput(arguments, content=content, host_only=True)

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    bounded = {"properties": {"n": {"maximum": 5}}}
    remote = Tool("far", handler, description="Far.", input_schema=schema, output_schema=bounded)

    for replayed in (False, True):
        result = (await call(remote, {"n": 1}, **durable)).output
        assert (result.data, result.content, result.host_only) == ({"n": 1}, content, True)
        assert result.replayed is replayed
    with pytest.raises(InvalidArguments, match="n: it breaks type: integer"):
        await call(remote, {"n": "hunter2"})
    with pytest.raises(InvalidOutput, match="maximum"):
        await call(remote, {"n": 6})


@pytest.mark.contract("A4")
async def test_a_call_has_its_own_context_and_can_be_cancelled_alone():
    seen = []

    @tool(effect="pure")
    async def look(stop: bool, context: ToolContext) -> str:
        """Look."""
        seen.append(context)
        if stop:
            context.cancellation.cancel()
            await asyncio.Event().wait()
        return context.key

    async with Run(grant=[look], id="r", timeout=60) as run:
        with pytest.raises(Cancelled):
            await look.run({"stop": True}, run=run)
        assert (await look.run({"stop": False}, run=run)).output == "r/look~2"

    assert {(c.run_id, c.deadline) for c in seen} == {(run.id, run.cancellation.deadline)}
    assert seen[0].invocation_id != seen[1].invocation_id
    assert seen[1].run.address == "r/look~2"


@pytest.mark.contract("A9", "A26")
async def test_a_refused_charge_runs_nothing():
    act, calls = made(str)
    with pytest.raises(BudgetExceeded):
        await call(act, budget=Budget(tool_calls=0))
    assert calls == []


@pytest.mark.contract("A16", "A64")
async def test_a_tool_error_passes_unchanged_and_replays(durable):
    error = ToolError("Sold out.", metadata={"shop.item": 7})
    act, calls = made(error)
    with pytest.raises(ToolError) as first:
        await call(act, **durable)
    with pytest.raises(ToolError, match="Sold out") as second:
        await call(act, **durable)
    assert first.value is error
    assert (second.value.metadata, calls) == ({"shop.item": 7}, [0])


@pytest.mark.contract("A64")
@pytest.mark.parametrize(("retry", "key"), [("safe", None), ("unknown", "order-7")])
async def test_an_unsent_call_or_a_failed_key_is_tried_again(durable, retry, key):
    act, calls = made(ToolError("No.", retry=retry), effect="non_idempotent_write")
    for _ in range(2):
        with pytest.raises(ToolError):
            await call(act, key=key, **durable)
    assert len(calls) == 2


@pytest.mark.contract("A16")
async def test_the_application_maps_its_own_exceptions():
    mapped = ToolError("No such row.", kind="not_found", retry="safe", metadata={"db.table": "t"})
    act, _ = made(KeyError("hunter2"), errors=lambda error: mapped)
    with pytest.raises(ToolError) as raised:
        await call(act)
    assert raised.value is mapped


@pytest.mark.contract("A17")
@pytest.mark.parametrize("options", [{"effect": "pure"}, {}, {"errors": lambda error: 1 / 0}])
async def test_any_other_exception_reaches_only_the_host(durable, options):
    original = RuntimeError("hunter2")
    act, _ = made(original, **options)
    with pytest.raises(ToolError, match="unexpected error") as raised:
        await call(act, journal=(journal := MemoryJournal()), **durable)

    store = durable["store"]
    assert raised.value.__cause__ is original
    assert (raised.value.kind, "hunter2" in f"{raised.value} {journal.events}") == (
        "execution",
        False,
    )
    assert ("may have happened" in str(raised.value)) == ("effect" not in options)
    assert "hunter2" not in str([await store.read(h.stream) for h in await store.headers()])


@pytest.mark.contract("A64")
@pytest.mark.parametrize("error", [RuntimeError("x"), OutcomeUnknown("The line dropped.")])
async def test_a_write_that_may_have_run_is_in_doubt_until_settled(durable, error):
    act, calls = made(error, effect="non_idempotent_write")
    await call(act, **durable)
    [item] = (await call(act, **durable)).inbox
    await Inbox(durable["store"]).resolve(item.id, "completed")
    result = (await call(act, **durable)).output

    assert (item.kind, result.lost, result.output, calls) == ("in_doubt", True, None, [0])


@pytest.mark.contract("A66")
async def test_a_tool_brings_its_own_reconciler(durable):
    async def look(call):
        return Completed(f"found {call.key}")

    options = {"effect": "non_idempotent_write", "key": lambda args: f"order-{args['n']}"}
    act, calls = made(RuntimeError(), reconciler=look, **options)
    await call(act, {"n": 7}, **durable)

    assert (await call(act, {"n": 7}, **durable)).output.output == "found order-7"
    assert calls == [7]


@pytest.mark.contract("A9")
async def test_a_store_wide_key_holds_across_executions():
    act, calls = made(str, key=lambda args: args["n"], scope="store")
    store = MemoryStore()
    for id, n in (("a", 1), ("b", 1), ("c", 2)):
        await call(act, {"n": n}, store=store, id=id)
    assert calls == [1, 2]


@pytest.mark.contract("A84")
async def test_approval_is_by_class_or_by_predicate():
    destructive, _ = made(str, effect="destructive")
    waived, _ = made(str, effect="destructive", approval=False)
    large, _ = made(str, approval=lambda args: args["n"] > 100)
    asked = [(destructive, 1), (waived, 1), (large, 1), (large, "101")]

    statuses = [(await call(one, {"n": n})).status for one, n in asked]
    assert statuses == ["waiting", "completed", "completed", "waiting"]


async def test_a_tool_can_ask_a_person_and_leaves_no_doubt(durable):
    @tool(effect="non_idempotent_write")
    async def book(context: ToolContext) -> str:
        """Book."""
        return (await context.ask("Which day?")).text + (await context.ask("When?")).text

    inbox = Inbox(durable["store"])
    for reply in ("Monday", " at 9"):
        await call(book, **durable)
        [item] = await inbox.items()
        assert item.kind == "question"
        await inbox.answer(item.id, reply)

    assert (await call(book, **durable)).output.output == "Monday at 9"


def blocking(**options):
    entered, release, ended = (threading.Event() for _ in range(3))

    def write() -> None:
        """Write."""
        entered.set()
        release.wait(30)
        ended.set()

    return tool(write, **options), entered, release, ended


@pytest.mark.contract("A13")
async def test_an_abandoned_thread_keeps_its_effect_started_and_leased(durable):
    write, entered, release, _ = blocking()
    store = durable["store"]
    task = asyncio.create_task(call(write, **durable))
    await asyncio.to_thread(entered.wait)
    task.cancel()
    await asyncio.wait([task])

    assert [record.state for record in await list_effects(store, "r")] == ["started"]
    assert await store.leased_until("r") is not None
    release.set()
    while await store.leased_until("r") is not None:
        await asyncio.sleep(0)
    assert [item.kind for item in await Inbox(store).items()] == ["in_doubt"]


@pytest.mark.contract("F20")
@pytest.mark.parametrize("effect", ["unknown", "read_only"])
async def test_a_blocked_write_times_out_into_doubt_and_a_read_into_an_error(effect):
    write, entered, release, ended = blocking(timeout=1, effect=effect)
    other, _ = made(str)
    clock = ManualClock()
    async with Run(grant=[write], clock=clock, policies=[Recovery(retry_safe=True)]) as run:
        task = asyncio.create_task(write.run(run=run))
        await asyncio.to_thread(entered.wait)
        assert (await call(other)).status == "completed"
        clock.advance(1)
        with pytest.raises((ToolError, Waiting)) as raised:
            await task
        assert not ended.is_set()
        release.set()

    assert type(raised.value) is (EffectInDoubt if effect == "unknown" else ToolError)


@pytest.mark.contract("K50")
@pytest.mark.parametrize("order", [None, "7"], ids=["bad arguments", "its own error"])
@pytest.mark.parametrize("effect", ["non_idempotent_write", "unknown"])
async def test_a_write_is_not_repeated_because_a_tool_that_it_called_failed(effect, order):
    paid, store = [], MemoryStore()

    @tool(effect="read_only")
    async def receipt(order: str) -> str:
        """Find a receipt."""
        raise ToolError("There is none.")

    @tool(effect=effect, key=lambda args: "order-7")
    async def pay(context: ToolContext) -> str:
        """Pay, and give the receipt."""
        paid.append(7)
        return (await receipt.run({"order": order}, run=context.run)).output

    for _ in range(2):
        with pytest.raises(ToolError if effect == "unknown" else EffectInDoubt):
            async with Run(grant=[pay, receipt], store=store, id="shop") as run:
                await pay.run(run=run)
    assert paid == [7]


@pytest.mark.contract("K185")
@pytest.mark.parametrize(("returns", "warns"), [(bool, True), (None, False), (bool | None, False)])
async def test_reading_a_lost_output_warns_unless_it_may_be_none(durable, caplog, returns, warns):
    @tool(effect="non_idempotent_write")
    async def charge() -> returns:
        """Charge."""
        raise ConnectionError

    [item] = (await call(charge, **durable)).inbox
    await Inbox(durable["store"]).resolve(item.id, "completed")
    result = (await call(charge, **durable)).output
    assert (result.lost, caplog.text) == (True, "")
    assert (result.output, "'charge' reads as None" in caplog.text) == (None, warns)


@pytest.mark.contract("K185")
@pytest.mark.parametrize(("answer", "count"), [("same", 1), ("new", 2)])
async def test_a_retry_for_a_lost_output_waits_for_a_person(durable, answer, count):
    charged, inbox = [], Inbox(durable["store"])

    @tool(effect="non_idempotent_write")
    async def charge() -> bool:
        """Charge."""
        charged.append(1)
        if len(charged) == 1:
            raise ConnectionError
        return True

    async def main(run):
        for _ in range(3):
            if (await charge.run(run=run)).output:
                return

    [doubt] = (await execute(main, grant=[charge], **durable)).inbox
    await inbox.resolve(doubt.id, "completed")
    for _ in range(2):
        [question] = (await execute(main, grant=[charge], **durable)).inbox
    assert (len(charged), "read no output" in question.prompt) == (1, True)
    await inbox.answer(question.id, answer)
    for _ in range(2):
        outcome = await execute(main, grant=[charge], **durable)
        assert (outcome.status, outcome.inbox, len(charged)) == ("completed", (), count)
    await replay(durable["store"], "r", partial(execute, main, grant=[charge]))
    assert len(charged) == count
