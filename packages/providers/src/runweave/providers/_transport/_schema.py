"""JSON Schemas, rewritten for vendors that accept only a subset. Originals are never changed."""

import re
from collections.abc import Set
from dataclasses import dataclass, field
from typing import Any

from runweave.core import JsonObject
from runweave.core.extend import copy_json, dump_json

_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)
_KEPT = frozenset({"type", "enum", "const", "title", "description", "$ref", "required"})
_NOTES = frozenset({"default", "examples", "deprecated", "readOnly", "writeOnly"})
_MEANINGLESS = frozenset({"$schema", "$id", "$comment", "discriminator", "additionalProperties"})
_VALUE_RULES = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "format"}
    | {"pattern", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems"}
)
_NOT_AT_ROOT = frozenset({"anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"})
_FANCY_PATTERN = r"\(\?[=!<]|\\[1-9bB]"
_MOST_INLINED = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    """What a vendor's strict mode can enforce."""

    value_rules: Set[str]
    all_required: bool
    recursive: bool
    most_levels: int = 10
    most_properties: int = 5000
    most_choices: int = 1000
    most_optional: int = 5000
    most_unions: int = 5000
    plain_only: bool = False
    """Whether it refuses objects and lists in an `enum`, and `anyOf` beside a `type`."""


@dataclass(slots=True)
class Strict:
    """The outcome of a conversion. If there is an `obstacle`, `schema` is the original."""

    schema: JsonObject
    obstacle: str | None = None
    described: set[str] = field(default_factory=set)
    """Rules on values that the vendor cannot enforce, and that are now in descriptions."""
    forced: bool = False
    """Whether a property became required that has neither a default nor null to stand for none."""


class _Obstacle(Exception):
    pass


def strict_schema(schema: JsonObject, dialect: Dialect) -> Strict:
    """Close every object of a schema. Whatever fits the result has the original's structure."""
    schema = copy_json(schema, "A schema")
    conversion = _Conversion(dialect, Strict(schema))
    try:
        if schema.get("type") != "object" or "anyOf" in schema:
            raise _Obstacle("its root is not a plain object")
        if not dialect.recursive and _is_recursive(schema):
            raise _Obstacle("it is recursive")
        conversion.result.schema = conversion.convert(schema, 0)
    except _Obstacle as obstacle:
        return Strict(schema, str(obstacle))
    except (TypeError, AttributeError):
        return Strict(schema, "it is not a valid JSON Schema")
    return conversion.result


@dataclass(slots=True)
class _Conversion:
    dialect: Dialect
    result: Strict
    properties: int = 0
    choices: int = 0
    optional: int = 0
    unions: int = 0

    def convert(self, node: Any, level: int) -> JsonObject:
        if not isinstance(node, dict):
            raise _Obstacle("it allows a value of any type")
        if len(node.get("allOf", ())) == 1 and not (node["allOf"][0].keys() & node.keys()):
            node = {k: v for k, v in node.items() if k != "allOf"} | node["allOf"][0]
        if not node.keys() & {"type", "enum", "const", "$ref", "anyOf", "oneOf"}:
            raise _Obstacle("it allows a value of any type")
        kinds = node.get("type", ())
        level += "object" in kinds
        strict, notes = self._keywords(node, level)
        if "object" in kinds:
            self._close(node, strict, level)
        if "array" in kinds and "items" not in node:
            raise _Obstacle("it has a list of values of any type")
        self.choices += len(node.get("enum", ()))
        if self.choices > self.dialect.most_choices:
            raise _Obstacle(f"it has more than {self.dialect.most_choices} enum values")
        if self.dialect.plain_only:
            if "anyOf" in strict and "type" in strict:
                raise _Obstacle("it has anyOf beside a type")
            if any(isinstance(v, dict | list) for v in [node.get("const"), *node.get("enum", ())]):
                raise _Obstacle("it has an object or a list among its enum values")
        return _with_lone_reference(_with_notes(strict, notes))

    def _keywords(self, node: JsonObject, level: int) -> tuple[JsonObject, JsonObject]:
        strict: JsonObject = {}
        notes: JsonObject = {}
        for word, value in node.items():
            if word in ("properties", "$defs", "definitions"):
                inner = level if word == "properties" else 0
                strict[word] = {name: self.convert(sub, inner) for name, sub in value.items()}
            elif word == "anyOf" or (word == "oneOf" and "discriminator" in node):
                strict["anyOf"] = [self.convert(choice, level) for choice in value]
            elif word == "items":
                strict[word] = self.convert(value, level)
            elif word in _KEPT or self._enforces(word, value):
                strict[word] = value
            elif word in _VALUE_RULES:
                self.result.described.add(word)
                notes[word] = value
            elif word in _NOTES:
                notes[word] = value
            elif word not in _MEANINGLESS and not word.startswith("x-"):
                raise _Obstacle(f"it uses {word}")
        return strict, notes

    def _enforces(self, word: str, value: Any) -> bool:
        if word not in self.dialect.value_rules:
            return False
        if word == "pattern":
            return not re.search(_FANCY_PATTERN, value)
        return word != "format" or value in _FORMATS

    def _close(self, node: JsonObject, strict: JsonObject, level: int) -> None:
        properties = node.get("properties", {})
        closed = node.get("additionalProperties", "properties" not in node) is False
        if not closed or not properties.keys() >= set(node.get("required", ())):
            raise _Obstacle("it has an object with keys of any name, such as a dict")
        self.properties += len(properties)
        if level > self.dialect.most_levels or self.properties > self.dialect.most_properties:
            raise _Obstacle("it is nested too deeply or has too many properties")
        self._count(strict.setdefault("properties", {}), node.get("required", ()))
        strict["additionalProperties"] = False
        if self.dialect.all_required:
            strict["required"] = list(properties)
            for name in properties.keys() - node.get("required", ()):
                sub = properties[name]
                nullable = any("null" in s.get("type", ()) for s in [sub, *sub.get("anyOf", ())])
                self.result.forced |= not nullable and "default" not in sub

    def _count(self, properties: JsonObject, required: Any) -> None:
        self.optional += len(properties.keys() - set(required))
        self.unions += sum(
            "anyOf" in sub or isinstance(sub.get("type"), list) for sub in properties.values()
        )
        if self.optional > self.dialect.most_optional:
            raise _Obstacle(f"it has more than {self.dialect.most_optional} optional properties")
        if self.unions > self.dialect.most_unions:
            raise _Obstacle(f"more than {self.dialect.most_unions} of its properties are unions")


