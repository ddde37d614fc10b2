"""Datasets as YAML. Only what JSON would read as a number, a boolean or null is not text.

So `no`, `007`, `12:30` and dates stay as they were written.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from runweave.core import InvalidInput, JsonObject

from .._inputs.files import DECODER, decoding
from .errors import Position

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_MOST_REPEATED = 1 << 24  # characters, which aliases may add to those of the file


def read_yaml(text: str, at: Position) -> Iterator[JsonObject]:
    converter = _Converter(len(text) + _MOST_REPEATED, at)
    try:
        for document in yaml.compose_all(text, yaml.BaseLoader):
            for node in document.value if isinstance(document, yaml.SequenceNode) else [document]:
                if (case := converter.case(node)) is not None:
                    yield case
    except yaml.MarkedYAMLError as error:
        at.line = error.problem_mark.line + 1 if error.problem_mark else at.line
        raise InvalidInput(
            "It is not YAML. Check the indentation, and quote text that holds a colon."
        ) from None
    except yaml.YAMLError as error:
        at.line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise InvalidInput("It holds a control character. Remove it.") from None
    except RecursionError:
        raise InvalidInput("It is nested more than 128 deep. Flatten it.") from None


class _Converter:
    def __init__(self, room: int, at: Position) -> None:
        self._room, self._at = room, at

    def case(self, node: yaml.Node) -> JsonObject | None:
        self._at.line = node.start_mark.line + 1
        case: JsonObject | None = self._value(node)
        if not isinstance(case, dict | None):
            raise InvalidInput("It is no case. Write a list of them, each starting `- id:`.")
        for key, value in node.value if case else ():
            if case and key.value == "id" and isinstance(value, yaml.ScalarNode):
                case["id"] = value.value
        return case

    def _value(self, node: yaml.Node) -> Any:
        self._room -= len(node.value) + 16 * isinstance(node, yaml.CollectionNode)
        if self._room < 0:
            raise InvalidInput("Its aliases repeat too much. Save the cases as JSON Lines.")
        if not node.tag.endswith((":str", ":seq", ":map")):
            raise InvalidInput("It has a YAML tag. Remove it, or quote text that starts with `!`.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item) for item in node.value]
        if not isinstance(node, yaml.ScalarNode):
            return self._object(node)
        if node.style is None and _NUMBER.match(node.value):
            with decoding("Put it in quotes."):
                return DECODER.decode(node.value)
        return node.value if node.style else _WORDS.get(node.value.lower(), node.value)

    def _object(self, node: yaml.Node) -> JsonObject:
        found: JsonObject = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InvalidInput("A key is not text. Quote text that starts with a brace.")
            if key.value in found:
                raise InvalidInput("An object has the same key twice. Keep one.")
            self._room -= len(key.value)
            found[key.value] = self._value(value)
        merged = found.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise InvalidInput("`<<` takes an object, or a list of them. Mend it.")
            found = defaults | found
        return found


def dump_yaml(case: JsonObject) -> str:
    """Write a case as an item of a list, in quotes wherever `read_yaml` would not read text."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.ScalarNode:
        quoted = _NUMBER.match(value) or value.lower() in _WORDS or not value.isprintable()
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, '"' if quoted else None)

    Dumper.add_representer(str, text)
    return str(yaml.dump([case], Dumper=Dumper, sort_keys=False, allow_unicode=True, width=100))
