"""`Exchange`: picks out of a conversation's events those that follow from one request."""

from collections.abc import Iterable

from .events import (
    ApprovalDecided,
    ApprovalRequested,
    CallWaiting,
    ConversationEvent,
    HandedOff,
    MessageReceived,
    ReplyEnded,
    ReplyStarted,
    ToolReturned,
)


class Exchange:
    """All that follows from some messages or replies: their calls, and the replies that tell those.

    It is for an interface that answers each request by itself. Give `take` the conversation's
    events in order, from before the first reply starts.
    """

    def __init__(self, messages: Iterable[str] = (), replies: Iterable[str] = ()) -> None:
        self.replies = set(replies)
        """The ids of its replies so far."""
        self.ending: ReplyEnded | None = None
        """The end of the last of them."""
        self.approvals: dict[str, ApprovalRequested] = {}
        """The approvals that its calls wait for, by id."""
        self.waiting: dict[str, str] = {}
        """By call, what else it waits for, as in `CallWaiting`."""
        self._unanswered, self._decided = set(messages), set[str]()
        self._replying = set(replies)
        self._woken: set[str] = set()  # calls that wait no more, and that no reply has told
        self._is_handed_off = False

    @property
    def is_busy(self) -> bool:
        """Whether more is to come without anyone's help. If not, it has ended or it waits."""
        under_way = self._unanswered or self._replying or self._woken or self._decided
        return bool(under_way) or self._is_handed_off

    @property
    def has_ended(self) -> bool:
        """Whether nothing more will ever come."""
        return not (self.is_busy or self.approvals or self.waiting)

    def expect(self, *, approvals: Iterable[str] = (), calls: Iterable[str] = ()) -> None:
        """Count as busy until a worker has acted on these answered approvals or withdrawn calls."""
        self._decided.update(approvals)
        self._woken.update(calls)

    def take(self, event: ConversationEvent) -> bool:
        """Take note of the next event, and say whether it belongs to this exchange."""
        if isinstance(event, MessageReceived | HandedOff):
            return False
        if isinstance(event, ReplyStarted | ReplyEnded):
            self._adopt(event)
        if event.reply not in self.replies:
            return False
        match event:
            case ReplyStarted():
                self._replying.add(event.reply)
                self._woken -= set(event.calls)
                self._is_handed_off = False
            case ReplyEnded():
                self._replying.discard(event.reply)
                self._unanswered -= set(event.answers)
                self.ending, self._is_handed_off = event, event.status == "handed_off"
            case ApprovalRequested():
                self.approvals[event.approval] = event
                self.waiting.pop(event.call, None)
                self._woken.discard(event.call)
            case ApprovalDecided():
                self.approvals.pop(event.approval, None)
                self._decided.discard(event.approval)
                if all(each.call != event.call for each in self.approvals.values()):
                    self._woken.add(event.call)
            case CallWaiting():
                self.waiting[event.call] = event.reason
                self._woken.discard(event.call)
            case ToolReturned():
                self.waiting.pop(event.call, None)
                if event.is_withdrawn:
                    self._woken.discard(event.call)
                elif event.reply not in self._replying:
                    self._woken.add(event.call)
        return True

    def _adopt(self, event: ReplyStarted | ReplyEnded) -> None:
        """Count a reply in. One that took up a steering message says so only at its end."""
        calls = event.calls if isinstance(event, ReplyStarted) else ()
        if self._is_handed_off or {*event.answers, *calls} & (self._unanswered | self._woken):
            self.replies.add(event.reply)
