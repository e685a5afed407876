"""Framing, heartbeat and endings of a socket, under both libraries."""

import logging
import os
import queue
import socket
import threading
import time

import anyio
import pytest
from websockets.sync.server import serve as serve_websockets

from turnfold.engine.close import Close
from turnfold.transports import Endpoint, LinkClosed, Tls, transport_for

pytestmark = pytest.mark.anyio

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG, FINAL = 0, 1, 2, 8, 9, 10, 0x80
UPLOAD = "x" * 24_000_000  # more than the system's buffers hold


def connect(server, **settings):
    return transport_for(Endpoint(server.url("ws"), **settings)).connect()


async def test_an_independent_server_understands_us():
    def echo(connection):
        for message in connection:
            connection.send(message)

    with serve_websockets(echo, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}/responses"
        async with transport_for(Endpoint(url)).connect() as link:
            for size in (0, 125, 126, 65535, 65536, 500_000):
                await link.send("x" * size)
                assert await link.receive() == ["x" * size]


@pytest.mark.parametrize("step", [1, 7, 10_000])
async def test_every_kind_of_frame_arrives_in_order_however_it_is_cut(serve, talk, step):
    def script(peer):
        frames = [
            peer.frame(b"a" * 200),
            peer.frame(b"caf\xc3", TEXT),
            peer.frame(b"?", FINAL | PING),
            peer.frame(b"\xa9", FINAL | CONTINUATION),
            peer.frame(b""),
            peer.frame(b"\xff", BINARY),
            peer.frame(b"!", FINAL | CONTINUATION),
            peer.frame(b"last"),
            peer.frame(b"", FINAL | CLOSE),
            peer.frame(b"too late"),
        ]
        raw = b"".join(frames)
        peer.upgrade(followed_by=raw[:step])
        for start in range(step, len(raw), step):
            peer.write(raw[start : start + step])
        peer.freeze()

    frames, close = await talk(serve(script).url("ws"), None)
    assert frames == ["a" * 200, "café", "", "\ufffd!", "last"]
    assert close == Close(code=1005)


@pytest.mark.parametrize("secure", [False, True])
async def test_frames_that_have_arrived_come_as_one_batch(serve, authority, secure):
    written = threading.Event()

    def script(peer):
        peer.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        peer.upgrade()
        peer.read_frame()
        for number in range(5):  # each in a TLS record of its own
            peer.write(peer.frame(b"%d" % number))
        written.set()
        peer.freeze()

    server = serve(script, authority.server_context() if secure else None)
    async with connect(server, tls=Tls(ca=authority.ca)) as link:
        await link.send("go")
        assert written.wait(10)
        assert await link.receive() == list("01234")


