"""Real providers' streams give each SDK the same objects as without us, live and from the log."""

import json

import httpx2
import pytest

from support.recordings import recordings
from turnfold import embed


def served(path):
    """A transport that answers with a recording, in the framing of its API."""
    dialect, lines = path.parent.name, path.read_text().splitlines()
    if dialect == "chat":
        events = [f"data: {line}\n\n" for line in (*lines, "[DONE]")]
    else:
        events = [f"event: {json.loads(line)['type']}\ndata: {line}\n\n" for line in lines]
    headers = {"content-type": "text/event-stream", "x-request-id": "1", "request-id": "1"}
    return httpx2.MockTransport(
        lambda _: httpx2.Response(200, headers=headers, content=map(str.encode, events))
    )


def objects(dialect, client):
    """Returns the events and the request id that an SDK makes of a stream, and then any error."""
    from anthropic import Anthropic
    from openai import OpenAI

    options = {"base_url": "http://127.0.0.1", "api_key": "test", "http_client": client}
    request, said = {"model": "m", "stream": True}, [{"role": "user", "content": "Hi"}]
    got = []
    try:
        if dialect == "anthropic":
            stream = Anthropic(**options).messages.create(**request, messages=said, max_tokens=9)
        elif dialect == "chat":
            stream = OpenAI(**options).chat.completions.create(**request, messages=said)
        else:
            stream = OpenAI(**options).responses.create(**request, input="Hi")
        got.append(stream.response.headers)
        got.extend(stream)
    except Exception as error:
        got.append(repr(error))
    return got[0]["request-id"], got[1:]


@pytest.mark.parametrize("path", recordings("streams/*/*.jsonl"))
def test_the_same_objects(path, store):
    dialect, transport = path.parent.name, served(path)
    expected = objects(dialect, httpx2.Client(transport=transport))
    assert len(expected[1]) > 1
    client = embed.Client(transport=transport)
    with embed.run("r", store=store):
        assert objects(dialect, client) == expected
    calls = [
        event for event in map(json.loads, store.read("r")) for event in event.get("calls", ())
    ]
    names = [call["request"]["name"] for call in calls]
    with embed.run("r", store=store, offline=True, repeatable=names):
        assert objects(dialect, client) == expected
