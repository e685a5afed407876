"""Whatever a server sends or a disk holds, the readers end in a result or in an error of ours."""

import json
from contextlib import suppress
from zlib import crc32

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from support.play import (
    GO,
    HI,
    THOUGHT,
    Play,
    asked,
    call,
    completed,
    created,
    delta,
    error,
    incomplete,
)
from tests.engine.dialects import test_anthropic as anthropic
from tests.engine.dialects import test_chat as chat
from turnfold.engine import State, decide, decode, encode, events, fold, reduce
from turnfold.engine.checksum import seal
from turnfold.engine.errors import TurnfoldError
from turnfold.engine.inspection.timeline import timeline
from turnfold.engine.inspection.verification import verify
from turnfold.engine.log.codec import to_data
from turnfold.engine.log.snapshots import freeze, thaw

fuzz = settings(
    derandomize=True,
    deadline=None,
    max_examples=100,
    phases=[Phase.generate],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)

ODD = [None, True, 0, -1, 10**400, 1e308, float("nan"), "", "x", "\udce9", [], [[]], {}, {"a": {}}]
JSON = st.sampled_from(ODD) | st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["type", "id", "text"]), inner),
    max_leaves=4,
)
ERROR = error("slow_down", "try again in 2s", type="t", param="p", headers={"retry-after": "1"})
STREAMS = {
    "responses": [
        created(),
        delta("Hi"),
        {"type": "response.output_item.done", "output_index": 0, "item": call()},
        completed("r1", THOUGHT, HI, call(status="completed"), call("gated", "c1")),
    ],
    "responses cut short": [
        {"type": "response.output_item.done", "output_index": 0, "item": HI},
        {"type": "response.output_item.done", "output_index": 1, "item": call()},
        incomplete("r1"),
    ],
    "chat": [
        chat.chunk(content=chat.THINKING, reasoning="Hm", extra_content={"a": 1}) | {"id": "r1"},
        chat.chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, "text": "Hm"}]),
        chat.chunk(tool_calls=[chat.fragment(0, "a", "plain", "{")]),
        chat.chunk("tool_calls", tool_calls=[chat.fragment(0, arguments="}")]),
        {"choices": [], "usage": {"prompt_tokens": 9}},
        "[DONE]",
    ],
    "anthropic": [
        anthropic.begin(id="m1", content=[], usage={"input_tokens": 9}),
        anthropic.start(0, {"type": "thinking", "thinking": "", "signature": "s"}),
        anthropic.more(0, "thinking", thinking="Hm"),
        anthropic.start(1, anthropic.TEXT),
        anthropic.more(1, "citations", citation={"n": 1}),
        anthropic.start(2, anthropic.USE | {"name": "plain"}),
        anthropic.more(2, "input_json", partial_json="{}"),
        anthropic.stop("tool_use", output_tokens=7),
        {"type": "message_stop"},
    ],
    **{f"{name} error": [ERROR | {"status": 429}] for name in ("responses", "chat", "anthropic")},
}


def places(value, path=()):
    """The path of everything inside `value`."""
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


@st.composite
def mutated(draw, original):
    """`original`, with a few things in it replaced, removed or repeated."""
    value = json.loads(json.dumps(original))
    for _ in range(draw(st.integers(1, 3))):
        if not (paths := list(places(value))):
            break
        *path, key = draw(st.sampled_from(paths))
        parent = value
        for step in path:
            parent = parent[step]
        change = draw(st.sampled_from(["replace", "replace", "remove", "repeat"]))
        if change == "remove":
            del parent[key]
        elif change == "repeat" and isinstance(parent, list):
            parent.insert(key, parent[key])
        else:
            parent[key] = json.loads(json.dumps(draw(JSON)))
    return value


def survives(name, frames):
    dialect = name.split()[0]
    play = asked(dialect=dialect, route="websocket" if dialect == "responses" else "http")
    play.hear(*frames)
    for position in reversed(range(len(play.calls))):
        if play.calls:
            play.finish(position)
    play.drop().cancel().say("More").open()
    assert play.kinds == ["RequestSent"]
    assert verify(play.log) is None
    assert list(timeline(play.log))
    assert freeze(thaw(freeze(play.state))[0]) == freeze(play.state)


@pytest.mark.parametrize("name", STREAMS)
@fuzz
@given(st.data())
def test_no_frame_raises_or_spoils_the_session(name, data):
    survives(name, data.draw(mutated(STREAMS[name])))


@fuzz
@given(st.integers(0, 999), mutated(ERROR).map(json.dumps) | st.text(), st.text())
def test_no_refusal_raises(status, body, wait):
    play = Play().say().drop(status=status, body=body, hints=(("retry-after", wait),))
    assert str(play.link.last_failure)


def eventful():
    play = Play().imports(*(GO, HI)).say().open().hear(created()).say(steer=True)
    play.hear(completed("r1", call("slow"), call("gated", "c1"), call(call_id="c2")))
    play.finish(2).wait().take(events.CallApproved(play.calls[1].key)).resume().finish(1)
    return play.drop(status=503).wait().open().hear(delta("a")).crash().resume()


@settings(fuzz, max_examples=200)
@given(st.data())
def test_a_record_that_was_altered_and_sealed_again_ends_in_our_own_errors(data):
    log = eventful().log
    position = data.draw(st.integers(0, len(log) - 1))
    record = seal(json.dumps(data.draw(mutated(to_data(log[position])))))
    with suppress(TurnfoldError):
        log[position], state = decode(record), State()
        for event in log:
            decide(state := reduce(state, event))


@fuzz
@given(st.data())
def test_a_record_that_was_altered_is_refused(data):
    record = encode(data.draw(st.sampled_from(eventful().log)))
    position = data.draw(st.integers(0, len(record) - 1))
    junk = data.draw(
        st.text(st.characters(), max_size=3).filter(lambda new: new != record[position])
    )
    with pytest.raises(TurnfoldError):
        decode(record[:position] + junk + record[position + 1 :])


@settings(fuzz, max_examples=200)
@given(st.data())
def test_a_snapshot_that_was_altered_and_sealed_again_ends_in_our_own_errors(data):
    log = eventful().log
    position = data.draw(st.integers(1, len(log)))
    header, *lines = freeze(fold(log[:position])).split("\n")
    content = "\n".join(map(json.dumps, data.draw(mutated(list(map(json.loads, lines))))))
    state = thaw(f"{header.split()[0]} {crc32(content.encode()):08x}\n{content}")
    with suppress(TurnfoldError):
        decide(fold(log[position:], state) if state else fold(log))
