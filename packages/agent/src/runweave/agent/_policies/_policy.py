"""The one seam of the loop: a policy, and the turn that it is shown."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from runweave.core import InvalidInput, JsonObject, Run, RunweaveError, copy_json
from runweave.model import (
    FeaturePolicy,
    Message,
    Model,
    NamedTool,
    OutputError,
    Request,
    Response,
    ToolCall,
)
from runweave.tool import Tool, ToolError

from ._tool_choice import settings_for_turn

if TYPE_CHECKING:
    from .._loop._loop import Loop
    from .._route import Delegation, Route

Proceed = Callable[[str], Awaitable[Any]]


class Settings(TypedDict, total=False):
    """The fields of `runweave.model.Request` that an agent leaves to its author."""

    tool_choice: Literal["auto", "none", "required"] | NamedTool
    parallel_tools: bool
    temperature: float
    top_p: float
    max_output_tokens: int
    seed: int
    stop: Sequence[str]
    options: Mapping[str, JsonObject]
    policy: FeaturePolicy


class Turn:
    """One turn, as policies see it. `Policy.before_turn` may replace its first four attributes.

    Each turn starts again from the agent's own. Replace them whole, and change none in place.
    """

    __slots__ = ("_loop", "concurrency", "messages", "number", "run", "settings", "tools")

    def __init__(self, loop: "Loop[Any]") -> None:
        self.messages: Sequence[Message] = loop.sent
        """What will be sent."""
        self.tools: Sequence[Tool[Any] | Route] = loop.agent.tools
        """What the model may call. Each still needs its place in the run's grant."""
        self.settings: Settings = settings_for_turn(loop.agent.settings, loop.transcript)
        """The agent's, with a forced `tool_choice` that has been met turned to `auto`."""
        self.concurrency = 8
        """How many calls may overlap."""
        self.number = loop.transcript.turn + 1
        self.run: Run = loop.run
        self._loop = loop

    @property
    def is_last(self) -> bool:
        """Whether the turn limit allows no turn after this one."""
        return self.number - self._loop.transcript.asked_at >= self._loop.agent.max_turns

    @property
    def transcript(self) -> Sequence[Message]:
        """All that was said before this turn, in full."""
        return self._loop.transcript.messages

    @property
    def notes(self) -> Mapping[str, Any]:
        """What policies have noted in this conversation."""
        return MappingProxyType(self._loop.transcript.notes)

    def note(self, key: str, value: Any) -> None:
        """Keep some JSON for later turns, across restarts too."""
        self._loop.transcript.write({"t": "note", "key": key, "value": copy_json(value, "A note")})

    async def complete(self, name: str, request: Request, model: Model | None = None) -> Response:
        """Make a model call of the policy's own, stored and charged like the turn's.

        `name` tells it from others in this turn, and `model` is by default the agent's.
        """
        return await self._loop.aside(f"turn-{self.number}/{name}", request, model)


class Policy:
    """Has a say in an agent's loop. Override what you need, and pass it in `Agent(policies=)`.

    Policies are asked in order. One serves every run of its agent, so it keeps its state in
    `turn.note`. After a restart it is asked again about the turn that was under way.
    """

    async def before_turn(self, turn: Turn) -> None:
        """Change what this turn sends and offers."""

    async def before_call(self, turn: Turn, call: ToolCall) -> None:
        """Raise `ToolError` to refuse a call: nobody is asked, and the model is told.

        A call that was made before a restart is past refusing, and does not come here again.
        """

    async def on_error(self, turn: Turn, call: ToolCall, error: RunweaveError) -> None:
        """See a failed call before the model does, and raise to end the run instead."""

    async def review(self, turn: Turn, answer: Response) -> str | None:
        """Give None to accept a final answer, or what to tell the model in a further turn."""
        return None

    async def delegate(self, delegation: "Delegation", proceed: Proceed) -> Any:
        """Wrap a delegation, giving the JSON that the model gets. The first policy is outermost.

        Each `proceed(input)` is checked, charged and given a child run of its own.
        """
        return await proceed(delegation.input)


def require_count(what: str, value: object, least: int = 1) -> None:
    if type(value) is not int or value < least:
        raise InvalidInput(f"{what} must be a whole number, {least} or more, unlike {value!r}.")


@dataclass(frozen=True)
class FailFast(Policy):
    """Raises a call's `ToolError`, where by default the model is shown it."""

    async def on_error(self, turn: Turn, call: ToolCall, error: RunweaveError) -> None:
        if isinstance(error, ToolError):
            raise error


@dataclass(frozen=True)
class Concurrency(Policy):
    """Lets at most `limit` calls overlap, in place of 8."""

    limit: int

    def __post_init__(self) -> None:
        require_count("Concurrency", self.limit)

    async def before_turn(self, turn: Turn) -> None:
        turn.concurrency = self.limit


@dataclass(frozen=True)
class Excerpt(Policy):
    """Shows the model at most `characters` of each result. The whole stays stored."""

    characters: int = 100_000

    def __post_init__(self) -> None:
        require_count("Excerpt", self.characters)


@dataclass(frozen=True)
class Reask(Policy):
    """Tells the model why its answer does not fit the output type, up to `limit` times."""

    limit: int = 1

    def __post_init__(self) -> None:
        require_count("Reask", self.limit, 0)

    async def review(self, turn: Turn, answer: Response) -> str | None:
        try:
            turn._loop.decode(answer)
        except OutputError as error:
            key = f"runweave.reasked.{turn._loop.transcript.asked_at}"
            if error.reason != "refusal" and (asked := turn.notes.get(key, 0)) < self.limit:
                turn.note(key, asked + 1)
                return error.feedback
        return None


@dataclass(frozen=True, slots=True)
class AllowChanges:
    """A run policy that lets agents resume with another name, model or input, as a fork may."""
