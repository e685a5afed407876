"""One process asks, and another runs the turns."""

from contextlib import asynccontextmanager

import anyio
import pytest
from pydantic import BaseModel

from support.service import Screen, events, eventually, options, sql
from turnfold import (
    Image,
    ProviderError,
    SessionBusy,
    SessionClosed,
    SessionNotFound,
    TextDelta,
    UsageError,
    external_tool,
    open_session,
    tool,
)
from turnfold.engine.events import InputAdded, Resumed, StopAsked
from turnfold.service import Ticket, open_service
from turnfold.stores import MemoryStore
from turnfold.testing import Answer, Call, Error, Hold, Say, SimulatedProvider

pytestmark = pytest.mark.anyio

TABLES = ["turnfold_index", "turnfold_mailbox", "turnfold_metadata"]
TABLES += ["{prefix}sessions", "{prefix}records", "{prefix}snapshots"]


@asynccontextmanager
async def served(place, provider, **keywords):
    """Gives a service that runs no turns, beside one that does."""
    async with open_service(place, options(provider, **keywords)), open_service(place) as client:
        yield client
    assert not provider.rejections


async def test_a_busy_session_keeps_its_worker_and_its_socket(place):
    provider = SimulatedProvider([Say("One."), Say("Two.")])
    async with served(place, provider) as service:
        first = await service.reply(await service.submit("s", "Hello"))
        second = await service.reply(await service.submit("s", ["See", Image("image/png", "AA")]))
    assert (first.text, second.text, second.status) == ("One.", "Two.", "completed")
    assert len(provider.handshakes) == 1 and not events(place, Resumed)
    assert sql(place, "SELECT count(*) FROM turnfold_mailbox") == [(0,)]


async def test_a_key_is_applied_once_and_answers_any_process(place):
    provider = SimulatedProvider([Say("One."), Say("Two.")])
    async with served(place, provider) as service:
        await service.submit("s", "Hello", key="k")
        await service.reply(await service.submit("s", "Hello", key="k"))
        await service.submit("s", "Hello", key="k")
        with pytest.raises(UsageError, match="different input"):
            await service.reply(await service.submit("s", "Other", key="k"))
        assert (await service.reply(await service.submit("s", "More"))).text == "Two."
        with pytest.raises(UsageError, match="no input with key 'never'"):
            await service.reply(Ticket("s", "never"))
    async with open_service(place) as service:
        assert (await service.reply(Ticket("s", "k"))).text == "One."
    assert len(events(place, InputAdded)) == 2


async def test_mail_waits_for_a_worker_and_is_applied_in_order(place):
    async with open_service(place) as service:
        first = await service.submit("s", "First")
        await service.stop("s")
        second = await service.submit("s", "Second")
        assert (await service.info("s")).status == "queued"
        async with open_service(place, options(SimulatedProvider([Say("Done.")]))):
            assert (await service.reply(first)).status == "stopped"
            assert (await service.reply(second)).text == "Done."
    assert len(events(place, StopAsked)) == 1


async def test_a_stop_keeps_the_text_that_was_shown(place):
    provider = SimulatedProvider([Say("One two three.")], faults=[Hold()])
    async with served(place, provider) as service:
        ticket, screen = await service.submit("s", "Hello"), Screen()
        async with service.watch("s") as updates:
            await screen.until(updates, TextDelta)
            await service.stop("s")
            ending = await screen.until(updates)
        assert ending.outcome == await service.reply(ticket)
    assert (ending.outcome.status, [ending.outcome.text]) == ("stopped", screen.finished)


async def test_answers_to_calls_let_the_turn_go_on(place):
    ran = []

    @tool(needs_approval=True)
    async def refund(cents: int):
        ran.append(cents)

    calls = Answer(Call("refund", {"cents": 1}), Call("refund", {"cents": 2}), Call("ask"))
    provider = SimulatedProvider([calls, Say("Done.")])
    async with served(place, provider, tools=[refund, external_tool("ask")]) as service:
        ticket = await service.submit("s", "Go")
        one, two, ask = (call.key for call in (await service.reply(ticket)).pending)
        with pytest.raises(UsageError, match="does not wait"):
            await service.approve("s", "no such call")
        await service.approve("s", one)
        assert [call.key for call in (await service.reply(ticket)).pending] == [two, ask]
        await service.deny("s", two, "Too much.")
        await service.supply("s", ask, {"yes": True})
        assert (await service.reply(ticket)).text == "Done."
    _, denial, answer = (result.output for result in provider.requests[-1].results)
    assert (ran, "Too much." in denial, "yes" in answer) == ([1], True, True)


