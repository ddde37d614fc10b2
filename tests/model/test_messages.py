import dataclasses
import inspect
import json
import pickle
from collections.abc import Sequence
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runweave import model as m
from runweave.core import Cancelled, DeadlineExceeded, InvalidPayload, RunweaveError

words = st.text(max_size=5)
maybe = st.none() | words
objects = st.dictionaries(words, st.integers() | words, max_size=2)
tags = {"provider": maybe, "signature": maybe, "extra": st.none() | objects}
plain_parts = st.one_of(
    *(st.builds(kind, words, **tags) for kind in (m.Text, m.Refusal)),
    st.builds(m.Reasoning, words, redacted=st.booleans(), **tags),
    st.builds(m.ToolCall, words, words, words, **tags),
    *(
        st.builds(kind, media_type=st.just("a/b"), **{source: words})
        for kind in (m.Image, m.Audio, m.Document)
        for source in ("url", "data", "file_id", "artifact")
    ),
    st.builds(m.ResourceLink, words, name=maybe),
    st.builds(m.Citation, text=maybe, url=maybe, extra=st.none() | objects),
    st.builds(m.Opaque, words, words, objects),
)
results = st.builds(
    m.ToolResult,
    words,
    st.lists(plain_parts, max_size=2).map(tuple),
    name=maybe,
    is_error=st.booleans(),
)
contents = st.lists(plain_parts | results, min_size=1, max_size=4).map(tuple)
HELLO = [m.Message.user("Hello")]


def reloaded(value):
    return type(value).from_json(json.loads(json.dumps(value.to_json())))


@pytest.mark.contract("M1", "M2", "M3")
@settings(deadline=None)
@given(st.sampled_from(["system", "user", "assistant", "tool"]), contents)
def test_any_message_survives_json(role, content):
    message = m.Message(role, content)
    assert reloaded(message) == message


@pytest.mark.contract("M1")
def test_the_stored_form_is_compact_and_stays_readable():
    call = m.ToolCall("c1", "add", '{"a":1}', provider="gemini", signature="s")
    stored = {
        "role": "assistant",
        "content": [
            "Adding.",
            {
                "type": "tool_call",
                "id": "c1",
                "name": "add",
                "raw_arguments": '{"a":1}',
                "provider": "gemini",
                "signature": "s",
            },
        ],
    }
    assert m.Message.assistant("Adding.", call).to_json() == stored
    assert m.Message.from_json(stored | {"v": 1}).tool_calls == [call]


@pytest.mark.parametrize("kind", [m.Message, m.Response, m.Request])
def test_a_later_format_is_refused_with_the_way_out(kind):
    with pytest.raises(InvalidPayload, match="Upgrade"):
        kind.from_json({"v": 2})


@pytest.mark.parametrize(
    "content",
    [
        "secret",
        [],
        [7],
        [{"type": "os.system"}],
        [{"type": "text", "text": ["secret"]}],
        [{"type": "text", "secret": "x"}],
        [{"type": "image"}],
    ],
)
def test_a_damaged_message_is_refused_without_being_quoted(content):
    with pytest.raises(InvalidPayload) as caught:
        m.Message.from_json({"role": "user", "content": content})
    assert "secret" not in str(caught.value)


@pytest.mark.contract("M1", "M2")
@pytest.mark.parametrize(
    "build",
    [
        lambda: m.Message.user(),
        lambda: m.Message("robot", (m.Text("x"),)),
        lambda: m.Message("user", "Hello"),
        lambda: m.Message.user({"text": "x"}),
        lambda: m.Image(),
        lambda: m.Image(url="u", file_id="f"),
        lambda: m.Image(data="aGk="),
        lambda: m.Image(data=b"hi", media_type="image/png"),
        lambda: m.ToolResult("c1", "text"),
    ],
)
def test_impossible_content_is_refused(build):
    with pytest.raises(m.InvalidRequest):
        build()


@pytest.mark.contract("M3")
def test_a_result_answers_its_call():
    call = m.ToolCall.of("c1", "add", {"a": 1})
    result = m.ToolResult.of(call, "no", m.Image.from_bytes(b"hi", "image/png"), is_error=True)
    call.arguments["a"] = 2
    assert (call.arguments, call.raw_arguments) == ({"a": 1}, '{"a":1}')
    assert (result.call_id, result.name, result.text, result.is_error) == ("c1", "add", "no", True)
    assert result.content[1].data == "aGk="


@pytest.mark.contract("M4")
def test_a_request_has_plain_defaults_and_survives_json():
    plain = m.Request(HELLO)
    full = m.Request(
        HELLO,
        tools=[m.ToolSpec("add", "Add."), m.ToolSpec("now")],
        tool_choice=m.NamedTool("add"),
        parallel_tools=False,
        output=m.OutputSchema({"type": "object"}, "sum"),
        temperature=0,
        top_p=0.5,
        max_output_tokens=9,
        seed=0,
        stop=["."],
        options={"openai": {"store": False}},
        policy="best_effort",
        reasoning="low",
        output_mode="tool",
    )
    assert (plain.tool_choice, plain.output, plain.policy) == ("auto", "text", "strict")
    assert plain.to_json().keys() == {"messages"}
    assert (reloaded(plain), reloaded(full)) == (plain, full)


