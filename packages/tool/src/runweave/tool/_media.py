"""The media in a tool's output, which a model is shown as media and never as base64 text."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, field
from typing import Any

from runweave.core import JsonObject
from runweave.core.extend import Codec, dump_json, frozen

_KINDS = ("Image", "Audio", "Document", "Text")
_SOURCES = ("data", "url", "file_id", "artifact", "text")


@frozen
class ToolBlob:
    """An image, a sound or a document in a tool's output. `data` is base64."""

    media_type: str
    data: str = field(repr=False)
    name: str | None = None


@frozen
class ToolLink:
    """A resource that a tool's output points to."""

    uri: str
    name: str | None = None
    media_type: str | None = None


@frozen(kw_only=True)
class LinkedMedia(ToolLink):
    """A tool's `Image`, `Audio` or `Document` that has an address or an id in place of data."""

    kind: str
    """The name of its class."""
    fields: JsonObject = field(hash=False)


Content = str | ToolBlob | ToolLink


def content_to_json(item: Any) -> Any:
    if kind := _kind_of(item):
        item = _content(kind, asdict(item))
    return item if isinstance(item, str) else asdict(item)


def content_from_json(item: Any) -> Content:
    if isinstance(item, str):
        return item
    return (LinkedMedia if "kind" in item else ToolLink if "uri" in item else ToolBlob)(**item)


def find_media(value: Any, data: Any) -> list[list[Any]]:
    """Return the kind of each piece of media in a value, followed by its path in the JSON."""
    if Codec.is_plain(value) or not (places := list(_candidates(data, ()))):
        return []
    kinds = {_source(asdict(part)): kind for kind, part in _media_in(value)}
    return [[kinds[source], *path] for path, source in places if source in kinds]


def with_media(data: Any, media: Sequence[Sequence[Any]]) -> list[Content]:
    """Return JSON as text and media. Inside an object, a number stands for each piece."""
    whole, pieces = [Codec.keep(data)], list[Content]()
    in_order = isinstance(data, list) and all(len(each) == 2 for each in media)
    for kind, *path in media:
        holder: Any = whole
        *steps, last = 0, *path
        for step in steps:
            holder = holder[step]
        if kind == "Text":
            holder[last] = holder[last]["text"]
            continue
        pieces.append(_content(kind, holder[last]))
        holder[last] = pieces[-1] if in_order or not path else f"[attachment {len(pieces)}]"
    if in_order:
        return [item if isinstance(item, Content) else dump_json(item) for item in whole[0]]
    return [whole[0]] if isinstance(whole[0], Content) else [dump_json(whole[0]), *pieces]


def _content(kind: str, fields: JsonObject) -> Content:
    if kind == "Text":
        return str(fields["text"])
    name, media_type = fields.get("name"), fields["media_type"]
    if fields.get("data") is not None:
        return ToolBlob(media_type, fields["data"], name)
    return LinkedMedia(_source(fields) or "", name, media_type, kind=kind, fields=fields)


def _kind_of(value: object) -> str | None:
    if isinstance(value, ToolBlob):
        return "ToolBlob"
    model = sys.modules.get("runweave.model")  # until it is imported, none of its media exists
    return next((k for k in _KINDS if model and isinstance(value, getattr(model, k))), None)


def _source(fields: JsonObject) -> str | None:
    return next((fields[key] for key in _SOURCES if isinstance(fields.get(key), str)), None)


def _media_in(value: Any) -> Iterator[tuple[str, Any]]:
    if kind := _kind_of(value):
        yield kind, value
    else:
        for _, part in Codec.parts_of(value):
            yield from _media_in(part)


def _candidates(data: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], str]]:
    is_part = isinstance(data, dict) and ("media_type" in data or "signature" in data)
    if is_part and (source := _source(data)):
        yield path, source
    for key, part in Codec.parts_of(data) if isinstance(data, dict | list) else ():
        yield from _candidates(part, (*path, key))
