"""An agent as a service's program, which runs its replies as well as its plain runs."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from runweave.agent import Agent
from runweave.agent.extend import Reply
from runweave.core import (
    InvalidInput,
    NotFound,
    Outcome,
    RunOptions,
    Store,
    Usage,
    get_execution,
    request_cancel,
)
from runweave.core.extend import parsing
from runweave.effect import Inbox

from .._jobs.ending import Ending
from .._jobs.index import stream_of
from .._jobs.job import Job
from .._jobs.submission import Submission
from .._rules.program import Program
from .endings import Result, end_reply, report_calls, report_waits
from .events import ReplyPaused
from .feed import Feed, Topic
from .guarded import GuardedProgram
from .log import Change, read_events
from .queue import INPUT
from .replying import Replying
from .shown import Shown
from .state import Brief, Current
from .tools import reachable


class AgentProgram(GuardedProgram):
    """`programs` are all of the service's, among which a handoff may look for a name."""

    def __init__(
        self, agent: Agent[Any], name: str | None, feed: Feed, programs: Mapping[str, Program]
    ) -> None:
        super().__init__(agent, name)
        self.agent, self.feed, self._programs = agent, feed, programs

    def agents(self) -> dict[str, Agent[Any]]:
        """Give by name all who may answer in its conversations."""
        served = {n: p.agent for n, p in self._programs.items() if isinstance(p, AgentProgram)}
        others = {each.name: each for agent in served.values() for each in reachable(agent)}
        own = {each.name: each for each in reachable(self.agent)}
        return others | served | own | {self.name: self.agent}

    def awaits_guard(self, submission: Submission) -> bool:
        return super().awaits_guard(submission) and not _is_reply(submission.input)

    def load(self, submission: Submission) -> Any:
        return submission.input if _is_reply(submission.input) else super().load(submission)

    async def run(self, submission: Submission, options: RunOptions) -> Outcome[Any]:
        if not _is_reply(stored := submission.input):
            return await super().run(submission, options)
        feed, id = self.feed.on(options.get("store")), options["id"] or ""
        if (found := await _find(feed, stored, id)) is None:
            return await _close(feed.store, id)
        topic, brief = found
        agents = self.agents()
        agent = agents.get(brief.agent, self.agent)  # a deploy may have removed it
        return await Replying(topic, brief, agent).run(options, agents)

    async def ended(self, job: Job, ending: Ending) -> None:
        """Tell the conversation of a reply that is held up, or that failed or was cancelled."""
        stored = job.submission.input
        if ending.status == "completed" or not _is_reply(stored):
            return
        if (found := await _find(self.feed, stored, job.id)) is None:
            return
        if ending.status != "waiting":
            await _give_up(*found, ending)
            return
        kinds = [*(wait.kind for wait in ending.waits), *(item.kind for item in ending.inbox)]

        result = Result(found[1], None, "waiting", Usage(), ending.inbox, ending.waits)

        async def pause(change: Change) -> None:
            if change.state.current is not None and change.state.current.id == job.id:
                change.state.current.is_paused = True
                change.add(ReplyPaused(job.id, kinds[0] if kinds else "other"))
            else:  # its run may have stopped before it came to its calls, as when a tool is gone
                report_waits(change, result)

        await found[0].change(pause)


def _is_reply(stored: Any) -> bool:
    return isinstance(stored, dict) and INPUT in stored


async def _find(feed: Feed, stored: Any, reply: str) -> tuple[Topic, Brief] | None:
    """Give a reply's conversation and brief, unless nothing more is expected of it."""
    key, at = stored[INPUT]
    if (head := await (topic := feed.topic(key)).load()) is None:
        return None
    if reply not in (head.state.current and head.state.current.id, *head.state.unfinished):
        return None
    if (entry := await topic.entry(at)) is None:
        return None
    with parsing("The conversation"):
        return topic, Brief.model_validate(entry)


async def _close(store: Store, id: str) -> Outcome[Any]:
    """End a job whose worker died after the reply's end was stored, and refuse any other."""
    with suppress(NotFound):
        execution = await get_execution(store, id)
        if execution.status == "completed":
            return Outcome(id=execution.id, status="completed", usage=execution.usage)
    raise InvalidInput(
        "This reply is over: its conversation has gone on, or was deleted. Send a new message."
    )


async def end_if_deleted(topic: Topic, current: Current) -> None:
    """End a reply whose job somebody has deleted, since nothing else would."""
    if await topic.feed.store.header(stream_of(current.id)) is None:
        for entry in await read_events(topic.feed.store, topic.key, current.at, 1):
            await _give_up(topic, Brief.model_validate(entry), Ending("cancelled"))


async def _give_up(topic: Topic, brief: Brief, ending: Ending) -> None:
    """End a reply from what its run has stored, and close the approvals that nothing will use."""
    store, id, inbox = topic.feed.store, brief.reply, Inbox(topic.feed.store)
    reply, usage = None, Usage()
    if any(item.kind == "approval" for item in await inbox.items(id)):
        await request_cancel(store, id)
    with suppress(NotFound):
        usage = (await get_execution(store, id)).usage
        reply = await Reply.read(store, id)
        reply.give_up_calls()
    error = ending.error["kind"] if ending.error and ending.status == "failed" else None
    result = Result(brief, reply, "failed" if error else "cancelled", usage, error=error)
    answers = {item.id: answer for item, answer in await inbox.answers(id)}

    async def end(change: Change) -> None:
        if (current := change.state.current) is None or current.id != id:
            await report_calls(change, result, answers)
            return
        shown = await Shown.read(topic, current, change.start)
        # Only text that was shown is kept, since the rest may have been held back.
        texts = reply.texts(held_back=False) if reply else {}
        kept = {part: text for part, text in texts.items() if part in shown.parts}
        shown.catch_up(kept, reply.calls() if reply else ())
        await end_reply(change, result, shown)

    await topic.change(end)