async def test_a_damaged_tls_record_does_not_take_earlier_frames_with_it(serve, authority):
    written = threading.Event()

    def script(peer):
        peer.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        peer.upgrade()
        peer.read_frame()
        peer.write(peer.frame(b"one"))
        os.write(peer.socket.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
        written.set()
        peer.freeze()

    async with connect(serve(script, authority.server_context()), tls=Tls(ca=authority.ca)) as link:
        await link.send("go")
        assert written.wait(10)
        assert await link.receive() == ["one"]
        with pytest.raises(LinkClosed) as caught:
            await link.receive()
    assert caught.value.close.reason.startswith("TLS failed")


async def test_pings_are_answered_while_receive_waits(serve, talk):
    def script(peer):
        peer.upgrade()
        peer.write(peer.frame(b"anyone?", FINAL | PING))
        peer.write(peer.frame(b"%d %s" % peer.read_frame()))

    assert (await talk(serve(script).url("ws"), None))[0] == [f"{PONG} anyone?"]


async def test_a_cancelled_receive_loses_nothing(serve):
    def script(peer):
        peer.upgrade()
        while True:
            peer.write(peer.frame(peer.read_frame()[1]))

    frames = []
    async with connect(serve(script)) as link:

        async def listen():
            frames.extend(await link.receive())

        for number in range(60):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(listen)
                await link.send(str(number))
                for _ in range(number % 12):
                    await anyio.lowlevel.checkpoint()
                tasks.cancel_scope.cancel()
        while len(frames) < 60:
            await listen()
    assert frames == [*map(str, range(60))]


@pytest.mark.parametrize(
    ("ending", "code", "cause"),
    [
        (lambda peer: (peer.close_frame(1008), peer.freeze()), 1008, "peer"),
        (lambda peer: (peer.close_frame(4321), peer.reset()), 4321, "peer"),
        (lambda peer: None, 1006, "network"),
        (lambda peer: peer.reset(), 1006, "network"),
        (lambda peer: peer.write(b"\x81\x10cut"), 1006, "network"),
        (lambda peer: (peer.write(b"\x83\x00"), peer.freeze()), 1006, "network"),
        (lambda peer: (peer.write(b"\x81\x81mask!"), peer.freeze()), 1006, "network"),
        (lambda peer: (peer.write(b"\x81\x01\xff"), peer.freeze()), 1006, "network"),
        (lambda peer: (peer.write(b"\x01\x01a\x81\x01b"), peer.freeze()), 1006, "network"),
    ],
)
async def test_frames_come_before_the_ending(serve, talk, ending, code, cause):
    def script(peer):
        peer.upgrade()
        peer.write(peer.frame(b"one") + peer.frame(b"two"))
        ending(peer)

    frames, close = await talk(serve(script).url("ws"), None)
    assert (frames, close.code, close.cause) == (["one", "two"], code, cause)


async def test_a_wrong_handshake_is_not_accepted(serve, talk):
    def script(peer):
        peer.request()
        peer.write(b"HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: no\r\n\r\n")
        peer.freeze()

    assert (await talk(serve(script).url("ws")))[1].cause == "network"


@pytest.mark.parametrize("fragmented", [False, True])
async def test_our_limit_counts_bytes_and_keeps_earlier_frames(serve, talk, fragmented):
    def script(peer):
        fits = "é".encode() * 50
        parts = peer.frame(fits, TEXT) + peer.frame(b"!", FINAL)
        peer.upgrade(peer.frame(fits) + (parts if fragmented else peer.frame(fits + b"!")))
        peer.freeze()

    frames, close = await talk(serve(script).url("ws"), None, max_frame_size=100)
    assert (frames, close.code, close.cause) == (["é" * 50], 1009, "frame_too_large")


@pytest.mark.parametrize("then", ["reset", "freeze"])
@pytest.mark.parametrize("secure", [False, True])
async def test_the_servers_limit_is_heard_in_mid_upload(serve, talk, authority, then, secure):
    def script(peer):
        peer.upgrade()
        peer.read(10)
        peer.write(peer.frame(b"", FINAL | PING))
        peer.close_frame(1009, b"too big")
        getattr(peer, then)()

    server = serve(script, authority.server_context() if secure else None)
    _, close = await talk(server.url("ws"), UPLOAD, tls=Tls(ca=authority.ca))
    assert close == Close(1009, "too big", "peer")


@pytest.mark.parametrize("request_text", [None, UPLOAD], ids=["idle", "uploading"])
async def test_a_dead_peer_is_noticed(serve, talk, request_text):
    url = serve(lambda peer: (peer.upgrade(), peer.freeze())).url("ws")
    _, close = await talk(url, request_text, ping_interval=0.01, pong_timeout=0.05)
    assert (close.code, close.cause) == (1006, "pong_timeout")


def answer_pings(peer):
    for _ in range(60):
        while (frame := peer.read_frame())[0] != PING:
            pass
        peer.write(peer.frame(frame[1], FINAL | PONG))


def send_slowly(peer):
    for byte in peer.frame(b"x" * 60):
        peer.write(bytes([byte]))
        time.sleep(0.01)


def read_slowly(peer):
    for _ in range(60):
        peer.read(350_000)
        time.sleep(0.01)


@pytest.mark.parametrize("stay_busy", [answer_pings, send_slowly, read_slowly])
async def test_any_sign_of_life_keeps_the_link(serve, talk, stay_busy):
    def script(peer):
        peer.upgrade()
        stay_busy(peer)
        peer.close_frame(1000)
        peer.freeze()

    request = UPLOAD if stay_busy is read_slowly else None
    _, close = await talk(serve(script).url("ws"), request, ping_interval=0.01, pong_timeout=0.45)
    assert close == Close(code=1000)


@pytest.mark.parametrize("cancelled", [False, True])
async def test_leaving_says_goodbye_without_waiting_for_an_answer(serve, cancelled):
    seen = queue.Queue()
    server = serve(lambda peer: (peer.upgrade(), seen.put(peer.read_frame()), peer.freeze()))
    with anyio.CancelScope() as scope:
        async with connect(server) as link:
            if cancelled:
                scope.cancel()
                await link.receive()
    assert seen.get(timeout=10) == (CLOSE, (1000).to_bytes(2))
    with pytest.raises(LinkClosed):
        await link.send("late")
    with pytest.raises(LinkClosed):
        await link.receive()


async def test_a_close_reason_is_redacted_though_cut_short(serve, talk, caplog):
    caplog.set_level(logging.DEBUG)
    key = "sk-proj-" + "0123456789" * 16
    reason = f"Bad key {key}".encode()[:123]
    server = serve(lambda peer: (peer.upgrade(), peer.close_frame(1008, reason)))
    _, close = await talk(server.url("ws"), None, api_key=key)
    assert close == Close(1008, "Bad key [redacted]")
    assert "0123456789" not in caplog.text
