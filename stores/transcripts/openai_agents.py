"""Reads the `SQLiteSession` of openai-agents, which has one Responses item in each row."""

import sqlite3

from turnfold.stores.transcripts.database import parse_cell
from turnfold.stores.transcripts.source import Source

TABLE = "agent_messages"


def sessions(connection: sqlite3.Connection) -> list[str]:
    """Returns the ids of the sessions that have messages."""
    rows = connection.execute(f"SELECT DISTINCT session_id FROM {TABLE} ORDER BY 1")
    return [str(session) for (session,) in rows]


def read(connection: sqlite3.Connection, session: str) -> Source:
    """Returns one session's items, numbered by row id."""
    query = f"SELECT id, message_data FROM {TABLE} WHERE session_id = ? ORDER BY id"
    rows = connection.execute(query, (session,))
    items = [(row, parse_cell(cell, row, "message_data")) for row, cell in rows]
    return Source("openai-agents", items, "responses")
