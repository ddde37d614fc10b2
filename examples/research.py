"""Research a question from three angles at once, under one budget, then race two writers.

    runweave run examples/research.py --model ollama:qwen3 --max-tokens 100000 \\
        --question "Should we move our nightly jobs to a queue?"

Kill it and run it again: no finished model call is paid for twice. What the branches had reserved
then counts as spent, and the budget above leaves room for that once.
"""

from runweave import Agent, Run, Usage, needs
from runweave.agent import Route, Settings
from runweave.model import Model
from runweave.providers import from_env
from runweave.workflow import AgentReply, Step, Workflow, parallel, race, step

ANGLES = {"benefits": "what speaks for it", "risks": "what could go wrong", "costs": "its costs"}
WRITERS = {"prose": "in one paragraph", "list": "in three bullet points"}
SHARE = Usage(tokens=12_000)  # no branch can spend more, or take from another


def brief(notes: dict[str, AgentReply[str]]) -> str:
    return "\n\n".join(f"## {angle}\n{note.value}" for angle, note in notes.items())


def research(llm: Model, settings: Settings) -> Workflow[str, AgentReply[str]]:
    def agent(name: str, instructions: str, *routes: Route) -> Agent[str]:
        return Agent(name, llm, instructions=instructions, tools=routes, settings=settings)

    def branch(worker: Agent[str]) -> Step[str, AgentReply[str]]:
        return step(worker, grant=[worker], reserve=SHARE)

    checker = Route(
        agent("checker", "Say in one sentence whether the claim is sound."),
        description="Check one claim that you are unsure of.",
    )
    analysts = [agent(id, f"Briefly set out {what}.", checker) for id, what in ANGLES.items()]
    writers = [agent(id, f"Sum up these notes {how}.") for id, how in WRITERS.items()]
    return (
        Workflow("research", parallel("angles", *map(branch, analysts)))
        .then(brief)
        .then(race("write", *map(branch, writers)))
    )


@needs(Route.capability_of("checker"))  # it may delegate to the checker, and do nothing else
async def main(run: Run, question: str, model: str, reply_tokens: int = 500) -> str:
    """Research a question.

    Args:
        question: What you want to know.
        model: PROVIDER:MODEL, such as ollama:qwen3.
        reply_tokens: The longest that one reply may be.
    """
    async with from_env(model) as llm:
        outcome = await research(llm, {"max_output_tokens": reply_tokens}).run(question, run=run)
    return outcome.output.value
