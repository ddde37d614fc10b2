import asyncio
import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runweave import model as m
from runweave.core import Cancellation, Cancelled, DeadlineExceeded, InvalidInput
from runweave.testkit import Gate, ManualClock, ScriptedModel


class Hurried(ManualClock):
    """Notes each sleep and skips to its end."""

    def __init__(self):
        super().__init__()
        self.slept = []

    async def sleep(self, seconds):
        self.slept.append(seconds)
        self.advance(seconds)


class Silent:
    info = m.ModelInfo("scripted", "silent")

    async def generate(self, request, context):
        yield []


def down():
    return m.TransportError("No connection.", retry="safe")


def http(status, retry="safe", **facts):
    metadata = {"http.status": status} | {f"retry.{key}": fact for key, fact in facts.items()}
    return m.ProviderError(f"HTTP {status}.", retry=retry, metadata=metadata)


def routed(*scripts, **options):
    """Give a router, its first model with these scripts, and a spare that always answers."""
    main = ScriptedModel(*scripts, name="big")
    spare = ScriptedModel(respond=lambda _: "spare", name="small")
    return m.Router("chat", {"main": main, "spare": spare}, **options), main, spare


async def ask(router, context=None):
    return (await m.complete(router, "Hi", context)).text


async def held(router, gate, context=None):
    call = asyncio.create_task(ask(router, context))
    await gate.reached()
    return call


def state(router):
    health = router.health()[0]
    return health.state, health.failures


async def rested(*scripts):
    """Give a router whose first route has opened and is due for a probe."""
    clock = ManualClock()
    router, main, _ = routed(down(), *scripts, breaker=m.Breaker(1, 10), clock=clock)
    await ask(router)
    clock.advance(10)
    return router, main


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


@pytest.mark.contract("M30")
async def test_circuits_are_opt_in_and_belong_to_one_route_of_one_router():
    main, breaker = ScriptedModel(respond=lambda _: down(), name="big"), m.Breaker(1)
    routes = [main, ScriptedModel(respond=lambda _: "spare")]
    plain, guarded = m.Router("chat", routes), m.Router("chat", routes, breaker=breaker)
    for _ in range(9):
        await ask(plain)
        await ask(guarded)
    assert len(main.requests) == 9 + 1
    assert [health.state for health in guarded.health()] == ["open", "closed"]
    assert state(m.Router("chat", routes, breaker=breaker)) == ("closed", 0)


START = m.StreamStarted("scripted", "big")


@pytest.mark.contract("M31", "F35")
@pytest.mark.parametrize(
    ("script", "failures"),
    [
        (lambda: m.TransportError("Reset."), 1),
        (lambda: http(500, "unknown"), 1),
        (lambda: http(401, "unknown"), 1),
        (lambda: ["Hel", m.ProtocolError("Garbled.")], 1),
        (lambda: [START], 1),
        (lambda: [START, START], 1),
        (lambda: http(400, "unknown"), 0),
        (lambda: http(413, "unknown"), 0),
        (lambda: m.InvalidRequest("No."), 0),
        (lambda: DeadlineExceeded("Slow."), 0),
        (lambda: ZeroDivisionError(), 0),
    ],
)
async def test_only_faults_of_the_route_count(script, failures):
    router, *_ = routed(script(), breaker=m.Breaker(2))
    with pytest.raises((m.ModelError, DeadlineExceeded, ZeroDivisionError)):
        await ask(router)
    assert state(router) == ("closed", failures)


@pytest.mark.contract("M31")
async def test_the_kinds_that_count_can_be_replaced():
    slow = DeadlineExceeded("Slow.", retry="safe")
    router, *_ = routed(down(), slow, breaker=m.Breaker(2, counts={"deadline_exceeded"}))
    await ask(router)
    await ask(router)
    assert state(router) == ("closed", 1)


@pytest.mark.contract("M31", "M34")
async def test_an_abandoned_stream_is_neither_failure_nor_success():
    router, *_ = routed(down(), ["Hel", Gate()], "main", breaker=m.Breaker(2))
    await ask(router)
    async with m.stream(router, "Hi") as events:
        await anext(events)
    assert state(router) == ("closed", 1)
    await ask(router)
    assert state(router) == ("closed", 0)


