"""What differs between event loops: resets, cancelling a busy task, and a second loop."""

import json
import threading
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from support.loops import anyio_backend as anyio_backend
from turnfold import TextDelta, open_session
from turnfold.transports import Endpoint, LinkClosed, transport_for

DELTA = json.dumps({"type": "response.output_text.delta", "delta": "x"}).encode()


def begin_answer(peer, scheme):
    """Take a request. Returns a function that sends a number of deltas."""
    if scheme == "ws":
        peer.upgrade()
        peer.read_frame()
        return lambda count: peer.write(peer.frame(DELTA) * count)
    peer.request()
    peer.start_events()
    return lambda count: peer.chunk(b"data: %s\n\n" % DELTA * count)


@pytest.mark.anyio
async def test_a_reset_right_behind_a_frame_ends_the_link(serve, scheme):
    listening, was_reset = threading.Event(), threading.Event()

    def script(peer):
        send = begin_answer(peer, scheme)
        send(1)
        listening.wait(10)
        send(1)
        peer.reset()
        was_reset.set()

    async def let_both_arrive_together():
        await anyio.wait_all_tasks_blocked()
        listening.set()
        was_reset.wait(10)

    async with transport_for(Endpoint(serve(script).url(scheme))).connect() as link:
        await link.send("go")
        await link.receive()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(let_both_arrive_together)
            with anyio.fail_after(10), pytest.raises(LinkClosed) as caught:
                while True:
                    await link.receive()
    assert caught.value.close.cause == "network"


@pytest.mark.anyio
async def test_hanging_up_reaches_a_wrapping_transport_as_a_plain_cancellation(serve, scheme):
    def script(peer):
        begin_answer(peer, scheme)(1)
        peer.freeze()

    class Wrapper:
        route = "websocket" if scheme == "ws" else "http"

        @asynccontextmanager
        async def connect(self):
            try:
                async with inner.connect() as link:
                    yield link
            except BaseException as error:
                seen.append(type(error))
                raise

    seen, inner = [], transport_for(Endpoint(serve(script).url(scheme)))
    async with open_session(model="m", transport=Wrapper()) as s, s.stream("Go") as updates:
        while not isinstance(await anext(updates), TextDelta):
            pass
    await inner.aclose()
    assert seen == [anyio.get_cancelled_exc_class()]


@pytest.mark.anyio
async def test_a_stream_that_never_pauses_can_be_cancelled(serve, scheme):
    def flood(peer):
        send = begin_answer(peer, scheme)
        with suppress(OSError):
            send(200_000)
        peer.freeze()

    heard, cancel = 0, anyio.Event()

    async def cancel_when_told(scope):
        await cancel.wait()
        scope.cancel()

    async with (
        open_session(model="m", url=serve(flood).url(scheme)) as session,
        anyio.create_task_group() as tasks,
        session.stream("Go") as updates,
    ):
        tasks.start_soon(cancel_when_told, tasks.cancel_scope)
        async for update in updates:
            heard += isinstance(update, TextDelta)
            if heard == 2000:
                cancel.set()
    assert heard < 10_000
    assert session.state.seq < 100


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_pooled_connection_serves_the_next_event_loop_too(serve, backend):
    server = serve(lambda peer: (peer.answer(), peer.answer()))
    transport = transport_for(Endpoint(server.url("http")))

    async def echo(text):
        frames = []
        with suppress(LinkClosed):
            async with transport.connect() as link:
                await link.send(text)
                while True:
                    frames += await link.receive()
        return frames

    assert [anyio.run(echo, text, backend=backend) for text in "ab"] == [["a"], ["b"]]
    anyio.run(transport.aclose, backend=backend)
