"""Kinds of traffic that vendors, gateways and compatible servers send, beyond the recordings."""

import json

import pytest

from runweave.core import DeadlineExceeded
from runweave.model import (
    Breaker,
    InvalidRequest,
    Message,
    ProviderError,
    Retry,
    Router,
    ToolResult,
    complete,
)
from runweave.testkit import HttpReply, Pause, ScriptedModel
from tests.providers.wire import (
    ANTHROPIC,
    CHAT,
    FIRST,
    GEMINI,
    RESPONSES,
    WIRES,
    block,
    calls,
    candidate,
    chunk,
    event,
    going_on,
    item,
    message,
)

STOP = chunk(finish="stop")
WHOLE = '{"a":1}'


def piece(arguments, **fields):
    name = fields.pop("name", None)
    return calls({"index": 0, "function": {"name": name, "arguments": arguments}, **fields})


def head(arguments):
    return piece(arguments, name="f", id="x")


@pytest.mark.contract("M53")
@pytest.mark.parametrize(
    "chunks",
    [
        [head('{"a"'), piece(":1}"), head(WHOLE)],
        [head(WHOLE), head('{"a": 1}')],
        [head('{"a"'), piece(":1}"), piece(WHOLE)],
        [head("{}"), piece('{"a"'), piece(":1}")],
        [head("{}"), head(WHOLE)],
        [head(WHOLE), piece("{}")],
    ],
    ids=["summed up", "twice", "nameless", "placeholder", "named placeholder", "blank last"],
)
async def test_a_call_that_a_server_says_again_is_one_call(chunks):
    response = await CHAT.decode(*chunks, STOP)
    assert [(call.id, call.arguments) for call in response.tool_calls] == [("x", {"a": 1})]


@pytest.mark.contract("F30")
@pytest.mark.parametrize(
    ("chunks", "wanted"),
    [
        ([head(WHOLE), head('{"a":2}')], [{"a": 1}, {"a": 2}]),
        ([piece(WHOLE, name="f")] * 2, [{"a": 1}] * 2),
        ([piece("{}", name="f")] * 2, [{}] * 2),
        ([head('{"a":'), piece('{"a":1}'), piece("}")], [{"a": {"a": 1}}]),
        ([head('{"a":"{}'), head("{}"), head('"}')], [{"a": "{}{}"}]),
    ],
)
async def test_what_only_looks_like_a_repeat_is_kept(chunks, wanted):
    assert [call.arguments for call in (await CHAT.decode(*chunks, STOP)).tool_calls] == wanted


@pytest.mark.contract("M80")
async def test_a_whole_reply_with_a_blank_delta_beside_its_message_keeps_its_text():
    blank = {"role": "assistant", "content": ""}
    choice = {"message": {"content": "Hello"}, "delta": blank, "finish_reason": "stop"}
    model = CHAT.offline(json.dumps({"choices": [choice]}).encode())
    assert (await complete(model, "Hi")).text == "Hello"


async def test_usage_inside_the_choice_is_read_and_padding_is_not_kept():
    last = {"finish_reason": "stop", "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
    padded = [chunk({"content": "A"}, p="abc"[:n]) for n in (1, 2, 3)]
    response = await CHAT.decode(*padded, {"choices": [last]})
    assert (response.usage.total_tokens, response.events) == (10, ())


@pytest.mark.parametrize(
    ("word", "reason"),
    [("eos", "stop"), ("end_turn", "stop"), ("max_tokens", "length"), ("MAX_TOKENS", "length")],
)
async def test_a_finish_reason_that_a_gateway_passes_through_keeps_its_meaning(word, reason):
    assert (await CHAT.decode(chunk({"content": "A"}, word))).finish_reason == reason


@pytest.mark.contract("F32")
async def test_a_flat_error_after_content_is_no_success():
    failed = {"object": "error", "message": "Engine died", "code": 500}
    with pytest.raises(ProviderError, match="Engine died"):
        await CHAT.decode(chunk({"content": "A"}), failed, "[DONE]")


@pytest.mark.contract("F32", "M79")
@pytest.mark.parametrize("wire", [GEMINI, CHAT], ids=lambda wire: wire.provider)
async def test_an_error_written_into_a_stream_as_bare_json_is_read(wire):
    bare = json.dumps({"error": {"code": 500, "message": "Internal"}}, indent=2).encode()
    with pytest.raises(ProviderError, match="Internal"):
        await complete(wire.offline(wire.body(wire.events()[0]), bare), "Hi")


@pytest.mark.contract("M65")
@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.provider)
async def test_a_character_split_between_two_events_is_joined(wire):
    events = wire.events("a\ud83d", "\ude42b", "\\ud83d", "c\udc00")
    response = await wire.decode(*map(json.dumps, events))
    assert response.text == "a🙂b\\ud83dc\ufffd"


@pytest.mark.contract("M52", "F30")
async def test_responses_items_that_share_an_index_are_all_kept():
    def call(n):
        fields = {"type": "function_call", "call_id": f"c{n}", "name": "f"}
        return item("added", 0, **fields), item("done", 0, **fields, arguments=f'{{"a":{n}}}')

    for output in [], [call(1)[1]["item"], call(2)[1]["item"]]:
        done = event("response.completed", response={"output": output})
        response = await RESPONSES.decode(*call(1), *call(2), done)
        assert [made.arguments for made in response.tool_calls] == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize("text", ["", None, "Adding"])