def _with_notes(node: JsonObject, notes: JsonObject) -> JsonObject:
    if not notes:
        return node
    return node | {"description": f"{node.get('description', '')} {dump_json(notes)}".strip()}


def _with_lone_reference(node: JsonObject) -> JsonObject:
    """A reference may have nothing beside it."""
    if "$ref" not in node or all(word.startswith("$") for word in node):
        return node
    return {k: v for k, v in node.items() if k != "$ref"} | {"anyOf": [{"$ref": node["$ref"]}]}


def object_root(schema: JsonObject) -> Strict:
    """Make a schema's root a plain object, with the properties of every alternative that it had."""
    if schema.get("type") == "object" and not schema.keys() & _NOT_AT_ROOT:
        return Strict(schema)
    definitions = _definitions(schema)

    def resolved(node: Any) -> JsonObject:
        if not isinstance(node, dict):
            return {}
        target = definitions.get(str(node.get("$ref")))
        rest = {word: value for word, value in node.items() if word != "$ref"}
        return target | rest if isinstance(target, dict) else node

    root = resolved(schema)
    rules = {word: root[word] for word in root if word in _NOT_AT_ROOT}
    forms: dict[str, list[Any]] = {}
    for word in "allOf", "anyOf", "oneOf":
        for branch in map(resolved, rules.get(word, ())):
            for name, sub in branch.get("properties", {}).items():
                if sub not in forms.setdefault(name, []):
                    forms[name].append(sub)
    merged = {name: subs[0] if len(subs) == 1 else {"anyOf": subs} for name, subs in forms.items()}
    plain = {word: value for word, value in root.items() if word not in rules}
    plain |= {"type": "object", "properties": merged | root.get("properties", {})}
    return Strict(_with_notes(plain, rules), described=set(rules))


def with_keywords(schema: JsonObject, known: Set[str]) -> Strict:
    """Rewrite a schema in the `known` keywords, moving any other into a description."""
    result = Strict(schema)

    def convert(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        node = dict(node)
        if len(node.get("allOf", ())) == 1 and isinstance(node["allOf"][0], dict):
            node = node.pop("allOf")[0] | node
        if "const" in node:
            node["enum"] = [node.pop("const")]
        kept: JsonObject = {}
        notes: JsonObject = {}
        for word, value in node.items():
            if word in ("properties", "$defs", "definitions") and isinstance(value, dict):
                kept[word] = {name: convert(sub) for name, sub in value.items()}
            elif word == "enum" and any(type(item) not in (str, int, float) for item in value):
                notes[word] = value
            elif word in ("anyOf", "oneOf", "prefixItems") and isinstance(value, list):
                kept[word] = [convert(sub) for sub in value]
            elif word in known:
                kept[word] = convert(value)
            elif word not in _MEANINGLESS and not word.startswith("x-"):
                notes[word] = value
        result.described |= notes.keys() - _NOTES
        return _with_lone_reference(_with_notes(kept, notes))

    result.schema = convert(schema)
    return result


def _references(node: Any) -> set[str]:
    if isinstance(node, dict):
        own = {node["$ref"]} if isinstance(node.get("$ref"), str) else set()
        return own.union(*map(_references, node.values()))
    return set().union(*map(_references, node)) if isinstance(node, list) else set()


def _definitions(schema: JsonObject) -> JsonObject:
    places = [place for place in ("$defs", "definitions") if isinstance(schema.get(place), dict)]
    return {f"#/{place}/{name}": sub for place in places for name, sub in schema[place].items()}


def _is_recursive(schema: JsonObject) -> bool:
    needs = {name: _references(sub) for name, sub in _definitions(schema).items()}
    while leaves := [name for name, others in needs.items() if not others & needs.keys()]:
        for name in leaves:
            del needs[name]
    return bool(needs) or "#" in _references(schema)


def inline_references(schema: JsonObject) -> JsonObject:
    """Put each definition where it is used, unless the schema is recursive or would explode."""
    if not (definitions := _definitions(schema)) or _is_recursive(schema):
        return schema
    room = _MOST_INLINED

    def inline(node: Any) -> Any:
        nonlocal room
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        target = definitions.get(node["$ref"]) if isinstance(node.get("$ref"), str) else None
        if isinstance(target, dict) and (room := room - 1) >= 0:
            return inline(target | {k: v for k, v in node.items() if k != "$ref"})
        return {word: inline(value) for word, value in node.items()}

    flat: JsonObject = inline(
        {k: v for k, v in schema.items() if k not in ("$defs", "definitions")}
    )
    return flat if room >= 0 else schema
