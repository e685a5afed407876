"""The block in which a program's requests and guarded tools belong to one run."""

import asyncio
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from os import PathLike
from types import TracebackType

from turnfold.driver.tools.runner import running_call
from turnfold.embed import background
from turnfold.embed.runs import SIDE, Run
from turnfold.engine.errors import UsageError
from turnfold.engine.history.items import Item
from turnfold.stores import Store, open_store
from turnfold.stores.names import escape

_current: ContextVar[Run | None] = ContextVar("turnfold_run", default=None)

active: set[Run] = set()
"""The runs whose blocks are open, in any thread."""


def current() -> tuple[Run | None, str | None]:
    """Returns the run that this code is in, and the key of the guarded call that it is in."""
    run, call = _current.get(), running_call.get()
    if run is None:  # a thread that was given no context must not dial behind a test's back
        run = next((each for each in active.copy() if each.offline), None)
    return run, call.key if run and call and SIDE.sub("", call.session_id) == run.id else None


def enter(run: Run) -> Callable[[], None]:
    """Makes `run` the current one. Returns a function that undoes this."""
    token = _current.set(run)
    return lambda: _current.reset(token)


def run(
    run_id: str,
    *,
    store: str | PathLike[str] | Store,
    offline: bool = False,
    repeatable: Iterable[str] = (),
    normalize: Callable[[Item], Item] | None = None,
    patience: float = 5,
) -> "Block":
    """Logs the model requests and guarded tools of a `with` or `async with` block.

    Under an id that the store already has, finished responses and guarded results come from the
    log, and then the program goes on live. With `offline`, nothing is dialled, run or written.

    Args:
        repeatable: The names of unguarded tools that may run again when a response is replayed.
        normalize: Takes what may differ, such as a date, out of a request's body before it is
            compared with the log.
        patience: The seconds that a request which is not in the log waits for other branches of
            the program to ask for those that are, before it raises `ReplayMismatch`.
    """
    escape(run_id)
    if SIDE.search(run_id):
        raise UsageError(f"a run's id cannot end as {run_id!r} does: that names a side session")
    names = None if isinstance(repeatable, str) else frozenset(repeatable)
    if names is None or not all(isinstance(name, str) for name in names):
        raise UsageError("repeatable must be a list of tools' names")
    if not (isinstance(patience, int | float) and patience >= 0):
        raise UsageError(f"patience must be a number of seconds, not {patience!r}")
    is_location = isinstance(store, (str, PathLike))
    opened = open_store(store) if isinstance(store, (str, PathLike)) else store
    if not hasattr(opened, "blocking"):
        raise UsageError("store must be a folder, a *.db file, a postgresql:// URL or a Store")
    made = Run(
        run_id,
        opened,
        offline=offline,
        repeatable=names,
        normalize=normalize or (lambda body: body),
        patience=patience,
    )
    return Block(made, opened if is_location else None)


class Block:
    """The context manager that `run` returns."""

    def __init__(self, run: Run, own_store: Store | None) -> None:
        self._run, self._own_store = run, own_store
        self._was_entered = False
        self._leave: Callable[[], None] = lambda: None
        self._opening = asyncio.Lock()

    def __enter__(self) -> None:
        background.finish(self._enter(background.blocking))

    async def __aenter__(self) -> None:
        await self._enter(background.awaiting)

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        background.finish(self._exit(background.blocking, error))

    async def __aexit__(
        self, _: object, error: BaseException | None, __: TracebackType | None
    ) -> None:
        await self._exit(background.awaiting, error)

    async def _enter(self, wait: background.Wait) -> None:
        if self._was_entered:
            raise UsageError("this block has been used: call embed.run again")
        self._was_entered = True
        self._run.loop.users.add(self)
        try:
            await wait(self._run.loop.start(self._open()), insist=True)
        except BaseException as error:
            await self._exit(wait, error)
            raise
        active.add(self._run)
        self._leave = enter(self._run)

    async def _exit(self, wait: background.Wait, error: BaseException | None) -> None:
        active.discard(self._run)
        try:
            await wait(self._run.loop.start(self._close(succeeded=error is None)), insist=True)
        except Exception as cause:
            if cause is not error and isinstance(error, Exception | None):
                raise
        finally:
            self._leave()

    async def _open(self) -> None:
        async with self._opening:
            await self._run.open()

    async def _close(self, *, succeeded: bool) -> None:
        async with self._opening:
            try:
                await self._run.close(succeeded=succeeded)
            finally:
                self._run.loop.users.discard(self)
                if self._own_store:
                    self._own_store.close()
