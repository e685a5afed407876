from contextlib import closing

import pytest

from support.postgres import fresh_schema
from turnfold.engine.errors import StoreError
from turnfold.properties.store_contract import StoreContract, records
from turnfold.stores import JsonlStore, MemoryStore, PostgresStore, Snapshot, SqliteStore


class OurContract(StoreContract):
    """Our own stores also promise what the protocol leaves open."""

    def test_snapshots_are_kept(self, store):
        with closing(store.open("a")) as writer:
            writer.append(1, records(1, 2), sync=False)
            writer.save_snapshot(Snapshot(2, "state"))
            assert writer.load_snapshot() == Snapshot(2, "state")
            writer.append(3, records(3, 3), sync=False)
            writer.save_snapshot(Snapshot(9, "of a record that is not there"))
        with closing(store.open("a")) as writer:
            assert writer.load_snapshot() == writer.load_snapshot() == Snapshot(2, "state")

    @pytest.mark.parametrize("bad", ["", "two\nlines", "caf\u00e9"])
    def test_a_record_must_be_one_line_of_ascii(self, store, bad):
        with closing(store.open("a")) as writer, pytest.raises(StoreError, match="ASCII"):
            writer.append(1, [*records(1, 1), bad], sync=False)
        assert store.sessions() == []


class TestMemory(OurContract):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestJsonl(OurContract):
    @pytest.fixture
    def store(self, tmp_path):
        return JsonlStore(tmp_path / "logs")


class TestSqlite(OurContract):
    @pytest.fixture
    def store(self, tmp_path):
        with closing(SqliteStore(tmp_path / "odd ?#% name.db")) as store:
            yield store


class TestPostgres(OurContract):
    @pytest.fixture
    def store(self):
        with fresh_schema() as url, closing(PostgresStore(url)) as store:
            yield store
