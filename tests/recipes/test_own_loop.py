"""A producer that drives the model by itself."""

import pytest

from runweave import Budget, tool
from runweave.agent import ask_model
from runweave.context import produce
from runweave.effect import ask
from runweave.model import Message, Request, ToolCall, ToolSpec
from runweave.testkit import ScriptedModel
from tests.recipes.kit import Note, asked, data, reactor_of


@tool(effect="read_only")
async def look() -> str:
    """Look."""
    raise AssertionError


@produce(Note)
async def twice(call):
    model, specs = call.context.resources.llm, [ToolSpec("look", "Look.", look.input_schema)]
    first = await ask_model(call.run, model, Request([Message.user("Hi")], tools=specs))
    await ask(call.run, "go", "Go on?")
    second = await ask_model(call.run, model, Request([Message.user("Hi")]))
    return Note(text=f"{first.tool_calls[0].id} {second.text}")


@pytest.mark.contract("X24")
async def test_a_lone_model_call_runs_no_tool_and_is_budgeted_and_paid_once():
    model = ScriptedModel(ToolCall.of("c7", "look", {}), "Done.")
    runtime = asked(reactor_of(twice, capabilities=[look]), llm=model)
    assert (await runtime.run(budget=Budget(turns=0))).status == "budget_exceeded"
    assert (await runtime.run()).status == "waiting"
    runtime.context.answer(runtime.context.pending_questions()[-1], "yes")
    await runtime.run()
    assert data(runtime.context, Note) == [Note(text="c7 Done.")]
    assert [len(request.tools) for request in model.requests] == [1, 0]
