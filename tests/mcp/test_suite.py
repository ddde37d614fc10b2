"""One suite, in process, on stdio and on HTTP, in both revisions."""

import asyncio
import sys
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from runweave.core import Cancelled, DeadlineExceeded, Run, new_id
from runweave.mcp import Client, Contents, Notice, RemoteError, Sampling
from runweave.model import Image, Message
from runweave.testkit import ScriptedModel
from runweave.tool import InvalidArguments, ToolBlob, ToolLink
from tests.mcp import shop
from tests.mcp.support import HERE, READ, call

pytestmark = pytest.mark.asyncio(loop_scope="module")

EVERYDAY = {"memory-auto", "memory-legacy"}
SETUPS = [
    pytest.param((how, mode), id=id, marks=() if id in EVERYDAY else pytest.mark.slow)
    for how in ("memory", "stdio", "http", "json")
    for mode in ("auto", "legacy")
    for id in [f"{how}-{mode}"]
]


async def accept(*_):
    return True


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=SETUPS)
async def client(request):
    how, mode = request.param
    ready, done = asyncio.Future(), asyncio.Event()

    async def own():  # a run's block belongs to one task, and a fixture's two halves do not
        async with AsyncExitStack() as stack:
            target = shop.shop_server(run := await stack.enter_async_context(shop.shop_run()))
            if how == "stdio":
                target = [sys.executable, HERE / "shop.py"]
            elif how != "memory":
                serving = target.serve_http(json_response=how == "json")
                target = await stack.enter_async_context(serving)
            model = ScriptedModel(respond=lambda request: f"Re: {request.messages[-1].text}")
            sampling = Sampling(model, run=run, review_request=accept, review_response=accept)
            client = Client("shop", target, mode=mode, sampling=sampling, timeout=120)
            client.how, client.mode = how, mode
            ready.set_result(await stack.enter_async_context(client))
            await done.wait()

    owner = asyncio.create_task(own())
    await asyncio.wait([ready, owner], return_when=asyncio.FIRST_COMPLETED)
    yield (ready if ready.done() else owner).result()
    done.set()
    await owner


async def refusal(operation):
    with pytest.raises(RemoteError) as caught:
        await operation
    return caught.value.code, caught.value.detail


@pytest.mark.contract("P1", "P14", "F45")
async def test_one_server_answers_both_revisions(client):
    assert client.revision == {"auto": "2026-07-28", "legacy": "2025-11-25"}[client.mode]
    assert client.features == {"tools", "resources", "subscriptions", "prompts", "completions"}
    assert client.instructions == "Be kind."


@pytest.mark.contract("P14")
async def test_lists_are_sorted_and_hold_only_what_is_granted(client):
    assert [t.name for t in await client.list_tools()] == sorted(t.name for t in shop.TOOLS)
    assert [p.name for p in await client.list_prompts()] == ["lines", "paint"]
    templates = await client.list_resource_templates()
    assert [t.uri_template for t in templates] == ["shop://items/{name}"]


@pytest.mark.contract("P9", "P19")
async def test_a_list_comes_whole_or_by_the_page(client):
    first = await client.page("resources")
    second = await client.page("resources", first.cursor)

    assert (len(first.items), len(second.items), second.cursor) == (50, 4, None)
    uris = [resource.uri for resource in await client.list_resources()]
    assert uris == sorted(uris) == [resource.uri for resource in first.items + second.items]


@pytest.mark.contract("P19")
async def test_a_cursor_that_this_list_did_not_give_is_invalid(client):
    cursor = (await client.page("resources")).cursor

    for listing, bad in [
        ("tools", cursor),
        ("resources", "9" + cursor),
        ("resources", "nonsense"),
        ("resources", "é"),
    ]:
        assert (await refusal(client.page(listing, bad)))[0] == -32602


@pytest.mark.contract("P4", "P12", "F43")
async def test_text_data_and_media_all_arrive(client):
    assert (await call(client, "add", a=1, b=2)).content == ("3",)
    assert (await call(client, "order", id=7)).output == {"id": 7, "paid": True}
    assert (await call(client, "picture")).content == (
        "Look:",
        ToolBlob("image/png", shop.PIXEL),
        ToolLink("shop://hours", "hours"),
    )


@pytest.mark.contract("P12")
async def test_an_output_of_several_mebibytes_arrives(client):
    assert len((await call(client, "repeat", text="ab", times=2**20)).content[0]) == 2**21


@pytest.mark.contract("P11")
async def test_arguments_are_checked_before_they_are_sent(client):
    with pytest.raises(InvalidArguments):
        await call(client, "add", a="one", b=2)


@pytest.mark.contract("P17", "F43")
async def test_failures_are_error_results_with_safe_text(client):
    described = await call(client, "fail", how="described")
    assert (described.is_error, described.data) == (True, {"left": 0})
    assert described.content == ("Sold out.",)
    assert (await call(client, "fail", how="worded")).content == ("No such item.",)
    for how in ("raised", "host_only"):
        result = await call(client, "fail", how=how)
        assert result.is_error
        assert shop.SECRET not in str(result.to_json())


@pytest.mark.contract("P17")
async def test_a_tool_that_needs_approval_is_refused(client):
    result = await call(client, "wipe")

    assert result.is_error
    assert "approval" in result.content[0]


