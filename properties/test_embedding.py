"""Whatever a host, the network and crashes do to an embedded session, its log keeps the laws."""

import json
from collections import Counter
from random import Random

import pytest
from attrs import evolve

from turnfold.engine import State, decide, embedding, events, fold, reduce
from turnfold.engine.close import Close
from turnfold.engine.commands import Wake
from turnfold.engine.history.items import History
from turnfold.engine.inspection.answers import answers
from turnfold.engine.inspection.exchanges import exchanges
from turnfold.engine.inspection.pruning import pruned
from turnfold.engine.inspection.timeline import timeline
from turnfold.engine.inspection.verification import verify
from turnfold.engine.log.codec import decode_log, encode
from turnfold.engine.log.snapshots import freeze, thaw
from turnfold.engine.reducer import stamp
from turnfold.engine.results import Result
from turnfold.engine.settings import Provider, Settings

SPARE = Provider("spare", "chat", "https://spare.test", "http")
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
LONG = "$ a text that is long enough to be referred to, and that begins as a reference does"
ITEMS = [
    {"role": "user", "content": LONG},
    {"role": "assistant", "content": "Yes"},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": LONG},
    {"role": 7},
]


def chunk(finish=None, **delta):
    return json.dumps({"choices": [{"delta": delta, "finish_reason": finish}]})


FRAMES = [
    [chunk(content=LONG)],
    [chunk("stop"), "[DONE]"],
    [chunk("tool_calls", tool_calls=[CALL, {**CALL, "id": "d", "index": 1}]), "[DONE]"],
    ['{"error": {"code": "server_error"}}'],
    ['{"error": {"code": "invalid_value", "message": "Invalid `signature`"}}'],
]


def next_facts(state, chance, asked):
    attempt, calls = state.connection.attempt, state.conversation.calls
    if chance.random() < 0.1:
        return [chance.choice([events.Resumed(1), events.Cancelled()])]
    if state.connection.status == "connecting":
        return [events.Opened(attempt)]
    if state.draft:
        frames = [events.Received(attempt, tuple(each)) for each in FRAMES]
        head = events.ResponseBegan(attempt, 200, {}, "events")
        return [chance.choice([*frames, head, events.Closed(attempt, Close())])]
    if state.turn.status == "running":
        return [events.Woke(at=state.at + 100)]
    if calls.executing:
        key = calls.executing[0].key
        return [chance.choice([events.ToolFinished(key, Result(LONG)), events.ToolStopped(key)])]
    if (call := calls.next_up) and chance.random() < 0.8:
        return [events.CallClaimed(call.key, idempotent=call.request.id == "d")]
    fields = {"model": "m", "tools": [LONG] * chance.randrange(3), "stop": None}
    settings = Settings("m", "chat", route="http", embedded=True, fields=fields)
    settings = evolve(settings, hold=chance.choice([None, None, True, False]), fallbacks=(SPARE,))
    history = History().plus(chance.choices(ITEMS, [4, 4, 4, 4, 1], k=chance.randrange(5)))
    asked.append(embedding.Request(settings, history))
    return embedding.events_for(state, asked[-1])


@pytest.mark.parametrize("seed", range(20))
def test_a_random_walk(seed):
    chance, state, log, asked = Random(seed), State(), [], []
    due = [events.Started("u", seed)]
    while due or len(log) < 300:
        event, *due = due or next_facts(state, chance, asked)
        log.append(stamp(state, event, event.at))
        state = reduce(state, log[-1])
        due[:0] = [each.intent for each in decide(state) if not isinstance(each, Wake)][:1]

    assert list(decode_log(map(encode, log), "s")) == log
    assert verify(log) is None
    assert [answer.request for answer in answers(log)] == asked
    assert fold(pruned(log)) == fold(log) == state
    assert list(timeline(pruned(log))) == list(timeline(log))
    assert exchanges(log)
    if not state.draft:
        assert thaw(freeze(state, encode(log[-1]), []), encode(log[-1]))[0] == state
    starts = Counter(event.key for event in log if isinstance(event, events.ToolStarted))
    assert all(count == 1 for key, count in starts.items() if key.endswith("-0"))
    assert not any(isinstance(event, events.RequestSent) and event.probe for event in log)
