"""A2A 1.0 over JSON-RPC. The SDK reads and writes the wire, and this answers its methods."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict
from starlette.requests import Request
from starlette.responses import Response

from runweave.core import JsonObject, digest
from runweave.service.conversations import MessageReceived

from .._access.access import Access
from .._http.limits import Limits
from .._http.messages import for_at_most
from .._problems import problem_of
from .a2a_tasks import Task, Update, split_task_id
from .following import Decision, apply

_WORDS = {"yes": True, "y": True, "approve": True, "approved": True, "no": False, "n": False}
_HOW_TO_ANSWER = (
    'This task takes only "yes" or "no", or a data part {"approval": ID, "approved": true} for '
    "each approval. To say anything else, send it with the contextId and no taskId."
)


def card(name: str, url: str) -> JsonObject:
    """Describe an agent by its name alone, since anyone may read this."""
    about = f"The agent {name}."
    scheme = a2a.HTTPAuthSecurityScheme(scheme="bearer")
    described = a2a.AgentCard(
        name=name,
        description=about,
        version="1",
        supported_interfaces=[
            a2a.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        capabilities=a2a.AgentCapabilities(streaming=True),
        security_schemes={"bearer": a2a.SecurityScheme(http_auth_security_scheme=scheme)},
        security_requirements=[a2a.SecurityRequirement(schemes={"bearer": a2a.StringList()})],
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[a2a.AgentSkill(id="chat", name=name, description=about, tags=["chat"])],
    )
    return MessageToDict(described)


async def respond(access: Access, agent: str, request: Request, limits: Limits) -> Response:
    await request.body()  # here, so that one that is too large is refused as on any route
    return await JsonRpcDispatcher(_Handler(access, agent, limits)).handle_requests(request)


@contextmanager
def _as_a2a_errors() -> Iterator[None]:
    """Translate errors, since the SDK would send the text of any that it does not know."""
    try:
        yield
    except errors.A2AError:
        raise
    except Exception as error:
        problem = problem_of(error)
        if problem.status_code in (403, 429):  # A2A leaves these to HTTP
            raise problem from None
        kind = errors.InternalError if problem.status_code >= 500 else errors.InvalidParamsError
        raise kind(problem.detail) from None


class _Handler(RequestHandler):
    def __init__(self, access: Access, agent: str, limits: Limits) -> None:
        self._access, self._agent, self._limits = access, agent, limits

    async def _find(self, id: str) -> Task:
        context, message_id = split_task_id(id)
        chat = self._access.chat(self._agent, context)
        if (message := await chat.message(message_id)) is None:
            raise errors.TaskNotFoundError
        await (task := Task(chat, message)).catch_up()
        return task

    async def _take(self, params: a2a.SendMessageRequest) -> Task:
        message = params.message
        if not message.message_id or message.role != a2a.Role.ROLE_USER:
            raise errors.InvalidParamsError("A message needs a messageId and the role ROLE_USER.")
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        if message.task_id:
            return await self._answer(await self._find(message.task_id), message)
        if not all(part.HasField("text") for part in message.parts):
            raise errors.ContentTypeNotSupportedError("This agent takes only text.")
        # A retry must find the same conversation, so a new one is named after its first message.
        context = message.context_id or f"a2a-{digest(message.message_id)[:32]}"
        chat, text = self._access.chat(self._agent, context), _text_of(message)
        await (task := Task(chat, await chat.send(text, message.message_id))).catch_up()
        return task

    async def _answer(self, task: Task, message: a2a.Message) -> Task:
        """Store a message's decisions. Its id is their note, so that a retry decides no others."""
        chat, note = task.chat, f"A2A message {message.message_id}"
        if message.context_id not in ("", chat.id):
            raise errors.InvalidParamsError("The task belongs to another context.")
        chat.require_approver()
        if note in [await chat.note_of(each) for each in task.decided]:
            return task
        if not (approvals := task.following.exchange.approvals):
            raise errors.UnsupportedOperationError(
                "The task waits for no answer. Send the message with the contextId and no taskId."
            )
        decisions = [replace(each, note=note) for each in _decisions(message, list(approvals))]
        await apply(chat, decisions, approvals.values())
        task.following.exchange.expect(approvals=[each.approval for each in decisions])
        return task

    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        with _as_a2a_errors():
            task = await self._take(params)
            if not params.configuration.return_immediately:
                async for event in task.following.live():
                    task.take(event)
            return task.whole(_history_length(params.configuration))

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[a2a.Task | Update]:
        with _as_a2a_errors():
            task = await self._take(params)
            yield task.whole(_history_length(params.configuration))
            async for event in task.following.live():
                if (update := task.take(event)) is not None:
                    yield update
            yield task.status_update()

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[a2a.Task | Update]:
        with _as_a2a_errors():
            task = await self._find(params.id)
            if task.following.exchange.has_ended:
                raise errors.UnsupportedOperationError("The task has ended. Use GetTask.")
            yield task.whole()
            status, events = task.status(), task.following.live(through_waits=True)
            async for event in for_at_most(self._limits.stream_seconds, events):
                if (update := task.take(event)) is not None:
                    yield update
                if not task.following.exchange.has_ended and status != (status := task.status()):
                    yield task.status_update()
            yield task.status_update()

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _as_a2a_errors():
            return (await self._find(params.id)).whole(_history_length(params))

    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        with _as_a2a_errors():
            task = await self._find(params.id)
            if task.following.exchange.has_ended or not await _stop(task):
                raise errors.TaskNotCancelableError(
                    "The task has ended, is queued behind another, or has a call that was approved."
                )
            return task.whole()

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        with _as_a2a_errors():
            start, size = params.page_token or "0", min(params.page_size or 50, 100)
            if not (params.context_id and start.isdecimal() and len(start) < 10 and size > 0):
                raise errors.InvalidParamsError(
                    "Give a contextId, a pageSize above zero, and only a pageToken that you got."
                )
            if params.HasField("status_timestamp_after"):
                raise errors.InvalidParamsError("Tasks cannot be listed by their time.")
            chat, tasks = self._access.chat(self._agent, params.context_id), list[Task]()
            active: list[Task] = []
            for event in await chat.stored(None):
                for task in active:
                    if task.following.exchange.take(event):
                        task.take(event)
                if isinstance(event, MessageReceived):
                    tasks.append(Task(chat, event))
                    active = [t for t in active if not t.following.exchange.has_ended] + tasks[-1:]
            found = [t for t in reversed(tasks) if params.status in (0, t.status().state)]
            end = int(start) + size
            return a2a.ListTasksResponse(
                tasks=[task.whole(_history_length(params)) for task in found[int(start) : end]],
                next_page_token=str(end) if end < len(found) else "",
                page_size=size,
                total_size=len(found),
            )

    async def _refuse_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = _refuse_push
    on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = _refuse_push
    on_delete_task_push_notification_config = _refuse_push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("There is no extended card.")


