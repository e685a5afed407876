"""Credentials in hosted tools and request fields are sent, and are shown nowhere."""

import logging
import traceback
from urllib.parse import quote

import anyio
import pytest

from support.sessions import log_of, session_with
from turnfold import RetryPolicy, TurnFailed, UsageError, open_connection, open_session, replay
from turnfold.stores import MemoryStore
from turnfold.testing import Drop, Error, Failed, Refuse, Say, SimulatedProvider

pytestmark = pytest.mark.trio

TAIL = "0123456789abcdef"
TOKEN = f"made/up-{TAIL}"
MCP = {"type": "mcp", "server_url": f"https://mcp.test/?api_key={quote(TOKEN, safe='')}"}
ECHO = f"{TOKEN} was refused at {MCP['server_url']}"
ECHOES = {
    "error": Error("invalid_value", message=ECHO),
    "failed": Failed("invalid_prompt", message=ECHO),
    "page": Refuse(402, body=ECHO),
    "close_reason": Drop("text", code=1008, reason=TOKEN.upper()),
}


@pytest.mark.parametrize("dialect", ["responses", "chat"])
@pytest.mark.parametrize("name", ECHOES)
async def test_an_echoed_credential_is_shown_nowhere(name, dialect, caplog):
    caplog.set_level(logging.DEBUG, logger="turnfold")
    store, sources = MemoryStore(), [{"parameters": {"api_key": TOKEN}}]
    options = {"model": "m", "store": store, "retry": RetryPolicy(0), "data_sources": sources}
    with SimulatedProvider(faults=[ECHOES[name]] * 9) as provider:
        async with open_session("s", url=provider.url_for(dialect), **options) as session:
            with pytest.raises(TurnFailed) as raised:
                await session.send("Go")
    assert provider.requests[0].body["data_sources"] == sources
    shown = [*traceback.format_exception(raised.value), repr(raised.value.failure), caplog.text]
    shown += [*store.read("s"), repr(session.state), replay.to_html(log_of(store))]
    assert TAIL not in "".join(shown).lower()


async def test_a_standalone_connection_scrubs_what_it_sent():
    provider, seen, answered = SimulatedProvider(faults=[ECHOES["error"]]), [], anyio.Event()
    async with open_connection(transport=provider.transport()) as connection:
        connection.subscribe(lambda event: (seen.append(event), answered.set()))
        await connection.send(
            {"type": "response.create", "model": "m", "input": "Go", "tools": [MCP]}
        )
        await answered.wait()
    assert provider.requests[0].body["tools"] == [MCP]
    assert "[redacted] was refused" in repr(seen)
    assert TAIL not in repr(seen)


async def test_a_short_credential_leaves_the_answer_whole():
    answer = 'The test passed: {"authorization": "test"}'
    tools = [{"type": "mcp", "authorization": "test"}]
    async with session_with(SimulatedProvider([Say(answer)]), tools=tools) as session:
        assert (await session.send("Go")).text == answer


@pytest.mark.parametrize("again", [[{"authorization_token": "another"}], None])
async def test_a_withheld_credential_is_asked_for_on_reopening(again):
    provider, store = SimulatedProvider(), MemoryStore()
    async with session_with(provider, store=store, mcp_servers=[{"authorization_token": TOKEN}]):
        pass
    with pytest.raises(UsageError, match=r"needs mcp_servers\.0\.authorization_token: give mcp_s"):
        async with session_with(provider, store=store):
            pass
    async with session_with(provider, store=store, mcp_servers=again) as session:
        with pytest.raises(UsageError, match="never stored"):
            await session.configure(tools=[{"authorization": "<withheld: tools.0.authorization>"}])
        await session.configure(top_p=1)
        await session.send("Go")
    [request] = provider.requests
    assert request.body.get("mcp_servers") == again
