"""Sessions against the simulated provider in memory."""

from contextlib import asynccontextmanager

from support import trials
from turnfold import open_session

DIALECTS = ["responses", "chat", "anthropic"]


@asynccontextmanager
async def session_with(provider, dialect="responses", route=None, **options):
    """A session named "s" whose every request the provider must accept."""
    transport = provider.transport(dialect, route)
    options = {"model": "m", **options}
    async with open_session("s", transport=transport, **options) as session:
        yield session
    assert not provider.rejections


def outputs(provider):
    """The text of each result in the last request."""
    return [output for _, output in provider.requests[-1].results]


def log_of(store, session="s"):
    return trials.log_of(store, session)
