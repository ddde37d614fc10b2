"""Says in words why a finished call no longer stands."""

from .records import Call, Query
from .state import State

CODE_CHANGED = "its code changed"
_LISTS_CHANGED = "the artifacts or links that it listed changed"
_SHOWN = 3


def source_changed(query: Query) -> str:
    return f"what it read from {query[1]!r} changed"


def changed_reads(state: State, call: Call) -> list[str]:
    """List the ids that are no longer as a call read them, other than by its own writes."""
    found = []
    for id, seen in call.reads.items():
        now = state.live(id)
        if (now.number if now else None) != seen and state.makers.get(id) is not call:
            found.append(id)
    return found


def deleted_results(state: State, call: Call) -> list[str]:
    return [id for id in call.created if state.live(id) is None]


def reason_to_redo(state: State, call: Call) -> str:
    """Give what has changed since a call was made, or nothing if it still stands."""
    reasons = [CODE_CHANGED] if state.is_outdated(call) else []
    for id in changed_reads(state, call):
        how = "was removed" if state.live(id) is None else "changed"
        reasons.append(f"{id!r} {'was added' if call.reads[id] is None else how}")
    reasons += [f"its result {id!r} was deleted" for id in deleted_results(state, call)]
    if not reasons and call.queries and call.slot in state.dirty:
        kinds = (source_changed(q) if q[0] == "source" else _LISTS_CHANGED for q in call.queries)
        reasons.append(" or ".join(dict.fromkeys(kinds)))
    if not reasons:
        stale = (id for id in call.reads if id in state.stale and id not in call.made)
        reasons += [f"{id!r} is stale" for id in stale]
    more = f" and {len(reasons) - _SHOWN} more" if len(reasons) > _SHOWN else ""
    return ", ".join(reasons[:_SHOWN]) + more
