"""Calls the host's callbacks, so that one that raises harms nothing else."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from turnfold.driver.logs import logger
from turnfold.engine.events import Event
from turnfold.engine.state import State

T = TypeVar("T")

Listener: TypeAlias = Callable[[Event, State], object]
"""A function that is called on the event loop with each logged event and the state after it."""


def subscribe(callbacks: list[T], callback: T) -> Callable[[], None]:
    """Adds `callback` to `callbacks`. Returns a function that unsubscribes."""
    callbacks.append(callback)
    return lambda: callbacks.remove(callback) if callback in callbacks else None


def notify(description: str, callback: Callable[..., object], *arguments: object) -> None:
    """Calls `callback`. If it raises, the exception is logged with `description`."""
    try:
        callback(*arguments)
    except Exception:
        logger.exception("%s raised", description)
