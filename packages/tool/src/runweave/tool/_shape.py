"""Validates a tool's arguments and output against its annotations or its JSON Schemas.

Problems are raised as `SchemaMismatch`, whose text gives paths and reasons but never a value.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from pydantic_core import SchemaError, SchemaValidator

from runweave.core import InvalidInput, JsonObject
from runweave.core.extend import Codec, copy_json, signature_of

from ._context import ToolContext
from ._digits import keep_digits
from ._output import ToolOutput
from ._state import StateParameters, without_none

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from pydantic_core import ErrorDetails

_SHOWN = 10
_UNTYPED = Codec()


class SchemaMismatch(Exception):
    """A value does not fit its schema."""


class Validator(Protocol):
    input_schema: JsonObject
    output_schema: JsonObject | None

    def check(self, data: JsonObject, text: bytes) -> Any:
        """Check arguments that are plain JSON, given both parsed and as text."""

    def admit(self, args: dict[str, Any]) -> tuple[Any, JsonObject]:
        """Check arguments that hold Python objects. Return them as `check` does, and as JSON."""

    def values(self, checked: Any) -> dict[str, Any]:
        """Return checked arguments by name, for the handler."""

    def canonical(self, checked: Any, given: JsonObject) -> JsonObject:
        """Return checked arguments as JSON that is the same in every process."""

    def dump(self, value: Any) -> JsonObject:
        """Check an output. Give its JSON as `data`, with the codec's `note` if there is one."""

    def load(self, data: Any, note: JsonObject | None) -> Any:
        """Undo `dump`."""


