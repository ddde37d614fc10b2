"""Delegates to a remote A2A agent.

The tool may be entered any number of times. All that it sends is in a step, which is stored and
never repeated, and all else only reads the remote task.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import httpx
from a2a import types as a2a
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.types import TaskState as State
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from runweave.core import InvalidInput, JsonObject, digest
from runweave.core.extend import new_id
from runweave.effect import OutcomeUnknown, sleep
from runweave.tool import Tool, ToolContext, ToolError, tool

_FAILURES = {
    State.TASK_STATE_FAILED: "failed",
    State.TASK_STATE_CANCELED: "was cancelled",
    State.TASK_STATE_REJECTED: "was rejected",
}
_UNDER_WAY = (State.TASK_STATE_SUBMITTED, State.TASK_STATE_WORKING)
_REFUSALS = (
    errors.InvalidParamsError,
    errors.InvalidRequestError,
    errors.MethodNotFoundError,
    errors.ContentTypeNotSupportedError,
    errors.UnsupportedOperationError,
    errors.VersionNotSupportedError,
    errors.TaskNotFoundError,
)
_LONGEST_SLEEP, _MOST_SLEEPS = 600, 1000  # about a week


def remote_agent(
    url: str,
    *,
    name: str,
    description: str,
    headers: Mapping[str, str] | None = None,
    approval: bool = False,
    patience: float = 30.0,
) -> Tool[str]:
    """Make a tool that gives a task to the A2A agent whose card is under `url`.

    The task is sent once. If it is unknown whether it arrived, it waits in the inbox as in doubt.
    The tool follows it for `patience` seconds, and from then on looks between durable sleeps. What
    the remote agent asks goes to the inbox, never to the model. `headers` are never stored.
    """
    try:
        base = httpx.URL(url.removesuffix("/.well-known/agent-card.json"))
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host:
        raise InvalidInput("A remote agent's `url` begins with https:// or http://, and a host.")
    remote = _Remote(base, dict(headers or {}))

    async def delegate(input: str, context: ToolContext) -> str:
        return await _Delegation(remote, context, patience).run(input)

    return tool(
        delegate, name=name, description=description, effect="idempotent_write", approval=approval
    )


class _Remote:
    def __init__(self, url: httpx.URL, headers: dict[str, str]) -> None:
        self._url, self._headers = url, headers

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Client]:
        """Raise `ToolError` if the card cannot be had, or would send the headers elsewhere."""
        url = self._url
        async with httpx.AsyncClient(headers=self._headers, timeout=60) as http:
            try:
                card = await A2ACardResolver(http, str(url)).get_agent_card()
                places = [httpx.URL(each.url) for each in card.supported_interfaces]
                here = [(p.scheme, p.netloc) == (url.scheme, url.netloc) for p in places]
                for at in reversed(range(len(here))):
                    if not here[at]:
                        del card.supported_interfaces[at]
                bindings = ["JSONRPC", "HTTP+JSON"]
                config = ClientConfig(
                    streaming=False, httpx_client=http, supported_protocol_bindings=bindings
                )
                client = ClientFactory(config).create(card)
            except (errors.A2AError, httpx.InvalidURL, ValueError) as error:
                raise ToolError(
                    "The remote agent's card cannot be read, or offers no HTTP interface on its "
                    "own host. Nothing was sent.",
                    retry="safe",
                ) from error
            yield client

    async def send(self, text: str, task: a2a.Task | None = None) -> JsonObject:
        """Give the id of the remote `task`, or the `text` if it was answered with no task."""
        message = a2a.Message(
            message_id=new_id(),
            role=a2a.Role.ROLE_USER,
            parts=[a2a.Part(text=text)],
            task_id=task.id if task else None,
            context_id=task.context_id if task else None,
        )
        soon = a2a.SendMessageConfiguration(return_immediately=True)
        async with self.connected() as client:
            try:
                request = a2a.SendMessageRequest(message=message, configuration=soon)
                [reply] = [each async for each in client.send_message(request)]
            except errors.A2AError as error:
                if (why := _refusal(error)) is not None:
                    raise ToolError(f"The remote agent refused it: {why}", retry="safe") from error
                raise OutcomeUnknown("The remote agent may have got the message.") from error
        if reply.HasField("task"):
            return {"task": reply.task.id}
        return {"text": _text(reply.message.parts)}

    async def follow(self, id: str, seconds: float) -> a2a.Task | None:
        """Poll a task until it is no longer under way, or the time is up. None is unreachable."""
        task, pause, clock = None, 0.05, asyncio.get_running_loop().time
        deadline = clock() + seconds
        try:
            with suppress(ToolError):
                async with self.connected() as client:
                    while True:
                        task = await client.get_task(a2a.GetTaskRequest(id=id))
                        if task.status.state not in _UNDER_WAY or clock() + pause > deadline:
                            break
                        await asyncio.sleep(pause := min(pause * 1.5, 2))
        except errors.TaskNotFoundError:
            raise _lost("The remote agent has lost the task") from None
        except errors.A2AError:
            return None
        return task


class _Delegation:
    """One entry into the tool."""

    def __init__(self, remote: _Remote, context: ToolContext, patience: float) -> None:
        self._remote, self._context, self._patience = remote, context, patience
        self._seconds = 0.0  # for which to poll, which is only worth it just after a send

    async def run(self, input: str) -> str:
        sent = await self._context.step("send", partial(self._send, input))
        if isinstance(sent, dict) and "text" in sent:
            return str(sent["text"])
        if not (isinstance(sent, dict) and "task" in sent):
            raise _lost("The task was sent, but its id is unknown")
        answered: set[str] = set()
        while task := await self._remote.follow(sent["task"], self._seconds):
            state, parts = task.status.state, task.status.message.parts
            if state == State.TASK_STATE_COMPLETED:
                made = _text(part for each in task.artifacts for part in each.parts)
                return made or _text(parts)
            if state in _FAILURES:
                raise ToolError(f"The remote task {_FAILURES[state]}. {_text(parts)}".strip())
            question = digest([task.status.message.message_id, _text(parts)])[:16]
            if state != State.TASK_STATE_INPUT_REQUIRED or question in answered:
                break
            answered.add(question)
            prompt = _text(parts) or "The remote agent needs more input."
            answer = await self._context.ask(prompt, subject="remote_agent", question=question)
            await self._context.step(f"answer-{question}", partial(self._send, answer.text, task))
        if self._context.run.store is None:
            raise _lost("The remote task has not ended, and a run with no store cannot wait")
        for count in range(_MOST_SLEEPS):  # those that are over pass, and the next ends this entry
            await sleep(self._context.run, "remote task", min(2**count, _LONGEST_SLEEP))
        raise _lost("The remote task has not ended in a week")

    async def _send(self, text: str, task: a2a.Task | None = None) -> Any:
        self._seconds = self._patience
        return await self._remote.send(text, task)


def _refusal(error: errors.A2AError) -> str | None:
    """Say why a message was refused, if the error shows that nothing came of it."""
    cause = error.__cause__
    if isinstance(error, _REFUSALS):
        return str(error)
    if isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout):
        return "it cannot be reached."
    if isinstance(cause, httpx.HTTPStatusError) and cause.response.is_client_error:
        return None if cause.response.status_code == 408 else f"HTTP {cause.response.status_code}."
    return None


def _lost(why: str) -> ToolError:
    return ToolError(f"{why}. It may have been done, so do not send it again.")


def _text(parts: Iterable[a2a.Part]) -> str:
    shown = (
        json.dumps(MessageToDict(part.data))
        if part.HasField("data")
        else part.text or part.url or (part.filename and f"[The file {part.filename}]")
        for part in parts
    )
    return "\n\n".join(filter(None, shown))
