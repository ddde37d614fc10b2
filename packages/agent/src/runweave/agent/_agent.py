"""`Agent`: holds a model, tools and policies, and starts the loop that runs them."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Self,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from runweave.core import (
    Cancelled,
    Capability,
    Event,
    EventStream,
    Grant,
    InvalidInput,
    Run,
    RunOptions,
)
from runweave.core.extend import Codec, Send, block_on, require_count
from runweave.effect.extend import execute_call
from runweave.model import Message, Model, ModelInfo, OutputType, Request
from runweave.tool.extend import HostFunction

from ._events import AgentEnded, AgentEvent
from ._loop.answers import Answers, GrowingAnswer
from ._loop.calls import Offered, Toolbox
from ._loop.inputs import Continued, IfExists, Input, Inputs, Instruction
from ._loop.journal import record_failure, record_start
from ._loop.loop import Loop
from ._named_model import DeferredModel, model_named
from ._outcome import AgentOutcome, attach
from ._policies.options import Excerpt
from ._policies.policy import Policy, Settings
from ._transcript.transcript import Transcript

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")
U = TypeVar("U")

Check: TypeAlias = Callable[Concatenate[T, ...], str | Awaitable[str | None] | None]


class _Options(TypedDict, total=False):
    instructions: Instruction | Sequence[Instruction]
    tools: Iterable[Offered]
    max_turns: int
    settings: Settings | None
    policies: Iterable[Policy]


class _Changes(_Options, total=False):
    name: str
    model: Model | str


class Agent(Generic[T]):
    """A model, and the tools and routes that it may use. It keeps no state, so runs can share it.

    `model` may be a name, such as `"ollama:qwen3"`. `instructions` are text, or functions that
    return it. `output` is the type of its answer. `check` gets each answer, and returns None to
    accept it or a reason to send the model back. These functions may take `State` and the `Run`.
    `policies` customise this agent's loop. Those that apply to a whole run, such as `Recovery`, go
    to `run`.
    """

    @overload
    def __init__(
        self: "Agent[str]",
        name: str,
        model: Model | str,
        *,
        check: Check[str] | None = ...,
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self,
        name: str,
        model: Model | str,
        *,
        output: type[T] | OutputType[T],
        check: Check[T] | None = ...,
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self,
        name: str,
        model: Model | str,
        *,
        output: "TypeForm[T]",
        check: Check[T] | None = ...,
        **options: Unpack[_Options],
    ) -> None: ...
    def __init__(
        self,
        name: str,
        model: Model | str,
        *,
        instructions: Instruction | Sequence[Instruction] = (),
        tools: Iterable[Offered] = (),
        output: Any = str,
        check: Check[Any] | None = None,
        max_turns: int = 16,
        settings: Settings | None = None,
        policies: Iterable[Policy] = (),
    ) -> None:
        self.name, self.max_turns = name, max_turns
        self.model = model_named(model) if isinstance(model, str) else model
        self.instructions = instructions
        self._toolbox = Toolbox(_as_tuple(tools, "tools"))
        self.tools = self._toolbox.tools
        self.settings: Settings = {**(settings or {})}
        self.policies = _as_tuple(policies, "policies")
        self._validate()
        self.output: Any = output.kind if isinstance(output, OutputType) else output
        if output is not str and not isinstance(output, OutputType):
            output = OutputType(output)
        self._answers: Answers[T] = Answers(None if output is str else output, check)
        self._excerpt = next(
            (p for p in self.policies if isinstance(p, Excerpt)), Excerpt()
        ).characters
        self._needs = Grant(self.tools)

    def _validate(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InvalidInput("An agent needs a name, as in Agent('support', model).")
        is_deferred = isinstance(self.model, DeferredModel)
        if not (is_deferred or isinstance(getattr(self.model, "info", None), ModelInfo)):
            raise InvalidInput(f"{self.name!r} needs a model, such as connect('ollama:qwen3').")
        require_count("max_turns", self.max_turns, 1)
        if unknown := self.settings.keys() - Settings.__optional_keys__:
            choices = ", ".join(sorted(Settings.__optional_keys__))
            raise InvalidInput(f"There is no setting {min(unknown)!r}. Use {choices}.")
        Request([Message.user("?")], tools=self._toolbox.specs, **self.settings)
        for policy in self.policies:
            if isinstance(policy, type):
                raise InvalidInput(f"The policy {policy.__name__} is a class. Add the parentheses.")
            if not isinstance(policy, Policy):
                raise InvalidInput(
                    f"A {type(policy).__name__} is no Policy of an agent. One that holds for a "
                    "whole run goes in run(..., policies=[...])."
                )

    @property
    def instructions(self) -> tuple[Instruction, ...]:
        """Its instructions, in order."""
        return tuple(
            each if isinstance(each, str) else each.function for each in self._instructions
        )

    @instructions.setter
    def instructions(self, given: Instruction | Sequence[Instruction]) -> None:
        listed = [given] if isinstance(given, str) or callable(given) else given or ()
        items = [each for each in _as_tuple(listed, "instructions") if each]
        if not all(isinstance(each, str) or callable(each) for each in items):
            raise InvalidInput(
                "An agent's instructions are a list of strings and functions, or one of those."
            )
        self._instructions = [
            each if isinstance(each, str) else HostFunction(each, "The instruction")
            for each in items
        ]

    def __repr__(self) -> str:
        model = self.model.name if isinstance(self.model, DeferredModel) else self.model.info
        about = [f"Agent {self.name} on {model}"]
        if self.tools:
            about.append(f"tools: {', '.join(tool.name for tool in self.tools)}")
        if self.output is not str:
            about.append(f"output: {_type_name(self.output)}")
        return f"<{'; '.join(about)}>"

    @overload
    def replace(self, *, check: Check[T] | None = ..., **changes: Unpack[_Changes]) -> Self: ...
    @overload
    def replace(
        self,
        *,
        output: "TypeForm[U] | OutputType[U]",
        check: Check[U] | None = ...,
        **changes: Unpack[_Changes],
    ) -> "Agent[U]": ...
    def replace(self, **changes: Any) -> "Agent[Any]":
        """Return a copy with some arguments changed, such as a scripted model for a test."""
        kept: dict[str, Any] = {key: getattr(self, key) for key in _Changes.__annotations__}
        check, made = self._answers.check, copy(self)
        kept |= {"output": self._answers.kind or self.output, "check": check and check.function}
        Agent.__init__(made, **(kept | changes))
        return made

    __replace__ = replace

    @property
    def capabilities(self) -> tuple[Capability, ...]:
        """The capabilities that its tools and routes need. Listing them grants nothing."""
        return tuple(self._needs)

    async def run(
        self,
        input: Input,
        *,
        history: Sequence[Message] = (),
        if_exists: IfExists = "resume",
        message_id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> AgentOutcome[T]:
        """Work on `input`, after any earlier `history`, until there is an answer or a wait.

        Without `run=` or `grant=`, the run holds just `capabilities`. If the `id` has run before:

        - `resume` continues it or returns its stored outcome; another input is a conflict.
        - `continue` adds the input to its conversation. Unfinished work is resumed if the input
          is the same. Otherwise it is given up, but calls that wait go on waiting. A `message_id`
          that the conversation has had adds nothing, and gives that message's outcome.
        - `fail` raises `Conflict`.

        If it raises, `progress_of(error)` returns the transcript so far.
        """
        inputs = Inputs.of(bool(self._instructions), input, history, if_exists, message_id)
        return await _Invocation(self, inputs, options).run()

    def run_sync(
        self,
        input: Input,
        *,
        history: Sequence[Message] = (),
        if_exists: IfExists = "resume",
        message_id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> AgentOutcome[T]:
        """Like `run`, for synchronous code or a notebook. It opens and closes any store."""
        work = partial(self.run, input, history=history, if_exists=if_exists, **options)
        return block_on(partial(work, message_id=message_id), store=options.get("store"))

    def stream(
        self,
        input: Input,
        *,
        history: Sequence[Message] = (),
        if_exists: IfExists = "resume",
        message_id: str | None = None,
        children: bool = False,
        **options: Unpack[RunOptions],
    ) -> "AgentStream[T]":
        """Like `run`, but stream events. `children` adds the events of delegated agents."""
        inputs = Inputs.of(bool(self._instructions), input, history, if_exists, message_id)
        return AgentStream(_Invocation(self, inputs, options, children))

    async def run_in(
        self,
        run: Run,
        input: Input,
        *,
        history: Sequence[Message] = (),
        if_exists: IfExists = "resume",
        send: Send[AgentEvent[T]] | None = None,
        children: bool = False,
    ) -> AgentOutcome[T]:
        """Run the agent in an open run that nothing else uses, such as a workflow step's.

        `Waiting` is raised, and `send` gets every event but the last. The outcome becomes durable
        at the caller's next flush.
        """
        run.check()
        inputs = Inputs.of(bool(self._instructions), input, history, if_exists)
        started, transcript, continued = await self._open(run, await inputs.screened(self.policies))
        loop = Loop(self, run, transcript, send, children)
        await loop.work(started, continued)
        return loop.outcome("completed")

    async def _open(
        self, run: Run, inputs: Inputs
    ) -> tuple[Event | None, Transcript, Continued | None]:
        started = record_start(run, self.name)  # first, so that its span holds the instructions
        try:
            return started, *await inputs.open(run, self.name, self.model.info, self._instructions)
        except BaseException as error:
            record_failure(run, started, error)
            raise


def _type_name(kind: Any) -> str:
    """Spell a type as it is written, without the modules."""
    return kind.__name__ if isinstance(kind, type) else re.sub(r"[\w<>]+\.", "", repr(kind))


def _as_tuple(given: Iterable[Any], option: str) -> tuple[Any, ...]:
    if not isinstance(given, Iterable):
        raise InvalidInput(f"{option}= of an agent takes a list, not a {type(given).__name__}.")
    return tuple(given)


class _Invocation(Generic[T]):
    """Opens a run for one call of `Agent.run` or `Agent.stream`, and runs the loop in it."""

    def __init__(
        self, agent: Agent[T], inputs: Inputs, options: RunOptions, children: bool = False
    ) -> None:
        self.agent, self._inputs = agent, inputs
        self._options, self._children = options, children
        self._send: Send[AgentEvent[T]] | None = None
        self._loop: Loop[T] | None = None
        self._has_begun = False
        self._cancelled: Cancelled | None = None  # by a request that was there before it began
        self.outcome: AgentOutcome[T] | None = None

    async def run(self, send: Send[AgentEvent[T]] | None = None) -> AgentOutcome[T]:
        agent, self._send = self.agent, send
        _ = agent.model.info  # a missing key is raised before anything is stored
        if agent.policies:
            self._inputs = await self._inputs.screened(agent.policies)
        start = {"input": self._inputs.input, "history": self._inputs.history}
        if is_chat := self._inputs.if_exists == "continue":
            start = {}  # a conversation is the same one, whatever is said next
        while True:
            try:
                ended = await execute_call(
                    self._work, agent.name, agent._needs, start, **self._options
                )
                break
            except BaseException as error:
                if self._loop is not None:  # the run may have made a new error of a cancellation
                    self.outcome = self._loop.outcome("stopped")
                    attach(error, self.outcome)
                is_first = is_chat and not self._has_begun and self._cancelled is None
                if not (is_first and isinstance(error, Cancelled)) or self._options.get("run"):
                    raise
                self._cancelled = error  # it ended the earlier work, and is not for a new message
        assert self._loop is not None
        self.outcome = self._loop.outcome(ended.status, ended.usage, ended.inbox, ended.waits)
        return self.outcome

    async def _work(self, run: Run) -> None:
        agent, inputs = self.agent, self._inputs
        if self._loop is not None and inputs.if_exists == "fail":  # re-entered after an answer
            inputs = Inputs(inputs.input, inputs.history, "resume")
        self._has_begun = True
        started, transcript, continued = await agent._open(run, inputs)
        if self._cancelled is not None and not (self._loop or (continued and continued.input)):
            record_failure(run, started, self._cancelled)
            raise self._cancelled
        self._loop = Loop(agent, run, transcript, self._send, self._children)
        await self._loop.work(started, continued)
        if run.parent is not None:
            await run.flush()


class AgentStream(EventStream[AgentEvent[T]]):
    """The events of an agent's run, read with `async with` and `async for`."""

    def __init__(self, invocation: _Invocation[T]) -> None:
        async def work(send: Send[AgentEvent[T]]) -> AgentEvent[T]:
            return AgentEnded(await invocation.run(send))

        super().__init__(work)
        self._invocation = invocation

    def partial_outputs(self) -> AsyncIterator[T]:
        """Read the stream as the answer so far: valid values that grow, and last the whole.

        Text, a list or a mapping that has not begun is empty, even if its field is required.
        Each turn starts afresh, and only the last value has passed the agent's check. A run that
        ends as waiting has no last value. There is no value until each required number, date or
        choice has come; `partial_json` does not wait for them.
        """
        kind = self._invocation.agent._answers.kind
        return self._grow(kind.partial if kind else None, lambda output: output)

    def partial_json(self) -> AsyncIterator[Any]:
        """Like `partial_outputs`, but give plain JSON with just the fields that have begun.

        Only the last value is validated, and it is the JSON of the outcome's output.
        """
        kind = self._invocation.agent._answers.kind
        return self._grow(kind.partial_json if kind else None, Codec.to_json)

    async def _grow(
        self, parse: Callable[[str], Any] | None, last: Callable[[T], Any]
    ) -> AsyncIterator[Any]:
        growing = GrowingAnswer(parse)
        async for event in self:
            if not isinstance(event, AgentEnded):
                if (value := growing.take(event)) is not None:
                    yield value
            elif event.outcome.status == "completed":
                whole = last(event.outcome.output)
                if growing.is_new(whole):
                    yield whole

    @property
    def outcome(self) -> AgentOutcome[T]:
        """How the run ended. If it failed, or its reader left early, the status is `stopped`."""
        if self._invocation.outcome is None:
            raise InvalidInput("The stream has no outcome yet. Read it, or leave its block, first.")
        return self._invocation.outcome
