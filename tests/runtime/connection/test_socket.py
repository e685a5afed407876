"""A standalone connection over a real socket: dialling, sending, listening and closing."""

import inspect
import socket
from contextlib import asynccontextmanager

import pytest

from support.tls import Authority
from support.trials import QUICK, until
from turnfold import (
    ConnectionFailed,
    NotConnected,
    ProviderError,
    RetryPolicy,
    Tls,
    UsageError,
    error_details,
    open_connection,
)
from turnfold.testing import Call, Drop, Error, Failed, Incomplete, Junk, Say, SimulatedProvider

pytestmark = pytest.mark.anyio

HELLO = {"type": "response.create", "model": "any", "input": [{"role": "user", "content": "Hi é"}]}
ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")
NO_RETRY = RetryPolicy(max_retries=0)


@asynccontextmanager
async def connected(*script, faults=(), **options):
    with SimulatedProvider(*script, faults=faults) as provider:
        async with open_connection(provider.url, retry=QUICK, **options) as connection:
            yield provider, connection


async def exchange(connection, event=HELLO):
    """Send an event, and return the server's events up to their ending."""
    heard = []
    unsubscribe = connection.subscribe(heard.append)
    await connection.send(event)
    await until(lambda: heard and heard[-1]["type"] in ENDINGS)
    unsubscribe()
    return heard


def test_the_default_url_is_openais():
    default = inspect.signature(open_connection).parameters["url"].default
    assert default == "wss://api.openai.com/v1/responses"


async def test_handshake_has_key_beta_and_extra_headers_but_no_attribution():
    async with connected(api_key="sk-test-1", headers={"X-Request-Id": "r7"}) as (provider, _):
        [handshake] = provider.handshakes
    assert handshake.path == "/v1/responses"
    assert handshake.headers["authorization"] == "Bearer sk-test-1"
    assert handshake.headers["openai-beta"] == "responses-websocket=v1"
    assert handshake.headers["x-request-id"] == "r7"
    assert not {"originator", "version"} & handshake.headers.keys()


async def test_verification_cannot_be_switched_off(tmp_path):
    with (
        SimulatedProvider(tls=Authority(tmp_path).server_context()) as provider,
        pytest.raises(UsageError, match="verif"),
    ):
        async with open_connection(provider.url, tls=Tls(verify=False)):
            pass
    assert provider.handshakes == []


async def test_status_goes_from_idle_to_open_to_closed():
    async with connected(connect=False) as (provider, connection):
        seen = []
        connection.on_change(lambda change: seen.append(change.connection.status))
        assert (connection.status, connection.is_open, provider.handshakes) == ("idle", False, [])
        await connection.wait_open()
        assert (connection.status, connection.is_open) == ("open", True)
        connection.close()
        assert (connection.status, connection.is_open) == ("closed", False)
        await until(lambda: "closed" in seen)
    assert seen == ["connecting", "open", "closed"]


async def test_failed_first_dial_raises():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"ws://127.0.0.1:{reserved.getsockname()[1]}/v1/responses"
        with pytest.raises(ConnectionFailed, match=r"(?i)refused"):
            async with open_connection(url, retry=NO_RETRY):
                pass


async def test_tls_failure_reaches_error_subscribers(tmp_path):
    errors = []
    with SimulatedProvider(tls=Authority(tmp_path).server_context()) as provider:
        async with open_connection(provider.url, connect=False) as connection:
            connection.on_error(errors.append)
            with pytest.raises(ConnectionFailed, match="TLS"):
                await connection.wait_open()
            await until(lambda: errors)
    assert [error.close.cause for error in errors] == ["certificate"]


async def test_wrong_key_is_final():
    with (
        SimulatedProvider(api_key="sk-right") as provider,
        pytest.raises(ProviderError, match="401"),
    ):
        async with open_connection(provider.url, api_key="sk-wrong", retry=QUICK):
            pass
    assert len(provider.handshakes) == 1


async def test_http_url_is_refused():
    with SimulatedProvider() as provider, pytest.raises(UsageError, match="ws://"):
        async with open_connection(provider.url_for("responses")):
            pass


async def test_event_is_sent_as_given_and_never_chained():
    async with connected() as (provider, connection):
        await exchange(connection)
        await exchange(connection)
    assert [request.body for request in provider.requests] == [HELLO, HELLO]


