"""One process's line to the database: its signals, and its reads of the ends of logs.

Signals and reads are batched, so a hundred busy sessions cost about as many queries as one. A
signal only makes things prompt. Whoever waits for one is also woken twice a second.
"""

import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import ParamSpec, TypeVar

import anyio
import anyio.lowlevel
from attrs import Factory, define

from turnfold.driver.logs import logger
from turnfold.driver.threads import Threads
from turnfold.engine.errors import SessionClosed, StoreError
from turnfold.stores.serving import ServingStore, Signals, Tail

P = ParamSpec("P")
T = TypeVar("T")

TICK = 0.5
_THREADS = 16


class Bell:
    """Wakes one task. A ring that comes while it is not waiting is kept."""

    def __init__(self) -> None:
        self._rung = anyio.Event()

    def ring(self) -> None:
        """Ends the current wait, or the next."""
        self._rung.set()

    async def wait(self) -> None:
        """Waits for a ring."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        await self._rung.wait()
        self._rung = anyio.Event()


@define
class _Reads:
    """The reads that one query will make."""

    wanted: dict[tuple[str, int], Tail | None] = Factory(dict)
    done: anyio.Event = Factory(anyio.Event)


class Hub:
    """Carries signals both ways, and reconnects when the database goes away."""

    def __init__(self, store: ServingStore) -> None:
        self.store, self.mailbox, self.index = store, store.mailbox, store.index
        self.process: int | None = None
        """The number by which others know this process, new with each connection."""
        self._signals: Signals | None = None
        self._threads = Threads(_THREADS)
        self._bells: dict[str, set[Bell]] = {}
        self._outgoing: set[str] = set()
        self._reads = _Reads()
        self._has_signals, self._has_reads = Bell(), Bell()
        self._stopped = anyio.Event()

    async def call(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls the store in a thread."""
        self.check()
        return await self._threads.run(partial(work, *args, **kwargs))

    def check(self) -> None:
        """Raises if the service is closed."""
        if self._stopped.is_set():
            raise SessionClosed("this service is closed: use it inside its `async with` block")

    def signal(self, signal: str) -> None:
        """Sends a signal to all processes, this one included."""
        self._outgoing.add(signal)
        self._has_signals.ring()

    @contextmanager
    def listening(self, signal: str) -> Iterator[Bell]:
        """Gives a bell that rings at this signal, and at each tick."""
        self._bells.setdefault(signal, set()).add(bell := Bell())
        try:
            yield bell
        finally:
            self._bells[signal].remove(bell)
            if not self._bells[signal]:
                del self._bells[signal]

    async def tail(self, session: str, first: int) -> Tail | None:
        """Returns a session's records from number `first`, or `None` if the database is away."""
        self.check()
        reads = self._reads
        reads.wanted[session, first] = None
        self._has_reads.ring()
        await reads.done.wait()
        return reads.wanted[session, first]

    async def connect(self) -> None:
        """Makes this process present."""
        process = secrets.randbits(62) + 1

        def connect() -> None:
            self._signals = self.mailbox.connect(process)

        await self.call(connect)
        self.process = process

    async def run(self) -> None:
        """Works until `stop`. It is shielded, since a worker needs it to hand over."""
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                for job in (self._listen, self._tick, self._send, self._read):
                    tasks.start_soon(self._repeat, job)
                await self._stopped.wait()
                tasks.cancel_scope.cancel()
            self._reads.done.set()
            self._ring_all()
            if self._outgoing:
                with suppress(StoreError):
                    await self._threads.run(partial(self.mailbox.send, self._outgoing))

    def stop(self) -> None:
        """Ends the service, and with it every wait."""
        self._stopped.set()

    def close(self) -> None:
        """Ends this process's presence."""
        signals, self._signals, self.process = self._signals, None, None
        if signals:
            signals.close()

    async def _repeat(self, job: Callable[[], Awaitable[None]]) -> None:
        with suppress(SessionClosed):
            while True:
                with suppress(StoreError):
                    await job()

    async def _listen(self) -> None:
        if self._signals is None:
            await anyio.sleep(TICK / 2)
            await self.connect()
            logger.warning("the service is connected to its database again")
            self._ring_all()
        assert self._signals
        await anyio.wait_readable(self._signals.fileno())
        try:
            for signal in self._signals.receive():
                for bell in self._bells.get(signal, ()):
                    bell.ring()
        except StoreError as error:
            logger.warning("the service has lost its database, and will reconnect: %s", error)
            anyio.notify_closing(self._signals.fileno())
            self.close()
            self._ring_all()

    async def _tick(self) -> None:
        await anyio.sleep(TICK)
        self._ring_all()

    async def _send(self) -> None:
        await self._has_signals.wait()
        self.check()
        signals, self._outgoing = self._outgoing, set()
        if signals:
            await self.call(self.mailbox.send, signals)

    async def _read(self) -> None:
        await self._has_reads.wait()
        reads, self._reads = self._reads, _Reads()
        try:
            if wanted := list(reads.wanted):
                tails = await self.call(self.mailbox.tails, wanted)
                reads.wanted.update(zip(wanted, tails, strict=True))
        finally:
            reads.done.set()

    def _ring_all(self) -> None:
        for bells in self._bells.values():
            for bell in bells:
                bell.ring()
