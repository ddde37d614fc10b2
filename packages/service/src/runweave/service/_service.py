"""`Service`: starts runs, and keeps them going."""

import inspect
from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from typing import Any, Self, Unpack

from runweave.agent import Agent
from runweave.core import Budget, Clock, InvalidInput, Journal, KeepErrors, Store
from runweave.core.extend import clock_of, new_id, require_key
from runweave.effect import Checked, Recovery
from runweave.effect.extend import outside_any_run, repeating_run

from ._conversations.conversation import Conversation
from ._conversations.feed import Feed
from ._conversations.guarded import GuardedProgram
from ._conversations.program import AgentProgram
from ._handle import Handle, Link
from ._jobs import requests
from ._jobs.once import start_once
from ._jobs.submission import StartOptions, Submission, require_name
from ._rules.limit import Limit
from ._rules.program import Program, Target
from ._rules.schedule import Missed, Overlap, Schedule
from ._work.checking import check_jobs
from ._work.engine import Engine
from ._work.settings import InboxHook, Retries, Settings
from ._work.worker import working


class Service:
    """Runs programs in the background, and keeps them going across crashes, waits and deploys.

    It works while its `async with` block runs, which also opens the store. With `work=False` it
    only submits. `programs` are agents, workflows and `async def main(run, input)` functions,
    under their own names or as a dict by name. A name alone stands for one served elsewhere.

    At most `concurrency` runs work here at once; one that waits takes no place. A worker that is
    silent for `lease` seconds loses its runs to another. On leaving the block, calls in flight get
    `grace` seconds to end, and the runs are handed on. It looks at the store every `poll` seconds.

    `policies` and `journal` go to each run. Unless the policies have a `Recovery`, interrupted
    reads and model calls are retried. `on_inbox` is told of each new inbox item, at least once.
    `engine` is `runweave.temporal.Temporal`, or by default the store itself. `clock` is by default
    the store's.

    Since nobody watches a worker's terminal, the text of a program's exception is stored, redacted.
    With `keep_errors=False` only its class and place are.
    """

    def __init__(
        self,
        store: Store,
        programs: Iterable[Target | str] | Mapping[str, Target] = (),
        *,
        work: bool = True,
        engine: Engine | None = None,
        concurrency: int = 100,
        lease: float = 30.0,
        grace: float = 20.0,
        poll: float = 0.1,
        retries: Retries | None = None,
        on_inbox: InboxHook | None = None,
        keep_errors: bool = True,
        policies: Iterable[object] = (),
        journal: Journal | None = None,
        clock: Clock | None = None,
    ) -> None:
        if not (on_inbox is None or _is_async(on_inbox)):
            raise InvalidInput("`on_inbox` is an `async def` function that takes the inbox item.")
        clock = clock or clock_of(store)
        self.store = store
        """Where the runs are kept."""
        self._programs: dict[str, Program] = {}
        self._elsewhere: set[str] = set()
        self._link = Link(store, clock, self._programs)
        self._feed = Feed(store, clock, poll, self._link.changed)
        if isinstance(programs, str) or not isinstance(programs, Iterable):
            raise InvalidInput("Give the programs in a list, as in `Service(store, [support])`.")
        if isinstance(programs, Mapping):
            for name, target in programs.items():
                self._add(target, name)
        else:
            for each in programs:
                if isinstance(each, str):
                    self._elsewhere.add(require_name(each, "A program's name"))
                else:
                    self._add(each)
        recovery = Recovery(retry_safe=True, retry_models=True)
        self._settings = Settings(
            store=store,
            programs=self._programs,
            concurrency=concurrency,
            lease=lease,
            grace=grace,
            poll=poll,
            policies=(*policies, recovery, *[KeepErrors()] * keep_errors),
            journal=journal,
            retries=retries or Retries(),
            on_inbox=on_inbox,
            clock=clock,
        )
        self._work, self._engine = work, engine
        self._stack: AsyncExitStack | None = None

    @property
    def programs(self) -> Mapping[str, Target | None]:
        """Its programs by name, with None for each that is served elsewhere."""
        return dict.fromkeys(self._elsewhere) | {n: p.target for n, p in self._programs.items()}

    @property
    def is_open(self) -> bool:
        """Whether its `async with` block is running."""
        return self._stack is not None

    async def start(
        self,
        program: Target | str,
        input: Any = ...,
        /,
        *,
        id: str | None = None,
        again: bool = False,
        **options: Unpack[StartOptions],
    ) -> Handle[Any]:
        """Store a run for the workers. Once this returns, it goes on whatever becomes of us.

        Starting an id again with the same input changes nothing, but resumes it if it had failed or
        was cancelled. Another input raises `IdempotencyConflict`. With `again` the input is
        replaced, and the program is run at least once more, after any attempt that is under way.
        An agent's `on_input` sees the text before it is stored, and may raise `InputRefused`.

        A durable program's own code, outside its tools, must give an `id` and not `again`. It then
        starts that id once, however often it resumes, and leaves alone a run that is there.
        """
        submission = self._submission(program, input, {"id": id, **options})
        caller, id = repeating_run("start", id), id or new_id()
        if caller is None:
            submission = await self._screen(submission)
            await (requests.submit if again else requests.start)(self.store, id, submission)
        elif again:
            raise requests.repeated("`start(again=True)`", caller, id)
        else:
            await start_once(caller, self.store, id, submission, self._screen)
        self._link.changed()
        return self.handle(id)

    def handle(self, id: str) -> Handle[Any]:
        """Give the handle of a run that any process has started."""
        return Handle(id, self._link)

    def conversation(
        self,
        agent: Agent[Any] | str,
        id: str,
        *,
        account: str | None = None,
        labels: Mapping[str, str] | None = None,
        budget: Budget | None = None,
    ) -> Conversation:
        """Give the conversation with one of its agents, which begins with its first message.

        `id` counts only within the account and the agent. Each reply is a run that spends from
        `account`, has `labels` and may spend `budget`.
        """
        if not isinstance(program := self._programs.get(self._require(agent)), AgentProgram):
            raise InvalidInput("A conversation needs an `Agent` that this service was given.")
        return Conversation(program, self.handle, id, account, labels, budget)

    def schedule(
        self,
        program: Target,
        input: Any = ...,
        /,
        *,
        cron: str,
        timezone: str = "UTC",
        name: str | None = None,
        missed: Missed = "latest",
        overlap: Overlap = "allow",
        **options: Unpack[StartOptions],
    ) -> None:
        """Start one run at each time of a cron line, under the id `NAME-20270131T020000Z`.

        `name` is by default the program's, which need not be among the service's programs yet.
        Of the times that passed while no worker was up, `missed` starts the `latest`, `all` or
        none (`skip`). With `overlap="skip"` a time is dropped while the last run has not ended.
        """
        self._require_closed("a schedule")
        if "id" in options:
            raise TypeError("A scheduled run's id is made from `name` and its due time.")
        if not isinstance(program, str) and self._name_of(program) is None:
            self._add(program)
        submission = self._submission(program, input, options)
        name = submission.program if name is None else name
        if any(other.name == name for other in self._settings.schedules):
            raise InvalidInput(f"There is a schedule {name!r} already. Give each its own `name`.")
        schedule = Schedule(name, cron, timezone, missed, overlap, submission)
        self._settings = replace(self._settings, schedules=(*self._settings.schedules, schedule))

    def limit(
        self,
        *programs: Target | str,
        concurrency: int | None = None,
        per_key: int | None = None,
        rate: int | None = None,
        per: float = 1.0,
    ) -> None:
        """Limit some programs together, or else all of them, over all their workers.

        At most `concurrency` of their runs work at once, and `per_key` with any one `key`. At most
        `rate` start or resume in any `per` seconds. Give every worker the same limits.
        """
        self._require_closed("a limit")
        limit = Limit(frozenset(map(self._require, programs)), concurrency, per_key, rate, per)
        self._settings = replace(self._settings, limits=(*self._settings.limits, limit))

    async def check(self) -> list[Checked]:
        """Say what these programs would make of each unfinished run, and act on nothing.

        Call it on the new code before a deploy, without entering the service; see `check_resume`.
        """
        async with AsyncExitStack() as stack:
            await self._open_store(stack)
            return await check_jobs(self._settings, self._elsewhere)

    def as_worker(self, engine: Engine | None = None) -> Self:
        """Make it work once it is opened, even if it was made with `work=False`, and give it back.

        So a web app can share one service with its workers, as `runweave worker FILE` does.
        """
        self._require_closed("a worker")
        self._work, self._engine = True, engine or self._engine
        return self

    async def __aenter__(self) -> Self:
        if self._stack is not None:
            raise InvalidInput("The service is open already. Enter it once, and share it.")
        async with AsyncExitStack() as stack:
            await self._open_store(stack)
            stack.push_async_callback(self._feed.close)
            if self._work and (self._programs or self._settings.schedules):
                limits = tuple(limit.over(self._programs) for limit in self._settings.limits)
                schedules = [
                    replace(each, submission=await self._screen(each.submission))
                    for each in self._settings.schedules
                ]
                settings = replace(self._settings, limits=limits, schedules=tuple(schedules))
                worker = working(settings, self._engine, self._link.ended)
                with outside_any_run():  # its tasks inherit this context
                    self._link.look_soon = await stack.enter_async_context(worker)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        stack, self._stack, self._link.look_soon = self._stack, None, None
        if stack is not None:
            await stack.aclose()

    async def _open_store(self, stack: AsyncExitStack) -> None:
        if isinstance(self.store, AbstractAsyncContextManager):
            await stack.enter_async_context(self.store)
        await require_key(self.store, now=True)

    def _add(self, target: Target, name: str | None = None) -> None:
        program = (
            AgentProgram(target, name, self._feed, self._programs)
            if isinstance(target, Agent)
            else GuardedProgram(target, name)
        )
        if self._programs.setdefault(program.name, program).target != program.target:
            raise InvalidInput(
                f"Two programs have the name {program.name!r}. Rename one, or give the programs "
                "as a dict by name."
            )

    def _name_of(self, program: Target | str) -> str | None:
        if isinstance(program, str):
            return program if program in self._programs or program in self._elsewhere else None
        return next((name for name, p in self._programs.items() if p.target == program), None)

    def _require(self, program: Target | str) -> str:
        if (name := self._name_of(program)) is None:
            shown = getattr(program, "name", None) or getattr(program, "__name__", program)
            known = ", ".join(map(repr, sorted({*self._programs, *self._elsewhere}))) or "none"
            raise InvalidInput(
                f"{shown!r} is not one of the service's programs, which are: {known}. Add it to "
                "the list that `Service` is given."
            )
        return name

    def _submission(
        self, program: Target | str, input: Any, options: Mapping[str, Any]
    ) -> Submission:
        if (name := self._require(program)) in self._programs:
            input = self._programs[name].encode(input)
        elif input is ...:
            input = None
        return Submission.of(name, input, self._settings.clock.time(), options)

    async def _screen(self, submission: Submission) -> Submission:
        if (program := self._programs.get(submission.program)) is not None:
            return await program.screen(submission)
        await requests.refuse_if_guarded(self.store, submission.program)
        return submission

    def _require_closed(self, what: str) -> None:
        if self._stack is not None:
            raise InvalidInput(f"Add {what} before `async with service:`.")


def _is_async(function: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
