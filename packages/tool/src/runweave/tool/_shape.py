"""What validates a tool's arguments and output, and how that is done for a function."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Annotated, Any, Protocol

from runweave.core import InvalidInput, JsonObject, Run
from runweave.core.extend import Codec, signature_of

from ._context import ToolContext
from ._mismatch import MOST_SHOWN, SchemaMismatch, checked
from ._output import ToolOutput
from ._state import StateParameters, without_none

_SCALARS = (str, int, bool)
_FIRST_PARAMETERS = {"self": "Use tool(instance.method).", "cls": "Put @tool above @classmethod."}


class Validator(Protocol):
    """Checks a tool's values. Each method raises `SchemaMismatch` for one that does not fit."""

    input_schema: JsonObject
    output_schema: JsonObject | None
    has_unions: bool
    """Whether an argument may be one of several classes, which plain JSON may not tell apart."""
    may_make_secrets: bool
    """Whether checking plain JSON might give a value that holds a secret."""

    def check(self, data: JsonObject, text: bytes) -> Any:
        """Check arguments that are plain JSON, given both parsed and as text."""

    def admit(self, args: dict[str, Any], guess: bool) -> tuple[Any, JsonObject]:
        """Check arguments that hold Python objects. Return them as `check` does, and as JSON.

        With `guess`, an object that fits several members of a union is read as the first.
        """

    def mend(self, args: dict[str, Any]) -> dict[str, Any]:
        """Correct refused arguments where they have one meaning. Else return `args` itself."""

    def values(self, valid: Any) -> dict[str, Any]:
        """Return checked arguments by name, for the handler."""

    def canonical(self, valid: Any, given: JsonObject) -> JsonObject:
        """Return checked arguments as JSON that is the same in every process, in a copy."""

    def dump(self, value: Any) -> JsonObject:
        """Check an output. Give its JSON as `data`, with the codec's `note` if there is one."""

    def load(self, data: Any, note: JsonObject | None) -> Any:
        """Undo `dump`."""


