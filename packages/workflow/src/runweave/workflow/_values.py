"""The border between a step's Python types and the JSON that nodes exchange."""

from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from runweave.core import InvalidInput, RunweaveError, copy_json, dump_json


class InvalidStepOutput(RunweaveError, ValueError):
    """A step gave something that is not JSON, or not of the type that it declares."""

    kind = "invalid_output"


class Codec:
    """Carries one type across the border. A value always makes the trip, restart or not."""

    def __init__(self, annotation: Any = Any) -> None:
        try:
            self._adapter = None if annotation is Any else _adapter(annotation)
        except PydanticUserError:
            raise InvalidInput(
                f"{annotation!r} has no JSON form, so it cannot pass between steps. Use a "
                "pydantic model, a dataclass or plain data."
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
            data = self._adapter.dump_python(checked, mode="json", by_alias=True, round_trip=True)
            self._adapter.validate_json(dump_json(data))
            return copy_json(data, "Its output")
        except ValidationError as error:
            problem = f"Its output does not fit its type ({_faults(error)})."
        except (InvalidInput, PydanticSerializationError):
            problem = "Its output is not JSON."
        raise InvalidStepOutput(problem)


def to_data(value: Any) -> Any:
    """Give a value of no declared type as JSON, or raise `InvalidInput`."""
    try:
        return copy_json(to_jsonable_python(value, round_trip=True), "The value")
    except (ValueError, RecursionError):
        raise InvalidInput(f"This {type(value).__name__} has no JSON form.") from None


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation, config=ConfigDict(ser_json_inf_nan="constants"))
    except PydanticUserError:  # a model, dataclass or typed dict has a configuration of its own
        return TypeAdapter(annotation)


def _faults(error: ValidationError) -> str:
    """Name the places and the kinds of fault; pydantic's own text would quote the values."""
    found = error.errors(include_input=False, include_url=False, include_context=False)[:5]
    return "; ".join(f"{'.'.join(map(str, f['loc'])) or 'the value'}: {f['type']}" for f in found)
