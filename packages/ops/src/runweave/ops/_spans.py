"""The tree of what a run did: built from its journal, effects and inbox with no I/O.

A span is identified by its address, so resumed work stays one span, with an interval for each
attempt. Each rise in the root's usage is added to the span that caused it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property

from runweave.core import Event, Failure, InboxItem, JsonObject, RunweaveError, Usage
from runweave.core.extend import segment
from runweave.effect import Answer, Decision, EffectRecord
from runweave.model import Response, ToolCall

Asked = tuple[InboxItem, Answer | None]

_NOT_FAILURES = frozenset({"waiting", "in_doubt", "cancelled"})


@dataclass
class Span:
    """One agent, turn, call, step or question."""

    key: str
    """Unique within the execution, and the same each time the run is read."""
    path: str
    kind: str
    name: str
    status: str = "running"
    intervals: list[tuple[float, float]] = field(default_factory=list)
    """The start and end of each attempt, in Unix time. For a question, when it was open."""
    tokens: int = 0
    cost: Decimal = Decimal(0)
    error: str | None = None
    """The kind of its error."""
    message: str | None = None
    agent: str | None = None
    """The name of the agent whose transcript is at `path`."""
    effect: EffectRecord | None = None
    call: ToolCall | None = None
    asked: Asked | None = None
    children: list["Span"] = field(default_factory=list)
    failure: Failure | None = None
    """Why it failed or came into doubt, if it began here and that is stored."""
    settlements: list[Decision] = field(default_factory=list)
    is_priced: bool = False
    """Whether any model call in it had a price."""
    is_unpriced: bool = False
    """Whether any had none, so that `cost` leaves it out."""

    @property
    def start(self) -> float:
        return self.intervals[0][0]

    @property
    def seconds(self) -> float:
        return sum(end - start for start, end in self.intervals)

    @property
    def started(self) -> datetime:
        return datetime.fromtimestamp(self.start, UTC)

    @property
    def error_text(self) -> str:
        """Its error in words: the reason if that is stored, or else the kind."""
        if self.failure and (self.failure.is_own or self.failure.status or not self.message):
            return str(self.failure)
        return self.message or (f"error: {self.error.replace('_', ' ')}" if self.error else "")

    @cached_property
    def response(self) -> Response | None:
        if self.kind != "model" or self.effect is None or self.effect.state != "completed":
            return None
        with suppress(RunweaveError):  # a program's own model effect may hold anything
            return Response.from_json(self.effect.output)
        return None

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Span"]]:
        """Give this span and all below it in order, each with its depth."""
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)

    def summary(self) -> JsonObject:
        """Give it as JSON, without its children or any content."""
        return {
            "path": self.path,
            "kind": self.kind,
            "name": self.name,
            "status": self.status,
            "started": self.started.isoformat(),
            "seconds": round(self.seconds, 6),
            "tokens": self.tokens,
            "cost": format(self.cost, "f"),
            "error": self.error and {"kind": self.error, "message": self.message},
            **({"failure": self.failure.to_json()} if self.failure else {}),
            **({"unpriced": True} if self.is_unpriced else {}),
            "effect": self.effect and self.effect.id,
        }

    def to_json(self) -> JsonObject:
        return self.summary() | {"children": [child.to_json() for child in self.children]}


def build_tree(
    name: str,
    events: Sequence[Event],
    effects: Iterable[EffectRecord],
    asked: Iterable[Asked],
    *,
    live_at: float | None,
    failures: Mapping[tuple[str, int], Failure],
    decisions: Iterable[Decision],
) -> Span:
    """Give the root span. `live_at` is the time now, or None if no process holds the run."""
    tree = _Tree(name, effects, failures)
    for event in events:
        tree.add_event(event)
    if live_at is None:
        tree.end_all("interrupted")
    else:
        tree.now = max(tree.now, live_at)
        tree.end_all("running")
    for item, answer in asked:
        tree.add_inbox_item(item, answer)
    for decision in decisions:
        tree.add_settlement(decision)
    _total(tree.root)
    return tree.root


class _Tree:
    def __init__(
        self,
        name: str,
        effects: Iterable[EffectRecord],
        failures: Mapping[tuple[str, int], Failure],
    ) -> None:
        self._failures = failures
        self.now = 0.0
        self.root = Span("", "", "run", name)
        self._spans = {"": self.root}
        self._effects = {record.id: record for record in effects}
        self._open: dict[str, tuple[Span, int]] = {}  # with the number of starts not yet ended
        self._by_start_event: dict[tuple[str, int], Span] = {}  # an end event's `cause`
        self._by_effect: dict[str, Span] = {}
        self._runs: dict[str, Span] = {}
        self._turns: dict[str, Span] = {}
        self._charged_to: dict[str, Span] = {}  # each run's latest model call, or group of steps
        self._usage = Usage()

    def add_event(self, event: Event) -> None:
        if event.type == "run.started" and event.parent_run_id is None:
            self.end_all("interrupted")
        self.now = max(self.now, event.micros / 1e6)
        run = self._runs.get(event.run_id, self.root)
        match event.type.removeprefix("runweave."):
            case "run.started":
                self._start_run(event)
            case "effect.requested":
                self._start_effect(event, run)
            case "agent/started":
                run.agent = event.data["agent"]
                if run.kind == "run":
                    run.kind, run.name = "agent", event.data["agent"]
            case "agent/turn.started":
                self._end_turn(event.run_id, "completed")
                name = f"turn-{event.data['turn']}"
                turn = self._span(_join(run.path, name), "turn", str(event.data["turn"]))
                self._turns[event.run_id] = self._begin(turn, event)
            case "agent/tool.started" | "agent/delegation.started":
                self._start_call(event)
            case "agent/completed" | "agent/failed":
                self._end_turn(event.run_id, _status(event))
            case "workflow/workflow.started" if run.kind == "run":
                run.kind, run.name = "workflow", event.data["name"]
            case "workflow/step.started":
                name = event.data["step"]
                step = self._span(_join(run.path, name), "step", name)
                self._charged_to[event.run_id] = self._begin(step, event)
            case "context/called":
                run.kind, run.name = "reactor", event.data["reactor"]
            case "budget.updated":
                self._spend(event, run)
            case _ if event.cause and event.type.endswith(_ENDINGS):
                if span := self._by_start_event.pop(
                    (event.cause.run_id, event.cause.sequence), None
                ):
                    self._end(span, _status(event), event)

    def _span(
        self, path: str, kind: str, name: str, key: str | None = None, *, below: str | None = None
    ) -> Span:
        """Find or add the span for `key`, by default `path`, under its nearest ancestor."""
        if (span := self._spans.get(key or path)) is None:
            above = path if below is None else below
            while above not in self._spans:
                above = above.rpartition("/")[0]
            span = self._spans[key or path] = Span(key or path, path, kind, name)
            self._spans[above].children.append(span)
        return span

    def _start_run(self, event: Event) -> None:
        span = self.root
        if event.parent_run_id is not None:
            parent, name = self._runs.get(event.parent_run_id, self.root), event.data["name"]
            span = self._span(_join(parent.path, name), "run", name)
        self._runs[event.run_id] = self._begin(span, event)

    def _start_effect(self, event: Event, run: Span) -> None:
        id = event.data["effect"]
        record = self._effects.get(id)
        kind, _, name = (record.capability if record else event.data["capability"]).partition(":")
        kind, name = record.kind if record else kind, name or kind
        name = name.rpartition("/")[2] if kind == "step" else name
        if record is None:  # under a store-wide key that is erased, or of format 1
            call = self._open_call(event.run_id, name)
            span = call or self._span(run.path, kind, name, f"/effect/{id}")
        elif record.named:
            key = f"/model/{record.path}" if kind == "model" else None
            span = self._span(record.path, kind, name, key)
        else:
            place = f"{segment(record.capability.split(':', 1)[-1])}/{segment(record.key or '')}"
            span = self._span(_join(record.path, place), kind, name, below=record.path)
        self._by_effect[id], span.effect = span, record
        self._begin(span, event)
        if kind == "model":
            self._charged_to[event.run_id] = span

    def _open_call(self, run_id: str, name: str) -> Span | None:
        """Find a call of this tool in the current turn whose effect has not started yet."""
        calls = turn.children if (turn := self._turns.get(run_id)) else []
        fresh = (call for call in calls if self._open.get(call.key, (call, 0))[1] == 1)
        return next((call for call in fresh if call.call and call.name == name), None)

    def _start_call(self, event: Event) -> None:
        turn = self._turns.get(event.run_id, self.root)
        model = self._spans.get(f"/model/{turn.path}")
        calls = model.response.tool_calls if model and model.response else []
        for number, call in enumerate(calls, 1):
            if call.id[:128] == event.data["call"]:
                kind = "agent" if "delegation" in event.type else "tool"
                span = self._span(f"{turn.path}/call-{number}", kind, call.name)
                span.call = call
                self._begin(span, event)

    def _spend(self, event: Event, run: Span) -> None:
        before, self._usage = self._usage, Usage.from_json(event.data)
        latest = self._charged_to.get(event.run_id)
        charged = latest if latest and latest.key in self._open else run
        charged.tokens += self._usage.tokens - before.tokens
        charged.cost += self._usage.cost - before.cost
        if self._usage.cost > before.cost:
            charged.is_priced = True
        elif self._usage.tokens > before.tokens:
            known = charged.response.usage.cost if charged.response else event.data.get("cost")
            charged.is_priced |= known is not None
            charged.is_unpriced |= known is None

    def _begin(self, span: Span, event: Event) -> Span:
        _, count = self._open.get(span.key, (span, 0))
        if not count:
            span.intervals.append((self.now, self.now))
            span.error = span.message = span.failure = None
        self._open[span.key] = span, count + 1
        self._by_start_event[event.run_id, event.sequence] = span
        return span

    def _end(self, span: Span, status: str, event: Event | None = None) -> None:
        _, count = self._open.pop(span.key, (span, 1))
        if count > 1:
            self._open[span.key] = span, count - 1
        span.status, span.intervals[-1] = status, (span.intervals[-1][0], self.now)
        if event is not None:
            span.failure = span.failure or self._failures.get((event.run_id, event.sequence))
        if status == "completed":
            span.failure = None
        if status == "failed" and event is not None:
            stored = (span.effect.error if span.effect else None) or {}
            span.error = span.error or stored.get("kind") or event.data.get("error")
            span.message = span.message or stored.get("message") or event.data.get("message")
            if span.error == "approval_denied" and span is not self.root:
                span.status, span.error, span.message, span.failure = "refused", None, None, None

    def _end_turn(self, run_id: str, status: str) -> None:
        if turn := self._turns.pop(run_id, None):
            self._end(turn, status)

    def end_all(self, status: str) -> None:
        for span, _ in list(self._open.values()):
            self._end(span, status)
        self._open.clear()
        self._turns.clear()

    def add_inbox_item(self, item: InboxItem, answer: Answer | None) -> None:
        if item.kind == "in_doubt" and (span := self._by_effect.get(item.details["effect_id"])):
            span.status, span.asked = "in_doubt", (item, None)
            return
        span = self._span(item.address.partition("/")[2], item.kind, item.prompt, f"/ask/{item.id}")
        began = item.created.timestamp()
        span.asked = item, answer
        span.intervals = [(began, max(began, answer.time.timestamp() if answer else self.now))]
        if answer is None:
            span.status = "waiting"
        elif item.kind == "approval":
            refused = "expired" if answer.expired else "refused"
            span.status = "approved" if answer.approved else refused
        else:
            span.status = "answered"

    def add_settlement(self, decision: Decision) -> None:
        if decision.action != "settled":
            return
        if span := self._by_effect.get(decision.item.details["effect_id"]):
            span.settlements.append(decision)
            if span.effect and span.effect.state == "started" and span.status != "in_doubt":
                span.status = "running" if span.status == "running" else "settled"


_ENDINGS = (".completed", ".failed", ".cancelled", ".waiting")


def _status(event: Event) -> str:
    error: str | None = event.data.get("error")
    if error is not None and error in _NOT_FAILURES:
        return "cancelled" if error == "cancelled" else "waiting"
    return event.name.rpartition(".")[2]


def _join(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name


def _total(span: Span) -> None:
    for child in span.children:
        _total(child)
        span.tokens += child.tokens
        span.cost += child.cost
        span.is_priced |= child.is_priced
        span.is_unpriced |= child.is_unpriced
    if span.error and not (span.failure or span.message):
        failed = (child for child in reversed(span.children) if child.error == span.error)
        span.failure = next((child.failure for child in failed if child.failure), None)
    span.children.sort(key=lambda child: child.start)