@pytest.mark.contract("M32")
async def test_an_open_route_is_skipped_and_said_to_be():
    router, main, _ = routed(down(), "main", down(), down(), breaker=m.Breaker(2))
    assert [await ask(router) for _ in range(4)] == ["spare", "main", "spare", "spare"]
    [selected] = (await m.complete(router, "Hi")).events
    assert [attempt["kind"] for attempt in selected.data["attempts"]] == ["circuit_open"]
    assert len(main.requests) == 4


@pytest.mark.contract("M32")
async def test_with_every_route_open_the_call_fails_at_once():
    clock = Hurried()
    breaker = m.Breaker(1, 10)
    router = m.Router("r", [ScriptedModel(down())], breaker=breaker, retry=m.Retry(), clock=clock)
    with pytest.raises(m.TransportError):
        await ask(router)
    with pytest.raises(m.CircuitOpen) as caught:
        await ask(router)
    assert (caught.value.retry_after_ms, len(caught.value.attempts)) == (10_000, 1)
    assert clock.slept == []


@pytest.mark.contract("M33", "M34")
async def test_one_caller_probes_while_the_others_move_on():
    gate = Gate()
    router, _ = await rested(["ma", gate, "in"])
    probe = asyncio.create_task(m.complete(router, "Hi"))
    await gate.reached()
    assert await asyncio.gather(*(ask(router) for _ in range(5))) == ["spare"] * 5
    assert state(router) == ("half_open", 1)
    gate.release()
    assert (await probe).events[0].data["probe"]
    assert state(router) == ("closed", 0)


@pytest.mark.contract("M33")
@pytest.mark.parametrize("end", ["abandoned", "cancelled", "task cancelled", "400", "bug"])
async def test_a_probe_that_does_not_succeed_reopens_the_route(end):
    gate, context = Gate(), m.CallContext()
    router, _ = await rested(["Hel", gate, http(400) if end == "400" else ZeroDivisionError()])
    if end == "abandoned":
        async with m.stream(router, "Hi") as events:
            await anext(events)
    else:
        call = await held(router, gate, context)
        endings = {"cancelled": context.cancellation.cancel, "task cancelled": call.cancel}
        endings.get(end, gate.release)()
        await asyncio.gather(call, return_exceptions=True)
    assert (router.health()[0].state, router.health()[0].cooldown_left) == ("open", 10)


@pytest.mark.contract("M34")
async def test_a_reader_who_stops_at_the_completion_has_still_closed_the_circuit():
    router, _ = await rested("main")
    async with m.stream(router, "Hi") as events:
        async for event in events:
            if isinstance(event, m.StreamCompleted):
                break
    assert state(router) == ("closed", 0)


@pytest.mark.contract("M35")
async def test_late_results_change_nothing():
    clock, success, failure = ManualClock(), Gate(), Gate()
    scripts = [success, "late"], [failure, down()], down(), "probe"
    router, *_ = routed(*scripts, breaker=m.Breaker(1, 10), clock=clock)
    succeeding, failing = await held(router, success), await held(router, failure)
    await ask(router)
    success.release()
    assert (await succeeding, state(router)) == ("late", ("open", 1))
    clock.advance(10)
    await ask(router)
    failure.release()
    assert (await failing, state(router)) == ("spare", ("closed", 0))


@pytest.mark.contract("M36")
async def test_health_is_a_snapshot_that_starts_no_probe():
    clock = ManualClock()
    router, *_ = routed(down(), "main", breaker=m.Breaker(1, 10), clock=clock)
    await ask(router)
    clock.advance(4)
    health = router.health()[0]
    clock.advance(60)
    assert health == m.RouteHealth("main", "scripted", "big", "open", 1, 6)
    assert router.health() == router.health()
    assert await ask(router) == "main"
    with pytest.raises(dataclasses.FrozenInstanceError):
        health.failures = 0


