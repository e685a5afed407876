"""The index is right, whoever has written the logs."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from support.postgres import query
from support.service import options, sql
from turnfold import StoreError, UsageError, open_session, replay
from turnfold.engine.serving.summary import summary
from turnfold.replay.reading import summaries
from turnfold.service import open_service
from turnfold.stores import open_store
from turnfold.stores.sql.serving import schema
from turnfold.testing import SimulatedProvider

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["trio"])]
SAMPLE = Path(__file__).parents[2] / "engine/log/samples/format-1"


async def write(place, session, *prompts):
    async with open_session(session, store=place, **options(SimulatedProvider())()) as opened:
        for prompt in prompts:
            await opened.send(prompt)


def folded(place):
    with closing(open_store(place)) as store:
        return [summary(s, replay.state_at(replay.read_log(store, s))) for s in store.sessions()]


def copy_sample(place):
    if place.startswith("postgres"):
        query(place, (SAMPLE / "postgres.sql").read_text())
    else:
        shutil.copy(SAMPLE / "sessions.db", place)


def has_index(place):
    with closing(open_store(place)) as store:
        return store.index._database.has_index()


async def names(service, **filters):
    return [row.session for row in await service.sessions(**filters)]


async def test_pages_follow_activity_and_filters(place):
    odd = {"'; DROP TABLE x; -- %s :key": 'é\0"\ud800', "n": [1, {"a": None}]}
    async with open_service(place, options(SimulatedProvider())) as service:
        for name, user in zip("abcde", ["ann", "bob", "ann", "ann", "bob"], strict=True):
            await service.reply(await service.submit(name, "Hi", metadata={"user": user}))
        await service.reply(await service.submit("a", "Again", metadata={"user": "eve", **odd}))

        first = await service.sessions(where={"user": "ann"}, limit=2)
        assert [row.session for row in first] == ["a", "d"]
        last = await service.sessions(where={"user": "ann"}, limit=2, after=first.next)
        assert ([row.session for row in last], last.next) == (["c"], None)
        assert first[0].metadata == {"user": "ann", **odd}
        assert await names(service, where={"user": "ann", **odd}) == ["a"]
        assert await names(service, where={"user": "bob", **odd}) == []
        assert await names(service, status="idle", active_after=first[1].active_at) == ["a", "e"]
        assert await names(service, min_tokens=first[0].usage.total_tokens) == ["a"]
        await service.set_metadata("d", {"user": "bob"})
        assert await names(service, where={"user": "bob"}) == ["e", "d", "b"]
        for bad in ({"limit": 0}, {"status": "busy"}, {"after": "x"}, {"min_cost": "1"}):
            with pytest.raises(UsageError):
                await service.sessions(**bad)


async def test_cost_is_listed_and_filtered_by(place):
    keywords = options(SimulatedProvider(), model="gpt-4o")
    async with open_service(place, keywords) as service:
        reply = await service.reply(await service.submit("s", "Hi"))
        [row] = await service.sessions(min_cost=reply.usage.cost)
        assert row.usage == reply.usage and row.usage.cost
        assert await names(service, min_cost=2 * reply.usage.cost) == []


async def test_opening_and_pruning_are_no_activity_and_forks_are_listed(place):
    await write(place, "old", "Hi")
    await write(place, "new", "Hi")
    assert not sql(place, "SELECT 1 FROM turnfold_index WHERE stale = 1 OR kept = 1")
    async with open_service(place) as service:
        await service.set_metadata("old", {"user": "ann"})
        before = await service.sessions()
        await write(place, "old")
        replay.prune(place)
        assert await service.sessions() == before
        replay.fork(place, "new", "fork")
        assert await names(service) == ["fork", "new", "old"]
    assert list(summaries(place)) == folded(place)


async def test_an_older_store_is_read_as_it_is_and_then_migrated(place):
    copy_sample(place)
    before = list(summaries(place))
    assert before == folded(place) and not has_index(place)
    async with open_service(place) as service:
        rows = await service.sessions()
    assert sorted((r.session, r.usage) for r in rows) == [(r.session, r.usage) for r in before]
    assert list(summaries(place)) == before


async def test_a_migration_that_fails_at_its_last_step_changes_nothing(place, monkeypatch):
    copy_sample(place)
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        for name in ("SQLITE", "POSTGRES"):
            patch.setattr(schema, name, (*getattr(schema, name), "SELECT nonsense"))
        await write(place, "s")
    assert not has_index(place)
    await write(place, "s")
    assert list(summaries(place)) == folded(place)


async def test_what_an_older_release_does_after_the_migration_shows(place):
    copy_sample(place)
    where = "session = {}" if place.startswith("postgres") else "id >> 32 = {}"
    [(chat,)] = sql(place, "SELECT id FROM {prefix}sessions WHERE key = 'chat'")
    of_chat = where.format(chat)
    *_, last = sql(place, f"SELECT * FROM {{prefix}}records WHERE {of_chat} ORDER BY 1, 2")
    record = last[-1].replace("'", "''").replace("{", "{{").replace("}", "}}")
    sql(place, f"DELETE FROM {{prefix}}records WHERE {of_chat} AND record = '{record}'")
    async with open_service(place) as service:
        shorter = list(summaries(place))
        numbers = ", ".join(map(str, last[:-1]))
        sql(place, f"INSERT INTO {{prefix}}records VALUES ({numbers}, '{record}')")
        assert shorter != list(summaries(place)) == folded(place)

        sql(place, f"UPDATE {{prefix}}records SET record = 'x' WHERE record = '{record}'")
        assert (await service.info("chat")).status == "unreadable"
        sql(place, f"DELETE FROM {{prefix}}records WHERE {of_chat}")
        sql(place, f"DELETE FROM {{prefix}}sessions WHERE id = {chat}")
        assert sorted(await names(service)) == ["anthropic", "responses"]


async def test_a_stale_index_is_listed_without_write_access(place):
    copy_sample(place)
    await write(place, "s")
    if place.startswith("postgres"):
        place = place.replace("options=", "options=-cdefault_transaction_read_only%3Don%20")
    else:
        refuse = "BEGIN SELECT raise(ABORT, 'read-only'); END"
        sql(place, f"CREATE TRIGGER refuse BEFORE UPDATE ON turnfold_index {refuse}")
    assert list(summaries(place)) == folded(place)
    assert len(sql(place, "SELECT 1 FROM turnfold_index WHERE stale = 1")) == 3
