"""The short repr that steps, faults and schedules share."""

import attrs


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
            if field.name == "parts":
                arguments += map(repr, value)
            elif value == self._default(field.default):
                by_position = False
            elif by_position and not field.kw_only:
                arguments.append(repr(value))
            else:
                arguments.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _default(self, default: object) -> object:
        if (factory := getattr(default, "factory", None)) is None:
            return default
        return factory(self) if getattr(default, "takes_self", False) else factory()
