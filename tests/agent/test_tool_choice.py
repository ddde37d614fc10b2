"""A forced tool choice holds until it has been met."""

from functools import partial

import pytest

from runweave import Agent, MemoryStore, tool
from runweave.agent import Policy, TurnLimitReached
from runweave.effect import replay
from runweave.model import NamedTool
from runweave.testkit import ScriptedModel

pytestmark = pytest.mark.contract("A96")


@tool(effect="read_only")
async def look() -> str:
    """Look."""
    return "seen"


@tool(effect="non_idempotent_write")
async def send() -> str:
    """Send."""
    return "sent"


class Always(Policy):
    def __init__(self, **settings):
        self.settings = settings

    async def before_turn(self, turn):
        turn.settings = {**turn.settings, **self.settings}


def forced(model, choice="required", **options):
    return Agent("a", model, tools=[look, send], settings={"tool_choice": choice}, **options)


def choices(model):
    return [request.tool_choice for request in model.requests]


async def test_a_named_tool_is_forced_until_that_tool_is_called():
    model = ScriptedModel().queue_call("look").queue_call("send").queue_call("look").queue_text(".")
    await forced(model, NamedTool("send")).run("Go")
    assert choices(model) == [NamedTool("send"), NamedTool("send"), "auto", "auto"]


async def test_a_resume_remembers_that_it_was_met_and_a_new_input_forces_it_again():
    model = ScriptedModel().queue_call("send").queue_text("1").queue_call("send").queue_text("2")
    where = {"store": MemoryStore(), "id": "t"}
    with pytest.raises(TurnLimitReached):
        await forced(model, max_turns=1).run("Go", **where)
    await forced(model).run("Go", **where)
    await forced(model).run("Again", if_exists="continue", **where)
    assert choices(model) == ["required", "auto", "required", "auto"]


async def test_a_call_in_the_history_does_not_meet_it():
    model = ScriptedModel().queue_call("send").queue_text("1").queue_call("send").queue_text("2")
    first = await forced(model).run("Go")
    await forced(model).run("Again", history=first.transcript)
    assert choices(model) == ["required", "auto", "required", "auto"]


@pytest.mark.parametrize(
    ("settings", "second"), [({"tool_choice": "required"}, "required"), ({"seed": 1}, "auto")]
)
async def test_only_a_policy_that_sets_the_choice_overrides_it(settings, second):
    model = ScriptedModel().queue_call("send").queue_text("Done.")
    await forced(model, policies=[Always(**settings)]).run("Go")
    assert choices(model) == ["required", second]


@pytest.mark.parametrize("recorded_with", [[], [Always(tool_choice="required")]])
async def test_a_run_replays_even_if_it_was_recorded_with_every_turn_forced(recorded_with):
    model, store = ScriptedModel().queue_call("send").queue_text("Done."), MemoryStore()
    await forced(model, policies=recorded_with).run("Go", store=store, id="t")
    replayed = await replay(store, "t", partial(forced(ScriptedModel()).run, "Go"))
    assert replayed.outcome.output == "Done."
