"""What tools really return, and what a model is shown of it."""

import sqlite3
import threading
from dataclasses import dataclass
from datetime import date
from math import nan
from types import MappingProxyType
from typing import Any

import numpy as np
import pytest
from pydantic import BaseModel, Field, SerializeAsAny

from runweave import Agent, MemoryStore, execute, tool
from runweave.agent import Route, read_transcript
from runweave.model import Audio, Document, Image, Part, Text
from runweave.testkit import ScriptedModel
from runweave.tool import InvalidOutput, ToolOutput

PICTURE = Image.from_bytes(b"picture", "image/png")
LINKED = Image(url="https://example.invalid/a.png")
SOUND = Audio.from_bytes(b"sound", "audio/wav")
PAPER = Document.from_bytes(b"%PDF-", "application/pdf")


class Paid(BaseModel):
    note: str


class Declined(BaseModel):
    note: str


class Loose(BaseModel):
    part: Any


class Chart(BaseModel):
    title: str
    picture: Image


class Account(BaseModel):
    number: int = Field(0, alias="accountNumber")


class Savings(Account):
    rate: float


@dataclass(frozen=True)
class Totals:
    count: int
    means: list[float]


def returning(kind, value):
    @tool(effect="read_only")
    async def give() -> kind:
        """Give it."""
        return value

    return give


async def shown(kind, value):
    """Give the parts that a model gets, which a resumed run must build alike."""
    model, store = ScriptedModel().queue_call("give").queue_text("Done."), MemoryStore()
    outcome = await Agent("a", model, tools=[returning(kind, value)]).run("Go", store=store, id="r")
    assert not outcome.errors
    assert await read_transcript(store, "r") == outcome.transcript
    [result] = model.requests[-1].messages[-1].content
    return [part.text if type(part) is Text else part for part in result.content]


async def output_of(kind, value):
    give = returning(kind, value)
    return (await execute(lambda run: give.run(run=run), grant=[give])).output.output


def rows(query):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    found = database.execute(query).fetchall()
    database.close()
    return found


@pytest.mark.contract("A107")
@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        (int, np.int64(3), "3"),
        (bool, np.True_, "true"),
        (dict, {"mean": np.float32(1.5), np.int64(2): np.eye(1)}, '{"mean":1.5,"2":[[1.0]]}'),
        (np.ndarray, np.array([1.0, nan]), "[1.0,null]"),
        (Totals, Totals(np.int64(2), [np.float32(0.5)]), '{"count":2,"means":[0.5]}'),
        (Loose, Loose(part=np.int8(1)), '{"part":1}'),
        (list[dict], [{"a": nan}], '[{"a":null}]'),
        (dict[str, str | None], {"a": nan}, '{"a":null}'),
        (list[date | None], [nan], "[null]"),
        (dict[str, float | None], {"a": nan}, '{"a":"NaN"}'),
        (bytes, b"text", "text"),
        (bytes, b"\xff", "base64:/w=="),
        (dict, {"blob": b"\xff"}, '{"blob":"base64:/w=="}'),
        (list[dict], rows("SELECT 1 AS a, NULL AS b"), '[{"a":1,"b":null}]'),
        (list[tuple[int, int]], rows("SELECT 1, 1"), "[[1,1]]"),
        (list[Paid], rows("SELECT 'x' AS note"), '[{"note":"x"}]'),
        (Any, MappingProxyType({"a": nan}), '{"a":null}'),
        (Any, {"keys": {"a": 1}.keys(), "range": range(2)}, '{"keys":["a"],"range":[0,1]}'),
    ],
)
async def test_a_model_reads_everyday_values_as_plain_data(kind, value, text):
    assert await shown(kind, value) == [text]


@pytest.mark.slow
@pytest.mark.contract("A107")
async def test_a_model_reads_a_data_frame_as_rows():
    import pandas as pd
    import polars as pl

    days = pd.to_datetime(["2020-01-02", None])
    frame = pd.DataFrame({"who": ["a", None], "sum": [1.5, None], "day": days})
    text = '[{"who":"a","sum":1.5,"day":"2020-01-02T00:00:00"},{"who":null,"sum":null,"day":null}]'
    assert await shown(pd.DataFrame, frame) == [text]
    assert await shown(list[dict], frame.to_dict("records")) == [text]
    assert await shown(ToolOutput, ToolOutput(frame)) == [text]
    assert await shown(pd.Series, frame.groupby("who")["sum"].sum()) == ['{"a":1.5}']
    assert await shown(Any, frame[["sum"]].dtypes) == ['{"sum":"float64"}']
    assert await shown(pl.DataFrame, pl.DataFrame({"n": [1, None]})) == ['[{"n":1},{"n":null}]']
    assert await output_of(pd.DataFrame | str, "No rows.") == "No rows."
    with pytest.raises(InvalidOutput, match="a DataFrame is stored as plain data"):
        await output_of(pd.DataFrame, frame)


