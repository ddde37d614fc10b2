"""Any conversation, moved between vendors at any point, is sent in a form that each accepts."""

import asyncio
import json
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runweave.model import (
    Audio,
    Document,
    Image,
    Message,
    Opaque,
    OutputSchema,
    ToolCall,
    ToolResult,
    complete,
)
from tests.providers.sdks import check_with_sdk
from tests.providers.vendors import (
    LLAMA_ON_BEDROCK,
    LOOPBACK,
    NOVA,
    ONE_OF_EACH,
    Says,
    Vendor,
    protocol_of,
    sent,
)
from tests.providers.wire import ADD, PDF, PNG

LOCAL = {"base_url": LOOPBACK}
MODELS = [
    *[(name, {}) for name in ONE_OF_EACH],
    ("openai:gpt-5", {"protocol": "chat"}),
    ("anthropic:claude-opus-5-5", {"cache": "5m"}),
    ("anthropic:claude-haiku-4-5", {}),
    ("bedrock:us.anthropic.claude-opus-5-5", {"cache": "1h"}),
    (NOVA, {}),
    (LLAMA_ON_BEDROCK, {}),
    ("mistral:mistral-medium-latest", {}),
    ("deepseek:deepseek-v4-flash", {}),
    ("llama-cpp:gemma-3", {}),
    ("openai:devstral", LOCAL),
]
UNSENDABLE = [
    Image(data="c3Zn", media_type="image/svg+xml"),
    Image(url="https://a.test/a.png"),
    Audio(data="d2F2", media_type="audio/wav"),
    Document(data="emlw", media_type="application/zip"),
    Document(file_id="file-1", provider="anthropic"),
    Document(data="YSxi", media_type="text/csv", name="q/1?.csv"),
]
media = st.lists(st.sampled_from([PNG, PDF, *UNSENDABLE]), max_size=2)
ids = st.sampled_from(["call_0", "toolu_01A", "functions.add:0", "abcDEF123", "x" * 70])
results = st.tuples(ids, st.sampled_from(["2", "", " "]), media, st.booleans())
steps = st.one_of(
    st.tuples(st.just("system")),
    st.tuples(st.just("user"), media),  # two in a row are what a failed request leaves
    st.tuples(
        st.just("reply"),
        st.sampled_from(MODELS),
        st.sampled_from(["Well.", ""]),
        st.lists(results, max_size=2),
        st.booleans(),
    ),
)
requests = st.fixed_dictionaries(
    {},
    optional={
        "tools": st.just([ADD]),
        "output": st.just(OutputSchema(ADD.parameters, "sum")),
        "reasoning": st.sampled_from(["none", "low", "high"]),
        "temperature": st.just(0),
        "max_output_tokens": st.sampled_from([100, 8000]),
    },
)


def issuer_of(name, settings):
    """Who may be sent a model's signatures: the same maker's models, at the same place."""
    maker = re.search("claude|gemini|nova|llama4|$", name)[0]
    return name.partition(":")[0], maker, settings.get("base_url")


async def conversation(script):
    """Give the messages, each reply as its vendor's adapter decoded it, and who signed what."""
    history, signers = [], {}
    for n, (kind, *details) in enumerate(script):
        if kind == "system":
            history.append(Message.system(f"Rule {n}."))
        elif kind == "user":
            history.append(Message.user(f"Question {n}.", *details[0]))
        else:
            (name, own), text, answers, thinks = details
            signature = f"SIGNED{n:02}" if thinks else None
            signers[signature] = issuer_of(name, own)
            vendor = Vendor(Says(text, tuple((a[0], "add", {"a": n}) for a in answers), signature))
            response = await complete(vendor.connect(name, prices=None, **own), "Hi")
            history += [response.message] if response.content else []
            for call, (_, said, attached, failed) in zip(response.tool_calls, answers, strict=True):
                history.append(Message.tool(ToolResult.of(call, said, *attached, is_error=failed)))
    signers.pop(None, None)
    return history, signers


def turns_of(protocol, body):
    """Give each message as its role, the calls that it makes, and those that it answers."""

    def found(blocks, kind, key):
        inner = [b if b.get("type") == kind else b.get(kind) for b in blocks]
        return [block.get(key, block.get("name")) for block in inner if block]

    if protocol == "gemini":
        kinds = ("functionCall", "id"), ("functionResponse", "id")
        roles = {"model": "assistant", "user": "user"}
        return [
            (roles[c["role"]], *[found(c["parts"], *k) for k in kinds]) for c in body["contents"]
        ]
    if protocol in ("anthropic", "bedrock"):
        kinds = ("tool_use", "id"), ("tool_result", "tool_use_id")
        if protocol == "bedrock":
            kinds = ("toolUse", "toolUseId"), ("toolResult", "toolUseId")
        return [(m["role"], *[found(m["content"], *k) for k in kinds]) for m in body["messages"]]
    turns = []
    for said in body.get("messages") or body["input"]:
        kind = said.get("type", "")
        role = said.get("role") or ("tool" if kind.endswith("output") else "assistant")
        calls = [call["id"] for call in said.get("tool_calls", ())]
        calls += [said["call_id"]] if kind == "function_call" else []
        answered = [said.get("tool_call_id") or said["call_id"]] if role == "tool" else []
        one_turn = role == "tool" or (protocol == "responses" and role == "assistant")
        if turns and turns[-1][0] == role and one_turn:
            turns[-1] = role, turns[-1][1] + calls, turns[-1][2] + answered
        else:
            turns.append((role, calls, answered))
    return turns


