"""A credential that a server echoes is redacted, on either route."""

import json
import logging

import pytest

pytestmark = pytest.mark.anyio

KEY = "sk-live/0123456789abcdefghij"


async def test_an_echoed_key_reaches_no_close_and_no_log(serve, talk, scheme, caplog):
    caplog.set_level(logging.DEBUG)
    escaped = KEY.replace("/", "\\/")
    raw = f"HTTP/1.1 401 {KEY}\r\nX-Got: {KEY}\r\n\r\n{KEY} {escaped} {KEY[:20]}… in-the-query"
    server = serve(lambda peer: (peer.request(), peer.write(raw.encode())))
    url = server.url(scheme) + "?token=in-the-query"
    _, close = await talk(url, api_key=KEY)
    assert close.body == "[redacted] [redacted] [redacted]… [redacted]"
    assert "0123456789" not in caplog.text
    assert "in-the-query" not in caplog.text


async def test_error_frames_are_redacted_and_others_left_alone(serve, talk, scheme):
    sent = [
        json.dumps({"type": "error", "message": KEY}),
        json.dumps({"error": {"message": KEY}}),
        json.dumps({"type": "response.failed", "response": {"error": KEY}}),
        f"bad key {KEY}",
        json.dumps({"type": "response.output_text.delta", "delta": f"error {KEY}", "error": None}),
    ]
    server = serve(lambda peer: peer.answer(*map(str.encode, sent)))
    frames, _ = await talk(server.url(scheme), api_key=KEY)
    assert frames == [frame.replace(KEY, "[redacted]") for frame in sent[:-1]] + sent[-1:]


@pytest.mark.parametrize("dummy", ["x", "ollama", "EMPTY", "400"])
async def test_a_dummy_key_mangles_nothing(serve, talk, scheme, dummy):
    error = '{"type": "error", "status": 400, "message": "ollama: context is EMPTY"}'
    frames, _ = await talk(serve().url(scheme), error, api_key=dummy)
    assert frames == [error]
