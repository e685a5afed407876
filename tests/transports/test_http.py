"""Server-sent events, and the life of an HTTP link."""

import socket
import threading
from contextlib import aclosing

import anyio
import pytest

from turnfold.engine.close import Close
from turnfold.engine.errors import UsageError
from turnfold.transports import Endpoint, LinkClosed, Tls, transport_for

pytestmark = pytest.mark.anyio

BODY = (
    "\ufeffdata: first\r\n\r\n"
    ": comment\nevent: named\nid: 7\ndata:tight\ndata:  wide\r\ndata\n\n"
    "database: no\nretry: 5\n\n"
    "data: a\u2028b\x0bc\x0cd\x85e\r\r"
    "data: [DONE]\n\n"
    "data: unfinished"
).encode()


async def ask(transport, request):
    frames = []
    with pytest.raises(LinkClosed) as caught:
        async with transport.connect() as link:
            await link.send(request)
            while True:
                frames += await link.receive()
    assert caught.value.close == Close(code=1000)
    return frames


async def test_reading_stops_while_64_kib_of_events_wait(serve):
    def script(peer):
        peer.request()
        peer.start_events()
        peer.chunk(b"".join(b"data: %01024d\n\n" % n for n in range(500)))
        peer.chunk(b"")

    batches = []
    async with aclosing(transport_for(Endpoint(serve(script).url("http")))) as transport:
        with pytest.raises(LinkClosed):
            async with transport.connect() as link:
                await link.send("go")
                while True:
                    await anyio.wait_all_tasks_blocked()
                    batches.append(await link.receive())
    assert max(map(len, batches)) == 64
    assert [int(frame) for batch in batches for frame in batch] == list(range(500))


async def test_events_are_the_same_wherever_the_chunks_end(serve):
    def script(peer):
        while size := int(peer.request()):
            peer.start_events()
            for start in range(0, len(BODY), size):
                peer.chunk(BODY[start : start + size])
            peer.chunk(b"")

    async with aclosing(transport_for(Endpoint(serve(script).url("http")))) as transport:
        for size in [*range(1, 20), len(BODY)]:
            events = await ask(transport, str(size))
            assert events == ["first", "tight\n wide\n", "a\u2028b\x0bc\x0cd\x85e", "[DONE]"]


@pytest.mark.parametrize(
    ("rest", "expected", "code", "cause"),
    [
        ([b"data: [DONE]\n", b""], ["fits", "[DONE]"], 1000, "peer"),
        ([b"data: [DONE]\r", b""], ["fits", "[DONE]"], 1000, "peer"),
        ([b"data: cut\n"], ["fits"], 1006, "network"),
        ([b"data: " + b"x" * 11 + b"\n\n"], ["fits"], 1009, "frame_too_large"),
        ([b"data: 1234\n" * 3], ["fits"], 1009, "frame_too_large"),
        ([b"x" * 100], ["fits"], 1009, "frame_too_large"),
    ],
)
async def test_events_come_before_the_ending(serve, talk, rest, expected, code, cause):
    def script(peer):
        peer.request()
        peer.start_events()
        for chunk in (b"data: fits\n\n", *rest):
            peer.chunk(chunk)

    frames, close = await talk(serve(script).url("http"), max_frame_size=10)
    assert (frames, close.code, close.cause) == (expected, code, cause)


async def test_a_refusal_is_heard_in_mid_upload(serve, talk):
    def script(peer):
        peer.read(1000)
        peer.write(b"HTTP/1.1 413 Big\r\nContent-Length: 0\r\n\r\n")
        peer.reset()

    _, close = await talk(serve(script).url("http"), "x" * 24_000_000)
    assert close.status == 413


@pytest.mark.parametrize("secure", [False, True])
async def test_a_connection_is_reused_until_the_server_drops_it(serve, authority, secure):
    dropped = threading.Event()

    def script(peer):
        peer.answer()
        peer.answer()
        peer.socket.close()
        dropped.set()

    server = serve(script, authority.server_context() if secure else None)
    endpoint = Endpoint(server.url("http"), tls=Tls(ca=authority.ca))
    async with aclosing(transport_for(endpoint)) as transport:
        assert [await ask(transport, "1"), await ask(transport, "2")] == [["1"], ["2"]]
        assert len(server.connections) == 1
        await anyio.to_thread.run_sync(dropped.wait)
        assert await ask(transport, "3") == ["3"]


async def test_a_link_is_not_open_until_its_handshake_is_done(serve):
    heard = threading.Event()
    server = serve(lambda peer: (peer.read(1), heard.set(), peer.freeze()))

    async def connect(transport):
        async with transport.connect():
            pytest.fail("the link opened")

    transport = transport_for(Endpoint(server.url("https")))
    async with aclosing(transport), anyio.create_task_group() as group:
        group.start_soon(connect, transport)
        assert await anyio.to_thread.run_sync(heard.wait, 10)
        group.cancel_scope.cancel()


async def test_a_link_serves_one_request_and_hangs_up_if_abandoned(serve):
    hung_up = threading.Event()

    def script(peer):
        peer.request()
        peer.start_events()
        peer.chunk(b"data: early\n\n")
        if not peer.socket.recv(1):
            hung_up.set()

    server = serve(script)
    async with aclosing(transport_for(Endpoint(server.url("http")))) as transport:
        async with transport.connect() as link:
            await link.send("{}")
            assert await link.receive() == ["early"]
            with pytest.raises(UsageError, match="one request"):
                await link.send("{}")
        assert hung_up.wait(10)


async def test_an_unforeseen_error_is_not_reported_as_the_end_of_the_answer(serve, monkeypatch):
    def script(peer):
        peer.request()
        peer.start_events()
        peer.chunk(b"data: 1\n\n")

    monkeypatch.setattr("turnfold.transports.sse._events", lambda *_: 1 / 0)
    closes = []
    async with aclosing(transport_for(Endpoint(serve(script).url("http")))) as transport:
        with pytest.raises(ZeroDivisionError):
            async with transport.connect() as link:
                await link.send("{}")
                try:
                    await link.receive()
                except LinkClosed as closed:
                    closes.append(closed.close)
    assert closes == []


async def test_links_that_overlap_never_share_a_connection(serve):
    server = serve(lambda peer: [peer.answer() for _ in range(3)])
    async with aclosing(transport_for(Endpoint(server.url("http")))) as transport:
        assert await ask(transport, "1") == ["1"]
        async with transport.connect():  # takes the kept connection, and gives it back unused
            assert await ask(transport, "2") == ["2"]
        assert await ask(transport, "3") == ["3"]
    assert len(server.connections) == 2


async def test_a_failed_dial_is_raised_before_the_link_opens():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening.getsockname()[1]}/responses"
        with pytest.raises(LinkClosed) as caught:
            async with transport_for(Endpoint(url)).connect():
                pytest.fail("the link opened")
    assert caught.value.close.cause == "network"
