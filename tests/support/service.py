"""What the tests of the service share."""

import sqlite3
from contextlib import closing

import anyio

from support.postgres import query
from turnfold import Discard, ResponseFinished, TextDelta, TurnFinished, replay


def options(provider, **more):
    """Keywords for sessions that reach the provider in memory."""
    return lambda *_: {"model": "m", "transport": provider.transport(), **more}


class Screen:
    """What a client shows of the updates that it is given."""

    def __init__(self):
        self.finished, self.text, self.cursor, self.seen = [], "", None, []

    def show(self, cursor, update):
        self.cursor = cursor
        self.seen.append((cursor, update))
        if isinstance(update, TextDelta):
            self.text += update.text
        elif isinstance(update, Discard):
            assert len(update.text) == len(self.text)
            self.text = ""
        elif isinstance(update, ResponseFinished):
            assert self.text == update.response.text
            self.finished.append(self.text)
            self.text = ""

    async def until(self, updates, kind=TurnFinished):
        """Shows updates up to the first of this kind, and returns that."""
        async for cursor, update in updates:
            self.show(cursor, update)
            if isinstance(update, kind):
                return update
        raise AssertionError("a watch never ends by itself")

    def of_kind(self, kind):
        return [update for _, update in self.seen if isinstance(update, kind)]


def events(place, kind, session="s"):
    return [event for event in replay.read_log(place, session) if isinstance(event, kind)]


def sql(place, statement):
    """Runs SQL in either database. `{prefix}` stands before the tables of the logs."""
    if str(place).startswith("postgres"):
        return query(place, statement.format(prefix="turnfold_"))
    with closing(sqlite3.connect(place, timeout=30)) as connection, connection:
        return connection.execute(statement.format(prefix="")).fetchall()


async def eventually(condition):
    """Waits for something that a database's threads bring about."""
    while not await anyio.to_thread.run_sync(condition):
        await anyio.sleep(0.02)