async def test_a_failed_turn_goes_on_only_when_asked(place):
    provider = SimulatedProvider([Error("invalid_api_key", status=401), Say("Now.")])
    for _ in range(2):
        async with served(place, provider) as service:
            with pytest.raises(ProviderError):
                await service.reply(await service.submit("s", "Hello", key="k"))
    assert len(provider.requests) == 1
    async with served(place, provider) as service:
        await service.resume("s")
        assert (await service.reply(Ticket("s", "k"))).text == "Now."


async def test_options_may_depend_on_the_metadata_and_give_an_output_type(place):
    class Sum(BaseModel):
        total: int

    provider = SimulatedProvider([Say('{"total": 3}')])

    async def choose(session, metadata):
        return {"model": metadata["plan"], "transport": provider.transport(), "output": Sum}

    async with open_service(place, choose) as service:
        reply = await service.reply(await service.submit("s", "Add", metadata={"plan": "large"}))
    assert (reply.output, provider.requests[0].body["model"]) == (Sum(total=3), "large")


async def test_input_that_the_session_refuses_holds_up_no_other(place):
    provider = SimulatedProvider([Say("Fine.")])
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    async with served(place, provider) as service:
        refused, taken = await service.submit("s", call), await service.submit("s", "Hello")
        with pytest.raises(UsageError, match="unanswered call"):
            await service.reply(refused)
        assert (await service.reply(taken)).text == "Fine."


async def test_deleting_a_running_session_leaves_nothing(place):
    began = anyio.Event()

    async def wait():
        began.set()
        await anyio.sleep_forever()

    async with served(place, SimulatedProvider([Call("wait")]), tools=[wait]) as service:
        ticket = await service.submit("s", "Go", metadata={"user": "ann"})
        async with service.watch("s") as updates:
            await began.wait()
            await service.delete("s")
            with pytest.raises(SessionNotFound):
                await Screen().until(updates)
        for ask in (service.reply(ticket), service.stop("s"), service.delete("s")):
            with pytest.raises(SessionNotFound):
                await ask
    assert [sql(place, f"SELECT * FROM {table}") for table in TABLES] == [[]] * len(TABLES)


async def test_a_session_that_only_waits_can_be_deleted(place):
    async with open_service(place) as service:
        await service.submit("s", "Go", metadata={"user": "ann"})
        await service.delete("s")
    assert [sql(place, f"SELECT * FROM {table}") for table in TABLES] == [[]] * len(TABLES)


async def test_mail_waits_for_a_program_that_has_the_session_open(place):
    provider = SimulatedProvider([Say("Own."), Say("Served.")])
    async with served(place, provider) as service:
        async with open_session("s", store=place, **options(provider)()) as session:
            await session.send("Mine")
            with pytest.raises(SessionBusy):
                await service.delete("s")
            ticket = await service.submit("s", "Theirs")
            delayed = "SELECT 1 FROM turnfold_index WHERE queued_at > active_at + 0.4"
            await eventually(lambda: sql(place, delayed))
        assert (await service.reply(ticket)).text == "Served."


async def test_bad_arguments_are_refused_before_anything_is_stored(place):
    async with open_service(place) as service:
        for arguments, keywords in [
            (("s", " "), {}),
            (("s", 5), {}),
            (("", "Hi"), {}),
            (("s", "Hi"), {"key": ""}),
            (("s", "Hi"), {"metadata": {1: 2}}),
            (("s", "Hi"), {"metadata": {"a": object()}}),
            (("s", "Hi"), {"metadata": {"a": "x" * 20_000}}),
        ]:
            with pytest.raises(UsageError):
                await service.submit(*arguments, **keywords)
        assert await service.sessions() == []
    with pytest.raises(SessionClosed):
        await service.submit("s", "Hi")


async def test_the_blocks_exception_comes_out_as_it_is(place):
    with pytest.raises(KeyError):
        async with open_service(place, {}):
            raise KeyError


async def test_a_store_that_cannot_serve_says_so(tmp_path):
    for store in (tmp_path, MemoryStore()):
        with pytest.raises(UsageError, match="cannot serve"):
            async with open_service(store):
                pass
