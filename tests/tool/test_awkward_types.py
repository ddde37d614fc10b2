"""Any value that its annotation allows comes back equal or is refused by name, whatever the type.

The types here are those whose JSON loses something. `test_carried_values` has the ordinary ones.
"""

import re
from collections import Counter, OrderedDict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from datetime import date, datetime, time
from decimal import Decimal
from enum import Flag, IntEnum, StrEnum
from fractions import Fraction
from ipaddress import IPv4Address
from itertools import count
from typing import Annotated, Generic, Literal, TypeVar

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
    RootModel,
    SecretStr,
    computed_field,
    create_model,
    field_validator,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from runweave import MemoryStore, RunweaveError, execute, tool
from runweave.workflow import Workflow

T = TypeVar("T")


class Level(IntEnum):
    LOW = 1


class Side(StrEnum):
    LEFT = "left"


class Rights(Flag):
    READ = 1
    WRITE = 2


class Approve(BaseModel):
    reason: str


class Reject(BaseModel):
    reason: str


class Veto(Reject):
    by: tuple[str, ...] = ()


class Nothing(BaseModel):
    pass


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    order_id: int = 0


class Renamed(BaseModel):
    read: int = Field(0, validation_alias="in")
    written: int = Field(0, serialization_alias="out")
    deep: int = Field(0, validation_alias=AliasPath("a", 0))


class Swapped(BaseModel):
    a: int = Field(alias="b")
    b: int = Field(alias="a")


class Hidden(BaseModel):
    cost: int = Field(0, exclude=True)


class Rounded(BaseModel):
    amount: Annotated[Decimal, PlainSerializer(lambda amount: f"{amount:.0f}")]


