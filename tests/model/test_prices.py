import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

import genai_prices
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runweave import model as m
from runweave.core import InvalidInput
from runweave.testkit import ScriptedModel

LONG = m.Price(input=6, output="22.5", cached="0.6", cache_write="7.5")
PRICE = m.Price(input=3, output=15, cached="0.3", cache_write="3.75", above=(200_000, LONG))
CHEAP = m.Price(input=1, output=1)


async def cost(model):
    return (await m.complete(model, "Hi")).usage.cost


@pytest.mark.contract("M7")
async def test_a_table_prices_each_kind_of_token():
    usage = m.TokenUsage(125, 10, cached_tokens=100, cache_write_tokens=20, reasoning_tokens=4)
    model = m.with_prices(ScriptedModel(["Hi", usage]), {"scripted:model": PRICE, "model": CHEAP})
    assert await cost(model) == Decimal(5 * 3 + 30 + 75 + 150) / 10**6
    assert model.info.unpriced == []


@pytest.mark.contract("M7")
async def test_the_providers_own_figure_wins():
    usage = m.TokenUsage(1, 1, cost=Decimal("0.5"))
    assert await cost(ScriptedModel(["Hi", usage], price=PRICE)) == Decimal("0.5")


@pytest.mark.contract("M7", "F8")
async def test_what_is_not_known_is_never_free():
    unlisted = m.with_prices(ScriptedModel(["Hi", m.TokenUsage(1, 1)]), {"other": PRICE})
    assert unlisted.info.unpriced == ["scripted:model"]
    assert unlisted.info.max_cost(1, 1) is None
    assert await cost(unlisted) is None
    assert await cost(ScriptedModel("No usage.", price=PRICE)) is None


@pytest.mark.contract("M7")
async def test_a_router_reserves_for_its_dearest_route_and_charges_for_the_one_that_answered():
    down = ScriptedModel(m.TransportError("Down.", retry="safe"), name="dear")
    spare = ScriptedModel(["Hi", m.TokenUsage(10, 10)], name="cheap")
    router = m.Router("chat", [down, m.Router("inner", [spare])])
    half = m.with_prices(router, {"dear": PRICE})
    whole = m.with_prices(half, {"cheap": CHEAP})
    assert (half.info.unpriced, half.info.max_cost(1, 1)) == (["scripted:cheap"], None)
    assert whole.info.max_cost(0, 10**6) == 15
    assert await cost(whole) == Decimal("0.00002")


counts = st.integers(0, 400_000)


@settings(deadline=None)
@given(counts, counts, st.data())
def test_no_call_costs_more_than_its_estimate(asked, answered, data):
    cached = data.draw(st.integers(0, asked))
    written = data.draw(st.integers(0, asked - cached))
    usage = m.TokenUsage(asked, answered, cached_tokens=cached, cache_write_tokens=written)
    assert PRICE.cost(usage) <= m.ModelInfo("p", "m", price=PRICE).max_cost(asked, answered)


@settings(deadline=None)
@given(counts, st.decimals(0, 5, places=6))
def test_the_affordable_output_is_the_most_that_fits(asked, dollars):
    info = m.ModelInfo("p", "m", price=PRICE)
    most = info.affordable_output(dollars, asked)
    assert most == 0 or info.max_cost(asked, most) <= dollars
    assert info.max_cost(asked, most + 1) > dollars


def test_free_output_has_no_limit():
    info = m.ModelInfo("p", "m", price=m.Price(input=0, output=0))
    assert (info.affordable_output(Decimal(0), 99), info.max_cost(9, 9)) == (None, 0)


def test_a_price_is_exact():
    with pytest.raises(InvalidInput, match="exact"):
        m.Price(input=0.1, output=1)
    with pytest.raises(InvalidInput, match="must be a Price"):
        m.with_prices(ScriptedModel(), {"model": (3, 15)})


@pytest.mark.contract("M7")
@pytest.mark.parametrize("asked", [1000, 200_000, 200_001, 500_000])
@pytest.mark.parametrize(
    ("provider", "name"),
    [
        ("openai", "gpt-4o"),
        ("anthropic", "claude-sonnet-4-5"),
        ("gemini", "gemini-2.5-pro"),
        ("perplexity", "sonar"),
    ],
)
def test_published_prices_agree_with_the_library_that_they_come_from(provider, name, asked):
    ours = m.TokenUsage(asked, 70, cached_tokens=300, cache_write_tokens=50)
    theirs = genai_prices.Usage(
        input_tokens=asked, output_tokens=70, cache_read_tokens=300, cache_write_tokens=50
    )
    coming_day = (datetime.now(UTC) + timedelta(hours=hour) for hour in range(24))
    price = partial(genai_prices.calc_price, theirs, name, provider_id=provider)
    expected = max(price(genai_request_timestamp=time).total_price for time in coming_day)
    assert m.published_price(provider, name).cost(ours) == expected


def test_an_unlisted_model_has_no_published_price():
    assert m.published_price("ollama", "gpt-4o") is None
    assert m.published_price("openai", "no-such-model") is None


def test_the_package_works_without_the_extra_and_names_it(monkeypatch):
    code = "import sys, runweave.model; sys.exit('genai_prices' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "genai_prices.data_snapshot", None)
    with pytest.raises(InvalidInput, match=r"runweave-model\[prices\]"):
        m.published_price("openai", "gpt-4o")