class Signature:
    """Validates against a function's annotations."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        from pydantic import Field, PydanticUserError

        self.contexts: list[str] = []
        self.states = StateParameters(f"The tool {name!r}", name)
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        parameters, returned = _annotated(name, function)
        for parameter in parameters:
            if without_none(hint := parameter.annotation) is ToolContext:
                self.contexts.append(parameter.name)
            elif not self.states.add(parameter):
                # Under an alias, since pydantic keeps names such as `json` for itself.
                self._names[field := f"field_{len(fields)}"] = parameter.name
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[field] = (Annotated[hint, Field(alias=parameter.name)], default)
        try:
            self._name, self._fields = name, fields
            self._input, self._each = self._codec(fields), dict[str, Codec]()
            self._output = Codec(Any if returned is ToolOutput else returned, shown=True)
            self.input_schema = _schema(self._input.adapter, "validation")
            self.output_schema = _schema(self._output.adapter, "serialization") or None
        except PydanticUserError as error:
            way = "Use another, or mark a parameter that the host supplies as State[...]."
            if error.code == "typed-dict-version":
                way = "Before Python 3.12, import TypedDict from typing_extensions."
            raise InvalidInput(
                f"The tool {name!r} takes or returns a type that has no JSON form. {way}"
            ) from error

    def _codec(self, fields: dict[str, Any]) -> Codec:
        from pydantic import ConfigDict, create_model

        return Codec(create_model(self._name, __config__=ConfigDict(extra="forbid"), **fields))

    def check(self, data: JsonObject, text: bytes) -> Any:
        return _checked(self._input.adapter.validator.validate_json, text)

    def admit(self, args: dict[str, Any]) -> tuple[Any, JsonObject]:
        """Check each argument separately, since some may be Python objects and others JSON."""
        values: dict[str, Any] = {}
        given: JsonObject = {}
        named: set[str] = set()
        problems = [
            f"{str(name)[:64]}: Extra inputs are not permitted"
            for name in args
            if name not in self._names.values()
        ]
        for field, name in self._names.items():
            if field not in self._each:
                self._each[field] = self._codec({field: self._fields[field]})
            try:
                one, data = _checked(
                    self._each[field].admit, {name: args[name]} if name in args else {}
                )
            except SchemaMismatch as mismatch:
                problems.append(str(mismatch))
            else:
                values[field] = getattr(one, field)
                given |= data
                named |= one.model_fields_set
        if problems:
            raise SchemaMismatch("; ".join(problems[:_SHOWN]))
        checked = self._input.annotation.model_construct(
            named, **{self._names[field]: value for field, value in values.items()}
        )
        return checked, {name: given[name] for name in args}

    def values(self, checked: Any) -> dict[str, Any]:
        values = checked.__dict__
        return {name: values[field] for field, name in self._names.items()}

    def canonical(self, checked: Any, given: JsonObject) -> JsonObject:
        data = self._input.canonical(checked, given)
        return {name: data[field] for field, name in self._names.items()}

    def dump(self, value: Any) -> JsonObject:
        data, note = _checked(self._output.dump, value)
        return {"data": data, "note": note} if note else {"data": data}

    def load(self, data: Any, note: JsonObject | None) -> Any:
        return _checked(partial(self._output.load, note=note), data)


def _annotated(name: str, function: Callable[..., Any]) -> tuple[list[inspect.Parameter], Any]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidInput(f"The tool {name!r} is a generator. Return its output whole.")
    signature = signature_of(function)
    parameters = list(signature.parameters.values())
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InvalidInput(
                f"The tool {name!r} has the {parameter.kind.description} parameter "
                f"{parameter.name!r}. A model passes each argument by a name of its own."
            )
        if parameter.annotation is parameter.empty:
            way = "Use tool(instance.method)." if parameter.name == "self" else "Add one."
            raise InvalidInput(f"{parameter.name!r} of the tool {name!r} has no annotation. {way}")
    if signature.return_annotation is signature.empty:
        raise InvalidInput(f"The tool {name!r} has no return annotation. Add one, such as -> str.")
    return parameters, signature.return_annotation


def _schema(adapter: Any, mode: str) -> JsonObject:
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):  # a title repeats the name, at a cost in tokens
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    schema: JsonObject = adapter.json_schema(mode=mode, schema_generator=Untitled)
    schema.pop("title", None)
    return schema


def _checked(check: Callable[[Any], Any], value: Any) -> Any:
    try:
        return check(value)
    except InvalidInput as error:
        raise SchemaMismatch(error.message.partition(". ")[0].removesuffix(".")) from None
    except Exception as error:
        from pydantic import ValidationError

        found = error.errors(include_url=False) if isinstance(error, ValidationError) else []
    # Outside the handler, since pydantic's own error quotes the value.
    raise SchemaMismatch(_listed((e["loc"], _reason(e)) for e in found) or "it failed a check")


def _reason(error: "ErrorDetails") -> str:
    if error["type"] == "union_tag_invalid":
        return f"the tag should be one of {error['ctx']['expected_tags']}"
    if error["type"] not in ("value_error", "assertion_error"):
        return error["msg"]
    value = error["input"]  # the application wrote this message, and may have quoted the value
    quoted = isinstance(value, dict | list) or str(value).lower() in error["msg"].lower()
    return "it failed a check" if quoted and value != "" else error["msg"]


def _listed(problems: Iterable[tuple[Iterable[object], str]]) -> str:
    return "; ".join(
        f"{'.'.join(str(step)[:64] for step in path) or 'the whole'}: {reason}"
        for path, reason in islice(problems, _SHOWN)
    )


class Schemas:
    """Validates against an input and an output JSON Schema."""

    def __init__(
        self, name: str, input: Mapping[str, Any], output: Mapping[str, Any] | None
    ) -> None:
        self.input_schema: JsonObject = copy_json(dict(input), f"The input schema of {name!r}")
        self.output_schema: JsonObject | None = copy_json(
            None if output is None else dict(output), f"The output schema of {name!r}"
        )
        if self.input_schema.get("type", "object") != "object":
            raise InvalidInput(f"The input schema of {name!r} must describe an object.")
        self._input = _validator(name, self.input_schema)
        self._output = _validator(name, self.output_schema or {})

    def check(self, data: JsonObject, text: bytes) -> Any:
        _conform(self._input, data)
        return copy_json(data)

    def admit(self, args: dict[str, Any]) -> tuple[Any, JsonObject]:
        values, given = _checked(_UNTYPED.admit, args)
        _conform(self._input, values := Codec.reveal(values))
        keep_digits(values, self._input.is_valid)
        return values, given

    def values(self, checked: Any) -> dict[str, Any]:
        return dict(checked)

    def canonical(self, checked: Any, given: JsonObject) -> JsonObject:
        return given

    def dump(self, value: Any) -> JsonObject:
        _conform(self._output, value)
        return {"data": value}

    def load(self, data: Any, note: JsonObject | None) -> Any:
        return data


def _validator(name: str, schema: JsonObject) -> Any:
    try:
        import jsonschema
        import referencing
    except ImportError:
        raise InvalidInput(
            f"The tool {name!r} is made from a JSON Schema. Install runweave-tool[jsonschema]."
        ) from None
    try:
        kind: Any = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        formats: Any = jsonschema.FormatChecker(())
        formats.checks("regex", re.error)(lambda text: not isinstance(text, str) or _matcher(text))
        kind.check_schema(schema, format_checker=formats)
    except (jsonschema.SchemaError, TypeError, AttributeError, RecursionError) as error:
        where = getattr(error, "json_path", "$")
        raise InvalidInput(
            f"A schema of the tool {name!r} is invalid at {where}. Mend it."
        ) from None
    kind = jsonschema.validators.extend(kind, {"pattern": _pattern})  # type: ignore[no-untyped-call]
    return kind(schema, registry=referencing.Registry())  # which fetches no remote reference


@lru_cache(256)
def _matcher(pattern: str) -> Callable[[str], object]:
    """Prefer the engine that runs in linear time, and knows JavaScript's Unicode classes."""
    try:
        return SchemaValidator({"type": "str", "pattern": pattern}).isinstance_python
    except SchemaError:
        return re.compile(pattern).search


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator["ValidationError"]:
    from jsonschema import ValidationError

    if isinstance(value, str) and not _matcher(pattern)(value):
        yield ValidationError("It does not match.")


def _conform(validator: Any, value: Any) -> None:
    try:
        problems = _listed(
            (e.absolute_path, _describe_violation(e)) for e in validator.iter_errors(value)
        )
    except Exception:
        problems = "its schema cannot be applied"
    if problems:
        raise SchemaMismatch(problems)


def _describe_violation(error: "ValidationError") -> str:
    if error.validator in ("required", "additionalProperties"):  # these quote only names
        return error.message[:200]
    return f"it breaks {error.validator}: {str(error.validator_value)[:200]}"
