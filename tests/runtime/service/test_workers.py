"""Limits, handovers, lost connections and killed workers."""

import anyio
import pytest
from anyio.to_thread import run_sync

from benchmarks.service import soak
from benchmarks.service.processes import database
from support.postgres import drop_connections, postgres_url  # noqa: F401
from support.service import events, eventually, options, sql
from turnfold import open_session
from turnfold.engine.events import Resumed, ToolStarted
from turnfold.service import SessionSetAside, open_service
from turnfold.testing import Answer, Call, Say, SimulatedProvider

pytestmark = pytest.mark.anyio
one_loop = pytest.mark.parametrize("anyio_backend", ["trio"])


def work_then_answer(request):
    return Say("Done.") if request.results_since_user else Call("work")


async def test_turns_beyond_the_limit_wait_their_turn(place):
    running, most = [], []

    async def work():
        running.append(1)
        most.append(len(running))
        await anyio.sleep(0.1)
        running.pop()

    provider = SimulatedProvider(work_then_answer)
    async with open_service(place, options(provider, tools=[work]), max_turns=2) as service:
        for _ in range(2):  # The second time, some of the sessions are still open.
            tickets = [await service.submit(f"s{n}", f"Go {n}") for n in range(5)]
            assert {(await service.reply(ticket)).text for ticket in tickets} == {"Done."}
    assert (len(most), max(most)) == (10, 2)


async def test_a_worker_that_leaves_finishes_its_tool_and_begins_no_other(place):
    began, ran = anyio.Event(), []
    provider = SimulatedProvider([Answer(Call("work"), Call("more")), Say("Done.")])

    def worker(name):
        async def work():
            began.set()
            await anyio.sleep(0.2)
            ran.append(("work", name))

        async def more():
            ran.append(("more", name))

        return open_service(place, options(provider, tools=[work, more]))

    async with worker("old") as service:
        ticket = await service.submit("s", "Go")
        await began.wait()
    async with worker("new") as service:
        assert (await service.reply(ticket)).text == "Done."
    assert ran == [("work", "old"), ("more", "new")]
    assert not any("unknown" in output for _, output in provider.requests[-1].results)


async def test_a_tool_that_outlasts_the_grace_is_not_run_again(place):
    began = anyio.Event()

    async def work():
        began.set()
        await anyio.sleep_forever()

    keywords = options(SimulatedProvider(work_then_answer), tools=[work])
    async with open_service(place, keywords, grace=0.05) as service:
        ticket = await service.submit("s", "Go")
        await began.wait()
    async with open_service(place, keywords) as service:
        assert (await service.reply(ticket)).text == "Done."
    assert len(events(place, ToolStarted)) == 1


@one_loop
async def test_an_idle_session_is_let_go_and_a_turn_that_no_worker_began_is_left(place):
    provider = SimulatedProvider()
    history = [{"role": "user", "content": "Unanswered"}]
    async with open_session("s", store=place, history=history, **options(provider)()):
        pass
    async with open_service(place, options(provider), linger=0) as service:
        await service.reply(await service.submit("other", "Hi"))
        await eventually(lambda: not sql(place, "SELECT 1 FROM turnfold_index WHERE owner > 0"))
        assert (await service.info("s")).status == "interrupted"
    assert len(provider.requests) == 1 and not events(place, Resumed)


@one_loop
async def test_a_session_that_cannot_be_opened_is_set_aside_until_it_is_resumed(place):
    provider, is_broken = SimulatedProvider([Say("At last.")]), True

    def choose(session, metadata):
        if is_broken:
            raise OSError("password=hunter2")
        return options(provider)()

    async with open_service(place, choose) as service:
        ticket = await service.submit("s", "Go")
        with pytest.raises(SessionSetAside, match="OSError") as caught:
            await service.reply(ticket)
        assert "hunter2" not in str(caught.value)
        with pytest.raises(SessionSetAside):
            await service.submit("s", "More")
        [row] = await service.sessions(status="set_aside")
        assert row.reason == caught.value.reason
        is_broken = False
        await service.resume("s")
        assert (await service.reply(ticket)).text == "At last."


@one_loop
async def test_workers_come_back_from_a_lost_database(postgres_url):  # noqa: F811
    began, cancelled = anyio.Event(), anyio.Event()

    async def work():
        began.set()
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    provider = SimulatedProvider(work_then_answer)
    async with open_service(postgres_url, options(provider, tools=[work])) as service:
        ticket = await service.submit("s", "Go")
        await began.wait()
        drop_connections(postgres_url)
        assert (await service.reply(ticket)).text == "Done."
        await cancelled.wait()
    assert len(events(postgres_url, ToolStarted)) == 1


@one_loop
@pytest.mark.timeout(300)
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_short_soak(kind, request):
    if kind == "postgres":
        request.getfixturevalue("postgres_url")  # Skips, unless PostgreSQL is installed.
    with database(kind) as (place, folder):
        counts = await run_sync(soak.run, place, folder, 4, 2 * (kind == "postgres"), 8)
    assert counts["completed"] and counts["reopenings"]
