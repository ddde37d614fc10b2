"""The workflow: a fixed sequence of nodes, run again from the top to resume."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Generic, TypeVar, Union, Unpack, overload

from runweave.agent import Agent, Policy
from runweave.agent.extend import Screened, screen_input
from runweave.core import (
    EventStream,
    Grant,
    IdempotencyConflict,
    InvalidInput,
    InvalidPayload,
    Run,
    RunOptions,
    digest,
)
from runweave.core.extend import Checkpoint, Send, block_on, dump_json, parsing
from runweave.effect.extend import execute_call, is_found_by_content

from ._bodies import AgentReply, AsyncFunction, Body, Function, In, Out, T
from ._events import StepCompleted, StepStarted, WorkflowEnded, WorkflowOutcome
from ._node import Flow, In_contra, Node, Out_co, require_distinct
from ._step import make_step
from ._values import Input, StoredOutput, matches_stored_input, plain, to_input

Next = TypeVar("Next")

_NOTES = ("chose", "failed", "spent", "won")
_LONGEST_SHOWN = 65_536
"""A root keeps an input of up to this many characters, for operators to read."""


class Workflow(Generic[In_contra, Out_co]):
    """A named sequence of nodes, begun with its first and extended by `then`.

    Raise `version` when a step's code or data changes shape: executions that began under the old
    one then refuse to resume. A workflow keeps no state, and can serve many runs at once.
    """

    @overload
    def __init__(
        self: "Workflow[Any, AgentReply[T]]", name: str, first: Agent[T], *, version: int = 1
    ) -> None: ...
    @overload
    def __init__(
        self: "Workflow[In, Out]",
        name: str,
        first: "Node[In, Out] | Workflow[In, Out] | AsyncFunction[In, Out]",
        *,
        version: int = 1,
    ) -> None: ...
    @overload
    def __init__(
        self: "Workflow[In, Out]", name: str, first: Function[In, Out], *, version: int = 1
    ) -> None: ...
    def __init__(self, name: str, first: Any, *, version: int = 1) -> None:
        if not isinstance(name, str) or not name.strip():
            raise InvalidInput("A workflow needs a name.")
        if type(version) is not int or version < 1:
            raise InvalidInput(f"The version of {name!r} must be a whole number, 1 or more.")
        self.name = name
        self.version = version
        self._nodes: tuple[Node[Any, Any], ...] = (_as_node(first),)

    def __repr__(self) -> str:
        return f"<Workflow {self.name}: {', '.join(node.id for node in self._nodes)}>"

    @overload
    def then(self, node: Agent[T]) -> "Workflow[In_contra, AgentReply[T]]": ...
    @overload
    def then(
        self, node: "Node[Out_co, Next] | Workflow[Out_co, Next]"
    ) -> "Workflow[In_contra, Next]": ...
    @overload
    def then(self, node: AsyncFunction[Out_co, Next]) -> "Workflow[In_contra, Next]": ...
    @overload
    def then(self, node: Function[Out_co, Next]) -> "Workflow[In_contra, Next]": ...
    def then(self, node: Any) -> "Workflow[In_contra, Any]":
        """Return a new workflow with `node` added. The node receives this workflow's output."""
        longer: Workflow[Any, Any] = Workflow(self.name, self._nodes[0], version=self.version)
        longer._nodes = (*self._nodes, _as_node(node))
        require_distinct(longer._nodes, f"The workflow {self.name!r}")
        return longer

    @property
    def capabilities(self) -> Grant:
        """The capabilities that its nodes declare. This lets you put a workflow in a grant."""
        return Grant(self._nodes)

    @property
    def input_type(self) -> Any:
        """The type that its first step takes, or `Any` if that is not one type."""
        first, *others = [reader.annotation for reader in self._nodes[0]._readers] or [Any]
        return first if all(other == first for other in others) else Any

    @property
    def _runweave_guards(self) -> Sequence[Policy]:
        """The guards of the agent that it begins with, which see its input before that is kept.

        A service knows a workflow by this name, which no program of a user's own has.
        """
        return self._nodes[0]._guards

    @property
    def output_type(self) -> Any:
        """The type that its last node gives, which for a choice or a race is a union."""
        kinds = sorted(self._nodes[-1]._output_types, key=lambda kind: kind is Any)
        return Union[tuple(kinds)]  # noqa: UP007

    async def run(self, input: In_contra, **options: Unpack[RunOptions]) -> WorkflowOutcome[Out_co]:
        """Run it to its end, or until it waits. With a store, the same id resumes."""
        return await self._execute(input, None, options)

    def run_sync(self, input: In_contra, **options: Unpack[RunOptions]) -> WorkflowOutcome[Out_co]:
        """Like `run`, for synchronous code."""
        return block_on(partial(self.run, input, **options), store=options.get("store"))

    def stream(
        self, input: In_contra, **options: Unpack[RunOptions]
    ) -> EventStream[StepStarted | StepCompleted | WorkflowEnded[Out_co]]:
        """Like `run`, but stream events: `async with workflow.stream(...) as events`."""

        async def work(send: Send[Any]) -> WorkflowEnded[Out_co]:
            return WorkflowEnded(await self._execute(input, send, options))

        return EventStream(work)

    async def _execute(
        self, input: Any, send: Send[Any] | None, options: RunOptions
    ) -> WorkflowOutcome[Any]:
        outputs: dict[str, Any] = {}
        value = to_input(str(input) if isinstance(input, Screened) else input)
        if guards := self._runweave_guards:
            text = input if isinstance(input, Screened) else plain(value)
            if isinstance(text := await screen_input(guards, text), Screened):
                value = Input(text, str(text))
        work = partial(self._run_nodes, value, send=send, outputs=outputs)
        start = {"input": digest(plain(value))}
        ended = await execute_call(
            work,
            self.name,
            self.capabilities,
            start,
            lambda stored: matches_stored_input(value, stored.get("input", "")),
            **options,
        )
        return WorkflowOutcome(**vars(ended), outputs=plain(outputs))

    async def _run_nodes(
        self, value: Any, run: Run, *, send: Send[Any] | None, outputs: dict[str, Any]
    ) -> Any:
        for node in self._nodes:
            node._check(run)
        flow = Flow(run, await self._checkpoint(run, value), send)
        with flow.span("workflow", {"name": self.name, "version": self.version}):
            for index, node in enumerate(self._nodes, 1):
                flow.readers = [r for after in self._nodes[index:][:1] for r in after._readers]
                value = outputs[node.id] = await node._run(flow, value)
            await run.flush()
        return self._nodes[-1]._load(flow, value)

    async def _checkpoint(self, run: Run, input: Any) -> Checkpoint:
        checkpoint = await Checkpoint.open(run, kind="runweave.workflow", version=1)
        layout = [node._layout for node in self._nodes]
        shape = {"name": self.name, "version": self.version, "layout": layout}
        if not checkpoint.payloads:
            data = plain(input)
            is_shown = run.parent is None and len(dump_json(data)) <= _LONGEST_SHOWN
            shown = {"shown": data} if is_shown else {}
            checkpoint.append({"t": "began", **shape, "input": digest(data), **shown})
        began, *notes = checkpoint.payloads
        with parsing(f"The checkpoint {checkpoint.id!r}"):
            for part, now in shape.items():
                if began[part] != now and not (part == "name" and is_found_by_content(run)):
                    raise InvalidPayload(
                        f"{checkpoint.id!r} began with the {part} {began[part]!r}, and now "
                        f"has {now!r}. Resume it with the old workflow, or choose another id."
                    )
            if not matches_stored_input(input, began["input"]):
                raise IdempotencyConflict(
                    f"{checkpoint.id!r} began with other input. Pass the same input to resume it, "
                    "or choose another id."
                )
            known = {node.id for node in self._nodes}
            if any(note["step"] not in known or note["t"] not in _NOTES for note in notes):
                raise ValueError("a note is outside the layout")
        return checkpoint

    def _body(self) -> Body:
        async def call(value: Any, run: Run, _: object) -> Any:
            outputs: dict[str, Any] = {}
            await self._run_nodes(value, run, send=None, outputs=outputs)
            return StoredOutput(outputs[self._nodes[-1].id])

        first, last = self._nodes[0], self._nodes[-1]
        return Body(
            self.name,
            call,
            lambda value: value,
            last._output,
            (self,),
            durable=True,
            readers=first._readers,
            guards=first._guards,
        )


def _as_node(work: Any) -> Node[Any, Any]:
    return work if isinstance(work, Node) else make_step(work, {})