@pytest.mark.parametrize(
    "event", ["text", None, {"input": object()}], ids=["str", "none", "object"]
)
async def test_event_must_be_a_json_object(event):
    async with connected() as (_, connection):
        with pytest.raises(UsageError):
            await connection.send(event)
        assert connection.is_open


async def test_send_needs_an_open_socket():
    async with connected(connect=False) as (provider, connection):
        with pytest.raises(NotConnected, match=r"cannot send.*idle"):
            await connection.send(HELLO)
        await connection.wait_open()
    with pytest.raises(NotConnected, match=r"cannot send.*closed"):
        await connection.send(HELLO)
    assert provider.requests == []


async def test_each_subscriber_hears_until_it_unsubscribes():
    stays, leaves = [], []
    async with connected() as (_, connection):
        connection.subscribe(lambda _: 1 / 0)
        connection.subscribe(stays.append)
        unsubscribe = connection.subscribe(leaves.append)
        first = await exchange(connection)
        unsubscribe()
        unsubscribe()
        second = await exchange(connection)
    assert (leaves, stays) == (first, first + second)
    assert "".join(event.get("delta", "") for event in first) == "You said: Hi é"


async def test_previous_response_id_follows_completions_only():
    script = [Say("1"), Say("2"), Incomplete(Say("3")), Failed(), Say("4")]
    async with connected(script) as (provider, connection):
        assert connection.previous_response_id is None
        ids = []
        for _ in range(4):
            ending = (await exchange(connection))[-1]
            ids.append((ending["response"]["id"], connection.previous_response_id))
        provider.drop_connections()
        await until(lambda: len(provider.handshakes) == 2 and connection.is_open)
        sent, kept = zip(*ids, strict=True)
        assert kept == (sent[0], sent[1], sent[1], sent[1])
        assert connection.previous_response_id == sent[1]


async def test_host_chains_a_tool_result():
    async with connected([Call("add", id="call_9"), Say("It is 5.")]) as (provider, connection):
        first = await exchange(connection)
        result = {"type": "function_call_output", "call_id": "call_9", "output": "5"}
        parent = {"previous_response_id": connection.previous_response_id}
        await exchange(connection, HELLO | parent | {"input": [result]})
    assert provider.requests[1].parent == first[-1]["response"]["id"]
    assert provider.requests[1].new_items == [result]
    assert not provider.rejections


@pytest.mark.parametrize(
    "fields", [{"instructions": "Be brief."}, {"tools": [{"type": "function", "name": "run"}]}]
)
async def test_warm_up(fields):
    async with connected() as (provider, connection):
        await connection.warm_up("any", **fields)
        await until(lambda: connection.previous_response_id)
    expected = {"type": "response.create", "generate": False, "model": "any", "input": []}
    assert [request.body for request in provider.requests] == [expected | fields]


@pytest.mark.parametrize("flat", [False, True])
async def test_error_details(flat):
    fault = Error("no_luck", type="invalid_request_error", message="No.", param="p", flat=flat)
    async with connected(faults=[fault]) as (_, connection):
        details = error_details((await exchange(connection))[-1])
        assert connection.is_open
    assert (details.code, details.message, details.param) == ("no_luck", "No.", "p")
    assert flat or (details.status, details.type) == (400, "invalid_request_error")


async def test_unreadable_frames_are_reported_and_the_socket_stays():
    errors = []
    faults = [Junk("malformed"), Junk("typeless"), Junk("malformed"), Junk("unknown")]
    async with connected(faults=faults) as (provider, connection):
        connection.on_error(errors.append)
        answers = [await exchange(connection) for _ in faults]
    assert ["parse" in error.message for error in errors] == [True, False, True]
    assert '"type"' in errors[1].message
    assert "response.not_yet_invented" in [event["type"] for event in answers[-1]]
    assert len(provider.handshakes) == 1


async def test_drop_reconnects_and_resends_nothing():
    async with connected(faults=[Drop("text", code=1012, reason="restart")]) as (provider, link):
        await link.send(HELLO)
        await until(lambda: len(provider.handshakes) == 2 and link.is_open)
        assert (link.last_close.code, link.last_close.reason) == (1012, "restart")
        await exchange(link)
    assert [request.connection for request in provider.requests] == [1, 2]
