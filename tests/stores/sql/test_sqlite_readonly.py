import os
import shutil
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from turnfold.engine.errors import StoreError
from turnfold.properties.store_contract import records, write
from turnfold.stores import SqliteStore

NOBODY = 65534


@pytest.fixture
def path():
    with TemporaryDirectory() as folder:  # Unlike `tmp_path`, any user can reach it.
        yield Path(folder, "copy.db")


@contextmanager
def read_only(folder, file_mode=0o444, folder_mode=0o555):
    def set_modes(file_mode, folder_mode):
        for path in [folder, *folder.iterdir()]:
            path.chmod(folder_mode if path.is_dir() else file_mode)

    set_modes(file_mode, folder_mode)
    user = os.geteuid()
    os.seteuid(user or NOBODY)  # Root ignores modes.
    try:
        yield
    finally:
        os.seteuid(user)
        set_modes(0o600, 0o700)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("modes", [(0o444, 0o555), (0o666, 0o555), (0o444, 0o777)])
@pytest.mark.parametrize("left_over", [(), ("-wal",), ("-wal", "-shm")])
def test_a_read_only_store_is_read_whole_and_left_alone(tmp_path, path, modes, left_over):
    with closing(SqliteStore(source := tmp_path / "live.db")) as live:
        write(live, "a", 4500)
        if not left_over:
            live.close()
        for suffix in ("", *left_over):
            shutil.copy(f"{source}{suffix}", f"{path}{suffix}")
    before = contents(path.parent)
    with read_only(path.parent, *modes), closing(SqliteStore(path)) as store:
        assert store.sessions() == ["a"]
        assert list(store.read("a")) == records(1, 4500)
    after = contents(path.parent)
    assert after.keys() == before.keys()
    assert all(after[name] == before[name] for name in before if not name.endswith("-shm"))


def test_a_read_only_store_refuses_writers(path):
    with closing(SqliteStore(path)) as store:
        write(store, "a", 1)
    with read_only(path.parent), closing(SqliteStore(path)) as store:
        for change in (store.open, store.delete):
            with pytest.raises(StoreError, match="Permission denied"):
                change("a")


def test_a_reader_without_locks_sees_what_is_written_later(path):
    with closing(SqliteStore(path)) as store:
        write(store, "a", 1)
    with closing(SqliteStore(path)) as reader:
        with read_only(path.parent):
            assert reader.sessions() == ["a"]
        with closing(SqliteStore(path)) as store:
            write(store, "b", 2)
        assert list(reader.read("b")) == records(1, 2)
