"""Watchers, and the cursors that they go on from."""

import time

import anyio
import pytest

from support.service import Screen, events, options, sql
from turnfold import (
    CallFinished,
    Discard,
    SessionNotFound,
    TextDelta,
    TurnFinished,
    UsageError,
    open_session,
    replay,
    tool,
)
from turnfold.engine.events import RequestSent
from turnfold.service import Ticket, open_service
from turnfold.stores import open_store
from turnfold.testing import Answer, Call, Drop, Hold, Say, SimulatedProvider

pytestmark = pytest.mark.anyio
one_loop = pytest.mark.parametrize("anyio_backend", ["trio"])


async def look():
    return "looked"


async def write(place, script, *prompts, **keywords):
    provider = SimulatedProvider(script, **keywords)
    async with open_session("s", store=place, **options(provider, tools=[look])()) as session:
        for prompt in prompts:
            await session.send(prompt)


def screen_after(pairs):
    screen = Screen()
    for pair in pairs:
        screen.show(*pair)
    return screen


async def watched(service, after=None, screen=None):
    screen = screen or Screen()
    async with service.watch("s", after=after) as updates:
        await screen.until(updates)
    return screen


@one_loop
async def test_every_cursor_goes_on_with_no_gap_or_repeat_even_after_pruning(place):
    first = Answer(Say("Let me look.", reasoning="Hm."), Call("look"))
    await write(place, [first, Say("It is fine.")], "Go", faults=[None, Drop("text")], pace=0.001)
    async with open_service(place) as service:
        whole = await watched(service)
        assert whole.finished == ["Let me look.", "It is fine."] and whole.of_kind(Discard)
        for number, (cursor, _) in enumerate(whole.seen[:-1], 1):
            assert (
                await watched(service, cursor, screen_after(whole.seen[:number]))
            ).seen == whole.seen

        [pruning] = replay.prune(place)
        assert pruning.size_after < pruning.size_before
        for number, (cursor, _) in enumerate(whole.seen[:-1], 1):
            screen = await watched(service, cursor, screen_after(whole.seen[:number]))
            assert screen.finished == whole.finished
            assert screen.of_kind(CallFinished) == whole.of_kind(CallFinished)


@pytest.mark.parametrize("reconnects", ["never", "before the takeover", "after it"])
async def test_text_that_the_database_lost_is_discarded(place, reconnects):
    provider = SimulatedProvider([Say("The first try.")], faults=[Hold()])
    screen = Screen()
    async with open_service(place) as service, service.watch("s") as updates:
        async with open_service(place, options(provider)):
            ticket = await service.submit("s", "Go")
            shown = (await screen.until(updates, TextDelta)).text
        sent = events(place, RequestSent)[0].seq
        column = "seq" if place.startswith("postgres") else "id & 0xFFFFFFFF"
        sql(place, f"DELETE FROM {{prefix}}records WHERE {column} > {sent}")

        again = options(SimulatedProvider([Say("Another answer.", deltas=9)], pace=0.001))
        if reconnects == "after it":
            async with open_service(place, again):
                await service.reply(ticket)
            await watched(service, screen.cursor, screen)
        else:
            async with service.watch("s", after=screen.cursor) as new, open_service(place, again):
                await screen.until(updates if reconnects == "never" else new)
    assert screen.finished == ["Another answer."]
    [discard] = screen.of_kind(Discard)
    assert discard.text.startswith(shown if reconnects == "never" else "\ufffd" * len(shown))


async def test_the_current_turn_is_the_one_that_waits_or_else_the_last(place):
    await write(place, [Say("One."), Say("Two.")], "First", "Second")
    async with open_service(place) as service:
        assert (await watched(service)).finished == ["Two."]
        await service.submit("s", "Third")
        worker = open_service(place, options(SimulatedProvider([Say("Three.")])))
        async with service.watch("s") as updates, worker:
            assert (await Screen().until(updates)).outcome.text == "Three."


@one_loop
async def test_a_pause_is_told_only_while_it_lasts(place):
    provider = SimulatedProvider([Call("look"), Say("Done.")])
    gated = tool(needs_approval=True)(look)
    async with open_service(place, options(provider, tools=[gated])) as service:
        await service.reply(await service.submit("s", "Go"))
        [ending] = (await watched(service)).of_kind(TurnFinished)
        await service.approve("s", ending.outcome.pending[0].key)
        assert (await watched(service)).finished[-1] == "Done."


@one_loop
async def test_a_long_session_is_watched_from_its_snapshot(place):
    await write(place, [Say("Long. " * 8000, deltas=500)], "First")
    store, starts = open_store(place), []
    read = store.read
    store.read = lambda session, after=0: (starts.append(after), read(session, after))[1]
    async with open_service(store) as service:
        last = await watched(service)
        assert len(last.finished[0]) == 48_000
        starts.clear()
        async with service.watch("s", after=last.cursor):
            await write(place, [Say("Short.")], "Second")
        assert (await watched(service)).finished == ["Short."]
        assert (await watched(service, last.cursor)).finished == ["Short."]
    assert starts and 0 not in starts
    store.close()


