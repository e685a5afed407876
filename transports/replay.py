"""A recorded session in place of a provider."""

import difflib
import json
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from itertools import islice

import anyio
import anyio.lowlevel

from turnfold.engine.close import Close
from turnfold.engine.errors import TurnfoldError
from turnfold.engine.history.items import Item
from turnfold.engine.inspection.exchanges import START_OVER, Exchange, comparable
from turnfold.engine.inspection.moments import Moment
from turnfold.engine.settings import Settings
from turnfold.transports.protocol import LinkClosed

_MOST_LINES = 80
_WIDEST = 300
_NEXT_STEP = "If the change is meant, record the session again."


class ReplayMismatch(TurnfoldError):
    """The code under test did not do what the recording did."""


class ReplayTransport:
    """Answers each request as the recording did. `turnfold.replay.replay_transport` makes one."""

    serves_fallbacks = True
    """It answers for a session's fallbacks too, so that a replay never dials one."""

    def __init__(
        self, exchanges: Iterable[Exchange], normalize: Callable[[Item], Item], patience: float
    ) -> None:
        self._left = deque(exchanges)
        self._normalize = normalize
        self._patience = patience
        self._chained: Moment | None = None
        settings = self._left[0].sending.before.settings if self._left else Settings()
        self.dialect = settings.dialect
        """The recording's dialect, for `open_session`."""
        self.route = settings.route

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["_Link"]:
        """Open a link. A recorded failure to connect strikes its first request."""
        await anyio.lowlevel.checkpoint()
        yield _Link(self)

    async def aclose(self) -> None:
        """Nothing outlives a link, and the next session goes on where this one stopped."""

    def assert_finished(self) -> None:
        """Raises `ReplayMismatch` if the recording holds a request that was never made."""
        for exchange in self._left:
            if not exchange.unfinished:
                seq = exchange.sending.event.seq
                raise ReplayMismatch(f"the request of event {seq} was never made. {_NEXT_STEP}")

    def _answer(self, request: str) -> Exchange:
        sent, mismatch = comparable(request, self._chained), None
        while self._left:
            exchange = self._left.popleft()
            if (expected := exchange.expected()) is not None:
                actual = self._normalize(exchange.as_recorded(sent, expected))
                expected = self._normalize(expected)
            if expected is None or expected == actual:
                self._chained = exchange.chained or self._chained
                return exchange
            mismatch = mismatch or ReplayMismatch(
                f"this request differs from that of event {exchange.sending.event.seq} of the "
                f"recording:\n{diff(expected, actual)}\n{self._advice(expected, actual)}"
            )
            if not exchange.unfinished:  # a cancellation may come too early for its request now
                break
        raise mismatch or ReplayMismatch(f"the recording has no more requests. {_NEXT_STEP}")

    def _advice(self, expected: Item, actual: Item) -> str:
        if "messages" in expected and "input" in actual:
            return f"Pass dialect={self.dialect!r} to open_session."
        return _NEXT_STEP

    def _unprompted(self, exchange: Exchange) -> str:
        """Handles a client that did not cancel or steer, which is fine if it only began again."""
        if self._left and self._left[0].expected() == exchange.expected():
            return START_OVER
        raise ReplayMismatch(
            f"the recording was cancelled or steered after event {exchange.sending.event.seq}, "
            f"but this run did neither within patience={self._patience:g} s. {_NEXT_STEP}"
        )


class _Link:
    def __init__(self, transport: ReplayTransport) -> None:
        self._transport = transport
        self._exchange: Exchange | None = None
        self._frames: list[str] = []
        self._sent = anyio.Event()

    async def send(self, text: str) -> None:
        await anyio.lowlevel.checkpoint()
        self._exchange = self._transport._answer(text)
        self._frames += self._exchange.frames
        self._sent.set()

    async def receive(self) -> Sequence[str]:
        await anyio.lowlevel.checkpoint()
        transport = self._transport
        while not self._frames:
            self._sent, exchange = anyio.Event(), self._exchange
            if exchange and exchange.unfinished:
                with anyio.move_on_after(transport._patience):
                    await self._sent.wait()
                if not self._sent.is_set():
                    return [transport._unprompted(exchange)]
            elif exchange and (exchange.close or exchange.sending.before.settings.route == "http"):
                raise LinkClosed(exchange.close or Close(1000))
            else:
                await self._sent.wait()
        frames, self._frames = self._frames, []
        return frames


def diff(recorded: Item, sent: Item, label: str = "sent") -> str:
    """Returns the lines in which two requests differ."""
    old, new = _lines(recorded), _lines(sent)
    lines = difflib.unified_diff(old, new, "recorded", label, lineterm="")
    shown = list(islice(lines, _MOST_LINES))
    return "\n".join([*shown, *(["..."] if next(lines, None) else [])])


def _lines(request: Item) -> list[str]:
    """Formats a request in short lines, so that a change stands out in a diff."""
    text = json.dumps(request, indent=2, sort_keys=True).replace("\\n", "\\n\n")
    return [
        line[start : start + _WIDEST]
        for line in text.split("\n")
        for start in range(0, len(line), _WIDEST)
    ]
