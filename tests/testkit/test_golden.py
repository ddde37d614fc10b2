import itertools
import json

import pytest

from runweave import Inbox, MemoryStore, execute, needs, tool
from runweave.context import Context, Runtime, RuntimeResources, context_hash
from runweave.core import InvalidInput, InvalidPayload, NotFound
from runweave.effect import Diverged
from runweave.model import ToolCall
from runweave.recipes import HITLReactor
from runweave.testkit import (
    GoldenRun,
    PromptTrace,
    ScriptedModel,
    assert_golden,
    assert_repeatable,
    short_artifact_ids,
)
from tests.recipes.kit import Ask, Note

NUMBERS = itertools.count()


@tool(effect="read_only")
async def look() -> str:
    """Look."""
    return "seen"


@tool(effect="destructive")
async def draw() -> int:
    """Draw a number that is never the same."""
    return next(NUMBERS)


def runtime_of(*texts, system="Be brief.", use=look):
    def respond(request):
        done = request.messages[-1].role == "tool"
        return "Done." if done else ToolCall.of(f"id-{next(NUMBERS)}", use.name, {})

    context = Context(RuntimeResources(llm=ScriptedModel(respond=respond)))
    for text in texts:
        context.create(Ask(text=text), id=text)
    return Runtime(context, [HITLReactor(system, [use], consumes=Ask)], max_concurrency=2)


async def traced(*texts, **options):
    trace = PromptTrace()
    return (await runtime_of(*texts, **options).run(policies=[trace])).output, trace


@pytest.mark.contract("X58")
async def test_a_golden_ignores_order_and_call_ids_and_survives_saving(tmp_path):
    context, trace = await traced("a", "b")
    golden = GoldenRun.capture(context, trace)
    assert golden.context_sha256 == context_hash(context)
    assert (len(golden.artifacts), len(set(golden.prompt_hashes))) == (6, 4)
    assert GoldenRun.capture(*await traced("b", "a")) == golden
    assert GoldenRun.capture(context, context.resources.llm.requests) == golden
    golden.save(tmp_path / "g.json")
    assert GoldenRun.load(tmp_path / "g.json") == golden


@pytest.mark.contract("X59")
async def test_a_difference_is_named():
    context, trace = await traced("a")
    golden = GoldenRun.capture(context, trace)
    assert_golden(context, golden, trace=trace)
    with pytest.raises(InvalidInput, match="Give its path"):
        assert_golden(context, golden, update=True)
    with pytest.raises(AssertionError, match="pass `trace=`"):
        assert_golden(context, golden)
    with pytest.raises(AssertionError, match=r"1 prompt\(s\) were not sent"):
        assert_golden(context, golden, trace=list(trace)[:1])
    with pytest.raises(AssertionError, match=r"prompt 1 .*Be long"):
        assert_golden(context, golden, trace=(await traced("a", system="Be long."))[1])

    context.update("a", Ask(text="changed"))
    context.link("a", "cites", context.create(Note(text=""), id="n"))
    with pytest.raises(AssertionError) as raised:
        assert_golden(context, golden, trace=trace)
    assert str(raised.value).splitlines()[1:] == [
        "- the artifact 'a' (Ask) has changed",
        "- the artifact 'n' (Note) is new",
        "- the link a cites n is new",
    ]


@pytest.mark.contract("X60")
def test_a_golden_file_is_written_only_on_request(tmp_path):
    context, path = Context(), tmp_path / "goldens/g.json"
    with pytest.raises(AssertionError, match="no golden"):
        assert_golden(context, path)
    assert not path.exists()
    assert_golden(context, path, update=True)
    assert_golden(context, path)
    saved = path.read_text()
    context.create(Note(text=""))
    with pytest.raises(AssertionError, match="is new"):
        assert_golden(context, path)
    assert path.read_text() == saved
    for damaged in ("", "[]", '{"v": 1}', json.dumps(json.loads(saved) | {"v": 2})):
        path.write_text(damaged)
        with pytest.raises(InvalidPayload, match=r"g\.json"):
            assert_golden(context, path)


def program(*texts, use=look):
    @needs(HITLReactor("", [use], consumes=Ask))
    async def build(run):
        return (await runtime_of(*texts, use=use).run(run=run)).output

    return build


@pytest.mark.contract("X61")
async def test_repeats_show_whether_a_program_is_reproducible():
    async def unsteady(run):
        (context := Context()).create(Note(text=str(next(NUMBERS))))
        return context

    assert len((await assert_repeatable(program("a", "b"), repeat=3)).artifacts) == 6
    with pytest.raises(AssertionError, match=r"Repeat 2 differs from the first:\n.*\(Note\)"):
        await assert_repeatable(unsteady)
    with pytest.raises(InvalidInput, match="repeat"):
        await assert_repeatable(unsteady, repeat=1)


@pytest.mark.contract("X61")
async def test_a_recording_is_replayed_and_nothing_else_may_happen():
    store, build = MemoryStore(), program("a", use=draw)
    options = {"grant": build.capabilities, "store": store, "id": "r"}
    await Inbox(store).answer((await execute(build, **options)).inbox[0].id, "yes")
    recorded = context_hash((await execute(build, **options)).output)

    before = next(NUMBERS)
    assert (await assert_repeatable(build, recording=(store, "r"))).context_sha256 == recorded
    with pytest.raises(Diverged, match="record lacks"):
        await assert_repeatable(program("a", "b", use=draw), recording=(store, "r"))
    assert next(NUMBERS) == before + 1
    with pytest.raises(NotFound):
        await assert_repeatable(build, recording=(store, "other"))


@pytest.mark.contract("X61")
async def test_a_recording_that_failed_verifies_nothing():
    async def build(run):
        raise OSError

    with pytest.raises(OSError):
        await execute(build, store=(store := MemoryStore()), id="r")
    with pytest.raises(InvalidInput, match="did not reach its end"):
        await assert_repeatable(build, recording=(store, "r"))


@pytest.mark.contract("X62")
def test_numbered_ids_are_short_and_refused_under_concurrency():
    context = Context(RuntimeResources(id_factory=short_artifact_ids(7)))
    assert [context.create(Note(text="")).id for _ in range(2)] == ["note:7", "note:8"]
    with pytest.raises(InvalidInput, match="timing"):
        Runtime(context, max_concurrency=2)
