import asyncio
from dataclasses import dataclass

import pytest

from runweave import model as m
from runweave.core import InvalidInput
from runweave.testkit import Gate, ScriptedModel, ScriptExhausted, fold_events

START, END = m.StreamStarted("p", "m"), m.StreamCompleted()


@dataclass
class Verdict:
    score: int


@pytest.mark.contract("M21")
async def test_each_call_plays_one_script_until_none_is_left():
    model = ScriptedModel("one", m.ProviderError("two"), [START, END])
    assert (await m.complete(model, "a")).text == "one"
    with pytest.raises(m.ProviderError):
        await m.complete(model, "b")
    assert (await m.complete(model, "c")).provider == "p"
    assert model.remaining == 0
    with pytest.raises(ScriptExhausted, match="call 4"):
        await m.complete(model, "d")
    assert [request.messages[0].text for request in model.requests] == list("abcd")


@pytest.mark.contract("M21")
async def test_a_recorded_request_does_not_grow_with_the_conversation():
    model, conversation = ScriptedModel("one", "two"), [m.Message.user("Hi")]
    for _ in range(2):
        conversation.append((await m.complete(model, conversation)).message)
    assert [len(request.messages) for request in model.requests] == [1, 2]


@pytest.mark.contract("E41")
async def test_short_forms_queue_text_calls_and_typed_output():
    usage, context = m.TokenUsage(5, 2), m.CallContext()
    model = ScriptedModel(usage=m.TokenUsage(1, 1), features=m.Features(tools="native"))
    model.queue_text("He", "llo", usage=usage).queue_call("add", {"a": 1}).queue_call("now")
    model.queue_output(Verdict(3), usage=usage)
    text, add, now, typed = [await m.complete(model, "Hi", context) for _ in range(4)]
    assert (text.content, text.usage) == ((m.Text("Hello"),), usage)
    assert (add.finish_reason, add.usage) == ("tool_calls", m.TokenUsage(1, 1))
    assert add.tool_calls + now.tool_calls == [
        m.ToolCall.of("call-1", "add", {"a": 1}),
        m.ToolCall.of("call-2", "now", {}),
    ]
    assert m.OutputType(Verdict).decode(typed) == Verdict(3)
    assert (model.contexts, model.info.features.reasoning) == ([context] * 4, "unknown")


async def test_text_and_parts_keep_their_order_and_the_finish_reason_can_be_set():
    call = m.ToolCall("c", "add")
    model = ScriptedModel([m.Reasoning("Hm"), "a", "b", call, "c", m.StreamCompleted("length")])
    response = await m.complete(model, "Hi")
    assert response.content == (m.Reasoning("Hm"), m.Text("ab"), call, m.Text("c"))
    assert response.finish_reason == "length"


@pytest.mark.contract("E41")
@pytest.mark.parametrize(("before", "count"), [([], 0), (["Hel"], 3)])
async def test_a_script_can_fail_at_opening_or_midway(before, count):
    seen = []
    with pytest.raises(m.TransportError):
        async with m.stream(ScriptedModel([*before, m.TransportError("Reset.")]), "Hi") as events:
            async for event in events:
                seen.append(event)
    assert len(seen) == count


@pytest.mark.contract("E41")
async def test_a_script_waits_at_a_gate_until_released():
    gate = Gate()
    call = asyncio.create_task(m.complete(ScriptedModel(["Hel", gate, "lo"]), "Hi"))
    await gate.reached()
    assert not call.done()
    gate.release()
    assert (await call).text == "Hello"


async def test_a_function_answers_once_the_queue_is_empty():
    async def shout(request):
        return request.messages[-1].text.upper()

    model = ScriptedModel("queued", respond=shout)
    assert [(await m.complete(model, "hi")).text for _ in range(2)] == ["queued", "HI"]


@pytest.mark.parametrize("script", [{"score": 3}, None, Verdict(3)])
def test_data_in_a_script_points_to_the_short_form(script):
    with pytest.raises(InvalidInput, match="queue_output"):
        ScriptedModel(script)


@pytest.mark.contract("E42")
def test_listed_events_fold_or_fail_as_in_a_real_call():
    assert fold_events(START, m.PartAdded(0, m.Text("Hi")), END).text == "Hi"
    with pytest.raises(m.StreamStateError):
        fold_events(START, m.TextDelta(0, "Hi"), END)
    with pytest.raises(m.ProtocolError):
        fold_events(START)
