"""What the recipes add to the agent loop. Each policy serves one conversation.

What must outlive a restart is read from the transcript or kept in the turn's notes.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from runweave.agent import Delegation, Notice, Policy, Route, Turn
from runweave.context import Context
from runweave.core import Grantable, InvalidInput, RunweaveError, Waiting, digest
from runweave.core.extend import dump_json
from runweave.effect import ApprovalDenied, Inbox, ask, withdraw
from runweave.model import MalformedToolArguments, Message, Response, ToolCall, ToolResult
from runweave.tool import InvalidArguments, State, Tool, ToolError, tool

from ._given import awaited

AnyTool = Tool[Any] | Route
Tools = Iterable[AnyTool] | Mapping[str, AnyTool]


class MandatoryToolNotCalled(RunweaveError):
    """The rounds ran out before every mandatory tool had succeeded."""

    kind = "mandatory_tool_not_called"


class ToolObservation(NamedTuple):
    """A call in a `ToolLoopResult`, and what the model was told: its `output`, or else its `error`.

    It is a plain value. The artifact that `ToolUse` commits is an `Observation`.
    """

    call: ToolCall
    output: str | None
    error: str | None


@dataclass(frozen=True)
class DeferredToolGroup:
    """Tools that the model sees only as a catalogue entry until it loads them.

    `loader` gives the tools, and may be async. A grant is fixed before any tool is loaded, so
    `capabilities` says what they will need, as in `Capability("search", effect="read_only")`.
    """

    group_id: str
    display_name: str
    description: str
    tool_names: Sequence[str]
    loader: Callable[[], Tools | Awaitable[Tools]]
    capabilities: Sequence[Grantable] = ()


def by_name(tools: Tools) -> dict[str, AnyTool]:
    named: dict[str, AnyTool] = {}
    pairs = tools.items() if isinstance(tools, Mapping) else ((None, each) for each in tools)
    for key, each in pairs:
        if not isinstance(each, Tool | Route):
            raise InvalidInput(f"A {type(each).__name__} is not a tool. Make one with @tool.")
        if each.name in named:
            raise InvalidInput(f"Two tools are named {each.name!r}. Rename one.")
        if key not in (None, each.name):
            raise InvalidInput(f"The tool under {key!r} is named {each.name!r}. Use one name.")
        named[each.name] = each
    return named


def observations(transcript: Sequence[Message]) -> Iterator[ToolObservation]:
    calls: dict[str, ToolCall] = {}
    for message in transcript:
        calls.update((call.id, call) for call in message.tool_calls)
        for part in message.content:
            if isinstance(part, ToolResult):
                told = (None, part.text) if part.is_error else (part.text, None)
                yield ToolObservation(calls[part.call_id], *told)


def is_destructive(each: AnyTool) -> bool:
    return each.capability.effect == "destructive"


class MaxRounds(Policy):
    """Offers no tools in the last turn, and rejects answers until the mandatory tools ran."""

    def __init__(self, context: Context, name: str, mandatory: Iterable[str]) -> None:
        self._context, self._name, self._mandatory = context, name, set(mandatory)

    def _missing(self, turn: Turn) -> str:
        seen = observations(turn.transcript) if self._mandatory else ()
        return ", ".join(sorted(self._mandatory - {o.call.name for o in seen if o.error is None}))

    async def before_turn(self, turn: Turn) -> None:
        self._context.announce("Asking the model", "agent", agent=self._name, step=turn.number)
        if not turn.is_last:
            return
        if missing := self._missing(turn):
            raise MandatoryToolNotCalled(
                f"The rounds ran out with no successful call of {missing}. Raise max_rounds, or "
                "name it in the prompt."
            )
        if turn.tools:
            turn.tools = ()
            turn.messages = [*turn.messages, Message.user("Answer now, from what you have.")]

    async def before_call(self, turn: Turn, call: ToolCall) -> None:
        if any(each.name == call.name for each in turn.tools):
            self._context.announce(
                f"Calling {call.name}", "agent", agent=self._name, tool=call.name
            )

    async def review(self, turn: Turn, answer: Response) -> str | None:
        missing = self._missing(turn)
        return f"Before you answer, you must call: {missing}." if missing else None


class NoHuman(Policy):
    """Keeps destructive tools from the model, and turns a delegate's question into an error."""

    async def before_turn(self, turn: Turn) -> None:
        turn.tools = [each for each in turn.tools if not is_destructive(each)]

    async def delegate(self, delegation: Delegation, proceed: Callable[[str], Any]) -> Any:
        try:
            return await proceed(delegation.input)
        except Waiting as waiting:
            if waiting.waits or any(item.kind != "question" for item in waiting.items):
                raise
            for item in waiting.items:
                run = delegation.run
                await withdraw(run, item.address.removeprefix(f"{run.address}/"))
            asked = " ".join(repr(item.prompt) for item in waiting.items)
            raise ToolError(f"{delegation.route.name!r} asked {asked}; nobody can say.") from None


