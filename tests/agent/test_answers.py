"""What counts as an answer, and what a rerun does about one that did not."""

from dataclasses import dataclass

import pytest

from runweave import Agent, InvalidInput
from runweave.agent import Reask, TurnLimitReached, read_transcript
from runweave.effect import replay
from runweave.model import OutputError, ProtocolError, Reasoning, Refusal, StreamCompleted
from runweave.testkit import ScriptedModel
from runweave.tool import State
from runweave.workflow import Workflow, step
from tests.agent.shop import roles, use

SILENCE = [StreamCompleted("stop")]
FILTERED = StreamCompleted("content_filter")
NO_ANSWERS = [
    (Reasoning("I should look it up."), "missing"),
    ([Reasoning("First,"), StreamCompleted("length")], "missing"),
    ("\n \n", "missing"),
    (["The way to do it is", FILTERED], "refusal"),
    ([FILTERED], "refusal"),
    (Refusal("I cannot."), "refusal"),
]


@dataclass
class Light:
    colour: str


@pytest.mark.contract("A100", "A102")
@pytest.mark.parametrize(("reply", "reason"), NO_ANSWERS)
@pytest.mark.parametrize("output", [str, Light])
async def test_a_reply_with_no_answer_fails_and_a_rerun_asks_afresh(
    shop, durable, reply, reason, output
):
    model = ScriptedModel(use("email"), reply, '{"colour": "red"}')
    agent = Agent("a", model, tools=[shop.email], output=output, max_turns=2)
    with pytest.raises(OutputError) as caught:
        await agent.run("Go.", **durable)
    assert caught.value.reason == reason

    for _ in range(2):
        outcome = await agent.run("Go.", **durable)
        assert outcome.output in ('{"colour": "red"}', Light("red"))
    assert model.requests[2].messages == model.requests[1].messages
    assert shop.log == ["email 0"]


@pytest.mark.contract("A100")
async def test_reask_asks_again_after_a_blank_reply_but_not_after_a_refusal():
    model = ScriptedModel(" ", "Green.", ["Gr", FILTERED])
    agent = Agent("a", model, policies=[Reask()])
    assert (await agent.run("Which?")).output == "Green."
    assert all(message.text.strip() for message in model.requests[1].messages)
    with pytest.raises(OutputError, match="refused"):
        await agent.run("Which?")


@pytest.mark.contract("A101")
@pytest.mark.parametrize("said", ["I am telling them now.", ""])
async def test_silence_after_a_result_completes_with_what_was_said_before(shop, durable, said):
    model = ScriptedModel([*filter(None, [said]), use("email")], SILENCE, "Welcome.")
    agent = Agent("a", model, tools=[shop.email])
    for _ in range(2):
        assert (await agent.run("Tell them.", **durable)).output == said

    outcome = await agent.run("Thanks.", if_exists="continue", **durable)
    assert roles(outcome.transcript) == "user assistant tool user assistant"
    assert await read_transcript(**durable) == outcome.transcript
    assert shop.log == ["email 0"]


@pytest.mark.contract("A101")
async def test_silence_ends_a_step_but_is_no_typed_answer_and_no_first_reply(shop):
    def agent(*scripts, **options):
        return Agent("a", ScriptedModel(*scripts), tools=[shop.look], **options)

    silent = agent(["Looked.", use("look")], SILENCE)
    flow = Workflow("w", step(silent, grant=[silent]))
    assert (await flow.run("Go.")).output.value == "Looked."
    with pytest.raises(OutputError, match="no text"):
        await agent(use("look"), SILENCE, output=Light).run("Go.")
    with pytest.raises(ProtocolError, match="empty"):
        await agent(SILENCE).run("Go.")


@pytest.mark.contract("A102")
async def test_a_rerun_tells_the_model_why_its_answer_was_invalid(durable):
    model = ScriptedModel('{"colour": 3}', "Green.", '{"colour": "green"}')
    agent = Agent("a", model, output=Light, max_turns=1)
    for asked in (1, 2):
        with pytest.raises(OutputError):
            await agent.run("Which?", **durable)
        assert len(model.requests) == asked

    assert (await agent.run("Which?", **durable)).output == Light("green")
    assert "colour: Input should be a valid string" in model.requests[1].messages[-1].text
    replayed = await replay(durable["store"], "r", lambda **kw: agent.run("Which?", **kw))
    assert replayed.outcome.output == Light("green")


@pytest.mark.contract("A103")
@pytest.mark.parametrize("waits", [False, True])
async def test_a_check_gets_the_typed_value_and_sends_the_model_back(durable, waits):
    seen = []

    def check(light: Light, wanted: State[str]) -> str | None:
        seen.append(light)
        return None if light.colour == wanted else f"It is not {light.colour}."

    async def check_later(light: Light, wanted: State[str]) -> str | None:
        return check(light, wanted)

    model = ScriptedModel().queue_output(Light("red")).queue_output(Light("green"))
    agent = Agent("a", model, output=Light, check=check_later if waits else check)
    with pytest.raises(InvalidInput, match="state 'wanted'"):
        await agent.run("Which?")
    for _ in range(2):
        outcome = await agent.run("Which?", state={"wanted": "green"}, **durable)
        assert outcome.output == Light("green")
    assert seen == [Light("red"), Light("green")]
    assert model.requests[1].messages[-1].text == "It is not red."


@pytest.mark.contract("A103")
async def test_a_check_that_never_accepts_meets_the_turn_limit():
    agent = Agent("a", ScriptedModel(respond=lambda _: "Hi"), check=lambda _: "No.", max_turns=3)
    with pytest.raises(TurnLimitReached):
        await agent.run("Go.")


@pytest.mark.contract("A103")
@pytest.mark.parametrize("check", [lambda _: False, lambda _: True, lambda _: "", lambda x: x])
async def test_a_check_that_gives_no_reason_is_refused(check):
    with pytest.raises(InvalidInput, match="must return None"):
        await Agent("a", ScriptedModel("Hi"), check=check).run("Go.")