def check_order(name, own, protocol, body):
    turns = turns_of(protocol, body)
    for before, after in pairwise([("", [], []), *turns, ("", [], [])]):
        assert before[1] == after[2], "the next message answers each call, and no other"
    ids = [id for _, calls, _ in turns for id in calls]
    mistral = re.search("mistral|devstral", name)
    if mistral or protocol in ("anthropic", "bedrock"):
        assert len(set(ids)) == len(ids)
    if form := "[A-Za-z0-9]{9}" if mistral else "[A-Za-z0-9_-]+" if "claude" in name else None:
        assert all(re.fullmatch(form, id) for id in ids)
    if name.startswith(("openai", "azure")) and own is not LOCAL:  # which take any order
        assert all(len(id) <= (40 if protocol == "chat" else 64) for id in ids)
        return
    if protocol == "gemini":
        turns = [("tool" if turn[2] else turn[0], *turn[1:]) for turn in turns]
    roles = "".join(role[0] for role, _, _ in turns)
    assert re.fullmatch("s?u[uat]*", roles), "one system message at most, and then the user"
    assert not re.search(r"(.)\1", roles), "no two neighbours have one role"
    assert not (mistral and "tu" in roles)


def check_content(name, protocol, body):
    for said in body.get("messages") or body.get("contents") or ():
        blocks = said.get("content") or said.get("parts")
        if protocol == "chat":
            assert blocks or said.get("tool_calls") or said["role"] == "tool"
        elif protocol != "ollama":
            assert blocks
            assert all(b["text"].strip() or "thoughtSignature" in b for b in blocks if "text" in b)
            results = [bool(re.search("tool_?[rR]esult|functionResponse", str(b))) for b in blocks]
            assert results == sorted(results, reverse=True)
            if protocol == "gemini" or name == LLAMA_ON_BEDROCK:
                assert len(set(results)) == 1, "results stand alone"
    if "toolUse" in json.dumps(body):
        assert body["toolConfig"]["tools"]
    assert not re.search("c3Zn|emlw", json.dumps(body)), "no vendor takes SVG or ZIP"


def without_extensions(name, protocol, body):
    """Take out the fields that a compatible server adds to OpenAI's, and what the path holds."""
    if name.startswith("vertex:claude"):
        return {k: v for k, v in body.items() if k != "anthropic_version"} | {"model": "m"}
    if protocol != "chat":
        return body
    added = ("reasoning", "reasoning_content", "thinking", "chat_template_kwargs")

    def plain(fields):
        return {key: value for key, value in fields.items() if key not in added}

    return plain(body) | {"messages": list(map(plain, body["messages"]))}


@pytest.mark.slow
@pytest.mark.contract("M46", "M103", "M106", "M107", "F27")
@settings(max_examples=80)
@given(script=st.lists(steps, min_size=1, max_size=8), request=requests)
def test_every_adapter_sends_any_conversation_as_its_vendor_wants(script, request):
    async def check():
        history, signers = await conversation(script)
        if not history or history[-1].role != "tool":
            history += [Message.assistant("So."), Message.user("Go on.")]
        words = re.findall(r"(?:Rule|Question) \d+\.", str(history))
        for name, own in MODELS:
            vendor = Vendor()
            await complete(vendor.connect(name, prices=None, **own), history, **request)
            protocol, [body] = protocol_of(vendor.requests[0]), vendor.bodies
            try:
                check_with_sdk(protocol, without_extensions(name, protocol, body))
                check_order(name, own, protocol, body)
                check_content(name, protocol, body)
                assert all(json.dumps(body).count(said) == 1 for said in words)
                for signature in re.findall(r"SIGNED\d+", json.dumps(body)):
                    assert signers[signature] == issuer_of(name, own)
            except Exception as error:
                error.add_note(f"{name} was sent {json.dumps(body)}")
                raise

    asyncio.run(check())


@pytest.mark.contract("M106")
@pytest.mark.parametrize(("name", "own"), MODELS)
async def test_two_instructions_and_a_failed_request_leave_messages_in_order(name, own):
    call = ToolCall.of("c1", "add", {})
    history = [Message.system("One."), Message.system("Two."), Message.assistant("Hello.")]
    history += [Message.user("First."), Message.user("Second."), Message.assistant(call)]
    history += [Message.tool(ToolResult.of(call, "2")), Message.user("Third.")]
    vendor = Vendor()

    await complete(vendor.connect(name, **own), history, tools=[ADD])

    check_order(name, own, protocol_of(vendor.requests[0]), vendor.bodies[0])


@pytest.mark.contract("M46")
@pytest.mark.parametrize("name", ["openai-chat:gpt-4o", "groq:m", "azure:gpt-5", "ollama:m"])
async def test_what_openais_own_tools_did_does_not_end_a_chat_that_moves_elsewhere(name):
    searched = Opaque("openai", "input_item", {"type": "web_search_call", "id": "ws_1"})
    history = [Message.user("Hi"), Message.assistant(searched, "Found."), Message.user("And?")]

    body, warnings = await sent(name, history)

    assert ("ws_1" in json.dumps(body), warnings) == (False, ["opaque.dropped"])
    assert "ws_1" in json.dumps((await sent("openai:gpt-5", history))[0])
