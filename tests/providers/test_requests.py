"""Requests, checked against what others wrote: the vendors' SDKs and recorded requests."""

import pytest

from runweave.model import (
    Audio,
    Document,
    Image,
    Message,
    NamedTool,
    Opaque,
    ToolCall,
    ToolResult,
)
from tests.providers.sdks import check_with_sdk
from tests.providers.test_recordings import failure, naming, replayed
from tests.providers.wire import (
    ANTHROPIC,
    CHAT,
    GEMINI,
    HISTORY,
    OLLAMA,
    PDF,
    RECORDED,
    RESPONSES,
    SETTINGS,
    WIRES,
    recordings,
)

PROTOCOLS = {CHAT: "chat", RESPONSES: "responses", ANTHROPIC: "anthropic", GEMINI: "gemini"}
PROTOCOLS[OLLAMA] = "ollama"


@pytest.mark.slow
@pytest.mark.contract("M76")
@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.provider)
async def test_a_request_with_everything_fits_the_sdks_types(wire):
    media = (
        [] if wire is OLLAMA else [PDF, Document(file_id="f"), Image(url="https://a.test/a.png")]
    )
    if wire in (CHAT, GEMINI):
        media.append(Audio(data="d2F2", media_type="audio/wav"))
    extras = {} if wire is RESPONSES else {"seed": 1, "stop": ["."]}
    own = {"cache": "5m"} if wire is ANTHROPIC else {}
    for choice in "auto", "none", "required", NamedTool("add"):
        body, _ = await wire.encode(
            [*HISTORY, Message.user("And", *media)],
            own,
            **SETTINGS | extras,
            tool_choice=choice,
            parallel_tools=False,
            policy="allow_emulation",
        )
        check_with_sdk(PROTOCOLS[wire], body)
    with pytest.raises((AssertionError, ValueError)):
        check_with_sdk(PROTOCOLS[wire], body | {"tools": [{"type": 1}]})


@pytest.mark.slow
@pytest.mark.contract("M46")
@pytest.mark.parametrize("protocol", RECORDED)
async def test_recorded_output_goes_back_in_a_form_that_fits_the_sdks_types(shared, protocol):
    checked = 0
    for name, recording in recordings(shared("recordings"), protocol):
        own = recording["vendor"] in ("openai", "anthropic", "google")
        if own and not name.startswith("google-json-compatible") and not failure(recording):
            with naming(name):
                # Opaque parts are the vendor's own words, with fields that its SDK lacks.
                if sent := await replayed(protocol, recording, without=Opaque):
                    check_with_sdk(PROTOCOLS[RECORDED[protocol]], sent[0])
                    checked += 1
    assert checked > 20


def from_chat(said, names):
    if said["role"] == "tool":
        return Message.tool(ToolResult.of(names[said["tool_call_id"]], said["content"]))
    made = [
        ToolCall(c["id"], *map(c["function"].get, ("name", "arguments")))
        for c in said.get("tool_calls", ())
    ]
    names |= {call.id: call for call in made}
    return getattr(Message, said["role"])(*filter(None, [said.get("content")]), *made)


def from_responses(said, names):
    if said.get("type") == "function_call":
        names[said["call_id"]] = ToolCall(said["call_id"], said["name"], said["arguments"])
        return Message.assistant(names[said["call_id"]])
    if said.get("type") == "function_call_output":
        return Message.tool(ToolResult.of(names[said["call_id"]], said["output"]))
    return getattr(Message, said["role"])(said["content"])


def from_anthropic(said, names):
    def part(block):
        if block["type"] == "tool_use":
            return names.setdefault(
                block["id"], ToolCall.of(block["id"], block["name"], block["input"])
            )
        if block["type"] == "tool_result":
            texts = [inner["text"] for inner in block["content"]]
            return ToolResult.of(names[block["tool_use_id"]], *texts, is_error=block["is_error"])
        [text] = [value for name, value in block.items() if name != "type"]
        return block["text"] and text

    return getattr(Message, said["role"])(*map(part, said["content"]))


def from_gemini(said, _):
    build = Message.assistant if said["role"] == "model" else Message.user
    return build(*[part["text"] if len(part) == 1 else None for part in said["parts"]])


@pytest.mark.contract("M56", "M59", "M76")
@pytest.mark.parametrize(
    ("protocol", "field", "read"),
    [
        ("openai-chat", "messages", from_chat),
        ("openai-responses", "input", from_responses),
        ("anthropic", "messages", from_anthropic),
        ("gemini", "contents", from_gemini),
    ],
)
async def test_plain_recorded_conversations_are_encoded_as_they_were(shared, protocol, field, read):
    checked = 0
    for name, recording in recordings(shared("recordings"), protocol):
        if recording["vendor"] not in ("openai", "anthropic", "google") or failure(recording):
            continue
        recorded, names = recording["request"]["body"][field], {}
        try:
            history = [read(said, names) for said in recorded]
        except (LookupError, TypeError, ValueError, AttributeError):
            continue  # it holds media, or what only that vendor has
        if not history or any(said.role == "system" for said in history[1:]):
            continue
        ours = (await RECORDED[protocol].encode(history))[0][field]
        for mine, theirs in zip(ours, recorded, strict=True):
            optional = {"id", "status", "namespace"} | ({"content"} - theirs.keys())
            assert without(mine, optional) == without(theirs, optional), name
        checked += 1
    assert checked >= 15


def without(fields, names):
    return {name: value for name, value in fields.items() if name not in names}