@pytest.mark.contract("M4")
@pytest.mark.parametrize(
    "fields",
    [
        {"messages": []},
        {"messages": "Hello"},
        {"messages": [{"role": "user", "content": "Hello"}]},
        {"tools": [print]},
        {"tool_choice": "add"},
        {"tool_choice": "required"},
        {"tool_choice": m.NamedTool("gone"), "tools": [m.ToolSpec("add")]},
        {"output": int},
        {"temperature": float("nan")},
        {"top_p": 1.5},
        {"max_output_tokens": 0},
        {"stop": "END"},
        {"options": {"store": False}},
        {"policy": "lax"},
    ],
)
def test_an_impossible_request_is_refused(fields):
    with pytest.raises(m.InvalidRequest):
        m.Request(**{"messages": HELLO} | fields)


def test_building_a_request_does_not_walk_the_conversation():
    class Endless(Sequence):
        def __len__(self):
            return 10**12

        def __getitem__(self, index):
            assert index == -1
            return HELLO[0]

    assert len(m.Request(Endless()).messages) == 10**12


@pytest.mark.contract("M5")
def test_a_response_shows_its_parts_and_survives_json():
    call = m.ToolCall("c1", "add")
    response = m.Response(
        (m.Reasoning("Hm."), m.Reasoning("x", redacted=True), m.Text("A"), call, m.Text("B")),
        "anthropic",
        "claude",
        "pause_turn",
        m.TokenUsage(5, 0, cached_tokens=2, cost=Decimal("0.0000001")),
        (m.ModelWarning("field.ignored", "seed"),),
        (m.ProviderEvent("anthropic", "new", {"a": 1}), m.ProviderEvent("anthropic", "bare")),
        {"provider.request_id": "r1"},
    )
    assert (response.text, response.reasoning, response.tool_calls) == ("AB", "Hm.", [call])
    assert response.refusal is None
    assert response.message == m.Message("assistant", response.content)
    assert reloaded(response) == response


@pytest.mark.contract("M6")
def test_unreported_usage_is_unknown_and_details_are_within_the_total():
    assert m.TokenUsage(125, 30, cached_tokens=100, reasoning_tokens=20).total_tokens == 155
    assert m.TokenUsage(0, 0).total_tokens == 0
    assert m.TokenUsage(5).total_tokens is None
    assert reloaded(m.Response(())).usage.input_tokens is None


@pytest.mark.contract("M8")
@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (m.InvalidRequest, "invalid_request"),
        (m.UnsupportedFeature, "unsupported_feature"),
        (m.TransportError, "transport"),
        (m.ProtocolError, "protocol"),
        (m.StreamStateError, "stream_state"),
        (m.MalformedToolArguments, "malformed_tool_arguments"),
        (m.ProviderError, "provider"),
        (Cancelled, "cancelled"),
        (DeadlineExceeded, "deadline_exceeded"),
    ],
)
def test_each_error_keeps_its_kind_through_storage(error, kind):
    back = RunweaveError.from_json(error("No.").to_json())
    assert (type(back), back.kind) == (error, kind)


def test_estimates_add_up_and_follow_the_size_of_the_content():
    call = m.ToolCall.of("c", "read", {"path": "x" * 400})
    items = [
        m.Message.user("word " * 80),
        m.Message.user("字" * 100),
        m.Message.assistant(call),
        m.Message.tool(m.ToolResult.of(call, "x" * 400)),
        m.ToolSpec("read", "x" * 400),
        m.OutputSchema({"description": "x" * 400}),
    ]
    each = [m.estimate_tokens(item) for item in items]
    assert all(100 <= guess <= 120 for guess in each)
    assert m.estimate_tokens(*items) == sum(each)
    assert m.estimate_tokens(m.Message.user(m.Image.from_bytes(bytes(10**6), "image/png"))) == 1600


@pytest.mark.parametrize(
    "value",
    [
        m.Text("a", signature="s"),
        m.ToolCall("1", "add", "{}", provider="p"),
        m.ToolResult("1", is_error=True),
        m.TokenUsage(1, 2, cached_tokens=1),
        m.Response((m.Text("a"),), metadata={"a": 1}),
        m.Request([m.Message.user("a")], seed=1),
        m.TextDelta(0, "a"),
        m.RefusalDelta(0, "a"),
        m.StreamCompleted(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_values_that_every_call_builds_are_ordinary_frozen_dataclasses(value):
    kind, declared = type(value), dataclasses.fields(value)
    parameters = inspect.signature(kind).parameters
    assert {f.name: f.kw_only for f in declared} == {
        name: each.kind is each.KEYWORD_ONLY for name, each in parameters.items()
    }
    assert dataclasses.replace(value) == pickle.loads(pickle.dumps(value)) == value
    assert repr(value).startswith(f"{kind.__name__}({declared[0].name}=")
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(value, declared[0].name, None)


def test_responses_share_no_metadata_and_deltas_of_two_kinds_differ():
    assert m.Response(()).metadata == {} and m.Response(()).metadata is not m.Response(()).metadata
    assert m.TextDelta(0, "a") != m.ReasoningDelta(0, "a")


def test_every_count_of_a_usage_is_stored():
    counts = [each.name for each in dataclasses.fields(m.TokenUsage) if "tokens" in each.name]
    given = {name: number for number, name in enumerate(counts)}
    assert m.TokenUsage(**given).to_json() == given


def test_every_field_of_a_usage_and_of_a_call_is_stored():
    counts = [
        each.name for each in dataclasses.fields(m.TokenUsage) if each.name not in ("cost", "raw")
    ]
    assert m.TokenUsage(**dict.fromkeys(counts, 0)).to_json() == dict.fromkeys(counts, 0)
    for each in dataclasses.fields(m.ToolCall):
        given = {"id": "c", "name": "n", each.name: {} if each.name == "extra" else "x"}
        [stored] = m.Message.assistant(m.ToolCall(**given)).to_json()["content"]
        assert stored == {"type": "tool_call", **given}
