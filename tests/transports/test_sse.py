"""The kinds of body that an accepted request can get."""

import json
import threading
from contextlib import aclosing

import pytest

from turnfold.engine.close import Close
from turnfold.transports import Endpoint, transport_for

pytestmark = pytest.mark.anyio

KINDS = ["text/event-stream", "application/json", "text/html"]
WHOLE = json.dumps({"choices": [{"message": {"content": "Hé"}}]}, indent=2, ensure_ascii=False)


def answering(body, kind="text/event-stream", size=3):
    def script(peer):
        peer.request()
        head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n\r\n"
        peer.write(head.encode())
        data = body.encode()
        for start in range(0, len(data), size):
            peer.chunk(data[start : start + size])
        peer.chunk(b"")

    return script


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lead", ["", "\ufeff", "\r\n\n ", ": queued\n\n"])
async def test_json_is_one_frame_and_events_are_events_under_any_label(serve, talk, kind, lead):
    for body, frames in [(WHOLE + "\r\n", [WHOLE]), ("data: 1\n\ndata: 2\n\n", ["1", "2"])]:
        server = serve(answering(lead + body, kind))
        assert await talk(server.url("http")) == (frames, Close(1000))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("page", ["<html>\n <h1>Sign in</h1>", "Error: no", "{not json", "OK"])
async def test_anything_else_is_a_failure_that_quotes_its_start(serve, talk, kind, page):
    frames, close = await talk(serve(answering(page, kind)).url("http"))
    assert (frames, close.status) == ([], 200)
    assert close.reason.endswith(f"nor JSON. It begins: {' '.join(page.split())}")


@pytest.mark.parametrize("start", ["{", "data: ", ": ", "event: "])
async def test_nothing_grows_past_the_limit(serve, talk, start):
    server = serve(answering(start + "x" * 100_000, size=4096))
    frames, close = await talk(server.url("http"), max_frame_size=1000)
    assert (frames, close.cause) == ([], "frame_too_large")


@pytest.mark.parametrize(
    ("name", "data", "frame"),
    [
        ("ping", "{ }", '{"type":"ping"}'),
        ("error", '{"error": "No"}', '{"error":"No","type":"error"}'),
        ("error", '{"type": "busy"}', '{"type":"error","error":{"type": "busy"}}'),
        ("error", "No", '{"type":"error","error":{"message":"No"}}'),
        ("error", '{"type": "error", "message": "No"}', None),
        ("delta", '{"index": 0,  "type": "other"}', None),
        ("message", '{"choices": []}', None),
        ("done", "[DONE]", None),
    ],
)
async def test_an_events_name_is_kept_where_its_data_lacks_it(serve, talk, name, data, frame):
    server = serve(answering(f"event: {name}\ndata: {data}\n\n"))
    assert await talk(server.url("http")) == ([frame or data], Close(1000))


@pytest.mark.parametrize("size", [1, 2, 5, 1000])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_an_error_line_is_an_error_however_it_is_cut(serve, talk, size, newline):
    body = 'error: {"code":500}\n\ndata: error: not one\n\nevent: message\ndata: 2\n\nerror:No\n'
    server = serve(answering(body.replace("\n", newline), size=size))
    first, last = (
        '{"type":"error","error":' + error + "}" for error in ('{"code":500}', '{"message":"No"}')
    )
    assert await talk(server.url("http")) == ([first, "error: not one", "2", last], Close(1000))


async def test_a_comment_is_an_empty_batch(serve):
    heard = threading.Semaphore(0)

    def script(peer):
        peer.request()
        peer.start_events()
        for chunk in (b": keep-alive\n\n", b"data: 1\n\n", b": keep-alive\n\n"):
            peer.chunk(chunk)
            heard.acquire(timeout=10)

    transport = transport_for(Endpoint(serve(script).url("http")))
    async with aclosing(transport), transport.connect() as link:
        await link.send("{}")
        for batch in ([], ["1"], []):
            assert await link.receive() == batch
            heard.release()
