import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runweave import model as m
from runweave.core import Cancelled, InvalidInput
from runweave.testkit import ScriptedModel
from tests.model.routing import Silent, ask, down, http, routed, state


@pytest.mark.contract("M22")
async def test_the_first_route_answers_when_it_can():
    router, _, spare = routed("main")
    assert (await ask(router), spare.requests, router.info.name) == ("main", [], "chat")


@pytest.mark.contract("M22", "M30", "M37")
@pytest.mark.parametrize(
    "build",
    [
        lambda: m.Router("chat", []),
        lambda: m.Router(" ", [ScriptedModel()]),
        lambda: m.Router("chat", {"": ScriptedModel()}),
        lambda: m.Router("chat", [ScriptedModel(), ScriptedModel()]),
        lambda: m.Router("chat", ["ollama:qwen3"]),
        lambda: m.Router("chat", [ScriptedModel()], fallback_on="transport"),
        lambda: m.Breaker(0),
        lambda: m.Breaker(1, 0),
        lambda: m.Breaker(1, float("nan")),
        lambda: m.Retry(0),
        lambda: m.Retry(factor=1.5),
        lambda: m.Retry(initial=-1),
        lambda: m.Retry(allow={m.TransportError}),
    ],
)
def test_a_senseless_setting_is_refused(build):
    with pytest.raises(InvalidInput):
        build()


@pytest.mark.contract("M23", "F27")
async def test_each_attempt_has_the_same_request_and_run_but_its_own_id():
    router, main, spare = routed(down())
    thought = m.Reasoning("Hm.", provider="anthropic", signature="s")
    request = m.Request([m.Message.assistant(thought), m.Message.user("Go on.")])
    context = m.CallContext(run_id="run-1")
    response = await m.complete(router, request, context)
    attempts = main.contexts + spare.contexts
    assert main.requests == spare.requests == [request]
    assert request.messages[0].content == (thought,)
    assert len({each.invocation_id for each in [context, *attempts]}) == 3
    assert {(each.run_id, each.cancellation) for each in attempts} == {
        ("run-1", context.cancellation)
    }
    assert (response.provider, response.model) == ("scripted", "small")


@pytest.mark.contract("M24", "M37")
@pytest.mark.parametrize("way", ["fallback", "retry"])
@pytest.mark.parametrize(
    ("safety", "allowed", "again"),
    [
        ("safe", [], True),
        ("unknown", [], False),
        ("unknown", ["provider"], False),
        ("unknown", ["transport"], True),
        ("requires_idempotency", ["transport"], False),
        ("unsafe_after_side_effect", ["transport"], False),
        ("unsafe_after_visible_output", ["transport"], False),
    ],
)
async def test_only_safe_and_allowed_errors_lead_to_another_call(way, safety, allowed, again):
    retry = m.Retry(2, initial=0, allow=allowed)
    options = {"retry": retry} if way == "retry" else {"fallback_on": allowed}
    router, main, spare = routed(m.TransportError("Reset.", retry=safety), "main", **options)
    if again:
        assert await ask(router) == ("main" if way == "retry" else "spare")
    else:
        with pytest.raises(m.TransportError):
            await ask(router)
        assert (len(main.requests), spare.requests) == (1, [])


@pytest.mark.contract("M25", "M31")
async def test_cancellation_is_never_tried_again_or_counted_whatever_the_settings():
    kinds = {"cancelled"}
    router, main, spare = routed(
        Cancelled("Stop.", retry="safe"),
        fallback_on=kinds,
        retry=m.Retry(allow=kinds),
        breaker=m.Breaker(1, counts=kinds),
    )
    with pytest.raises(Cancelled):
        await ask(router)
    assert (len(main.requests), spare.requests, state(router)) == (1, [], ("closed", 0))


@pytest.mark.contract("M25")
async def test_cancellation_is_checked_between_attempts():
    context, spare = m.CallContext(), ScriptedModel("spare", name="spare")
    main = ScriptedModel(respond=lambda _: context.cancellation.cancel() or down())
    with pytest.raises(Cancelled):
        await ask(m.Router("chat", [main, spare]), context)
    assert spare.requests == []


