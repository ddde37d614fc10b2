"""The shape of a tool's arguments and output: from a function's annotations, or a JSON Schema.

Problems are raised as `Misfit`, whose text gives paths and reasons but never a value.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import islice
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Protocol, Union, get_args, get_origin

from pydantic_core import SchemaError, SchemaValidator, from_json, to_json

from runweave.core import InvalidInput, JsonObject, copy_json, signature_of

from ._context import STATE, ToolContext
from ._output import ToolOutput

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from pydantic_core import ErrorDetails

_SHOWN = 10
_MAX_NESTING = 100


class Misfit(Exception):
    """A value does not fit its schema."""


class Shape(Protocol):
    input_schema: JsonObject
    output_schema: JsonObject | None

    def arguments(self, data: JsonObject, text: bytes) -> dict[str, Any]:
        """Check the arguments, given both parsed and as text, and give the handler's values."""

    def dump(self, value: Any) -> Any:
        """Check an output, and give it as JSON."""

    def load(self, data: Any) -> Any:
        """Undo `dump`."""


def encode_arguments(args: Mapping[str, Any] | None, limit: int) -> tuple[JsonObject, bytes]:
    """Give the arguments as JSON, both parsed and as text."""
    if type(args) is not dict and not isinstance(args, Mapping | None):
        raise Misfit("they are not an object")
    try:
        text = to_json(dict(args or {}))
        if len(text) > limit:
            raise Misfit(f"they are larger than {limit:,} bytes")
        data = from_json(text, allow_inf_nan=False)
    except ValueError:
        raise Misfit("they are not JSON") from None
    if len(text) > 2 * _MAX_NESTING and _nests_beyond(data, _MAX_NESTING):
        raise Misfit(f"they are nested more than {_MAX_NESTING} deep")
    return data, text


def _nests_beyond(value: Any, room: int) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return not room or any(_nests_beyond(i, room - 1) for i in items if isinstance(i, dict | list))


class Signature:
    """The shape of an annotated function."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, create_model

        self.contexts: list[str] = []
        self.states: dict[str, tuple[Any, bool]] = {}
        """The type of each, and whether it has a default."""
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        parameters, returned = _annotated(name, function)
        for parameter in parameters:
            hint, inner = parameter.annotation, _without_none(parameter.annotation)
            if inner is ToolContext:
                self.contexts.append(parameter.name)
            elif get_origin(inner) is Annotated and STATE in inner.__metadata__:
                optional = parameter.default is not parameter.empty
                self.states[parameter.name] = _without_none(get_args(inner)[0]), optional
            else:  # under an alias, since pydantic keeps names such as `json` for itself
                self._names[field := f"field_{len(fields)}"] = parameter.name
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[field] = (Annotated[hint, Field(alias=parameter.name)], default)
        try:
            model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            self._input: TypeAdapter[Any] = TypeAdapter(model)
            self._output = _output_adapter(Any if returned is ToolOutput else returned)
            self.input_schema = _schema(self._input, "validation")
            self.output_schema = _schema(self._output, "serialization") or None
        except PydanticUserError as error:
            way = "Use another, or mark a parameter that the host supplies as State[...]."
            if error.code == "typed-dict-version":
                way = "Before Python 3.12, import TypedDict from typing_extensions."
            raise InvalidInput(
                f"The tool {name!r} takes or returns a type that has no JSON form. {way}"
            ) from error

    def arguments(self, data: JsonObject, text: bytes) -> dict[str, Any]:
        values = _checked(self._input.validator.validate_json, text).__dict__
        return {name: values[field] for field, name in self._names.items()}

    def dump(self, value: Any) -> Any:
        return _checked(self._dump, value)

    def _dump(self, value: Any) -> Any:
        value = self._output.validator.validate_python(value)
        return self._output.serializer.to_python(
            value, mode="json", by_alias=True, warnings="error"
        )

    def load(self, data: Any) -> Any:
        return _checked(partial(self._output.validate_python, strict=False), data)


def _without_none(hint: Any) -> Any:
    """Give `X` for `X | None`, and any other type as it is."""
    kinds = [kind for kind in get_args(hint) if kind is not NoneType]
    return kinds[0] if get_origin(hint) in (Union, UnionType) and len(kinds) == 1 else hint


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


def _output_adapter(kind: Any) -> Any:
    from pydantic import PydanticUserError, TypeAdapter

    try:  # left alone, pydantic would turn NaN into null in silence
        return TypeAdapter(kind, config={"ser_json_inf_nan": "constants"})
    except PydanticUserError:  # the type has a configuration of its own
        return TypeAdapter(kind)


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
    except Exception as error:
        from pydantic import ValidationError

        found = error.errors(include_url=False) if isinstance(error, ValidationError) else []
    # Outside the handler, since pydantic's own error quotes the value.
    raise Misfit(_listed((e["loc"], _reason(e)) for e in found) or "it failed a check")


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
    """The shape that a pair of JSON Schemas gives."""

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

    def arguments(self, data: JsonObject, text: bytes) -> dict[str, Any]:
        _conform(self._input, data)
        return dict(data)

    def dump(self, value: Any) -> Any:
        _conform(self._output, value)
        return value

    def load(self, data: Any) -> Any:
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
        problems = _listed((e.absolute_path, _breach(e)) for e in validator.iter_errors(value))
    except Exception:
        problems = "its schema cannot be applied"
    if problems:
        raise Misfit(problems)


def _breach(error: "ValidationError") -> str:
    if error.validator in ("required", "additionalProperties"):  # these quote only names
        return error.message[:200]
    return f"it breaks {error.validator}: {str(error.validator_value)[:200]}"
