import traceback
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import jsonschema
import pytest
from pydantic import AfterValidator, BaseModel, Field
from pydantic_core import PydanticCustomError

from runweave import model as m
from runweave.core import InvalidInput


@dataclass
class Line:
    item: str
    count: int


@dataclass
class Order:
    lines: list[Line]


class Tree(BaseModel, extra="forbid"):
    children: list["Tree"] = []


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


def said(*parts, finish="stop"):
    content = tuple(m.Text(part) if isinstance(part, str) else part for part in parts)
    return m.Response(content, finish_reason=finish)


def failure(kind, response):
    with pytest.raises(m.OutputError) as caught:
        m.OutputType(kind).decode(response)
    return caught.value


@pytest.mark.contract("A44")
def test_only_text_parts_are_joined_and_validated():
    response = said(m.Reasoning("{"), '{"lines": [{"item": ', m.Citation(), '"tea", "count": 2}]}')
    assert m.OutputType(Order).decode(response) == Order([Line("tea", 2)])


@pytest.mark.parametrize(
    ("kind", "answer", "value"),
    [
        (int, {"value": 3}, 3),
        (Decimal, {"value": "0.10"}, Decimal("0.10")),
        (list[Line], {"value": [{"item": "a", "count": 1}]}, [Line("a", 1)]),
        (Cat | Dog, {"value": {"kind": "dog"}}, Dog(kind="dog")),
        (dict[str, int], {"value": 1}, {"value": 1}),
        (Tree, {"children": [{}]}, Tree(children=[Tree()])),
    ],
)
def test_every_schema_has_an_object_at_its_root_and_what_fits_it_decodes(kind, answer, value):
    output = m.OutputType(kind)
    assert output.schema.schema["type"] == "object"
    jsonschema.validate(answer, output.schema.schema)
    assert output.decode(said(m.ToolCall.of("", "", answer).raw_arguments)) == value


def test_a_value_without_its_wrapping_decodes_too():
    assert m.OutputType(list[int]).decode(said("[1, 2]")) == [1, 2]


def test_a_type_without_a_schema_is_refused_at_once():
    with pytest.raises(InvalidInput, match="JSON Schema"):
        m.OutputType(ValueError)


@pytest.mark.contract("A45")
@pytest.mark.parametrize(
    ("response", "reason", "truncated"),
    [
        (said('{"lines": []}', m.Refusal()), "refusal", False),
        (said(), "missing", False),
        (said(" \n", m.Reasoning("Hm"), finish="length"), "missing", True),
        (said('{"lines": [', finish="length"), "invalid", True),
        (said('```json\n{"lines": []}\n```\nor {"lines": [1]}'), "invalid", False),
        (said('{"lines": 3}'), "invalid", False),
        (said("[" * 5000), "invalid", False),
        (said('{"lines": [], "x": "\ud800"}'), "invalid", False),
    ],
)
def test_each_failure_has_its_reason(response, reason, truncated):
    error = failure(Order, response)
    assert (error.reason, error.truncated) == (reason, truncated)


@pytest.mark.contract("A46")
def test_the_error_says_where():
    broken = failure(Order, said('{\n "lines": ?}'))
    misfit = failure(Order, said('{"lines": [{"item": "tea", "count": "two"}]}'))
    assert (broken.line, broken.column) == (2, 11)
    assert misfit.path == "lines.0.count"
    assert "lines.0.count: Input should be a valid integer" in str(misfit)


def quoting(value):
    raise ValueError(f"{value} is out of stock")


def quoting_its_own_way(value):
    raise PydanticCustomError("stock", f"{value} is out of stock")


@pytest.mark.contract("A46")
@pytest.mark.parametrize(
    ("kind", "part"),
    [
        (Order, "SECRET"),
        (Order, m.Refusal("SECRET")),
        (Order, '{"lines": "SECRET"}'),
        (Tree, '{"SECRET": 1}'),
        (dict[str, int], '{"SECRET": "SECRET"}'),
        (UUID, '"SECRET"'),
        (Annotated[Cat | Dog, Field(discriminator="kind")], '{"kind": "SECRET"}'),
        (Annotated[str, AfterValidator(quoting)], '"SECRET"'),
        (Annotated[str, AfterValidator(quoting_its_own_way)], '"SECRET"'),
    ],
)
def test_the_error_quotes_nothing_that_the_model_said(kind, part):
    error = failure(kind, said(part))
    assert error.__context__ is None
    assert "SECRET" not in f"{error!r} {error.to_json()} {traceback.format_exception(error)}"


def test_the_feedback_for_the_model_keeps_a_validators_words():
    error = failure(Annotated[str, AfterValidator(quoting)], said('"tea"'))
    assert "tea is out of stock" in error.feedback
