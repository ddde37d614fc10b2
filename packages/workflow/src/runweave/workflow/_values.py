"""The border between a step's Python types and the JSON that nodes exchange."""

from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from runweave.core import InvalidInput, RunweaveError, copy_json, dump_json


class InvalidStepOutput(RunweaveError, ValueError):
    """A step gave something that is not JSON, or not of the type that it declares."""

    kind = "invalid_output"


class Codec:
    """Carries one type across the border. A value always makes the trip, restart or not."""

    def __init__(self, annotation: Any = Any) -> None:
        try:
            self._adapter = None if annotation is Any else _adapter(annotation)
        except PydanticUserError as error:
            way = "Use a pydantic model, a dataclass or plain data."
            if error.code == "typed-dict-version":
                way = "Before Python 3.12, import TypedDict from typing_extensions."
            raise InvalidInput(
                f"{annotation!r} has no JSON form, so it cannot pass between steps. {way}"
            ) from None

    def load(self, data: Any) -> Any:
        if self._adapter is None:
            return copy_json(data)
        try:
            return self._adapter.validate_json(dump_json(data))
        except ValidationError as error:
            raise InvalidInput(f"Its input does not fit its type ({_faults(error)}).") from None

    def dump(self, value: Any) -> Any:
        try:
            if self._adapter is None:
                return to_data(value)
            checked = self._adapter.validate_python(value)
            try:
                return _readable(self._adapter, checked, by_alias=True)
            except ValidationError:  # an alias that is only for writing
                return _readable(self._adapter, checked, by_alias=False)
        except ValidationError as error:
            problem = f"Its output does not fit its type ({_faults(error)})."
        except ValueError:
            problem = "Its output is not JSON."
        raise InvalidStepOutput(problem)


def to_data(value: Any) -> Any:
    """Give a value of no declared type as JSON, or raise `InvalidInput`."""
    try:
        return copy_json(to_jsonable_python(value, round_trip=True), "The value")
    except (ValueError, RecursionError):
        raise InvalidInput(f"This {type(value).__name__} has no JSON form.") from None


def _readable(adapter: TypeAdapter[Any], value: Any, *, by_alias: bool) -> Any:
    data = adapter.dump_python(value, mode="json", by_alias=by_alias, round_trip=True)
    adapter.validate_json(dump_json(data))
    return copy_json(data, "Its output")


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation, config=ConfigDict(ser_json_inf_nan="constants"))
    except PydanticUserError:  # a model, dataclass or typed dict has a configuration of its own
        return TypeAdapter(annotation)


def _faults(error: ValidationError) -> str:
    """Name the places and the kinds of fault; pydantic's own text would quote the values."""
    found = error.errors(include_input=False, include_url=False, include_context=False)[:5]
    return "; ".join(f"{'.'.join(map(str, f['loc'])) or 'the value'}: {f['type']}" for f in found)