async def _stop(task: Task) -> bool:
    """Interrupt a task's reply and withdraw its calls. Say whether that has stopped it."""
    following, exchange, chat = task.following, task.following.exchange, task.chat
    if exchange.is_busy:
        replying = (await chat.snapshot(last=0)).replying
        if replying is None or replying.reply not in exchange.replies:
            return False
        await chat.interrupt(replying.reply)
        async for event in following.live():
            task.take(event)
    has_withdrawn = False
    while calls := [*(each.call for each in exchange.approvals.values()), *exchange.waiting]:
        if not (has_withdrawn := await chat.withdraw_if_waiting(calls[0])):
            return False
        exchange.expect(calls=calls[:1])
        async for event in following.live():
            task.take(event)
        if following.paused:
            return False
    ending = exchange.ending
    return has_withdrawn or (ending is not None and ending.status == "interrupted")


def _text_of(message: a2a.Message) -> str:
    return "\n\n".join(part.text for part in message.parts if part.text)


def _history_length(params: Any) -> int | None:
    return params.history_length if params.HasField("history_length") else None


def _decisions(message: a2a.Message, open: list[str]) -> list[Decision]:
    """Read a message as decisions. Other text is refused, so that small talk refuses no call."""
    given = [MessageToDict(part.data) for part in message.parts if part.HasField("data")]
    if not given:
        approved = _WORDS.get(_text_of(message).strip().rstrip(".!").lower())
        given = [{"approval": id, "approved": approved} for id in open]
    decisions = []
    for each in given:
        data = each if isinstance(each, dict) else {}
        id = data.get("approval", open[0] if len(open) == 1 else None)
        if id not in open or not isinstance(data.get("approved"), bool):
            raise errors.InvalidParamsError(_HOW_TO_ANSWER)
        decisions.append(Decision.of(id, data["approved"], data.get("reason")))
    return decisions
