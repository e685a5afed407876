"""A session plays the client's part in recorded WebSocket connections."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest

from support.expected import expected, read_lines
from support.recordings import recordings
from support.trials import Trial, until
from turnfold import ResponseFinished, open_session, tool
from turnfold.testing import Insert, SimulatedProvider

pytestmark = pytest.mark.anyio


class Replay:
    """A transport that sends each recorded frame once the client's frames before it have come."""

    route = "websocket"

    def __init__(self, lines):
        self.sent = []
        self.left = list(lines)
        self._answered = 0

    @asynccontextmanager
    async def connect(self):
        yield self

    async def aclose(self):
        pass

    async def send(self, text):
        self.sent.append(json.loads(text))

    async def receive(self):
        await until(lambda: self.left)
        while (line := self.left[0])["from"] == "client":
            await until(lambda: len(self.sent) > self._answered)
            self._answered += 1
            del self.left[0]
        del self.left[0]
        return [json.dumps(line["event"])]


def said_by(side, lines):
    return [line["event"] for line in lines if line["from"] == side]


def inputs(session):
    return [item["content"] for item in session.state.history if item.get("role") == "user"]


def assert_same_steer(sent, recorded):
    assert sent.keys() == recorded.keys()
    assert sent["previous_response_id"] == recorded["previous_response_id"]
    assert sent["input"] in (recorded["input"], [{"role": "user", "content": recorded["input"]}])


@pytest.mark.parametrize("path", recordings("websocket/steer_pending_on_tool_call.jsonl"))
async def test_steer_waits_for_a_tool_result(path):
    lines = read_lines(path)
    (create, steer, follow_up), replay = said_by("client", lines), Replay(lines)
    lookup = tool(lambda report_id: follow_up["input"][0]["output"], name="lookup_report")
    async with (
        open_session(model="any", tools=[lookup], transport=replay) as session,
        session.stream(create["input"]),
    ):
        await until(lambda: session.state.draft and session.state.draft.id)
        reply = await session.send(steer["input"], steer=True)
    assert reply.text == expected("responses", said_by("server", lines)).text != ""
    assert len(replay.sent) == 3
    assert_same_steer(replay.sent[1], steer)
    for field in ("input", "previous_response_id"):
        assert replay.sent[2][field] == follow_up[field]
    assert inputs(session) == [create["input"], steer["input"]]


@pytest.mark.parametrize("path", recordings("websocket/excerpts/steer_during_text.jsonl"))
async def test_server_starts_the_successor(path):
    lines = read_lines(path)
    (create, steer), replay = said_by("client", lines), Replay(lines)
    server = said_by("server", lines)
    end = [event["type"] for event in server].index("response.completed") + 1
    so_far = "".join(event.get("delta", "") for event in server[end:])
    async with (
        open_session(model="any", transport=replay) as session,
        session.stream(create["input"]) as updates,
        anyio.create_task_group() as tasks,
    ):
        await until(lambda: session.state.draft and session.state.draft.id)
        tasks.start_soon(lambda: session.send(steer["input"], steer=True))
        while not isinstance(update := await anext(updates), ResponseFinished):
            pass
        assert update.response.text == expected("responses", server[:end]).text
        await until(lambda: session.state.draft.text == so_far)
        assert inputs(session) == [create["input"], steer["input"]]
        assert session.state.history[-1]["content"] == steer["input"]
        tasks.cancel_scope.cancel()  # the excerpt ends here
    assert len(replay.sent) == 2
    assert_same_steer(replay.sent[1], steer)


@pytest.mark.parametrize("path", recordings("websocket/excerpts/previous_response_not_found.jsonl"))
async def test_recorded_loss_of_a_parent(path):
    [error] = said_by("server", read_lines(path))
    with SimulatedProvider(faults=[None, Insert(json.dumps(error), at="start")]) as provider:
        async with Trial(provider).open(tools=[]) as session:
            await session.send("One")
            assert (await session.send("Two")).text == "You said: Two"
    assert [bool(request.parent) for request in provider.requests] == [False, True, False]
    assert provider.requests[-1].user_texts == ["One", "Two"]
