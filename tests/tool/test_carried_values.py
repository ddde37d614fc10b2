"""Any value of any type arrives equal: in a tool, out of it, between steps, and after a restart."""

import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from itertools import count
from pathlib import Path
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, TypeAdapter, create_model

from runweave import execute, tool
from runweave.core import MemoryStore
from runweave.core.extend import Codec
from runweave.workflow import Workflow


class Colour(Enum):
    RED = "red"
    BLUE = 2


class Pet(BaseModel):
    name: str = Field(alias="petName")


class Dog(Pet):
    tricks: frozenset[str]


@dataclass
class Span:
    low: float
    high: float | None


class Point(NamedTuple):
    x: int
    y: Decimal


NUMBERS = count()
TEXT = st.text(max_size=4) | st.sampled_from(["1", "NaN", "null", "2020-01-01", "$note"])
ZONES = st.sampled_from([None, UTC, ZoneInfo("Europe/Paris")])
DECIMALS = st.decimals(allow_nan=False, allow_infinity=False)
KEYS = [
    (int, st.integers()),
    (str, TEXT),
    (bool, st.booleans()),
    (Decimal, DECIMALS),
    (date, st.dates()),
    (UUID, st.uuids()),
    (Colour, st.sampled_from(Colour)),
]
LEAVES = [
    *KEYS,
    (float, st.floats()),
    (bytes, st.binary(max_size=4)),
    (datetime, st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1), timezones=ZONES)),
    (timedelta, st.timedeltas(timedelta(-9999), timedelta(9999))),
    (Path, st.sampled_from([Path("a/b"), Path("/c")])),
    (Pet, st.builds(Pet, petName=TEXT) | st.builds(Dog, petName=TEXT, tricks=st.frozensets(TEXT))),
    (Span, st.builds(Span, st.floats(), st.none() | st.floats())),
    (Point, st.builds(Point, st.integers(), DECIMALS)),
    *((set[kind], st.sets(values, max_size=3)) for kind, values in KEYS),
]


@st.composite
def containers(draw, inner):
    """Draw a type that holds others, with a strategy for its values."""
    (a, ones), (b, others), (key, keys) = draw(inner), draw(inner), draw(st.sampled_from(KEYS))
    model = create_model(f"Box{next(NUMBERS)}", item=(a, ...))
    made = [
        (list[a], st.lists(ones, max_size=3)),
        (tuple[a, b], st.tuples(ones, others)),
        (dict[key, a], st.dictionaries(keys, ones, max_size=3)),
        (a | None, ones | st.none()),
        (a | b, ones | others),
        (model, st.builds(model, item=ones)),
    ]
    return made[draw(st.integers(0, len(made) - 1))]


TYPES = st.recursive(st.sampled_from(LEAVES), containers, max_leaves=4)


def is_unambiguous(typed):
    """JSON that a caller passes is read as JSON, so `date | str` makes a date of "2020-01-01"."""
    kind, value = typed
    return not Codec.is_plain(value) or TypeAdapter(kind).validate_json(json.dumps(value)) == value


TYPED = TYPES.flatmap(lambda typed: st.tuples(st.just(typed[0]), typed[1])).filter(is_unambiguous)


def spelled(value):
    """Give a form that tells types apart, and in which NaN equals itself."""
    if isinstance(value, BaseModel | Span):
        return type(value), spelled(vars(value))
    if isinstance(value, dict | set | frozenset):
        parts = value.items() if isinstance(value, dict) else value
        return type(value), sorted(map(spelled, parts), key=repr)
    if isinstance(value, list | tuple):
        return type(value), [spelled(part) for part in value]
    if isinstance(value, datetime):
        return value.isoformat(), getattr(value.tzinfo, "key", None)
    return repr(value)


@pytest.mark.contract("A90", "A91")
@settings(max_examples=150)
@given(TYPED)
@example((list[bytes] | Pet, [b"", b"\x80"]))
async def test_a_value_goes_through_a_tool_unchanged(typed):
    kind, value = typed
    seen, store = [], MemoryStore()

    @tool(effect="non_idempotent_write")
    async def echo(value: kind) -> kind:
        """Give it back."""
        seen.append(value)
        return value

    async def work(run):
        seen.append((await echo.run({"value": value}, run=run)).output)

    for _ in range(2):
        await execute(work, grant=[echo], store=store, id="r-1")

    assert [spelled(each) for each in seen] == [spelled(value)] * 3


@pytest.mark.contract("W35")
@pytest.mark.parametrize("value", ["2020-01-01", date(2020, 1, 1)])
async def test_a_result_stays_the_member_of_a_union_that_it_was(value):
    async def give(_: int) -> date | str:
        return value

    async def take(day: date | str) -> str:
        return repr(day)

    assert (await Workflow("w", give).then(take).run(1)).output == repr(value)


@pytest.mark.contract("W35")
@settings(max_examples=150)
@given(TYPED)
@example((list[bytes] | Pet, [b"", b"\x80"]))
async def test_a_value_goes_through_a_workflow_unchanged(typed):
    kind, value = typed
    seen, store = [], MemoryStore()

    async def first(value: kind) -> kind:
        seen.append(value)
        return value

    async def second(value: kind) -> kind:
        return await first(value)

    for _ in range(2):
        outcome = await Workflow("w", first).then(second).run(value, store=store, id="r-1")
        seen.append(outcome.output)

    assert [spelled(each) for each in seen] == [spelled(value)] * 4
