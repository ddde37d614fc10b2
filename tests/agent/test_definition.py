"""An agent as an object: a model by name, copies, and how it prints."""

import copy
import pickle
import sys
import threading
from dataclasses import dataclass

import pytest

from runweave import Agent, InvalidInput, MemoryStore, RunweaveError
from runweave.agent import Summary
from runweave.providers import connect
from runweave.testkit import Exchange, HttpReply, ScriptedModel
from tests.agent.shop import use


@dataclass
class Yes:
    why: str


@dataclass
class No:
    why: str


class Desk:
    def __init__(self):
        self.lock, self.name = threading.Lock(), "Ann"

    def greeting(self) -> str:
        return f"You are {self.name}."

    def check(self, answer: object) -> None:
        return None

    def clerk(self) -> str:
        """Name the clerk."""
        return self.name


@pytest.mark.contract("A118")
def test_a_model_given_by_name_is_reached_before_and_after_a_copy(cassette, monkeypatch):
    def says(text):
        message = {"role": "assistant", "content": text}
        line = {"model": "m", "message": message, "done": True, "done_reason": "stop"}
        return Exchange("/api/chat", HttpReply.ndjson(line))

    server = cassette(says("One."), says("Two."), says("Three."))
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    agent = Agent("a", "ollama:m")
    assert [agent.run_sync("Go.").output for _ in range(2)] == ["One.", "Two."]
    assert copy.deepcopy(agent).run_sync("Go.").output == "Three."
    assert str(Summary(100, model="ollama:small").model.info) == "ollama:small"


@pytest.mark.contract("A118")
@pytest.mark.parametrize(
    ("name", "variable"), [("groq:m", "GROQ_API_KEY"), ("qwen:m", "DASHSCOPE_BASE_URL")]
)
def test_a_key_or_address_is_needed_only_to_run(name, variable, cassette, monkeypatch):
    address = variable.rsplit("_", 2)[0] + "_BASE_URL"
    for each in (variable, address):
        monkeypatch.delenv(each, raising=False)
    agent = Agent("a", name, policies=[Summary(100, model=name)])
    assert repr(copy.deepcopy(agent)) == f"<Agent a on {name}>"
    assert agent.replace(model=ScriptedModel("Hi.")).run_sync("Go.").output == "Hi."
    options = {"store": MemoryStore(), "id": "x", "if_exists": "fail"}
    with pytest.raises(InvalidInput, match=f"Set {variable}"):
        agent.run_sync("Go.", **options)

    chunk = {"choices": [{"index": 0, "delta": {"content": "Late."}, "finish_reason": "stop"}]}
    server = cassette(Exchange("/chat/completions", HttpReply.sse(chunk, "[DONE]")))
    monkeypatch.setenv(address, server.url)
    assert agent.run_sync("Go.", **options).output == "Late."


@pytest.mark.contract("A118")
def test_a_name_that_cannot_be_used_says_why_at_once(monkeypatch):
    with pytest.raises(RunweaveError, match="PROVIDER:MODEL"):
        Agent("a", "gpt-4o")
    monkeypatch.setitem(sys.modules, "runweave.providers", None)
    with pytest.raises(InvalidInput, match=r"Install runweave\[providers\]"):
        Agent("a", "ollama:m")


@pytest.mark.contract("A119")
@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, Agent.replace])
async def test_a_copy_works_and_shares_the_objects_behind_its_functions(copied):
    desk, model = Desk(), ScriptedModel(use("clerk"), '{"why": "x"}')
    options = {"instructions": desk.greeting, "tools": [desk.clerk], "check": desk.check}
    agent = copied(Agent("a", model, output=Yes, **options))
    desk.name = "Bob"
    outcome = await agent.run("Go.")
    assert outcome.output == Yes("x")
    assert outcome.transcript[0].text == "You are Bob."
    assert outcome.transcript[3].content[0].text == "Bob"


@pytest.mark.slow
@pytest.mark.contract("A119")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("anthropic:m", {"api_key": "k", "retries": 1}),
        ("bedrock:m", {"region": "eu-west-1"}),
        ("vertex:gemini-m", {"project": "p"}),
    ],
)
def test_an_agent_on_a_model_that_holds_a_lock_can_be_copied(name, options):
    agent = Agent("a", connect(name, base_url="http://127.0.0.1:9/", **options))
    assert repr(copy.deepcopy(agent)) == repr(agent)


@pytest.mark.contract("A119")
async def test_replace_changes_any_argument_and_leaves_the_original(shop):
    agent = Agent("a", ScriptedModel("1"), tools=shop.tools, output=int, check=lambda _: "No.")
    other = agent.replace(name="b", model=ScriptedModel("[2]"), output=list[int], check=None)
    assert (await other.run("Go.")).output == [2]
    assert (other.name, other.tools) == ("b", agent.tools)
    assert agent.replace(tools=[]).capabilities == ()
    assert (agent.name, agent.output, agent.model.remaining) == ("a", int, 1)
    with pytest.raises(InvalidInput, match="max_turns"):
        agent.replace(max_turns=0)


@pytest.mark.contract("A119")
async def test_an_agent_and_its_outcomes_print_readably(shop):
    model = ScriptedModel().queue_output(No("x")).queue_call("refund")
    agent = Agent("judge", model, tools=[shop.look, shop.refund], output=Yes | No)
    assert repr(agent) == "<Agent judge on scripted:model; tools: look, refund; output: Yes | No>"
    done, waiting = [repr(await agent.run("Go.", id=id)) for id in "ab"]
    assert done.startswith("<AgentOutcome a completed: No(why='x') (turns=1, tool_calls=0, ")
    assert waiting.startswith("<AgentOutcome b waiting for approval at b/turn-1/call-1 (")


async def test_an_agents_error_can_leave_a_worker_process():
    with pytest.raises(RunweaveError) as caught:
        await Agent("a", ScriptedModel("?"), output=Yes).run("Go.")
    back = pickle.loads(pickle.dumps(caught.value))
    assert (type(back), str(back)) == (type(caught.value), str(caught.value))
