"""Checking an approval's edit or a doubt's result when it is sent, without the program.

This catches mistakes while the person is still there. The tool's own validation has the last word.
"""

from contextlib import suppress
from typing import Any

from runweave.core import InvalidInput, JsonObject

from .._basics.record import Question
from .schema_words import schema_in_words

_OF_ONE_ARGUMENT = ("properties", "$defs", "definitions")


def check_edit(question: Question, edit: JsonObject) -> None:
    """Raise `InvalidInput` unless an edit fits the schema that was stored with the approval."""
    item, schema = question.item, question.schema
    if schema is None:
        raise InvalidInput(f"{item.id!r} has no arguments that can be edited. Answer it as it is.")
    names, problem = schema.get("properties", {}), None
    if schema.get("additionalProperties") is False and "patternProperties" not in schema:
        for name in sorted(edit.keys() - names.keys())[:1]:
            problem = f"it has no argument {name!r:.60}, only {', '.join(names) or 'none'}"
    part = {key: schema[key] for key in _OF_ONE_ARGUMENT if key in schema}
    if problem := problem or _mismatch(part, edit):
        raise InvalidInput(
            f"The edit does not fit {item.subject!r}: {problem}. Nothing was stored, so correct it "
            "and answer again."
        )


def check_result(schema: JsonObject, output: Any) -> None:
    """Raise `InvalidInput` unless a result fits the schema that was stored with its effect."""
    if problem := _mismatch(schema, output):
        raise InvalidInput(
            f"The result does not fit: {problem}. Give {schema_in_words(schema)}. Nothing was "
            "stored."
        )


def _mismatch(schema: JsonObject, value: Any) -> str | None:
    try:
        import jsonschema
        import referencing.exceptions
    except ImportError:
        return None
    # Patterns are left to the tool, whose engine takes linear time.
    skipped = dict.fromkeys(("pattern", "multipleOf"), lambda *_: ())
    extend: Any = jsonschema.validators.extend
    kind = extend(jsonschema.Draft202012Validator, skipped)
    with suppress(referencing.exceptions.Unresolvable):
        for error in kind(schema, registry=referencing.Registry()).iter_errors(value):
            where = ".".join(map(str, error.absolute_path)) or "it"
            return f"{where} must satisfy {error.validator}: {error.validator_value!r:.200}"
    return None
