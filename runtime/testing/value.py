"""The short repr and the validators that steps, faults and schedules share."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs

from turnfold.engine.errors import UsageError

Validator: TypeAlias = Callable[[Any, "attrs.Attribute[Any]", Any], None]


class Value:
    """Gives an attrs class a repr without its defaults, which can be pasted into a test."""

    __slots__ = ()

    def __repr__(self) -> str:
        arguments: list[str] = []
        by_position = True
        for field in attrs.fields(type(self)):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if not field.repr:
                continue
            if field.name == self._starred():
                arguments += map(repr, value)
            elif value == self._default(field.default):
                by_position = False
            elif by_position and not field.kw_only:
                arguments.append(repr(value))
            else:
                arguments.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _starred(self) -> str | None:
        """Returns the name of the field that the class takes as `*arguments`, if it has one."""
        return inspect.getfullargspec(type(self)).varargs

    def _default(self, default: object) -> object:
        if (factory := getattr(default, "factory", None)) is None:
            return default
        return factory(self) if getattr(default, "takes_self", False) else factory()


def one_of(*choices: str, or_count: bool = False) -> Validator:
    """Returns a validator that accepts these words, and with `or_count` a number of frames."""

    def validate(_: object, attribute: "attrs.Attribute[Any]", value: object) -> None:
        if value not in choices and not (or_count and isinstance(value, int) and value >= 0):
            count = ", or a number of frames" if or_count else ""
            raise UsageError(f"{attribute.name}={value!r}: choose from {', '.join(choices)}{count}")

    return validate


def instance_of(kind: Any, expected: str) -> Validator:
    """Returns a validator that accepts a `kind`, which its error describes as `expected`."""

    def validate(_: object, attribute: "attrs.Attribute[Any]", value: object) -> None:
        if not isinstance(value, kind):
            raise UsageError(f"{attribute.name}={value!r}: expected {expected}")

    return validate


def not_negative(_: object, attribute: "attrs.Attribute[Any]", value: object) -> None:
    """Accepts a number that is 0 or more."""
    if not (isinstance(value, int | float) and value >= 0):
        raise UsageError(f"{attribute.name}={value!r}: expected a number, 0 or more")


def positive(_: object, attribute: "attrs.Attribute[Any]", value: object) -> None:
    """Accepts a number above 0."""
    if not (isinstance(value, int | float) and value > 0):
        raise UsageError(f"{attribute.name}={value!r}: expected a number above 0")
