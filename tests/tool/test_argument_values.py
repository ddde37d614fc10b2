"""Arguments reach the function as they were meant, and are recorded in one form."""

from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID, uuid4

from pydantic import BaseModel, Field, Secret, SecretStr

from runweave import tool
from runweave.tool._arguments import read_arguments


class Order(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    tags: set[str] = Field(default_factory=set)
    sizes: list[int] = Field(default_factory=lambda: [1])
    pin: Secret[int] | None = None


@dataclass
class Note:
    day: date = field(default_factory=date.today)


@tool(effect="read_only")
async def place(
    amount: Decimal,
    token: Annotated[UUID, Field(default_factory=uuid4)],
    order: Order | None = None,
    note: Note | None = None,
    password: SecretStr | None = None,
    text: str = "",
    more: Any = None,
) -> None:
    """Place an order."""


def read(**args):
    return read_arguments(place._shape, {"amount": "9.50"} | args, 1 << 20)


def test_equal_arguments_have_one_validated_form():
    plain = read(order={"tags": ["b", "a"]}, note={}).validated()
    rich = read(amount=Decimal("9.50"), order=Order(tags={"a", "b"}, sizes=[1]), note={}, text="")
    assert plain == rich.validated()
    assert plain["token"] == plain["order"]["id"] == plain["note"]["day"]
    assert plain["order"]["tags"] == rich.given["order"]["tags"] == ["a", "b"]
    assert read(token=uuid4()).validated() != read(token=uuid4()).validated()


def test_a_secret_is_in_the_values_only():
    secret = SecretStr("hunter2")
    for args in (
        {"password": "hunter2"},
        {"password": secret},
        {"text": secret},
        {"more": {"a": [secret]}},
        {"order": {"pin": "73737373"}},
    ):
        arguments = read(**args)
        shown = f"{arguments.given} {arguments.validated()}"
        assert "hunter2" not in shown
        assert "73737373" not in shown
    assert read(password=secret).values["password"] == secret
    assert read(text=secret).values["text"] == "hunter2"
    assert read(password=secret).given == read(password="hunter2").given
    assert read(password=secret).given != read(password="hunter3").given


def test_what_format_1_stored_is_recognised():
    arguments = read(more={"b", "a", "c"}, password=SecretStr("hunter2"))
    old = {"amount": "9.50", "more": ["c", "a", "b"], "password": "**********"}
    assert arguments.stored_in_format_1(old)
    assert not arguments.stored_in_format_1(old | {"more": ["c", "a", "d"]})
