"""Real vendors' traffic, served again over real HTTP."""

import json
import random
import re
from contextlib import contextmanager
from dataclasses import replace

import pytest

from runweave.model import ProviderError, Response, complete
from runweave.testkit import HttpReply
from tests.providers.wire import RECORDED, events_of, going_on, recordings

protocols = pytest.mark.parametrize("protocol", RECORDED)
SIGNED = r'"(?:signature|thoughtSignature|thought_signature|encrypted_content)":\s*"([^"]+)"'


@contextmanager
def naming(name):
    try:
        yield
    except BaseException as error:
        error.add_note(f"in the recording {name}")
        raise


def reply(recording, chance=None):
    response = recording["response"]
    body, chunks = response["body"].encode(), []
    while chance and len(body) > 1:
        size = chance.randint(1, chance.choice([3, 80, 2000]))
        chunks.append(body[:size])
        body = body[size:]
    headers = {**response["headers"], "content-type": response["content_type"]}
    return HttpReply([*chunks, body], response["status"], headers)


def last_count(recording, name):
    body = recording["response"]["body"]
    texts = [body] if body.startswith("{") else re.findall(r"(?m)^data: (\{.*)", body)
    holders = [data.get("message", data) for data in map(json.loads, texts)]
    usages = [h.get("usage") or h.get("usageMetadata") or {} for h in holders]
    return next((usage[name] for usage in reversed(usages) if name in usage), 0)


def normalised_tokens(recording):
    """M6 wins over the raw counts: cached tokens are within input, and thoughts within output."""
    asked, made = recording["expected"]["input_tokens"], recording["expected"]["output_tokens"]
    if recording["protocol"] == "anthropic":
        asked += last_count(recording, "cache_read_input_tokens")
        asked += last_count(recording, "cache_creation_input_tokens")
        for step in last_count(recording, "iterations") or ():
            if step["type"] != "message":
                asked += sum(n for name, n in step.items() if name.endswith("input_tokens"))
                made += step["output_tokens"]
    if by_tools := last_count(recording, "toolUsePromptTokenCount"):
        asked += by_tools
    if recording["protocol"] == "gemini" and (
        thought := last_count(recording, "thoughtsTokenCount")
    ):
        made = (made or 0) + thought
    return asked, made


def failure(recording):
    """M61 wins over the SDK, which reads a blocked prompt as an empty answer."""
    blocked = re.search(r'"blockReason":\s*"(\w+)"', recording["response"]["body"])
    return blocked[1] if blocked else recording["expected"].get("error_message")


def reasoning(recording):
    """`expected` misses thinking parts when they are streamed, but an adapter may lose nothing."""
    pattern = r'"thinking":\[\{"type":"text","text":(".*?")\}\]'
    streamed = "".join(map(json.loads, re.findall(pattern, recording["response"]["body"])))
    return recording["expected"]["reasoning"] or streamed


def check(response, recording):
    expected = recording["expected"]
    assert (response.text, response.reasoning) == (expected["text"], reasoning(recording))
    assert len(response.tool_calls) == len(expected["tool_calls"])
    for call, wanted in zip(response.tool_calls, expected["tool_calls"], strict=True):
        assert (call.name, call.arguments) == (wanted["name"], wanted["arguments"])
        assert call.id == wanted["id"] if wanted["id"] else call.id  # F30, M62: one is made
    assert response.metadata.get("provider.finish_reason") == (expected["finish_reason"] or None)
    usage = response.usage
    assert (usage.input_tokens, usage.output_tokens) == normalised_tokens(recording)


@pytest.mark.contract("M6", "M18", "M52", "M53", "M58", "M61", "M80", "F31", "F32", "F36")
@pytest.mark.parametrize("chunked", [False, True], ids=["whole", "random chunks"])
@protocols
async def test_every_recording_decodes_to_what_the_vendors_sdk_read(shared, protocol, chunked):
    found = recordings(shared("recordings"), protocol)
    replies = [reply(recording, chunked and random.Random(name)) for name, recording in found]
    async with RECORDED[protocol].serving(*replies) as (model, _):
        for name, recording in found:
            with naming(name):
                if said := failure(recording):
                    with pytest.raises(ProviderError, match=re.escape(said.rstrip(". "))):
                        await complete(model, "Hi")
                else:
                    check(await complete(model, "Hi"), recording)


@pytest.mark.slow
@pytest.mark.contract("M65")
@protocols
async def test_recordings_give_the_same_events_in_any_chunks(shared, protocol):
    for name, recording in recordings(shared("recordings"), protocol):
        if not failure(recording):
            whole = RECORDED[protocol].offline(*reply(recording).chunks)
            pieces = RECORDED[protocol].offline(*reply(recording, random.Random(name)).chunks)
            assert await events_of(whole) == await events_of(pieces), name


async def replayed(protocol, recording, without=()):
    """Decode a reply, store it, load it, and give the request that goes on from it."""
    wire = RECORDED[protocol]
    response = await complete(wire.offline(*reply(recording).chunks), "Hi")
    loaded = Response.from_json(json.loads(json.dumps(response.to_json())))
    assert loaded == response
    loaded = replace(loaded, content=tuple(p for p in loaded.content if not isinstance(p, without)))
    if not loaded.content:
        return None
    return await wire.encode(going_on(loaded))


@pytest.mark.contract("M46", "M60", "F23", "F26")
@protocols
async def test_stored_output_is_sent_back_with_every_signature(shared, protocol):
    signatures = 0
    for name, recording in recordings(shared("recordings"), protocol):
        with naming(name):
            if failure(recording) or not (sent := await replayed(protocol, recording)):
                continue
            lines = recording["response"]["body"].splitlines()
            if protocol == "openai-responses" and not lines[0].startswith("{"):
                lines = [line for line in lines if "response.output_item.done" in line]
            for signature in re.findall(SIGNED, "\n".join(lines)):
                signatures += 1
                assert json.loads(f'"{signature}"') in json.dumps(sent[0])
            assert "signature.dropped" not in sent[1]
    assert signatures
