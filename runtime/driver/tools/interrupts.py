"""Tells sessions about each Ctrl-C, and leaves what Ctrl-C does to the program as it is.

An event loop shows Ctrl-C to most tasks as a cancellation like any other, and a second one not at
all. So a loop in the main thread listens to the signal. Blocking code gets `KeyboardInterrupt`.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from attrs import frozen

LONGEST_SLEEP = 0.1
"""Seconds for which the main thread may block while a Ctrl-C could matter.

Python runs a handler only when that thread is awake, and a signal that comes just before it blocks,
or that lands in another thread, does not wake it.
"""

# For each callback, whether it was added in the main thread, where signal handlers can be set.
_callbacks: dict[Callable[[], None], bool] = {}


@frozen
class _Relay:
    """A signal handler that calls the callbacks, and then the handler that it stands in for."""

    handler: Callable[[int, FrameType | None], object]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _announce()
        self.handler(number, frame)


def in_main_thread() -> bool:
    """Says whether this is the one thread that Ctrl-C can interrupt."""
    return threading.current_thread() is threading.main_thread()


def subscribe(callback: Callable[[], None]) -> None:
    """Calls `callback` at each Ctrl-C. It must be safe in a signal handler and in any thread."""
    _callbacks[callback] = in_main_thread()
    handler = signal.getsignal(signal.SIGINT)
    if in_main_thread() and callable(handler) and not isinstance(handler, _Relay):
        signal.signal(signal.SIGINT, _Relay(handler))


def unsubscribe(callback: Callable[[], None]) -> None:
    """Ends a subscription, if there is one. After the last, the program's own handler is back."""
    if _callbacks.pop(callback, False) and True not in _callbacks.values():
        handler = signal.getsignal(signal.SIGINT)
        if isinstance(handler, _Relay):
            signal.signal(signal.SIGINT, handler.handler)


@contextmanager
def relaying() -> Iterator[None]:
    """Listens to the signal during the block, on behalf of event loops in other threads."""

    def ignore() -> None: ...

    subscribe(ignore)
    try:
        yield
    finally:
        unsubscribe(ignore)


@contextmanager
def announcing() -> Iterator[None]:
    """Announces a `KeyboardInterrupt` that leaves the block, once however many blocks it leaves."""
    try:
        yield
    except KeyboardInterrupt as error:
        relayed = isinstance(signal.getsignal(signal.SIGINT), _Relay)
        unheard: BaseException | None = None if relayed else error
        # A quick second Ctrl-C may have overtaken the first on its way here.
        while isinstance(unheard, KeyboardInterrupt) and "announced" not in vars(unheard):
            vars(unheard)["announced"] = True
            _announce()
            unheard = unheard.__context__
        raise


def _announce() -> None:
    for callback in _callbacks.copy():
        callback()
