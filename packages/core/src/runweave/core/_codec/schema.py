"""What a type allows at each place in a value, read from pydantic's core schema."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

Schema = Mapping[str, Any]

_ANY: Schema = {"type": "any"}
_WRAPPED = ("schema", "lax_schema", "json_schema", "arguments_schema")
_COLLECTIONS = frozenset({"list", "set", "frozenset", "generator", "deque"})
_MAPPINGS = frozenset({"dict", "frozendict", "ordered-dict", "counter"})


class SchemaNode:
    """The schemas that may apply at one place: several, below a union."""

    def __init__(self, schemas: list[Schema], definitions: dict[str, Schema]) -> None:
        self._given, self._definitions = schemas, definitions
        self._below: dict[object, SchemaNode] = {}

    @classmethod
    def of(cls, schema: Schema = _ANY) -> "SchemaNode":
        """Give the node for a whole value."""
        return cls([schema], {})

    @cached_property
    def _schemas(self) -> list[Schema]:
        found, waiting = {}, list(self._given)
        while waiting:
            if id(schema := waiting.pop()) not in found:
                found[id(schema)] = schema
                waiting += self._alternatives(schema)
        return list(found.values())

    def _alternatives(self, schema: Schema) -> Iterator[Schema]:
        self._definitions.update({each["ref"]: each for each in schema.get("definitions", ())})
        if schema.get("schema_ref") in self._definitions:
            yield self._definitions[schema["schema_ref"]]
        yield from (schema[key] for key in _WRAPPED if isinstance(schema.get(key), dict))
        yield from schema.get("steps", ())
        choices = schema.get("choices", ())
        for choice in choices.values() if isinstance(choices, dict) else choices:
            yield choice[0] if isinstance(choice, tuple) else choice

    @cached_property
    def kinds(self) -> frozenset[str]:
        """The names that pydantic gives the types here, such as `decimal`."""
        return frozenset(schema["type"] for schema in self._schemas)

    @cached_property
    def classes(self) -> frozenset[type]:
        """The models, dataclasses, named tuples and enums that are declared here."""
        named = (each.get("cls", each.get("function")) for each in self._schemas)
        return frozenset(each for each in named if isinstance(each, type))

    @cached_property
    def all_classes(self) -> frozenset[type]:
        """The classes that are declared here or anywhere below."""
        named = (each.get("cls", each.get("function")) for each in _within(self._given))
        return frozenset(each for each in named if isinstance(each, type))

    @cached_property
    def bare(self) -> bool:
        """Whether the type has no serializer or alias of its own, here or below."""
        marks = {"serialization", "serialization_alias", "serialization_exclude"}
        return not any(marks & each.keys() for each in _within(self._given))

    @cached_property
    def untyped(self) -> bool:
        """Whether the type here is `Any`, which stands for JSON."""
        checked = any(kind.startswith("function") for kind in self.kinds)
        return "any" in self.kinds and not checked

    @cached_property
    def _by_key(self) -> bool:
        return any(
            "fields" in each or each["type"] in ("tuple", "arguments") for each in self._schemas
        )

    def __getitem__(self, key: object) -> "SchemaNode":
        """Give the node for a field, by name or alias, or for an item."""
        key = key if self._by_key else None
        if (place := self._below.get(key)) is None:
            below = [inner for schema in self._schemas for inner in _below(schema, key)]
            if not below:  # it may be a model's extra field
                models = (each for each in self._schemas if each["type"] == "model-fields")
                below = [each.get("extras_schema", _ANY) for each in models]
            place = SchemaNode(below, self._definitions)
            if len(self._below) < 256:  # keys may come from outside
                self._below[key] = place
        return place


def _within(part: Any) -> Iterator[Schema]:
    """Give every dict in a schema."""
    if isinstance(part, dict):
        yield part
        part = [inner for key, inner in part.items() if key != "default" or "type" not in part]
    if isinstance(part, list | tuple):
        for inner in part:
            yield from _within(inner)


def _below(schema: Schema, key: object) -> list[Schema]:
    kind = schema["type"]
    if kind == "any":
        return [schema]
    if kind == "dataclass":  # whose fields are in the schema that it wraps
        return []
    if kind in _COLLECTIONS:
        return [schema.get("items_schema", _ANY)]
    if kind in _MAPPINGS:
        return [schema.get("values_schema", _ANY)]
    if kind == "tuple":
        items: list[Schema] = schema["items_schema"]
        fixed = isinstance(key, int) and "variadic_item_index" not in schema
        return items[key:][:1] if fixed and isinstance(key, int) else items
    fields = schema["arguments_schema"] if kind == "arguments" else schema.get("fields", ())
    named = fields.items() if isinstance(fields, dict) else [(f["name"], f) for f in fields]
    return [
        field["schema"]
        for index, (name, field) in enumerate(named)
        if (kind == "arguments" and key == index)
        or key in (name, *_aliases(field.get("validation_alias")))
    ]


def _aliases(alias: Any) -> list[Any]:
    return [a for each in alias for a in _aliases(each)] if isinstance(alias, list) else [alias]