@pytest.mark.contract("M26")
async def test_an_empty_stream_is_a_protocol_error_that_may_fall_back():
    routes = [Silent(), ScriptedModel("spare")]
    with pytest.raises(m.ProtocolError):
        await ask(m.Router("chat", routes))
    assert await ask(m.Router("chat", routes, fallback_on={"protocol"})) == "spare"


@pytest.mark.contract("M26", "F34")
@pytest.mark.parametrize("first", ["Hel", m.StreamStarted("scripted", "big")])
async def test_the_first_event_commits_the_route(first):
    router, main, spare = routed(
        [first, m.TokenUsage(9, 1), down()], fallback_on={"transport"}, retry=m.Retry()
    )
    async with m.stream(router, "Hi") as events:
        with pytest.raises(m.TransportError) as caught:
            await events.response()
    assert (caught.value.retry, caught.value.model) == ("unsafe_after_visible_output", "big")
    assert (len(main.requests), spare.requests) == (1, [])
    assert events.partial().usage == m.TokenUsage(9, 1)


@pytest.mark.contract("M26", "F34")
@settings(deadline=None)
@given(st.lists(st.lists(st.sampled_from(["refuse", "break", "answer"]), min_size=2), min_size=1))
def test_a_reader_never_sees_output_doubled(plans):
    def script(fate):
        return {"refuse": [down()], "break": ["Hel", down()], "answer": ["Hel", "lo"]}[fate]

    async def text():
        routes = {str(n): ScriptedModel(*map(script, plan[:2])) for n, plan in enumerate(plans)}
        seen = ""
        async with m.stream(m.Router("r", routes, retry=m.Retry(2, initial=0)), "Hi") as events:
            try:
                async for event in events:
                    seen += event.text if isinstance(event, m.TextDelta) else ""
            except m.TransportError:
                seen += "!"
        return seen

    fate = next((fate for plan in plans for fate in plan[:2] if fate != "refuse"), "refuse")
    assert asyncio.run(text()) == {"refuse": "!", "break": "Hel!", "answer": "Hello"}[fate]


@pytest.mark.contract("M27", "M28")
async def test_the_second_event_says_which_route_answered_and_what_came_before():
    router, _, spare = routed(down())
    async with m.stream(router, "Hi") as events:
        first, second, *_ = [event async for event in events]
    earlier = {"route": "main", "provider": "scripted", "model": "big", "attempt": 1}
    assert first == m.StreamStarted("scripted", "small")
    assert (second.namespace, second.name) == ("runweave.router", "route.selected")
    assert second.data == {
        "route": "spare",
        "index": 1,
        "provider": "scripted",
        "model": "small",
        "attempt_id": spare.contexts[0].invocation_id,
        "probe": False,
        "attempts": [earlier | {"kind": "transport", "retry": "safe"}],
    }


@pytest.mark.contract("M28")
async def test_the_last_error_carries_a_summary_of_every_attempt():
    routes = {"a": ScriptedModel(down()), "b": ScriptedModel(http(429))}
    with pytest.raises(m.ProviderError) as caught:
        await ask(m.Router("chat", routes))
    attempts = caught.value.attempts
    assert [(a["route"], a["kind"]) for a in attempts] == [("a", "transport"), ("b", "provider")]
    assert "No connection" not in str(attempts)


@pytest.mark.contract("M29")
def test_a_router_offers_what_all_its_routes_do():
    one = m.Features.native(
        context_tokens=100,
        extensions=frozenset("ab"),
        constraints={"image_input": {"most": 5}, "tools": {"most": 9}, "audio_input": {"s": 1}},
    )
    other = m.Features.native(
        structured_output="emulated",
        audio_input="unsupported",
        context_tokens=50,
        extensions=frozenset("bc"),
        constraints={"image_input": {"most": 1}, "tools": {"most": 9}},
    )
    router = m.Router(
        "chat", {"a": ScriptedModel(features=one), "b": ScriptedModel(features=other)}
    )
    assert router.info.features == m.Features.native(
        structured_output="emulated",
        audio_input="unsupported",
        image_input="unknown",
        context_tokens=50,
        extensions=frozenset("b"),
        constraints={"tools": {"most": 9}},
    )
