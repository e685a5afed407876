"""What the libraries and the machine beneath turnfold cost on their own.

Some functions import what they need themselves, so that it does not weigh on the floor of memory.
"""

import json
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from socket import MSG_WAITALL, create_connection
from typing import Any
from urllib.parse import urlsplit

import anyio.to_thread
from trio_websocket import open_websocket_url
from websockets.asyncio.client import connect
from websockets.frames import Frame, Opcode

from benchmarks import agent
from benchmarks.crowds import Crowd, Hear
from benchmarks.rounds import Round, expect
from benchmarks.script import MODEL, Script, continuation
from benchmarks.server.responses import compact, events
from benchmarks.server.websocket import answer


def _create(**fields: Any) -> str:
    fixed = {"type": "response.create", "model": MODEL, "store": False, **agent.FIELDS}
    return compact(fixed | fields).decode()


async def _hear_text(receive: Callable[[], Awaitable[str | bytes]], hear: Hear) -> None:
    while (event := json.loads(await receive()))["type"] != "response.completed":
        if event["type"] == "response.output_text.delta":
            hear(event["delta"])


async def _read_text(receive: Callable[[], Awaitable[str | bytes]]) -> str:
    pieces: list[str] = []
    await _hear_text(receive, pieces.append)
    return "".join(pieces)


async def websockets_burst(this: Round, deltas: int) -> None:
    """Receive and parse a burst with `websockets`."""
    script = Script(deltas=deltas)
    with this.timed(deltas):
        async with connect(script.url("ws", this.port), max_queue=None, proxy=None) as socket:
            await socket.send(_create(input=script.prompt()))
            text = await _read_text(socket.recv)
    this.check(script, text)


async def trio_burst(this: Round, deltas: int) -> None:
    """Receive and parse a burst with trio-websocket, given a roomy queue and buffer."""
    script = Script(deltas=deltas)
    with this.timed(deltas):
        async with open_websocket_url(
            script.url("ws", this.port), message_queue_size=deltas, receive_buffer_size=1 << 16
        ) as socket:
            await socket.send_message(_create(input=script.prompt()))
            text = await _read_text(socket.get_message)
    this.check(script, text)


@contextmanager
def _log(this: Round, off_loop: bool) -> Iterator[Callable[..., Awaitable[None]]]:
    """A way to append lines and sync them. turnfold's hop to a thread is the quickest we know."""
    from turnfold.driver.threads import Threads

    threads = Threads(1)
    with (this.folder / "log").open("ab", buffering=0) as log:

        def write(lines: tuple[str, ...]) -> None:
            log.write("\n".join(lines).encode())
            os.fdatasync(log.fileno())

        async def keep(*lines: str) -> None:
            await threads.run(partial(write, lines)) if off_loop else write(lines)

        yield keep


async def durable_loop(this: Round, calls: int, off_loop: bool = False) -> None:
    """The least that a durable step does: sync before the tool runs, and before its result goes.

    Unless `off_loop`, the syncs block the event loop, which a library must not do. The socket is
    turnfold's, which is quicker than either library's own queue.
    """
    from turnfold.transports import Endpoint, transport_for

    script, step = Script(calls), this.tool()
    news: dict[str, Any] = {"input": script.prompt()}
    with this.timed(calls), _log(this, off_loop) as keep:
        endpoint = Endpoint(script.url("ws", this.port, "/responses"))
        async with transport_for(endpoint).connect() as link:
            while True:
                await keep(request := _create(**news))
                await link.send(request)
                frames: list[str] = []
                event: Any = {}
                while event.get("type") != "response.completed":
                    frames += (batch := await link.receive())
                    *_, event = map(json.loads, batch)
                await keep(*frames)
                if (item := event["response"]["output"][0])["type"] != "function_call":
                    break
                output = await step(json.loads(item["arguments"])["n"])
                news = continuation(event["response"]["id"], item["call_id"], output)
    this.check(script, item["content"][0]["text"])


async def durable_http_loop(this: Round, calls: int) -> None:
    """The same with httpx2 and server-sent events, and the syncs off the event loop."""
    import httpx2

    script, step = Script(calls), this.tool()
    url = script.url("http", this.port, "/responses")
    news: dict[str, Any] = {"input": script.prompt()}
    async with httpx2.AsyncClient() as client:
        with this.timed(calls), _log(this, off_loop=True) as keep:
            while True:
                await keep(request := _create(stream=True, **news))
                async with client.stream("POST", url, content=request) as reply:
                    frames = [event.data async for event in httpx2.EventSource(reply)]
                response = [*map(json.loads, frames)][-1]["response"]
                await keep(*frames)
                if (item := response["output"][0])["type"] != "function_call":
                    break
                output = await step(json.loads(item["arguments"])["n"])
                news = continuation(response["id"], item["call_id"], output)
    this.check(script, item["content"][0]["text"])


async def crowd(this: Round, sessions: int, deltas: int) -> None:
    """Hold many sockets with `websockets`, and parse each delta. Nothing is kept."""

    async def speak(script: Script, name: str, hear: Hear) -> None:
        url = script.url("ws", this.port)
        async with connect(url, proxy=None, open_timeout=None, ping_interval=None) as socket:
            await socket.send(_create(input=script.prompt()))
            await _hear_text(socket.recv, hear)

    await Crowd(sessions, deltas).measure(this, speak)


async def trio_crowd(this: Round, sessions: int, deltas: int) -> None:
    """The same with trio-websocket."""

    async def speak(script: Script, name: str, hear: Hear) -> None:
        async with open_websocket_url(script.url("ws", this.port)) as socket:
            await socket.send_message(_create(input=script.prompt()))
            await _hear_text(socket.get_message, hear)

    await Crowd(sessions, deltas).measure(this, speak)


async def thread_hop(this: Round, count: int) -> None:
    """Go to a worker thread and back, as each append does."""
    with this.timed(count):
        for _ in range(count):
            await anyio.to_thread.run_sync(int)


def sync(this: Round, count: int, in_place: bool = False) -> None:
    """Write a kilobyte and `fdatasync` it: at a file's end, or over what the file holds."""
    with (this.folder / "log").open("wb", buffering=0) as log:
        for _ in range(count if in_place else 0):
            log.write(b" " * 1000)
        os.fdatasync(log.fileno())
        log.seek(0)
        with this.timed(count):
            for _ in range(count):
                log.write(b"x" * 1000)
                os.fdatasync(log.fileno())


def round_trip(this: Round, count: int) -> None:
    """Ask the server for a step's response on a blocking socket, and parse none of it."""
    script = Script(calls=1)
    request = Frame(Opcode.TEXT, _create(input=script.prompt()).encode()).serialize(mask=True)
    wanted = answer(script, 0)
    with create_connection(("127.0.0.1", this.port)) as socket:
        path = urlsplit(script.url("ws", this.port)).path
        socket.sendall(f"GET {path} HTTP/1.1\r\nSec-WebSocket-Key: bench\r\n\r\n".encode())
        socket.recv(4096)
        with this.timed(count):
            for _ in range(count):
                socket.sendall(request)
                expect("response", socket.recv(len(wanted), MSG_WAITALL), wanted)


def parse_frames(this: Round, count: int) -> None:
    """Call `json.loads` on a delta's frame."""
    frames = [compact(event).decode() for event in events(Script(deltas=count), 0)[4:-4]]
    with this.timed(len(frames)):
        for frame in frames:
            json.loads(frame)
