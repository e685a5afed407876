"""Sessions for code that does not await: scripts, notebooks and threaded servers.

The same driver runs on an event loop in a thread of its own.
"""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    contextmanager,
    suppress,
)
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from turnfold.driver.listeners import Listener
from turnfold.driver.readers import Stream
from turnfold.driver.tools import interrupts
from turnfold.engine.errors import SessionClosed
from turnfold.engine.policy.input import UserInput
from turnfold.engine.state import Call, State
from turnfold.engine.updates import Reply, Update
from turnfold.opening import open_session as open_async_session
from turnfold.session import Session

__all__ = ["BlockingSession", "BlockingStream", "open_session"]

P = ParamSpec("P")
T = TypeVar("T")


def _wait(portal: BlockingPortal, work: Callable[[], Awaitable[T]]) -> T:
    try:
        future = portal.start_task_soon(work)
    except RuntimeError as error:
        raise SessionClosed(f"the session cannot be used from here: {error}") from None
    try:
        with interrupts.announcing():
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(interrupts.LONGEST_SLEEP)
            return future.result()
    except BaseException:
        future.cancel()  # Ctrl-C cancels the turn
        raise


def _blocking(
    method: Callable[Concatenate[Session, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingSession", P], T]:
    @wraps(method)
    def call(self: "BlockingSession", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return _wait(self._portal, partial(method, self._session, *arguments, **keywords))

    return call


class BlockingStream:
    """A turn's updates, to read with `for`."""

    def __init__(self, portal: BlockingPortal, stream: Stream) -> None:
        self._portal = portal
        self._stream = stream
        self._updates = self._batches()

    def __iter__(self) -> Iterator[Update]:
        return self

    def __next__(self) -> Update:
        return next(self._updates)

    def reply(self) -> Reply:
        """Waits for the turn to end, whether or not its updates are read."""
        return _wait(self._portal, self._stream.reply)

    def _batches(self) -> Iterator[Update]:
        while batch := _wait(self._portal, self._stream.batch):
            yield from batch


class BlockingSession:
    """A `Session` whose methods block. Any thread may call them."""

    def __init__(self, portal: BlockingPortal, session: Session) -> None:
        self.id = session.id
        """The session's id in its store."""
        self._portal = portal
        self._session = session

    send = _blocking(Session.send)
    resume = _blocking(Session.resume)
    stop = _blocking(Session.stop)
    approve = _blocking(Session.approve)
    deny = _blocking(Session.deny)
    supply = _blocking(Session.supply)
    compact = _blocking(Session.compact)
    configure = _blocking(Session.configure)
    warm_up = _blocking(Session.warm_up)

    @property
    def state(self) -> State:
        """The current state."""
        return self._session.state

    @property
    def pending(self) -> tuple[Call, ...]:
        """The calls that wait for `approve`, `deny` or `supply`."""
        return self._session.pending

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Like `Session.subscribe`. The listener is called on the session's own thread."""
        return self._session.subscribe(listener)

    @contextmanager
    def stream(self, input: UserInput | None = None, **options: Any) -> Iterator[BlockingStream]:
        """Like `Session.stream`."""
        stream = self._session.stream(input, **options)
        with interrupts.announcing(), self._portal.wrap_async_context_manager(stream) as turn:
            yield BlockingStream(self._portal, turn)


def _wait_for_tools(portal: BlockingPortal, session: Session) -> None:
    """Closes the session. The portal would too, but may sleep through the second Ctrl-C."""

    def wait() -> None:
        with suppress(SessionClosed):
            _wait(portal, session._driver.wind_up)

    try:
        wait()
    except KeyboardInterrupt:
        wait()
        raise


def _on_a_thread(
    open_async: Callable[P, AbstractAsyncContextManager[Session]],
) -> Callable[P, AbstractContextManager[BlockingSession]]:
    @contextmanager
    @wraps(open_async)
    def open_blocking(*arguments: P.args, **keywords: P.kwargs) -> Iterator[BlockingSession]:
        hook = keywords.get("before_step")
        if callable(hook) and not inspect.iscoroutinefunction(hook):  # it runs in a thread
            keywords["before_step"] = lambda session: hook(BlockingSession(portal, session))
        portal: BlockingPortal
        with (
            ExitStack() as closing,
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(open_async(*arguments, **keywords)) as session,
        ):
            try:
                with interrupts.announcing():
                    yield BlockingSession(portal, session)
            finally:
                # The portal waits for a closing session even after Ctrl-C, and so would hide it.
                closing.enter_context(interrupts.relaying())
                _wait_for_tools(portal, session)

    return open_blocking


open_session = _on_a_thread(open_async_session)
