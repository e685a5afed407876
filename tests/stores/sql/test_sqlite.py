import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from turnfold.engine.errors import FormatTooNew, SessionBusy, SessionNotFound, StoreError
from turnfold.properties.store_contract import records, write
from turnfold.stores import Snapshot, SqliteStore


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sessions.db"


@pytest.fixture
def store(path):
    with closing(SqliteStore(path)) as store:
        yield store


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def assert_refused(store, path, error, message):
    before = path.read_bytes()
    for use in (store.open, store.read, store.delete, lambda _: store.sessions()):
        with pytest.raises(error, match=message):
            use("a")
    assert path.read_bytes() == before


def test_records_can_be_read_with_plain_sql(store, path):
    write(store, "order-17", 2)
    query = """SELECT r.id & 0xFFFFFFFF, record FROM sessions s
        JOIN records r ON r.id >> 32 = s.id WHERE name = 'order-17' ORDER BY r.id"""
    assert sql(path, query) == list(enumerate(records(1, 2), 1))
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]


@pytest.mark.parametrize("content", [b"x", b"some text\n", b"not a database " * 1000])
def test_a_file_that_is_no_database_is_left_alone(store, path, content):
    path.write_bytes(content)
    assert_refused(store, path, StoreError, "not a SQLite database")
    assert list(path.parent.iterdir()) == [path]


def test_someone_elses_database_is_left_alone(store, path):
    sql(path, "CREATE TABLE sessions (id)")
    assert_refused(store, path, StoreError, "another program's")
    assert list(path.parent.iterdir()) == [path]


def test_someone_elses_wal_is_not_folded_into_their_database(store, path):
    with closing(sqlite3.connect(path.with_name("live"))) as theirs:
        theirs.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        for suffix in ("", "-wal"):
            shutil.copy(path.with_name(f"live{suffix}"), f"{path}{suffix}")
    assert_refused(store, path, StoreError, "another program's")


def test_a_newer_layout_is_refused(store, path):
    write(store, "a", 1)
    store.close()
    sql(path, "PRAGMA user_version = 2")
    assert_refused(store, path, FormatTooNew, "layout 2")


def test_an_empty_file_is_an_empty_store(store, path):
    path.touch()
    assert store.sessions() == []
    for use in (store.read, store.delete):
        with pytest.raises(SessionNotFound):
            use("a")
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"")
    write(store, "a", 1)
    assert store.sessions() == ["a"]


def test_a_link_leads_to_the_same_owner(store, path):
    path.with_name("link.db").symlink_to(path)
    with closing(store.open("a")), pytest.raises(SessionBusy):
        SqliteStore(path.with_name("link.db")).open("a")


def test_a_removed_file_stops_its_writers_and_can_be_made_anew(store, path):
    with closing(store.open("a")) as writer:
        writer.append(1, records(1, 1), sync=True)
        shutil.rmtree(path.parent)
        write(store, "b", 1)
        with pytest.raises(StoreError, match="replaced"):
            writer.append(2, records(2, 2), sync=True)
    assert store.sessions() == ["b"]


def test_another_database_under_the_same_inode_is_not_written_to(store, path):
    with closing(SqliteStore(other := path.with_name("other.db"))) as others:
        write(others, "b", 1)
    with closing(store.open("a")) as writer:
        writer.append(1, records(1, 1), sync=True)
        # A fork closes the connection, which alone keeps the inode from being given out again.
        subprocess.run(["true"], preexec_fn=int, check=True)
        path.write_bytes(other.read_bytes())
        with pytest.raises(StoreError, match="replaced"):
            writer.append(2, records(2, 2), sync=True)
    assert list(store.read("b")) == records(1, 1)


@pytest.mark.parametrize("change", ["UPDATE records SET record = 'x'", "DELETE FROM records"])
def test_a_snapshot_of_a_changed_log_is_stale(store, path, change):
    with closing(store.open("a")) as writer:
        writer.append(1, records(1, 3), sync=False)
        writer.save_snapshot(Snapshot(3, "state"))
    sql(path, f"{change} WHERE id & 0xFFFFFFFF = 2")
    with closing(store.open("a")) as writer:
        assert writer.load_snapshot() is None


def test_each_commit_waits_for_the_disk_only_if_asked(store):
    with closing(store.open("a")) as writer:
        for seq, sync in enumerate([False, True, True, False, True], 1):
            writer.append(seq, records(seq, seq), sync=sync)
            with writer._slot.use() as connection:
                assert connection.execute("PRAGMA synchronous").fetchone() == (2 if sync else 1,)


def test_a_closed_store_is_one_file_and_delete_empties_it(store, path):
    with closing(store.open("a")) as writer:
        writer.append(1, records(1, 1), sync=False)
        writer.save_snapshot(Snapshot(1, "state"))
    store.delete("a")
    store.close()
    assert [file for file in path.parent.rglob("*") if file.is_file()] == [path]
    for table in ("sessions", "records", "snapshots"):
        assert sql(path, f"SELECT * FROM {table}") == []


def test_replacing_and_deleting_shrink_the_file(store, path):
    for session in "ab":
        with closing(store.open(session)) as writer:
            writer.append(1, records(1, 20, 100_000), sync=False)
    with closing(store.open("a")) as writer:
        writer.replace(records(1, 1))
    assert 2_000_000 < path.stat().st_size < 2_200_000
    store.delete("b")
    assert path.stat().st_size < 100_000
