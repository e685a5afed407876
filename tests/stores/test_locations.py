import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from turnfold.engine.errors import SessionNotFound, UsageError
from turnfold.properties.store_contract import records, write
from turnfold.stores import JsonlStore, PostgresStore, SqliteStore, open_store

file_stores = pytest.mark.parametrize("name", ["logs", "sessions.db"])


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        ("logs", JsonlStore),
        ("runs/12:30", JsonlStore),
        (Path("a.db/logs"), JsonlStore),
        ("a.db", SqliteStore),
        ("a.sqlite", SqliteStore),
        (Path("A.SQLITE3"), SqliteStore),
        ("postgresql://127.0.0.1/a.db", PostgresStore),
        ("postgres:///a", PostgresStore),
    ],
)
def test_the_spec_chooses_the_store(spec, kind):
    assert type(open_store(spec)) is kind


@pytest.mark.parametrize(
    "spec",
    ["", " ", None, "a\0", ":memory:", "s3://a", "sqlite:///a.db", Path("postgresql://a/b")],
)
def test_what_names_no_store_is_refused(spec):
    with pytest.raises(UsageError, match="Give a folder"):
        open_store(spec)


@file_stores
def test_paths_are_settled_when_the_store_is_made(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with closing(open_store(f"~/{name}")) as home, closing(open_store(name)) as here:
        monkeypatch.chdir(tmp_path.parent)
        write(home, "a", 1)
        assert here.sessions() == ["a"]
    assert (tmp_path / name).exists()


@file_stores
def test_only_opening_a_session_creates_anything(name, tmp_path):
    with closing(open_store(tmp_path / "new" / name)) as store:
        for use in (store.read, store.delete, lambda _: store.sessions()):
            with pytest.raises(SessionNotFound, match="no store at"):
                use("a")
    assert list(tmp_path.iterdir()) == []


@file_stores
def test_all_that_is_created_is_private(name, tmp_path):
    umask = os.umask(0)
    try:
        with closing(open_store(tmp_path / "a/b" / name)) as store, closing(store.open("a")) as one:
            one.append(1, records(1, 1), sync=True)
            modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in tmp_path.rglob("*")}
    finally:
        os.umask(umask)
    assert modes == {(True, 0o700), (False, 0o600)}


def test_psycopg_is_imported_on_use_and_its_absence_explained():
    script = """
import sys
from turnfold.stores import open_store
store = open_store("postgresql:///db")
assert "psycopg" not in sys.modules
sys.modules["psycopg"] = None
store.open("a")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.strip().endswith("pip install 'turnfold[postgres]'")