class Doubled(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def double(cls, n):
        return 2 * n


class Computed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    day: date

    @computed_field
    def year(self) -> int:
        return self.day.year


class Extras(BaseModel):
    model_config = ConfigDict(extra="allow")


class Page(BaseModel, Generic[T]):
    items: list[T]


class Tree(BaseModel):
    below: list["Tree"] = []


class Row(TypedDict, total=False):
    day: date | str


Ids = RootModel[set[int]]


@dataclass
class Shape:
    size: int


@dataclass
class Square(Shape):
    area: int = field(init=False, default=0)

    def __post_init__(self):
        self.area = self.size**2


INTS, TEXT = st.integers(-2, 9), st.sampled_from(["", "1", "left", "2020-01-01", "null"])
DAYS = st.just(date(2020, 1, 1))
VETOES = st.builds(Veto, reason=TEXT, by=st.tuples(TEXT))
KEYS = [
    (int | str, INTS | TEXT),
    (float, st.sampled_from([0.5, -0.0, float("inf")])),
    (tuple[int, str], st.tuples(INTS, TEXT)),
    (bool | None, st.booleans() | st.none()),
    (Level, st.just(Level.LOW)),
    (Side, st.just(Side.LEFT)),
    (bytes, st.sampled_from([b"1", b"\xff"])),
    (Literal[1, "1"], st.sampled_from([1, "1"])),
    (str, TEXT),
]
LEAVES = [
    *KEYS,
    (Rights, st.sampled_from([Rights(0), Rights.READ | Rights.WRITE])),
    (date, DAYS),
    (datetime, st.just(datetime(2020, 1, 1))),
    (time, st.times()),
    (Decimal, st.sampled_from([Decimal("1.50"), Decimal("1E+30")])),
    (Fraction, st.just(Fraction(1, 3))),
    (complex, st.just(1 + 2j)),
    (IPv4Address, st.just(IPv4Address(1))),
    (HttpUrl, st.just(HttpUrl("https://example.invalid"))),
    (SecretStr, st.just(SecretStr("pin"))),
    (Approve, st.builds(Approve, reason=TEXT)),
    (Reject, st.builds(Reject, reason=TEXT) | VETOES),
    (Nothing, st.just(Nothing())),
    (Camel, st.builds(Camel, orderId=INTS)),
    (Renamed, INTS.map(lambda n: Renamed.model_validate({"in": n, "written": n, "a": [n]}))),
    (Swapped, st.builds(Swapped, a=INTS, b=INTS)),
    (Hidden, st.builds(Hidden, cost=INTS)),
    (Rounded, st.just(Rounded(amount="1.25"))),
    (Doubled, st.builds(Doubled, n=INTS)),
    (Computed, st.builds(Computed, day=DAYS)),
    (Extras, st.builds(Extras, more=TEXT)),
    (Page[Reject], st.builds(Page[Reject], items=st.lists(VETOES, max_size=1))),
    (Tree, st.just(Tree(below=[Tree()]))),
    (Row, st.fixed_dictionaries({}, optional={"day": DAYS | TEXT})),
    (Ids, st.builds(Ids, st.sets(INTS, max_size=2))),
    (Shape, st.builds(Shape, INTS) | st.builds(Square, INTS)),
    (Counter[str], st.just(Counter("aab"))),
]
NUMBERS = count()


@st.composite
def containers(draw, inner):
    (a, ones), (b, others), (key, keys) = draw(inner), draw(inner), draw(st.sampled_from(KEYS))
    few, keyed = st.lists(ones, max_size=2), st.dictionaries(keys, ones, max_size=2)
    box = create_model(f"Box{next(NUMBERS)}", item=(a, Field(alias="Item")))
    made = [
        (a | b, ones | others),
        (b | a, ones),
        (list[a] | list[b], few | st.lists(others, max_size=2)),
        (Sequence[a], few | few.map(tuple)),
        (deque[a], few.map(deque)),
        (tuple[a, ...], few.map(tuple)),
        (Mapping[key, a], keyed),
        (OrderedDict[key, a], keyed.map(OrderedDict)),
        (frozenset[key], st.frozensets(keys, max_size=2)),
        (box, st.builds(box, Item=ones)),
    ]
    return made[draw(st.integers(0, len(made) - 1))]


TYPES = st.recursive(st.sampled_from(LEAVES), containers, max_leaves=3)
TYPED = TYPES.flatmap(lambda typed: st.tuples(st.just(typed[0]), typed[1]))
NAMED = r"[^ ]: this \w+ (is a secret|would not come back equal|has keys that are alike)"


def classes(value):
    """Give the class of each part that `==` would not compare."""
    if isinstance(value, BaseModel) or is_dataclass(value):
        return type(value), classes(vars(value))
    if isinstance(value, Mapping):
        return sorted(repr(classes(pair)) for pair in value.items())
    if isinstance(value, list | tuple | deque):
        return [classes(part) for part in value]
    return type(value)


async def check(attempt, value):
    """Return whether the value came back, and did so again after a restart."""
    store = MemoryStore()
    try:
        first = await attempt(store)
    except RunweaveError as error:
        assert re.search(NAMED, str(error)), error
        return False
    for back in (first, await attempt(store)):
        assert (back, classes(back)) == (value, classes(value))
    return True


async def through_a_tool(kind, value):
    @tool(effect="non_idempotent_write")
    async def give() -> kind:
        """Give it."""
        return value

    async def attempt(store):
        outcome = await execute(lambda run: give.run(run=run), grant=[give], store=store, id="r")
        return outcome.output.output

    return await check(attempt, value)


async def through_a_step(kind, value):
    async def give(_: int) -> kind:
        return value

    async def attempt(store):
        return (await Workflow("w", give).run(1, store=store, id="r")).output

    return await check(attempt, value)


@pytest.mark.contract("A91")
@settings(max_examples=100)
@given(TYPED)
async def test_a_result_comes_back_equal_or_is_refused_by_name(typed):
    await through_a_tool(*typed)


@pytest.mark.slow
@pytest.mark.contract("A91", "W35")
@settings(max_examples=800)
@given(TYPED)
async def test_so_do_many_more_and_the_outputs_of_steps(typed):
    await through_a_tool(*typed)
    await through_a_step(*typed)


@pytest.mark.slow
@pytest.mark.contract("A91")
@pytest.mark.parametrize(("kind", "values"), LEAVES, ids=lambda each: getattr(each, "__name__", ""))
@settings(max_examples=5)
@given(data=st.data())
async def test_only_what_a_type_keeps_out_of_its_json_is_refused(kind, values, data):
    value = data.draw(values)
    kept_out = kind is SecretStr or (kind is Hidden and value.cost != 0)
    assert await through_a_tool(kind, value) is not kept_out
