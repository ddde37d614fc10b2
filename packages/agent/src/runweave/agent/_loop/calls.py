"""Runs the tool calls of one response: in order, and concurrently where that is safe."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from types import BuiltinFunctionType
from typing import Any, Protocol, TypeAlias

import anyio

from runweave.core import (
    CapabilityDenied,
    Event,
    IdempotencyConflict,
    InvalidInput,
    JsonObject,
    ObservabilityError,
    Run,
    RunweaveError,
    Waiting,
    digest,
)
from runweave.core.extend import Send, error_kind
from runweave.effect import Answer, ApprovalDenied, find_effect, post, withdraw
from runweave.effect.extend import find_approval
from runweave.model import (
    MalformedToolArguments,
    Response,
    ToolCall,
    ToolResult,
    ToolSpec,
    estimate_tokens,
)
from runweave.tool import CallResult, InvalidArguments, Tool, ToolError, ToolNotFound
from runweave.tool import tool as make_tool

from .._errors import HostOnlyOutput
from .._events import AgentEvent, CallCompleted, CallKind, CallStarted, UsageUpdated
from .._policies.policy import Policy, Turn
from .._route import Route
from .._transcript.results import failure, result_of
from .._transcript.transcript import Transcript, call_name
from .gateway import Gateway

Offered: TypeAlias = Tool[Any] | Route | Callable[..., Any]
"""What an agent takes as a tool."""


def _as_tool(offered: Offered) -> Tool[Any] | Route:
    if isinstance(offered, Tool | Route):
        return offered
    if not callable(offered) or isinstance(offered, type | BuiltinFunctionType):
        raise InvalidInput(
            f"A {type(offered).__name__} is not a tool. Decorate a function with @tool, and wrap "
            "an agent in Route."
        )
    return make_tool(offered)


class Toolbox:
    """The tools and routes that a model may call, by name and as `ToolSpec`s."""

    def __init__(self, tools: Sequence[Offered]) -> None:
        self.tools = tuple(map(_as_tool, tools))
        self.named: dict[str, Tool[Any] | Route] = {}
        for tool in self.tools:
            if tool.name in self.named:
                raise InvalidInput(f"Two tools or routes are named {tool.name!r}. Rename one.")
            self.named[tool.name] = tool
        self.specs = tuple(ToolSpec(t.name, t.description, t.input_schema) for t in self.tools)
        self.stateful = [t for t in self.tools if isinstance(t, Tool) and t._needs_state]

    @cached_property
    def tokens(self) -> int:
        return estimate_tokens(*self.specs)

    @cached_property
    def schema_hash(self) -> str:
        return digest([tool._definition for tool in self.tools])


class Host(Protocol):
    """What the calls of a turn read of the loop."""

    run: Run
    transcript: Transcript
    toolbox: Toolbox
    send: Send[AgentEvent[Any]] | None
    children: bool  # `send` also takes the events of delegated agents
    resumed: bool
    errors: list[RunweaveError]  # failed calls are appended, for the outcome


class Calls:
    """The calls of one turn, numbered from 1.

    Once a call waits for a person, no later call starts, since it might depend on the first. Their
    approvals are still requested, so that the person sees the whole turn at once.
    """

    def __init__(
        self,
        host: Host,
        policies: Sequence[Policy],
        turn: Turn,
        response: Response,
        calls: list[ToolCall],
        only: Sequence[int] | None = None,
    ) -> None:
        """With `only`, just those calls are tried again, and no events are sent."""
        self.host, self.run, self.transcript = host, host.run, host.transcript
        self.send = host.send if only is None else None
        self.resumed = host.resumed or only is not None
        self.policies, self.turn, self.only = policies, turn, only
        self.calls, self.named = calls, host.toolbox.named
        self.cut_off = response.finish_reason == "length"  # perhaps inside its last call
        self._waits: dict[int, Waiting] = {}
        self._feedback: dict[int, str] = {}

    def answer(self) -> Awaitable[None]:
        """Give each call its result, or raise `Waiting` for those that wait."""
        return self._answer(1) if len(self.calls) == 1 else self._answer_all()

    async def _answer_all(self) -> None:
        for batch in self._batches():
            if self._waits:
                for number in batch:
                    await self._request_approval(number)
            elif len(batch) == 1:
                await self._answer(batch[0])
            else:
                await self._overlap(batch)
        if self._waits:
            raise Waiting.merge(self._waits[number] for number in sorted(self._waits))

    def _batches(self) -> list[list[int]]:
        batches: list[list[int]] = []
        joinable = False
        for number, call in enumerate(self.calls, 1):
            if self.only is not None and number not in self.only:
                continue
            tool = self.named.get(call.name)
            concurrent = self.turn.concurrency > 1 and (tool is None or tool.concurrent)
            if concurrent and joinable:
                batches[-1].append(number)
            else:
                batches.append([number])
            joinable = concurrent
        return batches

    async def _overlap(self, batch: list[int]) -> None:
        errors: list[Exception] = []

        async def work(numbers: Iterator[int]) -> None:
            try:
                while not errors and (number := next(numbers, 0)):
                    await self._answer(number)
            except Exception as error:
                errors.append(error)
                tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            numbers = iter(batch)
            for _ in batch[: self.turn.concurrency]:
                tasks.start_soon(work, numbers)
        if errors:
            raise errors[0]

    async def _answer(self, number: int) -> None:
        turn, call = self.turn, self.calls[number - 1]
        tool, name = self.named.get(call.name), call_name(turn.number, number)
        kind: CallKind = "delegation" if isinstance(tool, Route) else "tool"
        if self.send is not None:
            await self.send(CallStarted(turn.number, call, kind))
        started = None
        if self.run.recorder.on:  # an unknown name is the model's own text, and so is left out
            data = {"name": tool.name if tool else "(unknown)", "call": call.id[:128]}
            started = self.run.recorder.record(f"runweave.agent/{kind}.started", data)
        try:
            result = await self._run(number, name, tool, started)
        except (ToolError, ApprovalDenied) as error:
            self._record_failure(kind, error, started)
            await self._report_error(number, kind, error)
        except BaseException as error:
            self._record_failure(kind, error, started)
            if not isinstance(error, Waiting):
                raise
            self._wait(number, error)
            if len(self.calls) == 1:
                raise
            return
        else:
            if result._recorded_at == (self.run.id, name) and not self.resumed:  # nothing to add
                self.transcript.set_result(turn.number, number, result_of(call, result), kind)
            else:
                await self._keep(number, name, kind, result_of(call, result), result)
            if started is not None:
                self._record_result(kind, result, started)
            if result.host_only:
                raise HostOnlyOutput(
                    f"{call.name!r} gave an output that is for the host only, so the agent has "
                    "stopped. Call such a tool from your own code."
                )
        if self.send is not None:
            await self.run.flush()
            success = not self.transcript.results[number][0].is_error
            completed = CallCompleted(turn.number, call.id, call.name, kind, success)
            await self.send(completed, UsageUpdated(self.run.usage))

    async def _run(
        self, number: int, name: str, tool: Tool[Any] | Route | None, started: Event | None
    ) -> CallResult[Any]:
        call = self.calls[number - 1]
        try:
            if self.policies:
                await self._run_before_call(number)
            if tool is None:
                offered = ", ".join(self.named) or "none"
                raise ToolNotFound(f"There is no such tool. The tools on offer are: {offered}.")
            if isinstance(tool, Route):
                return await self._gateway(tool, name, started).run(self._arguments(number))
            args = self._arguments(number)
            if not (self.resumed and await self._has_begun(number)):
                tool._check_unambiguous(args, run=self.run)
            return await tool.run(args, run=self.run, name=name, defer=True, keep_errors=True)
        except (ToolNotFound, InvalidArguments) as error:
            record = await find_effect(self.run, name)
            if (record and not record.error) or (not record and self._has_waited(number)):
                now = "is gone" if tool is None else "no longer takes its arguments"
                await self._ask_to_drop(name, f"a call to {call.name!r}, which {now}", error)
            if isinstance(error, InvalidArguments) and record is None and error.feedback:
                self._feedback[number] = error.feedback  # which quotes only what the model wrote
            raise
        except IdempotencyConflict as error:
            if error.question or await find_effect(self.run, name) or self._has_waited(number):
                raise
            message = f"{call.name!r} did this work before with other arguments, and did not run."
            raise ToolError(message, retry="safe") from error  # the model reused the tool's key

    async def _ask_to_drop(self, name: str, what: str, error: ToolError) -> None:
        """Raise a conflict over a call that new code cannot make, until a person lets it go."""
        advice, facts = "restore the tool, or start over under another id", {}
        if await find_approval(self.run, name, unused=True):
            prompt = (
                f"An approval was answered for {what}. Nothing ran. Restore the tool, or answer "
                "with anything to tell the model so and let it go on."
            )
            asked = await post(self.run, f"{name}/{error.kind}", prompt, subject="changed_tool")
            if isinstance(asked, Answer):
                return
            advice = f"restore the tool, or answer {asked.id!r} to go on without the call"
            facts = {"conflict.question": asked.id}
        raise IdempotencyConflict(
            f"{self.run.address}/{name} is {what}. The run was left as it is: {advice}.",
            metadata=facts,
        ) from error

    async def _run_before_call(self, number: int) -> None:
        """Let the policies refuse a call, unless it was made before a restart."""
        record = await find_effect(self.run, self._name(number)) if self.resumed else None
        if record is None or record.state == "abandoned":
            for policy in self.policies:
                await policy.before_call(self.turn, self.calls[number - 1])

    def _arguments(self, number: int) -> JsonObject:
        call = self.calls[number - 1]
        cut_off = self.cut_off and number == len(self.calls)
        try:
            if not cut_off or call.raw_arguments.strip():
                return call.arguments
        except MalformedToolArguments as error:
            if not cut_off:
                fact = error.message.partition(". ")[0]  # the rest is advice for the caller
                raise InvalidArguments(f"{fact}. Call it again.") from None
        raise InvalidArguments("The output limit cut off the arguments. Call it again, with less.")

    async def _report_error(self, number: int, kind: CallKind, error: RunweaveError) -> None:
        call, message = self.calls[number - 1], self._feedback.get(number, error.message)
        if isinstance(error, ApprovalDenied):
            message += f" Their reply: {error.reply}"
        self.host.errors.append(error)
        await self._keep(number, self._name(number), kind, failure(call, message), message)
        for policy in self.policies:
            await policy.on_error(self.turn, call, error)

    async def _keep(
        self, number: int, name: str, kind: CallKind, told: ToolResult, ended: CallResult[Any] | str
    ) -> None:
        """Give a call its result, and put in the checkpoint what its effect's record lacks."""
        run, turn, transcript = self.run, self.turn.number, self.transcript
        record = await find_effect(run, name)
        is_recorded = record is not None and record.state in ("completed", "failed")
        may_be_edited = record is None or not is_recorded or record.edited
        if may_be_edited and (answer := await find_approval(run, name)) and answer.edit:
            transcript.write({"t": "edited", "turn": turn, "call": number, "edit": answer.edit})
        transcript.set_result(turn, number, told, kind)
        if not is_recorded:
            held = {"error": ended} if isinstance(ended, str) else {"output": ended.to_json()}
            transcript.write({"t": "result", "turn": turn, "call": number, "kind": kind, **held})
        # Clear the call's inbox items: it has failed, or changed code no longer asks for them.
        if isinstance(ended, str) or (self.resumed and self._has_waited(number)):
            await withdraw(run, name)

    def _record_result(self, kind: CallKind, result: CallResult[Any], started: Event) -> None:
        data: JsonObject = {"replayed": True} if result.replayed else {}
        if result.is_error:
            data["error"] = "execution"
        ending = "failed" if result.is_error else "completed"
        self.run.recorder.record(f"runweave.agent/{kind}.{ending}", data, cause=started)

    def _record_failure(self, kind: CallKind, error: BaseException, started: Event | None) -> None:
        with suppress(ObservabilityError):  # it cancels the run, and must not hide `error`
            data = {"error": error_kind(error)}
            self.run.recorder.record(f"runweave.agent/{kind}.failed", data, cause=started)

    async def _request_approval(self, number: int) -> None:
        name = self._name(number)
        if (tool := self.named.get(self.calls[number - 1].name)) is None:
            return
        try:
            await self._run_before_call(number)
            if isinstance(tool, Route):
                await self._gateway(tool, name, None).request_approval(self._arguments(number))
            else:
                if not await self._has_begun(number):
                    tool._check_unambiguous(self._arguments(number))
                await tool.request_approval(self._arguments(number), run=self.run, name=name)
        except Waiting as waiting:
            self._wait(number, waiting)
        except (ToolError, CapabilityDenied, IdempotencyConflict):
            pass  # it is raised again when the call runs

    def _gateway(self, route: Route, name: str, cause: Event | None) -> Gateway:
        send = self.send if self.host.children else None
        return Gateway(self.run, route, name, cause, self.transcript, self.policies, send)

    def _wait(self, number: int, waiting: Waiting) -> None:
        self._waits[number] = waiting
        self.transcript.note_wait(self.turn.number, number)

    async def _has_begun(self, number: int) -> bool:
        """Return whether the call's arguments were accepted before a restart."""
        return self._has_waited(number) or bool(await find_effect(self.run, self._name(number)))

    def _has_waited(self, number: int) -> bool:
        return self.resumed and self.transcript.has("waited", turn=self.turn.number, call=number)

    def _name(self, number: int) -> str:
        return call_name(self.turn.number, number)