class Signature:
    """Validates against a function's annotations."""

    def __init__(
        self, name: str, function: Callable[..., Any], described: Mapping[str, str]
    ) -> None:
        from pydantic import Field, PydanticUserError

        self.contexts: list[str] = []
        self.states = StateParameters(f"The tool {name!r}", name)
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        parameters, returned = _annotated(name, function)
        for parameter in parameters:
            if without_none(hint := parameter.annotation) is ToolContext:
                self.contexts.append(parameter.name)
            elif without_none(hint) is Run:
                raise InvalidInput(
                    f"The tool {name!r} cannot take a Run as {parameter.name!r}. Take "
                    "`context: ToolContext`, and use `context.run`."
                )
            elif not self.states.add(parameter):
                # Under an alias, since pydantic keeps names such as `json` for itself.
                self._names[field := f"field_{len(fields)}"] = parameter.name
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[field] = (Annotated[hint, Field(alias=parameter.name)], default)
        try:
            self._name, self._fields = name, fields
            self._input, self._each = self._codec(fields), dict[str, Codec]()
            self.input_schema = _untitled(self._input.json_schema(titles=False))
            self._define_output(Any if returned is ToolOutput else returned)
        except PydanticUserError as error:
            way = "Use another, or mark a parameter that the host supplies as State[...]."
            if error.code == "typed-dict-version":
                way = "Before Python 3.12, import TypedDict from typing_extensions."
            raise InvalidInput(
                f"The tool {name!r} takes or returns a type that has no JSON form. {way}"
            ) from error
        self.has_unions = bool(self._input.tags)
        self.may_make_secrets = self._input.may_make_secrets
        for key, schema in self.input_schema["properties"].items():
            if key in described:
                schema.setdefault("description", described[key])

    def _define_output(self, returned: Any) -> None:
        from pydantic import PydanticUserError

        self._table: Any = None
        self._scalar = returned if any(returned is kind for kind in _SCALARS) else None
        """The return type, if a value of just that type is its own JSON."""
        try:
            self._output = Codec(returned, shown=True)
        except PydanticUserError:
            if (table := Codec.table_type_in(returned)) is None:
                raise
            self._output = Codec(shown=True)
            self._table = table if hasattr(table, "__len__") else None  # a number comes back equal
        schema = self._output.json_schema(mode="serialization", tagged=False, titles=False)
        self.output_schema = _untitled(schema) or None

    @cached_property
    def annotated_schema(self) -> JsonObject:
        """The input schema that the annotations alone give."""
        return _untitled(self._input.json_schema(tagged=False, titles=False))

    @cached_property
    def edit_schema(self) -> JsonObject:
        """The input schema for a person's edit, which also says what is a `Decimal`."""
        schema = _untitled(self._input.json_schema(titles=False, decimals=True))
        for key, part in schema["properties"].items():
            if described := self.input_schema["properties"][key].get("description"):
                part["description"] = described
        return schema

    def _codec(self, fields: dict[str, Any]) -> Codec:
        from pydantic import ConfigDict, create_model

        return Codec(create_model(self._name, __config__=ConfigDict(extra="forbid"), **fields))

    def check(self, data: JsonObject, text: bytes) -> Any:
        return checked(self._input.adapter.validator.validate_json, text)

    def mend(self, args: dict[str, Any]) -> dict[str, Any]:
        mended: dict[str, Any] = self._input.mend(args)
        return mended

    def admit(self, args: dict[str, Any], guess: bool) -> tuple[Any, JsonObject]:
        """Check each argument separately, since some may be Python objects and others JSON."""
        values: dict[str, Any] = {}
        given: JsonObject = {}
        named: set[str] = set()
        problems = [
            SchemaMismatch(f"{str(name)[:64]}: Extra inputs are not permitted")
            for name in args
            if name not in self._names.values()
        ]
        for field, name in self._names.items():
            if field not in self._each:
                self._each[field] = self._codec({field: self._fields[field]})
            admit = partial(self._each[field].admit, members="first" if guess else "clear")
            try:
                one, data = checked(admit, {name: args[name]} if name in args else {})
            except SchemaMismatch as mismatch:
                problems.append(mismatch)
            else:
                values[field] = getattr(one, field)
                given |= data
                named |= one.model_fields_set
        if shown := problems[:MOST_SHOWN]:
            raise SchemaMismatch("; ".join(map(str, shown)), "; ".join(m.feedback for m in shown))
        valid = self._input.annotation.model_construct(
            named, **{self._names[field]: value for field, value in values.items()}
        )
        return valid, {name: given[name] for name in args}

    def values(self, valid: Any) -> dict[str, Any]:
        held, values = valid.__dict__, {}
        for field, name in self._names.items():
            values[name] = held[field]
        return values

    def canonical(self, valid: Any, given: JsonObject) -> JsonObject:
        data = self._input.canonical(valid, given)
        return {name: data[field] for field, name in self._names.items()}

    def dump(self, value: Any) -> JsonObject:
        if type(value) is self._scalar:
            return {"data": value}
        data, note = checked(self._output.dump, value, types=True)
        return {"data": data, "note": note} if note else {"data": data}

    def members_in(self, value: Any, data: Any) -> list[list[Any]]:
        """Return the `_type` and the path of each member of a union in an output."""
        return self._output.members_in(value, data)

    def load(self, data: Any, note: JsonObject | None) -> Any:
        if self._table is not None and isinstance(data, dict | list):
            raise SchemaMismatch(f"a {self._table.__name__} is stored as plain data")
        return checked(partial(self._output.load, note=note), data)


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
            way = _FIRST_PARAMETERS.get(parameter.name, "Add one.")
            raise InvalidInput(f"{parameter.name!r} of the tool {name!r} has no annotation. {way}")
    if signature.return_annotation is signature.empty:
        raise InvalidInput(f"The tool {name!r} has no return annotation. Add one, such as -> str.")
    return parameters, signature.return_annotation


def _untitled(schema: JsonObject) -> JsonObject:
    """Drop the title, which repeats the name at a cost in tokens."""
    return {key: part for key, part in schema.items() if key != "title"}
