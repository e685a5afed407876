"""Each fault looks the same over a socket and in memory."""

import json

import pytest
import trio

from support.client import GO, body_for, kinds
from turnfold.testing import (
    AgeLimit,
    Answer,
    Call,
    Done,
    Drop,
    Error,
    Failed,
    ForgetParent,
    Hold,
    Insert,
    Junk,
    NoOutput,
    Refuse,
    Say,
    Stall,
)
from turnfold.transports.protocol import LinkClosed

pytestmark = pytest.mark.trio

BOTH = Answer(Say("Hello there"), Call("add", {"a": 1}))
DIALECTS = ["responses", "chat", "anthropic"]


def text_of(ending):
    return ending["response"]["output"][0]["content"][0]["text"]


@pytest.mark.parametrize("code", [None, 1000, 4001])
@pytest.mark.parametrize(
    ("at", "count", "last"),
    [
        ("start", 0, []),
        ("created", 1, ["created"]),
        (3, 3, ["output_item.added"]),
        ("text", 5, ["output_text.delta"]),
        ("before_call", 10, ["output_item.done"]),
        ("call", 12, ["function_call_arguments.delta"]),
        ("after_call", 15, ["output_item.done"]),
        ("terminal", 15, ["output_item.done"]),
        (999, 15, ["output_item.done"]),
        ("end", 16, ["completed"]),
    ],
)
async def test_drop(rig_for, at, count, last, code):
    rig = rig_for([BOTH, Say("Next")], faults=[Drop(at, code=code)])
    async with rig.socket() as client:
        await client.create()
        events = await client.read(until=())
    assert (len(events), kinds(events[-1:]), client.close.code) == (count, last, code or 1006)
    async with rig.socket() as client:
        assert text_of(await client.ask()) == ("Next" if at == "end" else "Hello there")
    assert [request.connection for request in rig.provider.requests] == [1, 2]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("code", "cause"), [(None, "network"), (1000, "peer")])
async def test_drop_over_http(rig_for, dialect, code, cause):
    rig = rig_for([Drop("text", code=code), Say("aaabbbccc")])
    events, close = await rig.post(dialect, body_for(dialect))
    assert "aaa" in json.dumps(events[-1])
    assert close.cause == cause
    events, close = await rig.post(dialect, body_for(dialect))
    assert "ccc" in json.dumps(events)
    assert close.code == 1000


async def test_error_shapes(rig_for):
    nested = Error("slow_down", headers={"Retry-After": 2}, message="Wait.")
    flat = Error(None, status=None, flat=True, then=Drop(code=1011))
    async with rig_for([nested, flat]).socket() as client:
        event = await client.ask()
        assert (event["status"], event["error"]["headers"]) == (429, {"retry-after": "2"})
        event = await client.ask()
        assert event.keys() == {"type", "code", "message", "param", "sequence_number"}
        assert await client.read() == []
    assert client.close.code == 1011


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_errors_over_http(rig_for, dialect):
    busy = Error("slow_down", headers={"retry-after": "2"}, message="Wait.")
    page = Refuse(502, body="<html>")
    rig = rig_for([busy, page, Error(status=None), Failed(message="Broke.")])
    events, close = await rig.post(dialect, body_for(dialect))
    assert (events, close.status, close.hints) == ([], 429, (("retry-after", "2"),))
    assert json.loads(close.body)["error"]["message"] == "Wait."
    _, close = await rig.post(dialect, body_for(dialect))
    assert (close.status, close.body) == (502, "<html>")
    [event], close = await rig.post(dialect, body_for(dialect))
    assert "error" in event
    assert close.status is None
    events, _ = await rig.post(dialect, body_for(dialect))
    assert events[-1].get("response", events[-1])["error"]["message"] == "Broke."
    assert not rig.provider.rejections


@pytest.mark.parametrize("fault", [Error(), Failed(), ForgetParent()], ids=repr)
async def test_a_failure_evicts_the_parent(rig_for, fault):
    rig = rig_for([Say("One"), fault, Say("Two")])
    async with rig.socket() as client:
        parent = (await client.ask())["response"]["id"]
        assert (await client.ask(previous_response_id=parent))["type"] != "response.completed"
        assert not rig.provider.rejections
        again = await client.ask(previous_response_id=parent)
        assert again["error"]["code"] == "previous_response_not_found"
        assert text_of(await client.ask()) == "Two"
    assert [rejection.request.number for rejection in rig.provider.rejections] == [3]