@pytest.mark.contract("M37", "M38")
async def test_each_route_has_its_own_attempts_before_the_next_is_tried():
    clock, retry = Hurried(), m.Retry(4, initial=1, factor=3, cap=5, jitter=False)
    routes = {"a": ScriptedModel(respond=lambda _: down()), "b": ScriptedModel(down(), "b")}
    assert await ask(m.Router("chat", routes, retry=retry, clock=clock)) == "b"
    assert (len(routes["a"].requests), clock.slept) == (4, [1, 3, 5, 1])


@pytest.mark.contract("M38")
@settings(deadline=None)
@given(st.integers(1, 10**400), st.integers(1, 10**6), st.floats(0, 100), st.text(max_size=4))
def test_a_delay_stays_within_its_cap_at_any_attempt(attempt, factor, initial, seed):
    steady = m.Retry(initial=initial, factor=factor, jitter=False)
    jittered = dataclasses.replace(steady, jitter=True)
    assert 0 <= jittered.delay(attempt, seed) <= steady.delay(attempt)
    assert steady.delay(attempt) <= steady.delay(attempt + 1) <= steady.cap


@pytest.mark.contract("M38")
async def test_jitter_follows_from_the_invocation_route_and_attempt():
    async def waits(invocation):
        clock = Hurried()
        routes = {"a": ScriptedModel(down(), down(), down()), "b": ScriptedModel(down(), "b")}
        router = m.Router("chat", routes, retry=m.Retry(3, factor=1), clock=clock)
        await ask(router, m.CallContext(invocation_id=invocation))
        return clock.slept

    assert await waits("one") == await waits("one")
    assert len({*await waits("one"), *await waits("two")}) == 6


@pytest.mark.contract("M39", "F35")
@pytest.mark.parametrize(
    ("error", "slept", "answer"),
    [
        (lambda: http(429, after_ms=45_000), [45], "main"),
        (lambda: http(429, after_ms=10), [1], "main"),
        (lambda: http(529), [1], "main"),
        (lambda: http(429, after_ms=10**400), [], "spare"),
        (lambda: http(429, lasting=True), [], "spare"),
        (lambda: http(400, "unknown"), [], "spare"),
    ],
)
async def test_a_retry_waits_as_told_and_only_if_waiting_can_help(error, slept, answer):
    clock, retry = Hurried(), m.Retry(initial=1, jitter=False, allow={"provider"})
    router, *_ = routed(error(), "main", retry=retry, fallback_on={"provider"}, clock=clock)
    assert (await ask(router), clock.slept) == (answer, slept)


@pytest.mark.contract("M39")
async def test_a_wait_that_would_reach_the_deadline_is_not_begun():
    clock = Hurried()
    router, *_ = routed(http(429, after_ms=5000), retry=m.Retry(), clock=clock)
    with pytest.raises(DeadlineExceeded) as caught:
        await ask(router, m.CallContext(Cancellation(timeout=5, clock=clock)))
    assert (clock.slept, caught.value.__cause__.status) == ([], 429)
    assert len(caught.value.metadata["router.attempts"]) == 1


@pytest.mark.contract("M40")
async def test_cancellation_interrupts_the_wait():
    asleep, context = asyncio.Event(), m.CallContext()

    class Watched(ManualClock):
        async def sleep(self, seconds):
            asleep.set()
            await super().sleep(seconds)

    router, main, spare = routed(http(429, after_ms=9000), retry=m.Retry(), clock=Watched())
    call = asyncio.create_task(ask(router, context))
    await asleep.wait()
    context.cancellation.cancel()
    with pytest.raises(Cancelled):
        await call
    assert (len(main.requests), spare.requests) == (1, [])


@pytest.mark.contract("M41")
async def test_an_opened_circuit_ends_the_retries_and_failures_add_no_usage():
    clock = Hurried()
    router, main, _ = routed(down(), down(), retry=m.Retry(9), breaker=m.Breaker(2), clock=clock)
    response = await m.complete(router, "Hi")
    assert (response.text, response.usage) == ("spare", m.TokenUsage())
    assert (len(main.requests), len(clock.slept)) == (2, 1)
