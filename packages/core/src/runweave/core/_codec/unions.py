"""Tells the members of a union apart in JSON, where pydantic would take the first that fits.

The schema gives each member a `_type` with its class's name. An object without one is read as the
member that knows most of its keys, if that is valid and no other does as well.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError, to_json

from .._values.json import JsonObject
from .arguments import json_with_secrets
from .json_form import Path, is_plain, keyed
from .schema import Record, SchemaNode

TAG = "_type"
_AMBIGUOUS = "ambiguous_member"
_ANY_OBJECT = frozenset({"dict", "any"})


class Unions:
    """The unions of models, dataclasses and typed dicts within one type."""

    def __init__(self, root: SchemaNode) -> None:
        self._root = root
        unions = [place for place in root.places() if _is_open_choice(place)]
        self.names: dict[type, str] = {}
        """The tag of each class that needs one."""
        for record in (record for place in unions for record in place.records):
            if record.cls not in self.names:
                name = record.cls.__name__
                tags = (name if number == 1 else f"{name}{number}" for number in count(1))
                self.names[record.cls] = next(t for t in tags if t not in self.names.values())

    def tag_schema(self, cls: type, schema: JsonObject) -> JsonObject:
        """Add the tag to a class's JSON Schema. It comes first, so that a model writes it first."""
        if cls in self.names and "properties" in schema:
            tag = {"type": "string", "const": self.names[cls]}
            schema["properties"] = {TAG: tag, **schema["properties"]}
            schema["required"] = [TAG, *schema.get("required", ())]
        return schema

    def choose(self, value: Any, *, need_tags: bool = False) -> Any:
        """Replace each object of a union with an instance of its member, and drop the tags.

        Raises `ValidationError` for an object that is invalid or ambiguous.
        """
        return self._walk(value, self._root, (), need_tags) if self.names else value

    def members_in(self, value: Any, data: Any, path: Path = ()) -> Iterator[list[Any]]:
        """Go through a value beside its JSON, and give each member's tag and then its path."""
        parts: list[tuple[Any, Any]] = []
        if isinstance(data, dict):
            if tag := next((self.names[c] for c in type(value).__mro__ if c in self.names), None):
                yield [tag, *path]
            parts = [(key, part) for _, key, part in keyed(value, data, path)]
        elif isinstance(data, list) and isinstance(value, list | tuple) and len(value) == len(data):
            parts = list(enumerate(value))
        for key, part in parts:
            yield from self.members_in(part, data[key], (*path, key))

    def _walk(self, value: Any, place: SchemaNode, path: Path, need_tags: bool) -> Any:
        if type(value) in (list, tuple):
            items = enumerate(value)
            return type(value)(self._walk(v, place[i], (*path, i), need_tags) for i, v in items)
        if type(value) is not dict or place.untyped:
            return value
        members = place.records
        if TAG in value and any(member.cls in self.names for member in members):
            members = [m for m in members if self.names.get(m.cls) == value[TAG]]
            if not members:
                raise self._tag_error("unknown_member", "It is no such type", place, path)
            value = {key: part for key, part in value.items() if key != TAG}
        elif _is_open_choice(place) and not place.kinds & _ANY_OBJECT:
            members = [] if need_tags else _likeliest(members, value)
        else:
            fitting = [member for member in members if _fits_literals(member, value)]
            alone = len(fitting) == 1 and not place.kinds & _ANY_OBJECT
            return self._parts(value, fitting[0].place if alone else place, path, need_tags)
        return self._only_valid(members, value, place, path, need_tags)

    def _parts(self, value: JsonObject, place: SchemaNode, path: Path, need_tags: bool) -> Any:
        return {k: self._walk(v, place[k], (*path, k), need_tags) for k, v in value.items()}

    def _only_valid(
        self, members: list[Record], value: JsonObject, place: SchemaNode, path: Path, need: bool
    ) -> Any:
        valid: dict[type, Any] = {}
        problems: list[InitErrorDetails] = []
        for member in members:
            try:
                parts = self._parts(value, member.place, (), need)
                valid.setdefault(member.cls, validate(member.validator, parts, value))
            except ValidationError as error:
                problems += _below(path, error)
                if any(each["type"] == _AMBIGUOUS for each in error.errors()):
                    raise ValidationError.from_exception_data("union", problems) from None
        if len(valid) == 1:
            return valid.popitem()[1]
        if problems and not valid:
            raise ValidationError.from_exception_data("union", problems)
        raise self._tag_error(_AMBIGUOUS, "Its type is not clear", place, path)

    def _tag_error(self, kind: str, fact: str, place: SchemaNode, path: Path) -> ValidationError:
        names = " or ".join(f'"{self.names[m.cls]}"' for m in place.records if m.cls in self.names)
        error = PydanticCustomError(kind, "{why}", {"why": f'{fact}: set "{TAG}" to {names}'})
        location: Any = path
        return ValidationError.from_exception_data(
            "union", [{"type": error, "loc": location, "input": {}}]
        )


def validate(validator: Any, chosen: Any, given: Any) -> Any:
    """Validate what `Unions.choose` made of `given`: as JSON if it is JSON, else as objects."""
    if not is_plain(chosen):
        with suppress(Exception):  # its JSON may still fit, as a model's does a dict
            return validator.validate_python(chosen)
    value = validator.validate_json(to_json(json_with_secrets(chosen)))
    if is_plain(chosen) or chosen is given:
        return value
    return validator.validate_python(chosen, strict=False)  # JSON would lose the chosen members


def holds_tag(value: Any) -> bool:
    if isinstance(value, dict):
        return TAG in value or any(map(holds_tag, value.values()))
    return isinstance(value, list | tuple) and any(map(holds_tag, value))


def reads_none(place: SchemaNode, value: JsonObject) -> bool:
    """Say whether the classes at a place have fields, and none has a key of this object."""
    members = place.records
    if not members or place.kinds & {*_ANY_OBJECT, "function-before", "function-wrap"}:
        return False
    return all(m.fields and not m.takes_extra and not value.keys() & m.fields for m in members)


def _is_open_choice(place: SchemaNode) -> bool:
    """Say whether several classes may stand at a place, and nothing of theirs tells them apart."""
    members = place.records
    if len({m.cls for m in members}) < 2 or place.chooses or any(TAG in m.fields for m in members):
        return False
    for key in members[0].literals:
        if all(key in m.literals and not m.may_omit(key) for m in members):
            values = [value for m in members for value in m.literals[key]]
            if len(set(values)) == len(values):
                return False
    return True


def _fits_literals(member: Record, value: JsonObject) -> bool:
    return all(value[key] in allowed for key, allowed in member.literals.items() if key in value)


def _likeliest(members: list[Record], value: JsonObject) -> list[Record]:
    """Give the members that know most of an object's keys. One that knows none is no reading."""

    def known(member: Record) -> int:
        return len(value.keys() & member.fields.keys())

    fitting = [m for m in members if _fits_literals(m, value) and (known(m) or not value)]
    fitting = fitting or [member for member in members if known(member)]
    most = max(map(known, fitting), default=0)
    return [member for member in fitting if known(member) == most]


def _below(path: Path, error: ValidationError) -> Iterator[Any]:
    """Give an error's problems again, with `path` before the location of each."""
    for each in error.errors():
        known = "url" in each
        kind = each["type"] if known else PydanticCustomError(each["type"], each["msg"])
        yield {**each, "type": kind, "loc": (*path, *each["loc"])}
