"""A PostgreSQL schema of its own for each test, on the server that TURNFOLD_TEST_POSTGRES names.

Import the fixture `postgres_url` into a test module or conftest, or use `fresh_schema`.
"""

import os
from contextlib import contextmanager
from uuid import uuid4

import pytest


@contextmanager
def fresh_schema():
    """A URL whose tables live in a new schema, which is also its connections' application name."""
    server = os.environ.get("TURNFOLD_TEST_POSTGRES")
    if not server:
        pytest.skip("set TURNFOLD_TEST_POSTGRES to a server's URL; .ci/postgres starts one")
    name = f"test_{uuid4().hex}"
    query(server, f"CREATE SCHEMA {name}")
    joiner = "&" if "?" in server else "?"
    url = f"{server}{joiner}options=-csearch_path%3D{name}&application_name={name}"
    try:
        yield url
    finally:
        drop_connections(url)
        query(server, f"DROP SCHEMA {name} CASCADE")


@pytest.fixture
def postgres_url():
    """The URL of an empty store."""
    with fresh_schema() as url:
        yield url


def query(url, statement):
    """Run SQL on a connection of its own, and return the rows."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def connections(url):
    """The server processes that serve a URL from `fresh_schema`, and so no other test."""
    rows = query(
        url,
        """SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()
        AND application_name = current_schema() AND application_name LIKE 'test_%'""",
    )
    return [pid for (pid,) in rows]


def drop_connections(url):
    """Have the server end those connections, and wait until they are gone."""
    while pids := connections(url):
        query(url, f"SELECT pg_terminate_backend(pid) FROM unnest(ARRAY{pids}) AS pid")