async def test_a_gemini_call_with_a_text_field_beside_it_is_a_call(text):
    part = {"text": text, "functionCall": {"name": "f", "args": {}}, "thoughtSignature": "s"}
    response = await GEMINI.decode(candidate(part, finish="STOP"))
    assert [(call.name, call.signature) for call in response.tool_calls] == [("f", "s")]
    assert response.text == (text or "")


@pytest.mark.contract("F36")
async def test_zeros_in_a_last_anthropic_usage_do_not_erase_the_input():
    events = message(*block(0, event("text", text="A")))
    events[-2]["usage"] |= {"input_tokens": 0, "cache_read_input_tokens": 0}
    assert (await ANTHROPIC.decode(*events)).usage.total_tokens == 10


@pytest.mark.contract("M46")
async def test_anthropic_is_sent_no_block_of_only_white_space():
    answer = Message.tool(ToolResult.of(FIRST, "\n"))
    history = [Message.user("A", " ", "B"), Message.assistant("\n\n", FIRST), answer]

    asked, said, answered = (await ANTHROPIC.encode(history))[0]["messages"]

    assert [part["text"] for part in asked["content"]] == ["A ", "B"]
    assert [part["type"] for part in said["content"]] == ["tool_use"]
    assert answered["content"][0]["content"] == []


@pytest.mark.contract("M46")
async def test_an_anthropic_call_goes_back_with_its_toolset():
    call = event("tool_use", id="c", name="f", input={}, toolset_name="browser")
    response = await ANTHROPIC.decode(*message(*block(0, call), reason="tool_use"))
    assert (await ANTHROPIC.encode(going_on(response)))[0]["messages"][1]["content"] == [call]


def refusal(status, /, **fields):
    return HttpReply.json({"error": fields}, status=status)


@pytest.mark.contract("M68", "M31", "F35")
@pytest.mark.parametrize(
    "reply",
    [
        refusal(
            429, type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}
        ),
        refusal(429, code="project_spend_limit_exceeded"),
        refusal(429, code="credit_balance_exhausted"),
        refusal(400, type="invalid_request_error", message="Your credit balance is too low to go"),
        refusal(400, message="You have reached your specified workspace API usage limits."),
        refusal(402, message="Insufficient Balance"),
        HttpReply.sse(event("error", error={"type": "insufficient_quota"})),
    ],
)
async def test_an_empty_account_fails_over_at_once_and_rests_the_route(reply):
    async with CHAT.serving(reply) as (model, _):
        spare = ScriptedModel("Spare")
        router = Router("r", [model, spare], retry=Retry(initial=0), breaker=Breaker(2))
        assert (await complete(router, "Hi")).text == "Spare"
    assert router.health()[0].failures == 1


@pytest.mark.contract("M68", "F34")
@pytest.mark.parametrize(
    ("reply", "retry"),
    [
        (refusal(503, type="service_unavailable_error", code="server_is_overloaded"), "safe"),
        (refusal(503, code=503, status="UNAVAILABLE"), "safe"),
        (refusal(503, code=503, type="unavailable_error", message="Loading model"), "safe"),
        (HttpReply.sse(event("error", error={"code": "server_is_overloaded"})), "safe"),
        (refusal(503, message="upstream reset"), "unknown"),
        (refusal(500, type="overloaded_error"), "unknown"),
    ],
)
async def test_an_overload_is_safe_only_if_the_vendor_names_it(reply, retry):
    async with CHAT.serving(reply) as (model, _):
        with pytest.raises(ProviderError) as caught:
            await complete(model, "Hi")
    assert caught.value.retry == retry


@pytest.mark.contract("M47")
@pytest.mark.parametrize("wrap", [lambda found: found, lambda found: {"message": found}])
async def test_a_list_of_validation_errors_is_told_without_the_input(wrap):
    detail = [{"loc": ["body", "seed"], "msg": "Extra inputs are not permitted", "input": "MINE"}]
    async with CHAT.serving(HttpReply.json(wrap({"detail": detail}), status=422)) as (model, _):
        with pytest.raises(ProviderError, match=r"body\.seed: Extra inputs") as caught:
            await complete(model, "Hi")
    assert "MINE" not in repr(caught.value.to_json())


@pytest.mark.contract("F34")
async def test_a_stall_keeps_the_usage_that_was_reported():
    reply = ANTHROPIC.reply(ANTHROPIC.events()[0], Pause())
    async with ANTHROPIC.serving(reply, idle_timeout=0.5) as (model, _):
        with pytest.raises(DeadlineExceeded) as caught:
            await complete(model, "Hi")
    assert caught.value.metadata["model.usage"]["input_tokens"] == 7


@pytest.mark.parametrize(
    "setting",
    [
        {"api_key": b"key"},
        {"idle_timeout": "5"},
        {"idle_timeout": 0},
        {"max_event_bytes": None},
        {"max_reply_bytes": 0},
        {"headers": ["a"]},
        {"headers": {"x-key": 5}},
        {"headers": {"a b": "c"}},
        {"client": object()},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_setting_of_the_wrong_type_is_refused_by_name(setting):
    with pytest.raises(InvalidRequest, match=next(iter(setting)).removesuffix("s")):
        CHAT.connect(**setting)
