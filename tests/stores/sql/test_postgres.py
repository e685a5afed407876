import socket
import traceback
from contextlib import ExitStack, closing

import pytest

from support.postgres import connections, drop_connections, fresh_schema, query
from turnfold.engine.errors import FormatTooNew, SessionNotFound, StoreError, TurnfoldError
from turnfold.properties.store_contract import records, write
from turnfold.stores import PostgresStore, Snapshot, open_store

pytest.importorskip("psycopg")


@pytest.fixture
def url():
    with fresh_schema() as url:
        yield url


@pytest.fixture
def store(url):
    with closing(PostgresStore(url)) as store:
        yield store


def tables(url):
    return query(url, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")


def test_reading_creates_no_tables(store, url):
    assert store.sessions() == []
    for use in (store.read, store.delete):
        with pytest.raises(SessionNotFound):
            use("a")
    assert tables(url) == []
    write(store, "a", 1)
    assert (store.sessions(), len(tables(url))) == (["a"], 7)


@pytest.mark.parametrize("taken_over", [False, True])
def test_an_owner_that_lost_its_connection_never_appends_again(store, url, taken_over):
    with closing(store.open("a")) as old, ExitStack() as stack:
        old.append(1, records(1, 1), sync=True)
        drop_connections(url)
        if taken_over:
            stack.enter_context(closing(store.open("a")))
        else:
            write(store, "reconnects", 1)
        old.save_snapshot(Snapshot(1, "state"))
        for _ in range(2):
            with pytest.raises(StoreError):
                old.append(2, records(2, 2), sync=True)
    with closing(store.open("a")) as new:
        assert (list(new.read()), new.load_snapshot()) == (records(1, 1), None)


def test_an_idle_store_outlives_its_connections(store, url):
    write(store, "a", 1)
    assert store.sessions() == ["a"]
    drop_connections(url)
    write(store, "b", 1)
    assert store.sessions() == ["a", "b"]


def test_a_batch_that_fails_halfway_leaves_nothing(store, url):
    with closing(store.open("a")) as writer:
        writer.append(1, records(1, 1), sync=True)
        query(url, "ALTER TABLE turnfold_records ADD CHECK (seq < 3)")
        with pytest.raises(StoreError):
            writer.append(2, records(2, 3), sync=False)
    assert list(store.read("a")) == records(1, 1)


def test_sessions_share_a_few_connections(url):
    with ExitStack() as stack:
        for number in range(30):
            store = stack.enter_context(closing(PostgresStore(url, connections=3)))
            stack.enter_context(closing(store.open(str(number))))
        assert len(connections(url)) == 3


def test_schemas_do_not_share_owners(store):
    with fresh_schema() as url, closing(PostgresStore(url)) as other, closing(store.open("a")):
        write(other, "a", 1)
        assert (store.sessions(), other.sessions()) == ([], ["a"])


def test_the_server_watches_for_a_vanished_owner_and_sync_overrules_its_default(url):
    lax = url.replace("options=", "options=-csynchronous_commit%3Doff%20")
    with closing(PostgresStore(lax)) as store, closing(store.open("a")) as writer:
        writer.append(1, records(1, 1), sync=False)
        [(written,)] = query(url, "SELECT pg_current_wal_insert_lsn()")
        writer.append(2, [], sync=True)
        assert query(url, f"SELECT pg_current_wal_flush_lsn() >= '{written}'") == [(True,)]
        assert writer._execute("SHOW synchronous_commit") == [("on",)]
        assert writer._execute("SHOW tcp_keepalives_idle") == [("15",)]


def test_a_newer_layout_is_refused(store, url):
    write(store, "a", 1)
    store.close()
    query(url, "UPDATE turnfold_layout SET version = 2")
    for use in (store.open, store.read, store.delete):
        with pytest.raises(FormatTooNew, match="layout 2"):
            use("a")


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE turnfold_records SET record = 'x' WHERE seq = 2",
        "DELETE FROM turnfold_records WHERE seq = 2",
        "TRUNCATE turnfold_records",
    ],
)
def test_a_snapshot_of_a_changed_log_is_dropped(store, url, change):
    with closing(store.open("a")) as writer:
        writer.append(1, records(1, 3), sync=False)
        writer.save_snapshot(Snapshot(3, "state"))
    assert len(query(url, "SELECT * FROM turnfold_snapshots")) == 1
    query(url, change)
    assert query(url, "SELECT * FROM turnfold_snapshots") == []


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://me:hunter2@{host}/db",
        "postgres://me@{host}/db?password=hunter2",
        "postgresql://me:x@hunter2@{host}/db",
        "postgresql://me:hunter2/x@{host}/db",
        "postgresql://me:hunter2%zz@{host}/db",
        "postgresql://me:hunter2%ff@{host}/db",
        "postgresql://me:hunter2 x@{host}/db",
        "postgresql://me:hunter2@[{host}/db",
        "postgresql://{host}/db?password=x&hunter2",
        "postgresql://me:hunter2@{host}/db?connect_timeout=soon",
        "postgresql+psycopg://me:hunter2@{host}/db",
        "host=localhost password=hunter2",
    ],
)
def test_a_password_reaches_no_error_or_repr(template):
    shown = ""
    with socket.socket() as refusing, pytest.raises(TurnfoldError) as raised:
        refusing.bind(("127.0.0.1", 0))
        store = open_store(template.format(host=f"127.0.0.1:{refusing.getsockname()[1]}"))
        shown = repr(store)
        store.open("a")
    assert "hunter2" not in shown + "".join(traceback.format_exception(raised.value))