@pytest.mark.contract("A107")
async def test_simplifying_leaves_the_tools_own_object_alone():
    totals = Totals(np.int64(2), [])
    assert type((await output_of(Totals, totals)).count) is int
    assert type(totals.count) is np.int64


@pytest.mark.contract("A108")
@pytest.mark.parametrize(
    ("kind", "value", "named"),
    [
        (dict, {"a": [object()]}, r"a\.0: this object is not JSON"),
        (Loose, Loose(part={"k": threading.Lock()}), r"part\.k: this lock is not JSON"),
        (dict[str, list[int]], {"a": ["secret"]}, r"a\.0: .*integer, got str"),
        (str, None, "the whole: .*string, got NoneType"),
        (list[dict[str, str]], [{"a": nan}], r"0\.a: .*string, got float"),
        (Any, rows("SELECT 1 AS a, 2 AS a"), "0: this Row has two columns of one name"),
    ],
)
async def test_a_refused_result_is_named_by_path_and_type(kind, value, named):
    with pytest.raises(InvalidOutput, match=named) as caught:
        await output_of(kind, value)
    assert "secret" not in str(caught.value)


@pytest.mark.contract("A109")
@pytest.mark.parametrize(
    ("kind", "value", "parts"),
    [
        (Image, PICTURE, [PICTURE]),
        (Any, SOUND, [SOUND]),
        (Image | Document, PAPER, [PAPER]),
        (Image | None, LINKED, [LINKED]),
        (tuple[str, Image], ("Look.", PICTURE), ["Look.", PICTURE]),
        (list[Part], [Text("Look."), PICTURE], ["Look.", PICTURE]),
        (Text, Text("Look."), ["Look."]),
        (ToolOutput, ToolOutput(content=[Text("Look."), PICTURE]), ["Look.", PICTURE]),
        (dict, {"a": PICTURE, "b": Text("B")}, ['{"a":"[attachment 1]","b":"B"}', PICTURE]),
        (
            Chart,
            Chart(title="Sales", picture=PICTURE),
            ['{"title":"Sales","picture":"[attachment 1]"}', PICTURE],
        ),
        (dict, {"media_type": "a/b", "data": "x"}, ['{"media_type":"a/b","data":"x"}']),
    ],
)
async def test_media_reaches_the_model_as_media(kind, value, parts):
    assert await shown(kind, value) == parts


@pytest.mark.contract("A107", "A109")
async def test_a_routes_function_may_return_the_same():
    async def draw(input, run):
        return {"n": np.int64(1), "chart": PICTURE}

    model = ScriptedModel().queue_call("draw", {"input": "Sales"}).queue_text("Done.")
    await Agent("a", model, tools=[Route(draw, description="Draws.")]).run("Go")
    assert model.requests[-1].messages[-1].content[0].content == (
        Text('{"route":"draw","output":{"n":1,"chart":"[attachment 1]"}}'),
        PICTURE,
    )


@pytest.mark.contract("A104")
async def test_a_model_is_told_which_member_of_a_union_a_tool_returned():
    declined = Declined(note="x")
    assert await shown(Paid | Declined, declined) == ['{"note":"x","_type":"Declined"}']
    assert await shown(dict[str, list[Paid | Declined]], {"a": [Paid(note="x"), declined]}) == [
        '{"a":[{"note":"x","_type":"Paid"},{"note":"x","_type":"Declined"}]}'
    ]
    assert await shown(Paid | None, Paid(note="x")) == ['{"note":"x"}']
    assert await output_of(Paid | Declined, declined) == declined


@pytest.mark.contract("A91")
async def test_the_caller_gets_a_whole_subclass_and_the_model_what_the_annotation_declares():
    savings = Savings(accountNumber=7, rate=0.5)
    assert await output_of(list[Account], [savings]) == [savings]
    assert await shown(Account, savings) == ['{"accountNumber":7}']
    assert await shown(list[SerializeAsAny[Account]], [savings]) == [
        '[{"accountNumber":7,"rate":0.5}]'
    ]
