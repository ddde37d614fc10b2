"""A tool's output, and its stored form."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from functools import reduce
from operator import getitem
from typing import Any, Generic, Self, TypeVar, cast

from runweave.core import JsonObject
from runweave.core.extend import EffectId, copy_json, dump_json, parsing

from ._media import Content, content_from_json, content_to_json, find_media, with_media

R_co = TypeVar("R_co", covariant=True)


@dataclass(slots=True)
class ToolOutput:
    """An output that is more than one value. Any tool may return it."""

    data: Any = field(default=None, repr=False)
    """The structured value, which the output schema describes."""
    _: KW_ONLY
    content: Sequence[Content] = field(default=(), repr=False)
    """Text and media, shown to the model in order and before `data`."""
    is_error: bool = False
    """Whether it describes a failure. The output schema then does not apply."""
    host_only: bool = False
    """Whether no model may see it. An agent that gets such an output stops."""
    lost: bool = False
    """Whether someone marked an interrupted call as completed without supplying its output."""
    content_only: bool = False
    """Whether `content` says all that `data` does, so that a model is not shown both."""
    _media: Sequence[Sequence[Any]] = field(default=(), init=False, repr=False, compare=False)
    _members: Sequence[Sequence[Any]] = field(default=(), init=False, repr=False, compare=False)

    def to_json(self) -> JsonObject:
        """Return the form in which it is stored as an effect's output."""
        stored: JsonObject = {"data": self.data}
        if self.content:
            stored["content"] = list(map(content_to_json, self.content))
        if self._media:
            stored["media"] = list(self._media)
        if self._members:
            stored["members"] = list(self._members)
        if self.is_error or self.host_only or self.lost or self.content_only:
            stored |= {flag: True for flag in _FLAGS if getattr(self, flag)}
        return stored

    @classmethod
    def from_json(cls, stored: JsonObject) -> Self:
        """Read the output of `to_json`, or raise `InvalidPayload`."""
        if type(stored) is dict and len(stored) == 1 and "data" in stored:
            return cls(stored["data"])
        with parsing("A tool's stored output"):
            output = cls(stored["data"])
            output._read_rest(stored)
            return output

    def _read_rest(self, stored: JsonObject) -> None:
        self.content = tuple(map(content_from_json, stored.get("content", ())))
        self._media, self._members = stored.get("media", ()), stored.get("members", ())
        for flag in _FLAGS:
            setattr(self, flag, bool(stored.get(flag)))

    def _with_media_of(self, value: object) -> Self:
        """Return a copy that shows as media what was media in `value`, whose JSON is in `data`."""
        marked = copy(self)
        marked._media = find_media(value, self.data)
        return marked

    def _shown(self) -> list[Content]:
        """Return what a model is shown: `content`, and then `data` as text and media."""
        shown, data = list(self.content), self._tagged() if self._members else self.data
        if self._media:
            return shown + with_media(data, self._media)
        if data is None or self.content_only:
            return shown
        text = data if isinstance(data, str) else dump_json(data)
        return shown if text in shown else [*shown, text]

    def _tagged(self) -> Any:
        """Return `data` with a `_type` in each member of a union, but for media."""
        data, media = copy_json(self.data), [path for _, *path in self._media]
        for tag, *path in self._members:
            if path not in media:
                reduce(getitem, path, data)["_type"] = tag
        return data


_FLAGS = ("is_error", "host_only", "lost", "content_only")


@dataclass(slots=True, kw_only=True)
class CallResult(ToolOutput, Generic[R_co]):
    """The result of a finished call. A replayed result compares equal to the original."""

    effect_id: EffectId | None = field(default=None, compare=False)
    replayed: bool = field(default=False, compare=False)
    """Whether it came from the record, and the tool did not run."""
    _load: Callable[[Any, JsonObject | None], Any] | None = field(
        default=None, repr=False, compare=False
    )
    _note: JsonObject | None = field(default=None, repr=False, compare=False)
    _recorded_at: tuple[str, str | None] | None = field(default=None, repr=False, compare=False)
    """Its run's id and its name, if it ran just now with no key or approval, and so unedited."""

    def _read_rest(self, stored: JsonObject) -> None:
        super(CallResult, self)._read_rest(stored)
        self._note = stored.get("note")  # which restores the Python types of `data`

    @property
    def output(self) -> R_co:
        """`data` as the function's return type. It is None if the output was `lost`."""
        is_empty = self.data is None and not (self._note or self.lost)
        if self._load is None or self.is_error or is_empty:
            return cast(R_co, self.data)
        return cast(R_co, self._load(self.data, self._note))
