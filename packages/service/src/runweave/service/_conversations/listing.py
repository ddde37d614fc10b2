"""Reads conversations from a store, without their agents."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

from runweave.core import NotFound, Store
from runweave.core.extend import parsing
from runweave.core.store import Header

from .history import Said, read_said
from .log import EVENTS, Head, history_end
from .queue import INPUT

_PAGE = 200


@dataclass(frozen=True, slots=True)
class ConversationInfo:
    """A stored conversation."""

    key: str
    """Names it in the whole store. `id` does so only within its account and program."""
    id: str
    program: str
    agent: str
    account: str | None
    labels: Mapping[str, str] = field(hash=False)
    updated: datetime
    length: int
    """The number of entries in its history: its messages and its replies that have ended."""
    replying: str | None
    """The run of the reply that is under way."""
    unfinished: tuple[str, ...]
    """The runs of earlier replies that have left calls waiting."""
    position: int
    """The cursor to pass to `list_conversations` as `before`."""

    @classmethod
    async def _of(cls, store: Store, header: Header) -> Self:
        state, key = Head.of(header).state, header.root or ""
        return cls(
            key,
            state.id,
            state.program,
            state.agent,
            state.account,
            state.labels,
            datetime.fromtimestamp(header.updated, UTC),
            (await history_end(store, key)).length,
            state.current.id if state.current else None,
            tuple(state.unfinished),
            header.position,
        )


async def list_conversations(
    store: Store,
    *,
    labels: Mapping[str, str] | None = None,
    account: str | None = None,
    program: str | None = None,
    updated_after: datetime | None = None,
    updated_before: datetime | None = None,
    before: int | None = None,
    limit: int = 50,
) -> list[ConversationInfo]:
    """List conversations, newest first. With a filter, it reads them until enough match."""
    found: list[ConversationInfo] = []
    after, until = (time.timestamp() if time else None for time in (updated_after, updated_before))
    while len(found) < limit and (
        page := await store.headers(
            kind=EVENTS, updated_after=after, updated_before=until, before=before, limit=_PAGE
        )
    ):
        for header in page:
            state = Head.of(header).state
            if (
                len(found) < limit
                and (labels or {}).items() <= state.labels.items()
                and account in (None, state.account)
                and program in (None, state.program)
            ):
                found.append(await ConversationInfo._of(store, header))
        before = page[-1].position
    return found


async def read_conversation(
    store: Store, key: str, *, last: int = 100, end: int | None = None
) -> tuple[ConversationInfo, list[Said]]:
    """Give a conversation, and the `last` entries of its history before the offset `end`."""
    if (header := await store.header(f"{EVENTS}:{key}")) is None:
        raise NotFound("There is no such conversation. It may have been deleted or erased.")
    info = await ConversationInfo._of(store, header)
    return info, await read_said(store, key, info.length if end is None else end, last)


def conversation_key(job_input: Any) -> str | None:
    """Give the key of the conversation in which a job replies, if it is a reply."""
    if not (isinstance(job_input, dict) and INPUT in job_input):
        return None
    with parsing("The reply"):
        return str(job_input[INPUT][0])