@pytest.mark.contract("P3")
async def test_64_concurrent_calls_each_get_their_own_reply(client):
    [meet] = await client.tools("meet", **READ)
    async with Run(grant=[meet]) as run:
        calls = (meet.run({"number": n, "of": 64}, run=run) for n in range(64))
        results = await asyncio.gather(*calls)

    assert [result.content for result in results] == [(str(n),) for n in range(64)]


@pytest.mark.contract("P3", "P6", "P15")
@pytest.mark.parametrize("reason", [Cancelled("Stop."), DeadlineExceeded("Too late.")])
async def test_ending_a_call_cancels_its_handler_and_no_other(client, reason):
    [hang] = await client.tools("hang", **READ)
    name, run = new_id(), Run(grant=[hang])

    async def doomed():
        async with run:
            await hang.run({"name": name}, run=run)

    task = asyncio.create_task(doomed())
    bystander = asyncio.create_task(call(client, "wait_for", event=f"{name} ended"))
    await call(client, "wait_for", event=f"{name} began")
    run.cancellation.cancel(reason)

    with pytest.raises(type(reason)):
        await task
    assert not (await bystander).is_error


@pytest.mark.contract("P20", "P21")
async def test_resources_are_read_by_uri_or_template(client):
    hours = Contents("shop://hours", "Nine to five", "text/plain")
    assert await client.read("shop://hours") == [hours]
    assert (await client.read("shop://logo"))[0].data == b"\x89PNG"
    assert (await client.read("shop://items/tea%20pot"))[0].data == "item tea pot"
    assert (await client.read("shop://items/special"))[0].data == "exact"


@pytest.mark.contract("P20")
async def test_a_read_that_fails_or_is_too_large_says_nothing_secret(client):
    for name in ("huge", "broken"):
        code, detail = await refusal(client.read(f"shop://items/{name}"))
        assert code == -32603
        assert shop.SECRET not in detail


@pytest.mark.contract("P16", "P21")
async def test_unknown_and_ungranted_names_get_the_same_error(client):
    unknown = await refusal(client.read("shop://nothing"))
    assert unknown[0] == {"auto": -32602, "legacy": -32002}[client.mode]
    for name in ("withheld", "withhel%64", "missing", "..%2Fsecrets", "%2Fetc", "a%00"):
        assert await refusal(client.read(f"shop://items/{name}")) == unknown

    unknown = await refusal(client.prompt("nothing"))
    assert unknown[0] == -32602
    assert await refusal(client.prompt("withheld_prompt")) == unknown


@pytest.mark.contract("P22")
async def test_updates_reach_only_current_subscribers(client):
    async with client.subscribe("shop://hours", "shop://items/tea") as both:
        async with client.subscribe("shop://hours") as one:
            await call(client, "touch", uri="shop://logo")
            await call(client, "touch", uri="shop://items/tea")
            assert await anext(both) == Notice("resource", "shop://items/tea")
            await call(client, "touch", uri="shop://hours")
            assert await anext(one) == await anext(both) == Notice("resource", "shop://hours")
        await call(client, "touch", uri="shop://hours")
        assert await anext(both) == Notice("resource", "shop://hours")


@pytest.mark.contract("P22")
async def test_only_granted_uris_can_be_subscribed_to(client):
    with pytest.raises(RemoteError):
        async with client.subscribe("shop://hours", "shop://items/withheld"):
            pass


@pytest.mark.contract("P23")
async def test_a_prompt_renders_as_messages(client):
    [_, paint] = await client.list_prompts()
    assert [(a.name, a.description, a.required) for a in paint.arguments] == [
        ("colour", "Which colour", True),
        ("shade", None, False),
    ]
    assert await client.prompt("paint", {"colour": "red"}) == [
        Message.user("Paint it plain red."),
        Message.user(Image(data=shop.PIXEL, media_type="image/png")),
        Message.assistant("Gladly."),
    ]


@pytest.mark.contract("P23")
async def test_a_prompt_checks_its_arguments_and_its_result(client):
    for arguments in ({}, {"count": "1", "extra": "1"}):
        assert (await refusal(client.prompt("lines", arguments)))[0] == -32602
    for arguments in ({"count": "0"}, {"count": "65"}, {"count": "2", "width": "600000"}):
        assert (await refusal(client.prompt("lines", arguments)))[0] == -32603
    assert len(await client.prompt("lines", {"count": "64"})) == 64


@pytest.mark.contract("P25")
async def test_completion_gives_at_most_100_values_and_none_empty(client):
    assert (await client.complete("paint", "colour", "r")).values == ["red", "Rose"]
    shades = await client.complete("paint", "shade", "dark", arguments={"colour": "red"})
    assert shades.values == ["red dark"]
    items = await client.complete("shop://items/{name}", "name")
    assert (len(items.values), items.total, items.has_more) == (100, 150, True)


@pytest.mark.contract("P25")
async def test_completion_needs_a_granted_offer_and_a_declared_argument(client):
    unknown = await refusal(client.complete("nothing", "word"))
    assert await refusal(client.complete("withheld_prompt", "word")) == unknown
    assert (await refusal(client.complete("paint", "size")))[0] == -32602


@pytest.mark.contract("P2", "P30")
async def test_a_served_tool_samples_only_in_a_session(client):
    [said] = (await call(client, "consult", question="Why?")).content

    if client.mode == "auto":
        assert said.startswith("Unsupported: Sampling needs the 2025-11-25 revision")
    elif client.how == "json":
        assert said.startswith("Unsupported")
    else:
        assert said == "Re: Why?"
