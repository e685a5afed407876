"""Real providers' frames, through the pure engine alone."""

import pytest

from support.expected import expected, read_lines
from support.recordings import recordings
from turnfold.engine import Settings, State, asking, commands, decide, events, reduce, stamp
from turnfold.engine.history.jsontext import dump


class Host:
    """Logs whatever the engine decides, and does none of it."""

    def __init__(self, **settings):
        self.state = State()
        for event in asking.opening(self.state, Settings("any", **settings), None, "uid", 0):
            self.take(event)

    def take(self, event):
        self.state = reduce(self.state, stamp(self.state, event, 0))
        while (due := decide(self.state)) and not isinstance(due[0], commands.Wake):
            for command in due:
                self.state = reduce(self.state, stamp(self.state, command.intent, 0))

    def answer(self, frames):
        """Have these frames answer a request, one at a time. Returns the items that they add."""
        if self.state.draft is None:
            self.take(asking.add_input(self.state, "Go"))
        attempt = self.state.connection.attempt
        self.take(events.Opened(attempt))
        before = list(self.state.history)
        for frame in frames:
            self.take(events.Received(attempt, (dump(frame),)))
        after = list(self.state.history)
        return after[len(before) :] if after[: len(before)] == before else after


def from_model(items):
    return [item for item in items if not str(item.get("type")).endswith("_output")]


def assert_folds(host, frames):
    want, added = expected("responses", frames), from_model(host.answer(frames))
    items = want.items
    if items[-1]["type"] == "compaction":
        assert list(host.state.history) == items[-1:]  # it stands for all before it
        items = items[-1:]
    while items and items[-1]["type"] == "reasoning":
        items = items[:-1]  # the API refuses reasoning that nothing follows
    if want.ending == "incomplete" and want.calls:
        assert [item["call_id"] for item in added] == [call[0] for call in want.calls]
    else:
        assert added == from_model(items)
    assert host.state.turn.response.id == frames[-1]["response"]["id"]


@pytest.mark.parametrize("path", recordings("streams/responses/*.jsonl"))
def test_responses_stream(path):
    assert_folds(Host(), read_lines(path))


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(entry) for key, entry in value.items() if entry is not None}
    return [without_nulls(entry) for entry in value] if isinstance(value, list) else value


@pytest.mark.parametrize("path", recordings("streams/anthropic/*.jsonl"))
def test_anthropic_stream(path):
    frames = read_lines(path)
    added = Host(dialect="anthropic", route="http").answer(frames)
    said = [message for message in added if message["role"] == "assistant"]
    assert without_nulls(said) == without_nulls(expected("anthropic", frames).items)


@pytest.mark.parametrize("path", recordings("websocket/*.jsonl"))
def test_connection(path):
    host, frames, responses = Host(), [], 0
    for line in read_lines(path):
        if line["from"] == "server":
            frames.append(line["event"])
        if line["event"]["type"] == "response.completed":
            assert_folds(host, frames)
            frames, responses = [], responses + 1
    assert host.state.conversation.responses == responses > 0
    assert host.state.connection.attempt == 1
