"""Reading one entry of a ledger: its types, and the call that it describes."""

import re

from runweave.core import InboxItem, JsonObject, digest
from runweave.core.extend import segment

from .._basics.record import UNKNOWN_TASK, Call

# What the fold keeps for later, when a wrong type could no longer be traced to the store.
_TEXTS = "id path kind capability effect subject prompt item text by scope execution about address"
_TYPES: dict[str, type] = dict.fromkeys(_TEXTS.split(), str) | dict.fromkeys(
    ("details", "error", "edit", "schema", "returns"), dict
)
_TYPES |= dict.fromkeys(("cancels", "ask", "first"), int)
_LAST_TIME = 6e10  # as far as a datetime reaches
_AGENTS_CALL = re.compile(r"call-\d+")


def require_types(entry: JsonObject) -> None:
    for key, value in entry.items():
        if key in _TYPES and type(value) is not _TYPES[key]:
            raise TypeError(key)
    if "time" in entry and not abs(entry["time"]) < _LAST_TIME:
        raise ValueError("time")


def require_start_types(entry: JsonObject) -> None:
    """Check the entry that begins an effect. It is quicker to look only at what the fold keeps."""
    if "returns" in entry or not (
        type(entry["id"]) is type(entry["path"]) is str
        and type(entry["kind"]) is type(entry["capability"]) is type(entry["effect"]) is str
        and abs(entry["time"]) < _LAST_TIME
    ):
        require_types(entry)


def read_call(entry: JsonObject, path: str) -> Call:
    """Read the call that a `started` or `called` entry describes."""
    kind, capability, key = entry["kind"], entry["capability"], entry.get("key")
    call = Call(kind, capability, entry["effect"], entry["input"], "", key=key, path=path)
    if (facts := entry.get("call")) is not None:
        require_types(facts)
        for name, fact in facts.items():
            setattr(call, name, fact)
        call.delay = float(call.delay)
    elif not entry.get("named", True):
        call.scope = entry["path"]
    else:
        call.scope, _, call.name = path.rpartition("/")
        if key is None and _was_numbered(call.name.partition("~")[0], kind, capability):
            call.name, call.by_content, call.task = None, True, UNKNOWN_TASK
    return call


def _was_numbered(name: str, kind: str, capability: str) -> bool:
    """Format 1 named a call with no label after its capability, and did not say that it had."""
    prefix, _, rest = capability.partition(":")
    if prefix in ("tool", "extension", "resource", "prompt"):
        return name == segment(rest)
    return name == "model" if kind == "model" else kind == "tool" and not _AGENTS_CALL.match(name)


def numbered_question(item: InboxItem, path: str) -> Call | None:
    """Give the call with no label for which format 1 stored only this question, if it did."""
    scope, _, name = path.rpartition("/")
    name, details = name.partition("~")[0], item.details
    if item.kind == "approval" and name == segment(item.subject) and "capability" in details:
        call = Call("tool", details["capability"], "unknown", details.get("input"), scope)
    elif item.kind == "question" and name == "question":
        call = Call("question", "question", "unknown", wording(item.to_json()), scope)
    else:
        return None
    call.path, call.by_content, call.task = path, True, UNKNOWN_TASK
    return call


def wording(asked: JsonObject) -> str:
    """Give the digest by which a question is matched."""
    return digest([asked[part] for part in ("kind", "subject", "prompt", "details")])[:16]
