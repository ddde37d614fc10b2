"""Each input is taken at its limit, and refused in words past it, under caps on memory and time.

The limits are the defaults, as docs/limits.md gives them. A trial that passes a cap dies.
Only the long form fills the largest to the brim.
"""

import asyncio
import itertools
import os
import re
import resource
import sys
from pathlib import Path

import pytest

from benchmarks.sizes import Order, count, said, serving
from runweave import Agent, MemoryStore, RunweaveError
from runweave.context import Context, SessionStore
from runweave.eval import Dataset
from runweave.model import ToolCall, complete
from runweave.recipes import tables
from runweave.testkit import ScriptedModel
from tests.reliability.abuse import ABUSE, apart

pytestmark = [pytest.mark.slow, pytest.mark.timeout(0)]
MIB = 2**20
MEMORY, CPU_SECONDS = 1024 * MIB, 30
END = said("", "stop") + b"data: [DONE]\n\n"


def nested(depth):
    return "[" * depth + "]" * depth


def nest(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


async def event(size):
    head, tail = said("@").split(b"@")
    body = itertools.chain([head], itertools.repeat(b"x" * MIB, size // MIB), [tail, END])
    await complete(serving(body), "Hi")


async def event_depth(depth):
    body = [f'data: {{"novel":{nested(depth - 1)}}}\n\n'.encode(), said("Hi"), END]
    await complete(serving(body), "Hi")


async def reply(size):
    body = itertools.repeat(said("x" * MIB), size // MIB)
    await complete(serving(itertools.chain(body, [END])), "Hi")


async def call_with(lines):
    """The model hears of a refusal, and the run is stored and can be resumed either way."""
    call = ToolCall("c", "count", f'{{"order":{{"lines":{lines}}}}}')
    agent, store = Agent("a", ScriptedModel(call, "Done."), tools=[count]), MemoryStore()
    for _ in range(2):
        outcome = await agent.run("Go", store=store, id="job")
    if (result := outcome.transcript[2].content[0]).is_error:
        raise RunweaveError(result.text)


async def arguments(size):
    await call_with(f'["{"x" * (size - 24)}"]')


async def arguments_depth(depth):
    await call_with(nested(depth - 2))


async def keep(lines):
    context, sessions = Context(), SessionStore(MemoryStore())
    context.create(Order(lines=lines), "a")
    await sessions.save_session("s", context)
    assert (await sessions.load_session("s")).get("a")


async def artifact(size):
    await keep(["x" * (size - 14)])


async def artifact_depth(depth):
    await keep(nest(depth - 1))


def write(name, head, piece, size, tail):
    with open(name, "w") as file:
        file.write(head)
        for left in range(size, 0, -MIB):
            file.write(piece * min(left, MIB))
        file.write(tail)
    return Path(name)


async def cell(size):
    tables.read_table(write("a.csv", "Name,Note\nA,", "x", size, "\n"))


async def columns(size):
    tables.read_table(write("a.csv", "", "ab,", size - 1, "ab\n"))


async def row_width(size):
    tables.read_table(write("a.csv", "Name,Note\nA,B\n", "ab,", size - 1, "ab\n"))


async def padding(size):
    """Short rows under a wide header, each of which is filled out to that width."""
    header = ",".join(f"name_{n}" for n in range(16_000))
    tables.read_table(write("a.csv", f"{header}\n{header}\n", "x\n", size, ""))


async def csv_file(size):
    os.truncate(write("a.csv", "Name,Note\nA,B\n", "", 0, ""), size)
    tables.read_table("a.csv")


async def line(size):
    path = write("a.jsonl", '{"id":"a","input":"', "x", size - 21, '"}\n')
    Dataset.load(path, name="a", version="1")


async def line_depth(depth):
    path = write("a.jsonl", f'{{"id":"a","input":{nested(depth)}}}', "", 0, "")
    Dataset.load(path, name="a", version="1")


LIMITS = [  # the input; a size that passes, one just past the limit and one far past; the words
    (event, 63 * MIB, 64 * MIB, 2**40, "max_event_bytes"),
    (event_depth, 200, 202, 10**6, "more than 200 deep"),
    (reply, 255 * MIB, 256 * MIB, 2**40, "max_reply_bytes"),
    (arguments, MIB, MIB + 1, 15 * MIB, "larger than 1,048,576 bytes"),
    (arguments_depth, 100, 101, 10**6, "more than [12]00 deep"),
    (artifact, 64 * MIB, 64 * MIB + 1, 200 * MIB, "larger than 64 MiB"),
    (artifact_depth, 100, 101, 10**5, "more than 100 deep"),
    (cell, 131_072, 131_073, 100 * MIB, "a cell is over 131,072|row is over"),
    (columns, 16_384, 16_385, 50 * MIB, "over 16,384 columns|row is over 4,194,304"),
    (row_width, 2, 3, 50 * MIB, "cells and the header 2|row is over 4,194,304"),
    (padding, 10, 10**4, 10**6, "over 50,000,000 cells"),
    (csv_file, 1000, 256 * MIB + 1, 2**36, "larger than 256 MiB"),
    (line, 16 * MIB, 16 * MIB + 1, 64 * MIB, "longer than 16,777,216"),
    (line_depth, 128, 129, 10**6, "more than 128 deep"),
]


def capped(take, size, folder):
    os.chdir(folder)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    try:
        asyncio.run(take(size))
    except RunweaveError as error:
        return error.message
    finally:
        for name in os.listdir():
            os.unlink(name)


@pytest.mark.parametrize(
    ("take", "most", "past", "far", "words"), LIMITS, ids=[row[0].__name__ for row in LIMITS]
)
def test_an_input_is_taken_up_to_its_limit(take, most, past, far, words, tmp_path):
    if ABUSE > 1 or most < 32 * MIB:
        assert apart(capped, take, most, tmp_path, patience=600) is None
    for size in (past, far) if ABUSE > 1 or most < 32 * MIB else (far,):
        refusal = apart(capped, take, size, tmp_path, patience=600)
        assert refusal and re.search(words, refusal) and len(refusal) < 500, (size, refusal)
