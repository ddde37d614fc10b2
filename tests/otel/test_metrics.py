"""The instruments, their labels and their buckets."""

from contextlib import suppress
from importlib import import_module

import pytest
from examples import telemetry as example
from opentelemetry.sdk.metrics.view import ExplicitBucketHistogramAggregation, View

from runweave import Agent, RunweaveError, tool
from runweave.agent import Route
from runweave.model import Price, Router, TokenUsage, TransportError, complete
from runweave.testkit import ScriptedModel
from tests.otel.support import Observed, call, down, echo, using

PRICED = {"usage": TokenUsage(1000, 100), "price": Price(input="1", output="10")}
TURN = (0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 30, 60, 120)


@pytest.mark.contract("T14")
async def test_model_calls_are_measured_by_model_and_error(seen):
    await complete(seen.telemetry.model(ScriptedModel("Hi", **PRICED)), "Hi")
    with pytest.raises(TransportError):
        await complete(seen.telemetry.model(down()), "Hi")

    labels = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "scripted"}
    good = labels | {"gen_ai.request.model": "model"}
    bad = labels | {"gen_ai.request.model": "down", "error.type": "transport"}
    assert [p.attributes for p in seen.points("gen_ai.client.operation.duration")] == [good, bad]
    [first_chunk] = seen.points("gen_ai.client.operation.time_to_first_chunk")
    assert first_chunk.attributes == good
    assert [(p.attributes, p.sum) for p in seen.points("gen_ai.client.token.usage")] == [
        (good | {"gen_ai.token.type": "input"}, 1000),
        (good | {"gen_ai.token.type": "output"}, 100),
    ]


@pytest.mark.contract("T15")
async def test_nested_agents_each_count_only_their_own_work(seen):
    helper = using(echo, **PRICED)
    boss = using(Route(helper, description="Helps.", grant=[helper]), "boss", **PRICED)

    outcome = await boss.run("Hi", **seen.on)

    def measured(name):
        [point] = seen.points(f"runweave.agent.{name}")
        return point.count, point.sum

    assert measured("operation.duration")[0] == 2
    assert measured("turn.duration")[0] == 4
    assert measured("turns") == (2, 4)
    assert measured("tool.calls") == measured("delegations") == (2, 1)
    assert measured("cost") == (2, float(outcome.usage.cost)) == (2, 0.008)


@pytest.mark.contract("T16")
async def test_failures_budgets_and_samplings_are_counted(seen):
    await example.main(4, 0, seen.telemetry)

    def counts(name, label):
        return {p.attributes.get(label): p.value for p in seen.points(f"runweave.{name}")}

    assert counts("agent.errors", "error.type") == {"budget_exceeded": 2, "transport": 1}
    assert counts("agent.budget.exhaustions", None) == {None: 2}
    assert sum(p.count for p in seen.points("runweave.agent.operation.duration")) == 7
    # The example is both the server and the client of each request.
    assert counts("mcp.sampling.requests", "runweave.status") == {"ok": 4, "error": 2}
    assert counts("mcp.sampling.failures", "runweave.mcp.sampling.stage") == {"request_review": 2}
    assert sum(p.count for p in seen.points("runweave.mcp.sampling.duration")) == 6


@pytest.mark.contract("T17")
@pytest.mark.slow
async def test_a_thousand_runs_with_names_of_their_own_make_no_more_series_than_one(seen):
    async def act(input: str) -> str:
        """Act."""
        return input

    async def work(n):
        own = tool(name=f"tool{n}", effect="read_only")(act)
        failure = type("Own", (RunweaveError,), {"kind": f"kind{n}"})("No.")
        spare = ScriptedModel(call(own.name), failure)
        router = Router("chat", {f"main{n}": down(), f"spare{n}": spare})
        with suppress(type(failure)):
            await Agent(f"agent{n}", router, tools=[own]).run("Hi", id=f"run{n}", **seen.on)

    def series():
        return [(n, dict(p.attributes)) for n in seen.metrics() for p in seen.points(n)]

    await work(0)
    first = series()
    for n in range(1, 1000):
        await work(n)

    assert series() == first
    assert ("runweave.agent.errors", {"runweave.status": "error", "error.type": "_OTHER"}) in first
    ours = {key for name, labels in first if name.startswith("runweave.") for key in labels}
    assert ours == {"runweave.status", "error.type"}


@pytest.mark.contract("T17")
async def test_each_public_kind_of_error_has_a_label_of_its_own(seen):
    packages = "core effect model tool agent workflow context recipes mcp"
    modules = [import_module(f"runweave.{name}") for name in packages.split()]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    kinds = {c.kind for c in public if isinstance(c, type) and issubclass(c, RunweaveError)}
    kinds -= {RunweaveError.kind, "waiting"}

    for kind in kinds:
        failure = type("Own", (RunweaveError,), {"kind": kind})("No.")
        with suppress(type(failure)):
            await complete(seen.telemetry.model(ScriptedModel(failure)), "Hi")

    points = seen.points("gen_ai.client.operation.duration")
    assert {point.attributes["error.type"] for point in points} == kinds


@pytest.mark.contract("T14")
async def test_models_past_the_hundredth_share_one_series(seen):
    for n in range(150):
        await complete(seen.telemetry.model(ScriptedModel("Hi", name=f"m{n}")), "Hi")

    *named, rest = seen.points("gen_ai.client.operation.duration")
    assert (len(named), rest.attributes["gen_ai.request.model"], rest.count) == (100, "_OTHER", 50)


@pytest.mark.contract("T18")
async def test_histograms_have_their_units_and_buckets(seen):
    await example.main(1, 0, seen.telemetry)

    for name, unit, bounds in [
        ("runweave.agent.operation.duration", "s", (*TURN[1:], 300, 600)),
        ("runweave.agent.turn.duration", "s", TURN),
        ("runweave.mcp.sampling.duration", "s", TURN),
        ("gen_ai.client.operation.duration", "s", (*TURN, 300)),
        ("gen_ai.client.operation.time_to_first_chunk", "s", (0.05, *TURN[:-1])),
        ("runweave.agent.cost", "{USD}", (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 50)),
    ]:
        assert (seen.metrics()[name].unit, seen.points(name)[0].explicit_bounds) == (unit, bounds)


@pytest.mark.contract("T18")
async def test_a_view_overrides_the_buckets():
    name = "runweave.agent.operation.duration"
    buckets = ExplicitBucketHistogramAggregation([30])
    seen = Observed(views=[View(instrument_name=name, aggregation=buckets)])

    await using(echo).run("Hi", **seen.on)

    assert seen.points(name)[0].explicit_bounds == (30,)
