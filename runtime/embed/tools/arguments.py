"""Ties a tool's invocation to the model's call, by arguments that a framework may have coerced."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import cached_property
from typing import Any

from turnfold.embed.runs import Offer
from turnfold.engine.history.jsontext import dump, parse


class Parameters:
    """A tool's parameters, as far as they bear on which call it is serving."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = inspect.signature(function)

    def bind(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Returns an invocation's values by name."""
        bound = self._signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        values = dict(bound.arguments)
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                values |= values.pop(name)
        return values

    def matching(self, offers: Iterable[Offer], values: dict[str, Any]) -> list[Offer]:
        """Returns the calls that can have led to these values, the likeliest first."""
        offers = list(offers)
        ids = {_call_id(name, value) for name, value in values.items()}
        named = [offer for offer in offers if offer.call.request.id in ids]
        if len(named) == 1:
            return named
        fits = {offer: self._fit(offer.call.arguments, values) for offer in named or offers}
        fitting = filter(fits.__getitem__, fits)
        return sorted(fitting, key=lambda offer: _rank(offer, fits[offer]))

    def is_ambiguous(self, matches: Sequence[Offer], values: dict[str, Any]) -> bool:
        """Returns whether another agent's call is as likely as the first of these matches."""
        rivals = [offer for offer in matches if offer.session_id != matches[0].session_id]
        if not rivals:
            return False
        first, second = (
            _rank(offer, self._fit(offer.call.arguments, values))
            for offer in (matches[0], rivals[0])
        )
        return first == second

    def _fit(self, text: str, values: dict[str, Any]) -> int:
        """Returns 0 if a call's arguments contradict the values, and more the more they explain."""
        try:
            written = parse(text.strip() or "{}")
        except ValueError:
            written = None
        if isinstance(written, dict):
            shared = written.keys() & values.keys()
            if all(self._is_from(name, values[name], written[name]) for name in shared) and (
                shared or not written or not values
            ):
                return 1 + len(shared)
        # One parameter may take all: a custom tool's text, or a model whose fields were spread out.
        return sum(
            self._is_from(name, value, text if isinstance(value, str) else written)
            for name, value in values.items()
            if value is not None
        )

    def _is_from(self, name: str, value: object, written: object) -> bool:
        from pydantic import TypeAdapter

        if type(value) is type(written) and value == written:
            return True
        for kind in (self._hints.get(name, type(value)), type(value)):
            with suppress(Exception):  # a validator is the user's code, and may raise anything
                adapter = TypeAdapter(kind)
                coerced = adapter.validate_json(dump(written))
                if coerced == value or _given(adapter, coerced) == _given(adapter, value):
                    return True
        return False

    @cached_property
    def _hints(self) -> dict[str, Any]:
        try:
            return typing.get_type_hints(self._function, include_extras=True)
        except (NameError, TypeError):  # a name that only a type checker or a closure knows
            return {}


def _rank(offer: Offer, fit: int) -> tuple[bool, int, int]:
    """Returns a key that sorts the likeliest call first."""
    return offer.has_raised, -fit, -_kinship(offer)


def _kinship(offer: Offer) -> int:
    """Rates how surely this code descends from the code that was given the call.

    Agents that run side by side may make equal calls. A framework sets context variables for each
    of its runs, so a tool shares more of them with its own agent's request than with another's.
    """
    here = copy_context()
    return sum(
        variable in here and here[variable] is value for variable, value in offer.asker.items()
    )


def _given(adapter: Any, value: object) -> object:
    """Returns a value without its defaults, which a factory may make anew each time."""
    return adapter.dump_python(value, exclude_unset=True, warnings="error")


def _call_id(name: str, value: object) -> str | None:
    """Returns the call's id from a context parameter, which all the frameworks name alike."""
    found = value if name == "tool_call_id" else getattr(value, "tool_call_id", None)
    return found if isinstance(found, str) else None
