"""Sources that hold several sessions: OpenWorker and openai-agents."""

import json
import sqlite3
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.damage import damaged
from support.messages import asks, call, output, tool, user
from turnfold import check
from turnfold.engine.errors import TranscriptError
from turnfold.stores.transcripts import load_transcript


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def openworker(tmp_path):
    (tmp_path / "conversations").mkdir()
    notice = {"role": "notice", "kind": "interrupted"}
    system = {"role": "system", "content": "s"}
    files = {
        "broken": [{**user(), "ts": 1}, asks("a"), user("more"), tool("a")],
        "paused": [asks("a", "b"), {**tool("a"), "_display": {}}, notice],
        "compacted": [system, user("old"), notice, user("new")],
    }
    for name, records in files.items():
        (tmp_path / "conversations" / f"{name}.jsonl").write_text(
            "\n".join(map(json.dumps, records))
        )
    with closing(sqlite3.connect(tmp_path / "coworker.db")) as database, database:
        database.execute("CREATE TABLE sessions (session_id, model, messages, compaction)")
        rows = [
            ("broken", "m", None, None),
            ("compacted", "m", None, '{"boundary_index": 3, "summary_text": "S"}'),
            ("inline", "m", json.dumps([user("old")]), None),
        ]
        database.executemany("INSERT INTO sessions VALUES (?, ?, ?, ?)", rows)
    return tmp_path


def test_openworker_sessions_are_repaired_on_load_and_never_written(openworker):
    before = snapshot(openworker)
    for path, session in [
        (openworker, "broken"),
        (openworker / "coworker.db", "broken"),
        (openworker / "conversations", "broken"),
        (openworker / "conversations" / "broken.jsonl", None),
    ]:
        transcript = load_transcript(path, session=session)
        assert transcript.messages == [user(), asks("a"), tool("a"), user("more")]
        assert transcript.model == ("m" if session else None)
    assert load_transcript(openworker, session="paused").messages == [asks("a", "b"), tool("a")]
    assert load_transcript(openworker, session="inline").messages == [user("old")]
    compacted = load_transcript(openworker, session="compacted").messages
    assert [message["content"][-3:] for message in compacted] == ["s", "\n\nS", "new"]
    assert snapshot(openworker) == before


def test_a_source_with_several_sessions_lists_them(openworker):
    with pytest.raises(TranscriptError, match=r"4 sessions.*: broken, compacted, inline, paused$"):
        load_transcript(openworker)
    with pytest.raises(TranscriptError, match=r"has no session '\.\./x'; it has broken, "):
        load_transcript(openworker, session="../x")


def agents_database(path, rows):
    database = sqlite3.connect(path, isolation_level=None)
    database.execute("PRAGMA journal_mode=WAL")
    database.execute(
        "CREATE TABLE agent_messages (id INTEGER PRIMARY KEY, session_id, message_data)"
    )
    database.executemany("INSERT INTO agent_messages VALUES (NULL, ?, ?)", rows)
    return database


def test_an_agents_database_is_read_while_open_and_at_rest(tmp_path):
    path = tmp_path / "my? sessions#.db"
    history = [call("a"), user(), output("a")]
    with closing(agents_database(path, [("s", json.dumps(item)) for item in history])):
        assert load_transcript(path).messages == [call("a"), output("a"), user()]
    before = snapshot(tmp_path)
    assert load_transcript(path, session="s").lines == (1, 2, 3)
    assert snapshot(tmp_path) == before


def test_a_bad_database_is_refused(tmp_path):
    path = tmp_path / "sessions.db"
    agents_database(path, [("s", "{")]).close()
    with pytest.raises(TranscriptError, match=r"db\[s\]:1: message_data is not valid JSON"):
        load_transcript(path)
    with closing(sqlite3.connect(path)) as database:
        database.execute("DROP TABLE agent_messages")
    with pytest.raises(TranscriptError, match="has no table agent_messages"):
        load_transcript(path)
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(TranscriptError, match="cannot read the database"):
        load_transcript(path)


def cell(value):
    return json.dumps(value) if isinstance(value, (dict, list)) else value


ITEM_ROWS = [["s", user()], ["s", call("a")], ["s", output("a")]]
INDEX_ROWS = [
    ["s", "m", [user(), asks("a"), tool("a")], {"boundary_index": 1, "summary_text": "S"}]
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    items=damaged(ITEM_ROWS),
    index=damaged(INDEX_ROWS),
    flips=st.lists(st.tuples(st.integers(0, 8191), st.integers(0, 255)), max_size=3),
)
def test_damaged_databases_end_in_our_own_errors(tmp_path_factory, items, index, flips):
    folder = tmp_path_factory.mktemp("damaged")
    tables = {
        "agents.db": ("agent_messages", ["session_id", "message_data", "id"], items),
        "coworker.db": ("sessions", ["session_id", "model", "messages", "compaction"], index),
    }
    for name, (table, columns, rows) in tables.items():
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
            for row in rows:
                cells = [*map(cell, row if isinstance(row, list) else [row]), *[None] * 4]
                marks = ", ".join("?" * len(columns))
                database.execute(f"INSERT INTO {table} VALUES ({marks})", cells[: len(columns)])
            database.commit()
            content = bytearray(database.serialize())
        for position, byte in flips:
            content[position] = byte
        (folder / name).write_bytes(content)
        with suppress(TranscriptError):
            transcript = load_transcript(folder / name)
            assert not check(transcript.messages, transcript.dialect)