@pytest.mark.parametrize(
    ("shape", "flat", "code"),
    [
        ("nested", False, "previous_response_not_found"),
        ("flat", True, "previous_response_not_found"),
        ("codeless", False, None),
    ],
)
async def test_forgotten_parent(rig_for, shape, flat, code):
    async with rig_for(faults=[ForgetParent(shape)] * 2).socket() as client:
        event = await client.ask(previous_response_id=(await client.ask())["response"]["id"])
    assert (event if flat else event["error"])["code"] == code


async def test_odd_endings_deliver_their_step(rig_for):
    faults = [Done(), NoOutput(), NoOutput("null"), NoOutput("missing")]
    async with rig_for([Say("Hi")] * 4, faults=faults).socket() as client:
        done, *others = [await client.ask() for _ in faults]
        exhausted = await client.ask()
    assert (done["type"], done["response"]["status"]) == ("response.done", "completed")
    assert [end["response"].get("output", "missing") for end in others] == [[], None, "missing"]
    assert (exhausted["status"], exhausted["error"]["code"]) == (400, "script_exhausted")


@pytest.mark.parametrize(
    ("fault", "key"),
    [
        (Junk("malformed"), "raw"),
        (Junk("binary"), "raw"),
        (Junk("typeless"), "note"),
        (Junk("unknown"), "detail"),
        (Insert('{"mine":1}'), "mine"),
    ],
    ids=repr,
)
async def test_junk(rig_for, fault, key):
    async with rig_for([fault, Say("Hello")]).socket() as client:
        await client.create()
        events = await client.read()
    assert key in events[5]
    assert text_of(events[-1]) == "Hello"


async def test_age_limit(rig_for):
    async with rig_for([AgeLimit()]).socket() as client:
        event = await client.ask()
    assert (event["status"], event["error"]["code"]) == (400, "websocket_connection_limit_reached")


async def test_only_the_socket_limits_size(rig_for):
    rig = rig_for(max_request_bytes=2**20)
    large = {**GO, "content": "x" * 2**21}
    async with rig.socket() as client:
        await client.create(large)
        assert await client.read() == []
    assert client.close.code == 1009
    events, _ = await rig.post("responses", body_for("responses", [large]))
    assert len(text_of(events[-1])) > 2**21


async def test_handshake_faults(rig_for):
    handshakes = [
        Refuse(503, headers={"retry-after": "1"}, body="later"),
        Drop(code=1008, reason="policy"),
        Stall(seconds=0.001),
        Refuse(426, always=True),
    ]
    rig = rig_for(handshakes=handshakes)

    async def attempt():
        try:
            async with rig.socket() as client:
                await client.create()
                return await client.read() or client.close
        except LinkClosed as closed:
            return closed.close

    busy, policy, slow, *blocked = [await attempt() for _ in range(5)]
    assert (busy.status, busy.body, busy.hints) == (503, "later", (("retry-after", "1"),))
    assert (policy.code, policy.reason) == (1008, "policy")
    assert text_of(slow[-1]) == "You said: Go"
    assert [close.status for close in blocked] == [426, 426]
    assert [handshake.path for handshake in rig.provider.handshakes] == ["/v1/responses"] * 5


async def test_hold_is_released_from_another_thread(rig_for):
    async with rig_for([hold := Hold("text"), Say("Hello")]).socket() as client:
        await client.create()
        await hold.wait()
        await client.read({"response.output_text.delta"})
        assert not client.frames
        await trio.to_thread.run_sync(hold.release)
        assert text_of((await client.read())[-1]) == "Hello"


async def test_an_abandoned_response_keeps_its_step(rig_for):
    rig = rig_for([hold := Hold(), Say("Hello")])
    async with rig.socket() as client:
        await client.create()
        await hold.wait()
    async with rig.socket() as client:
        assert text_of(await client.ask()) == "Hello"


@pytest.mark.parametrize("code", [None, 1012])
async def test_drop_connections_from_another_thread(rig_for, code):
    rig = rig_for()
    async with rig.socket() as client, trio.open_nursery() as nursery:
        await client.ask()
        nursery.start_soon(trio.to_thread.run_sync, rig.provider.drop_connections, code)
        assert await client.read() == []
    assert client.close.code == (code or 1006)


async def test_a_missing_key_is_refused_before_a_handshake_stalls(rig_for):
    rig = rig_for(api_key="key", handshakes=[Stall()])
    with pytest.raises(LinkClosed) as refused:
        async with rig.socket():
            pass
    assert refused.value.close.status == 401
