"""Copies a frozen object with some changes, several times faster than `attrs.evolve`.

A step copies the state's large classes about forty times. They keep their fields in a `__dict__`
for this, and have no validators that it would skip.
"""

from typing import TYPE_CHECKING

import attrs

__all__ = ["evolve"]

if TYPE_CHECKING:
    from attrs import evolve  # so that mypy checks the names and types of the changes
else:

    def evolve(instance, /, **changes):
        """Returns a copy of `instance` with these changes."""
        if (values := getattr(instance, "__dict__", None)) is None:
            return attrs.evolve(instance, **changes)
        copy = object.__new__(type(instance))
        object.__setattr__(copy, "__dict__", values | changes)
        return copy