class AskHuman(Policy):
    """Lets the model ask a person, and limits the number of questions and approvals."""

    _turn: Turn

    def __init__(self, asks: int, approvals: int, on_reply: Callable[[str], None]) -> None:
        self._asks, self._approvals, self._on_reply = asks, approvals, on_reply
        self._tool = ask_user.bind(human=self)

    async def before_turn(self, turn: Turn) -> None:
        self._turn, turn.tools = turn, [*turn.tools, self._tool]

    async def ask(self, question: str) -> str:
        turn, key = self._turn, digest(question.casefold().split())[:12]
        asked = turn.notes.get("runweave.asked", {})
        if key not in asked:
            if len(asked) >= self._asks:
                raise ToolError("You may ask no more questions. Go on with what you know.")
            turn.note("runweave.asked", asked := asked | {key: question})
        answer = await ask(turn.run, f"question-{key}", asked[key], subject="clarify")
        self._on_reply(answer.text)
        return answer.text

    async def before_call(self, turn: Turn, call: ToolCall) -> None:
        place, refusal = (
            _position(turn, call),
            turn.notes.get(f"runweave.refused.{_call_digest(call)}"),
        )
        if refusal and refusal["at"] != place:
            raise ToolError(f"A person has refused this very call. Their reply: {refusal['reply']}")
        counted = turn.notes.get("runweave.approvals", [])
        target = next((each for each in turn.tools if each.name == call.name), None)
        if target and is_destructive(target) and place not in counted:
            if len(counted) >= self._approvals:
                raise ToolError("No more approvals may be asked for, so the call did not run.")
            turn.note("runweave.approvals", [*counted, place])

    async def on_error(self, turn: Turn, call: ToolCall, error: RunweaveError) -> None:
        place = _position(turn, call)
        if isinstance(error, ApprovalDenied):
            turn.note(f"runweave.refused.{_call_digest(call)}", {"at": place, "reply": error.reply})
        elif isinstance(error, InvalidArguments):  # nobody was asked
            counted = turn.notes.get("runweave.approvals", [])
            turn.note("runweave.approvals", [other for other in counted if other != place])


def _position(turn: Turn, call: ToolCall) -> str:
    return f"{turn.number}/{call.id}"


def _call_digest(call: ToolCall) -> str:
    try:
        return digest([call.name, call.arguments])[:16]
    except MalformedToolArguments:
        return "malformed"


@tool(effect="read_only", concurrent=False)
async def ask_user(question: str, human: State[AskHuman]) -> str:
    """Ask the user one question, when you cannot go on without the answer."""
    return await human.ask(question)


class Catalogue(Policy):
    """Offers the groups that the transcript shows as loaded."""

    def __init__(self, groups: Sequence[DeferredToolGroup], taken: Iterable[str]) -> None:
        self._groups, self._taken = {group.group_id: group for group in groups}, set(taken)
        self._loaded: dict[str, list[AnyTool]] = {}
        self._tool = load_tools.bind(catalogue=self)

    def __str__(self) -> str:
        lines = (
            f"- {g.group_id}: {g.display_name}. {g.description} Tools: {', '.join(g.tool_names)}."
            for g in self._groups.values()
        )
        return "\n".join(["To get more tools, call load_tools with one of these groups:", *lines])

    async def before_turn(self, turn: Turn) -> None:
        calls = (o.call for o in observations(turn.transcript) if o.error is None)
        ids = dict.fromkeys(c.arguments["group_id"] for c in calls if c.name == load_tools.name)
        loaded = [each for id in ids for each in await self.load(id)]
        turn.tools = [*turn.tools, self._tool, *loaded]

    async def load(self, id: str) -> list[AnyTool]:
        if id not in self._groups:
            raise ToolError(f"There is no such group. The groups are: {', '.join(self._groups)}.")
        if id not in self._loaded:
            try:
                tools = by_name(await awaited(self._groups[id].loader()))
            except Exception as error:
                raise ToolError(f"The group {id!r} could not be loaded.") from error
            if clash := tools.keys() & self._taken:
                raise ToolError(f"The group {id!r} was not loaded: {min(clash)!r} exists already.")
            self._taken |= tools.keys()
            self._loaded[id] = list(tools.values())
        return self._loaded[id]


@tool(effect="read_only", concurrent=False)
async def load_tools(group_id: str, catalogue: State[Catalogue]) -> str:
    """Load a group of tools from the catalogue, for use from your next reply on."""
    return f"Loaded: {', '.join(each.name for each in await catalogue.load(group_id))}."


class StillWaiting(Policy):
    """Tells the model of the calls to its tools that earlier messages have left to be approved."""

    async def before_turn(self, turn: Turn) -> None:
        run, names = turn.run, {each.name for each in turn.tools}
        items = await Inbox(run.store).items(run.execution.id) if run.store else ()
        calls = [
            f"{item.subject} {dump_json(item.details.get('input'))[:300]}"
            for item in items
            if item.kind == "approval"
            and item.subject in names
            and not item.address.startswith(f"{run.address}/")
        ]
        if calls:
            notice = Notice.user(
                "[Automatic notice, not from the user] These calls have not run yet, and are "
                f"waiting for a person's approval. Do not make them again: {'; '.join(calls)}"
            )
            at = max(n for n, each in enumerate(turn.messages) if each.role == "user")
            turn.messages = [*turn.messages[:at], notice, *turn.messages[at:]]
