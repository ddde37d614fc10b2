"""Frozen dataclasses that cost half as much to define, and half as much to build.

`dataclass` compiles six methods from text for each frozen class, which is a third of the time that
importing an agent takes. Here only `__init__` is compiled with the class.
"""

import sys
from collections.abc import Callable
from dataclasses import (
    MISSING,
    FrozenInstanceError,
    dataclass,
    field,
    fields,
    is_dataclass,
    make_dataclass,
)
from functools import partial
from typing import Any, TypeVar, dataclass_transform, overload

T = TypeVar("T")

_DEFERRED = ("__repr__", "__eq__", "__hash__", "__getstate__", "__setstate__")


@overload
def frozen(cls: type[T], /) -> type[T]: ...
@overload
def frozen(*, kw_only: bool) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T] | None = None, /, *, kw_only: bool = False) -> Any:
    """As `dataclass(frozen=True, slots=True)`, for a class that `__init__` gives every field."""
    if cls is None:
        return partial(frozen, kw_only=kw_only)
    is_derived = is_dataclass(cls)  # from a frozen class, which `dataclass` wants to be told
    kind: Any = dataclass(
        init=False, repr=False, eq=False, frozen=is_derived, kw_only=kw_only, slots=True
    )(cls)
    kind.__init__, kind.__setattr__, kind.__delattr__ = _init_of(kind), _assign, _delete
    for name in _DEFERRED:
        if name not in vars(kind):
            setattr(kind, name, _Deferred(kind, name))
    options = kind.__dataclass_params__  # which subclasses, `pprint` and pydantic read
    options.init = options.repr = options.eq = options.frozen = True
    return kind


def _assign(self: Any, name: str, value: object) -> None:
    if name in self.__dataclass_fields__:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")
    object.__setattr__(self, name, value)


def _delete(self: Any, name: str) -> None:
    if name in self.__dataclass_fields__:
        raise FrozenInstanceError(f"cannot delete field {name!r}")
    object.__delattr__(self, name)


class _Deferred:
    """Stands for a method until it is looked up, and then takes it from an ordinary dataclass."""

    def __init__(self, kind: Any, name: str) -> None:
        self._kind, self._name = kind, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        kind = self._kind
        alike = [
            (each.name, Any, field(repr=each.repr, hash=each.hash, compare=each.compare))
            for each in fields(kind)
        ]
        ordinary = make_dataclass(kind.__name__, alike, init=False, frozen=True, slots=True)
        for name in _DEFERRED:
            if isinstance(vars(kind)[name], _Deferred):
                setattr(kind, name, vars(ordinary)[name])
        return vars(kind)[self._name].__get__(instance, owner)


class _Factory:
    """The default of an argument whose field has a `default_factory`."""

    def __repr__(self) -> str:
        return "<factory>"


def _init_of(kind: Any) -> Callable[..., None]:
    """Make an `__init__` that sets each slot directly. The usual one looks it up by name."""
    scope: dict[str, Any] = {"left_out": _Factory()}
    parameters, lines, annotations = ["self"], [], {}
    for each in sorted(fields(kind), key=lambda each: each.kw_only is True):
        name = parameter = value = each.name
        scope[f"set_{name}"], annotations[name] = getattr(kind, name).__set__, each.type
        if each.default_factory is not MISSING:
            scope[f"new_{name}"], parameter = each.default_factory, f"{name}=left_out"
            value = f"new_{name}() if {name} is left_out else {name}"
        elif each.default is not MISSING:
            scope[f"default_{name}"], parameter = each.default, f"{name}=default_{name}"
        parameters += ["*", parameter] if each.kw_only and "*" not in parameters else [parameter]
        lines.append(f"set_{name}(self, {value})")
    if hasattr(kind, "__post_init__"):
        lines.append("self.__post_init__()")
    source = f"def __init__({', '.join(parameters)}): {'; '.join(lines) or 'pass'}"
    # In the class's own module, where a type that is written as a string can be looked up.
    outer = f"def make({', '.join(scope)}):\n {source}\n return __init__"
    exec(outer, vars(sys.modules[kind.__module__]), made := dict[str, Any]())
    init: Callable[..., None] = made["make"](**scope)
    init.__qualname__ = f"{kind.__qualname__}.__init__"
    init.__annotations__ = annotations | {"return": None}
    return init
