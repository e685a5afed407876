"""Calls that the host answers."""

import pytest

from support.sessions import DIALECTS, outputs, session_with
from turnfold import UsageError, external_tool, tool
from turnfold.stores import MemoryStore
from turnfold.testing import Answer, Call, Frames, Say, SimulatedProvider

pytestmark = pytest.mark.trio
every_dialect = pytest.mark.parametrize("dialect", DIALECTS)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def refund(ran):
    @tool(needs_approval=True)
    async def refund():
        ran.append("refund")
        return "refunded"

    return refund


async def look():
    return "looked"


@every_dialect
async def test_a_pause_outlasts_the_session_and_another_writer_approves(dialect, refund, ran):
    provider = SimulatedProvider([Answer(Call("refund"), Call("look")), Say("Done.")])
    options = {"store": MemoryStore(), "tools": [refund, look]}
    async with session_with(provider, dialect, **options) as session:
        reply = await session.send("Go")
    [call] = reply.pending
    assert (reply.status, call.name, call.gate, ran) == ("paused", "refund", "approval", [])

    async with session_with(provider, dialect, store=options["store"], model=None) as session:
        assert session.pending == reply.pending
        assert (await session.resume()).status == "paused"
        await session.approve(call.key)
        with pytest.raises(UsageError, match="has to run 'refund'"):
            await session.resume()

    async with session_with(provider, dialect, **options) as session:
        assert (await session.resume()).text == "Done."
    assert (outputs(provider), ran) == (["refunded", "looked"], ["refund"])


async def test_a_denied_call_never_runs_and_the_model_hears_why(refund, ran):
    provider = SimulatedProvider([Call("refund"), Say("I see.")])
    async with session_with(provider, tools=[refund]) as session:
        [call] = (await session.send("Go")).pending
        await session.deny(call.key, "Too much.")
        with pytest.raises(UsageError, match="does not wait"):
            await session.approve(call.key)
        await session.resume()
    assert outputs(provider)[0].endswith("denied. Too much.")
    assert not ran


@every_dialect
async def test_input_during_a_pause_goes_after_the_supplied_result(dialect):
    provider = SimulatedProvider([Call("ask"), Say("Thanks.")])
    async with session_with(provider, dialect, tools=[external_tool("ask")]) as session:
        [call] = (await session.send("Go")).pending
        assert (await session.send("Any news?")).status == "paused"
        with pytest.raises(UsageError, match="waits for result"):
            await session.approve(call.key)
        await session.supply(call.key, {"answer": 42})
        with pytest.raises(UsageError, match="does not wait for a result"):
            await session.supply(call.key, "again")
        await session.resume()
    assert outputs(provider) == ['{"answer": 42}']
    assert provider.requests[-1].history[-1]["content"] == "Any news?"


async def test_a_writer_that_drops_the_gate_does_not_lift_it(refund, ran):
    provider, store = SimulatedProvider([Call("refund")]), MemoryStore()
    async with session_with(provider, tools=[refund], store=store) as session:
        await session.send("Go")
    async with session_with(provider, tools=[refund.function], store=store) as session:
        assert (await session.resume()).status == "paused"
    assert not ran


async def test_open_calls_from_outside_need_approval_too(refund, ran):
    history = [
        {"role": "user", "content": "Go"},
        {"type": "function_call", "call_id": "c", "name": "refund", "arguments": "{}"},
    ]
    async with session_with(SimulatedProvider(), tools=[refund], history=history) as session:
        assert (await session.resume(run_open_calls=True)).status == "paused"
    assert not ran


def asking_for(item):
    response = {"id": "resp_1", "status": "completed", "output": [item]}
    return Frames([{"type": "response.completed", "response": response}])


@pytest.mark.parametrize("approved", [True, False])
async def test_a_hosted_mcp_approval_is_answered_in_its_own_shape(approved):
    item = {"type": "mcp_approval_request", "id": "mcpr_1", "name": "ask", "arguments": "{}"}
    provider = SimulatedProvider([asking_for(item), Say("Done.")])
    async with session_with(provider, route="http") as session:
        [call] = (await session.send("Go")).pending
        with pytest.raises(UsageError, match="takes no result"):
            await session.supply(call.key, "No, do not run this.")
        await (session.approve if approved else session.deny)(call.key)
        await session.resume()
    answer = provider.requests[-1].history[-1]
    assert (answer["approval_request_id"], answer["approve"]) == ("mcpr_1", approved)


async def test_a_call_to_a_passed_through_tool_waits_for_the_host():
    item = {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "SELECT 1"}
    provider = SimulatedProvider([asking_for(item), Say("Done.")])
    async with session_with(
        provider, route="http", tools=[{"type": "custom", "name": "sql"}]
    ) as session:
        [call] = (await session.send("Go")).pending
        assert (call.arguments, call.gate) == ("SELECT 1", "result")
        await session.supply(call.key, "1")
        await session.resume()
    assert provider.requests[-1].history[-1]["type"] == "custom_tool_call_output"
