"""Errors that something outside the run can lift, so that under a worker the run waits.

They are a spent account, and those that leave a question or a doubt for a person.
"""

from dataclasses import replace
from decimal import Decimal

from runweave.core import (
    Account,
    BudgetExceeded,
    IdempotencyConflict,
    InboxItem,
    Wait,
    Waiting,
    get_account,
    get_execution,
)
from runweave.core.extend import HARMLESS, Control, segment
from runweave.effect import Inbox, ReconciliationError
from runweave.effect.extend import cause_of, is_safe_to_resume

from .._jobs.ending import Ending
from .._jobs.funds import Shortfall, terms_of
from .._jobs.job import Job
from .settings import Settings

_LONGEST_PAUSE = 300.0


def leaves(error: BaseException) -> list[BaseException]:
    """Give the errors of a group, or else the error itself."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in leaves(inner)]
    return [error]


def waits_on(id: str, error: BaseException) -> Waiting | None:
    """Give what the execution `id` waits for after an error, or None if it has failed."""
    causes = _causes(error)
    if not all(_is_unpaid(cause) or _asks_a_person(cause) for cause in causes):
        return None
    names = (cause.account or "" for cause in causes if isinstance(cause, BudgetExceeded))
    return Waiting(waits=(Wait(f"{id}:account", "account", id, segment(id), n) for n in names))


async def ending_of(job: Job, error: BaseException, settings: Settings) -> Ending:
    """Describe a run that was stored as waiting on an error."""
    stored = await get_execution(job.store, job.id)
    items = await Inbox(job.store, clock=settings.clock).items(job.id)
    at = stored.wakes_at.timestamp() if stored.wakes_at else None
    ending = Ending("waiting", stored.usage, inbox=tuple(items), waits=stored.waits, wakes_at=at)
    for cause in _causes(error):
        if isinstance(cause, BudgetExceeded):
            ending = replace(ending, inbox=tuple(filter(_needs_a_person, items)))
            return await _until_paid(job, ending, cause, settings)
    if not items and (await Control.read(job.store, job.id)).answered <= job.replied:
        raise error  # nothing would ever wake it
    return ending


def _needs_a_person(item: InboxItem) -> bool:
    """Leave out the reads and model calls that were cut off, which the resume makes again."""
    facts = item.details
    return item.kind != "in_doubt" or not (facts["kind"] == "model" or facts["effect"] in HARMLESS)


async def _until_paid(
    job: Job, ending: Ending, refusal: BudgetExceeded, settings: Settings
) -> Ending:
    account = await get_account(job.store, refusal.account or "", clock=settings.clock)
    since = now = settings.clock.time()
    times = [ending.wakes_at, account.renews.timestamp() if account.renews else None]
    if _has_room(account, refusal):
        # Other runs held what was left, or the limit or period changed just now.
        before = job.ending.shortfall if job.ending else None
        since = before.since if before and before.terms == terms_of(account) else now
        times.append(now + max(min(now - since, _LONGEST_PAUSE), settings.retries.pause))
    waits = (replace(w, until=account.renews) if w.kind == "account" else w for w in ending.waits)
    return replace(
        ending,
        waits=tuple(waits),
        wakes_at=min(filter(None, times), default=None),
        shortfall=Shortfall(account.name, terms_of(account), since),
    )


def _has_room(account: Account, refusal: BudgetExceeded) -> bool:
    limit = account.limits.to_json().get(refusal.resource)
    spent = account.spent.to_json().get(refusal.resource, 0)
    needed = max(Decimal(refusal.needed or 0), Decimal(0))
    return limit is None or Decimal(spent) + needed <= Decimal(limit)


def _causes(error: BaseException) -> list[BaseException]:
    """Look into groups, and through a workflow's report of the step that raised."""
    found = []
    for leaf in leaves(error):
        found += [leaf] if (cause := cause_of(leaf)) is leaf else _causes(cause)
    return found


def is_safe(error: BaseException) -> bool:
    """Say whether resuming may get past an error, as it may past a rate limit."""
    return all(map(is_safe_to_resume, _causes(error)))


def is_conflict(error: BaseException) -> bool:
    """Say whether an error means that the program no longer fits what the run has stored."""
    return any(isinstance(cause, IdempotencyConflict) for cause in _causes(error))


def _is_unpaid(error: BaseException) -> bool:
    return isinstance(error, BudgetExceeded) and error.account is not None


def _asks_a_person(error: BaseException) -> bool:
    has_question = isinstance(error, IdempotencyConflict) and error.question is not None
    return has_question or isinstance(error, ReconciliationError)
