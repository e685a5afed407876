"""Sessions against the simulated provider in memory."""

import threading
from contextlib import asynccontextmanager, suppress

from support import trials
from turnfold import open_session
from turnfold.stores import MemoryStore

DIALECTS = ["responses", "chat", "anthropic"]


class Gated(MemoryStore):
    """A store that stops, until it is released, in the call that `stops_at` picks."""

    blocking = True

    def __init__(self, stops_at):
        super().__init__()
        self.stops_at, self.reached, self.release = stops_at, threading.Event(), threading.Event()

    def pause(self, text):
        if self.stops_at in text:
            self.reached.set()
            self.release.wait(30)

    def open(self, session):
        writer = super().open(session)
        append = writer.append
        writer.append = lambda *a, **k: (self.pause("".join(a[1])), append(*a, **k))
        self.pause("open")
        return writer


@asynccontextmanager
async def session_with(provider, dialect="responses", route=None, **options):
    """A session named "s" whose every request the provider must accept."""
    transport = provider.transport(dialect, route)
    options = {"model": "m", **options}
    async with open_session("s", transport=transport, **options) as session:
        yield session
    assert not provider.rejections


@asynccontextmanager
async def cancelled_stream(session, prompt):
    """A stream whose turn is interrupted, and not stopped, when the block ends."""
    with suppress(InterruptedError):
        async with session.stream(prompt) as updates:
            yield updates
            raise InterruptedError


def outputs(provider):
    """The text of each result in the last request."""
    return [output for _, output in provider.requests[-1].results]


def log_of(store, session="s"):
    return trials.log_of(store, session)