@one_loop
async def test_a_watcher_that_does_not_read_holds_up_nobody_and_misses_nothing(place):
    provider = SimulatedProvider([Say(f"Answer {n}.", deltas=9) for n in range(20)], pace=0.0001)
    async with open_service(place, options(provider)) as service, service.watch("s") as updates:
        replies = [await service.reply(await service.submit("s", "Go")) for _ in range(20)]
        screen = Screen()
        assert [(await screen.until(updates)).outcome for _ in replies] == replies
        with anyio.move_on_after(0.05):
            await anext(updates)
            pytest.fail("there is nothing more")


@one_loop
async def test_events_that_are_relayed_while_a_session_closes_are_stored_once(place):
    store = open_store(place)
    open_writer = store.open

    def open_slow_to_close(session):
        writer = open_writer(session)
        close = writer.close
        writer.close = lambda: (time.sleep(0.05), close())
        return writer

    store.open = open_slow_to_close
    await write(place, [Say("Pruned.", deltas=7)], "First", pace=0.001)
    replay.prune(place)
    began = anyio.Event()

    async def wait():
        began.set()
        await anyio.sleep_forever()

    provider = SimulatedProvider([Answer(Say("Wait."), Call("wait"))], pace=0.01)
    async with open_service(store, options(provider, tools=[wait]), grace=0) as service:
        await service.submit("s", "Go")
        async with service.watch("s") as updates:
            await Screen().until(updates, TextDelta)
            await began.wait()
    store.close()
    assert not replay.verify(replay.read_log(place, "s"))


@one_loop
async def test_a_foreign_cursor_is_refused(place):
    await write(place, [Say("One.")], "First")
    async with open_service(place) as service:
        for cursor in ("", "1", "x.1.1.1.1", 5, "1.4.0.0.0", "1." + "9" * 5000):
            with pytest.raises(UsageError, match="cursor"):
                await watched(service, cursor)


async def first_outcome(service, ticket):
    """Returns the text that a ticket's watcher is shown, its first outcome and the first cursor."""
    text, cursors = "", []
    async with service.watch(ticket) as updates:
        async for cursor, update in updates:
            cursors.append(cursor)
            if isinstance(update, TextDelta):
                text += update.text
            elif isinstance(update, TurnFinished):
                break
    return text, update.outcome, cursors[0]


async def test_a_ticket_is_shown_its_own_answer_during_another_and_long_after(place):
    hold, seen = Hold("text"), {}
    provider = SimulatedProvider(lambda asked: Say(f"On {asked.user_texts[-1]}"), faults=[hold])

    async def watch(ticket):
        text, outcome, _ = await first_outcome(service, ticket)
        seen[ticket.key] = text, outcome.text

    expected = {key: (f"On {key}", f"On {key}") for key in ("one", "two")}
    async with open_service(place, options(provider)) as service:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch, await service.submit("s", "one", key="one"))
            await hold.wait()
            tasks.start_soon(watch, await service.submit("s", "two", key="two"))
            await anyio.wait_all_tasks_blocked()
            hold.release()
        assert seen == expected
    for prunes in (False, True):
        if prunes:
            list(replay.prune(place))
        async with open_service(place) as service:
            for key in expected:
                await watch(Ticket("s", key))
            assert seen == expected
            *_, cursor = await first_outcome(service, Ticket("s", "two"))
            async with service.watch(Ticket("s", "two"), after=cursor) as updates:
                async for _, update in updates:
                    if isinstance(update, TurnFinished):
                        break
            assert update.outcome.text == "On two"


@one_loop
async def test_a_ticket_is_told_of_a_pause_only_while_it_lasts(place):
    provider = SimulatedProvider([Call("look"), Say("Fine.")])
    guarded = [tool(look, needs_approval=True)]
    async with open_service(place, options(provider, tools=guarded)) as service:
        ticket = await service.submit("s", "Go")
        for _ in range(2):
            _, paused, _ = await first_outcome(service, ticket)
            assert paused.status == "paused"
        await service.approve("s", paused.pending[0].key)
        for _ in range(2):
            text, reply, _ = await first_outcome(service, ticket)
            assert (text, reply.status) == ("Fine.", "completed")


@one_loop
async def test_a_ticket_that_waits_behind_a_stopped_turn_is_told_so(place):
    hold = Hold("text")
    async with open_service(place, options(SimulatedProvider(faults=[hold]))) as service:
        await service.submit("s", "one")
        await hold.wait()
        ticket = await service.submit("s", "two")
        await service.stop("s")
        text, outcome, _ = await first_outcome(service, ticket)
        assert (text, outcome) == ("", await service.reply(ticket))
        assert outcome.status == "stopped"


@one_loop
async def test_a_ticket_for_no_input_is_refused(place):
    async with open_service(place, options(SimulatedProvider())) as service:
        with pytest.raises(SessionNotFound):
            await first_outcome(service, Ticket("s", "k"))
        await service.reply(await service.submit("s", "one", key="k"))
        with pytest.raises(UsageError, match="no input with key 'other'"):
            await first_outcome(service, Ticket("s", "other"))
        with pytest.raises(UsageError, match="used for different input"):
            await first_outcome(service, await service.submit("s", "two", key="k"))
