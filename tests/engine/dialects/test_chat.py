import pytest

from support.dialects import FILE, FULL, HOSTED, RESULTS, SCHEMA, assemble, read, request
from support.play import GO, user
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.dialects.reading.signals import MALFORMED, Assembled, Ended, Errored, Mark
from turnfold.engine.results import Response, Usage
from turnfold.engine.updates import ReasoningDelta

DIALECT = DIALECTS["chat"]

THINKING = [{"thinking": [{"text": "Hm"}, {}]}, {"text": "A"}, {"text": "B"}]


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(index, call_id=None, name=None, arguments=None):
    return {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}


def message(*chunks):
    [item] = assemble(DIALECT, *chunks).items
    return item


def test_requests():
    plain = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
    assert request(DIALECT) == {**plain, "messages": [GO, GO]}
    step = {"name": "step", "description": "Do a step.", "parameters": SCHEMA}
    output = {"name": "output", "schema": SCHEMA, "strict": True}
    assert request(DIALECT, **FULL) == {
        **plain,
        "tools": [{"type": "function", "function": step}, HOSTED],
        "response_format": {"type": "json_schema", "json_schema": output},
        "messages": [{"role": "system", "content": "Be brief."}, GO, GO],
    }


@pytest.mark.parametrize(
    ("frame", "deltas"),
    [
        (chunk(content="a"), ["a"]),
        (chunk(content="", refusal="No."), ["No."]),
        (chunk(reasoning="Hm", content="a"), [ReasoningDelta("Hm"), "a"]),
        (chunk(reasoning="Hm", reasoning_content="Hm"), [ReasoningDelta("Hm")]),
        (chunk(content=THINKING), [ReasoningDelta("Hm"), ReasoningDelta(""), "AB"]),
        ({"choices": [{"index": 1, "delta": {"content": "other"}}]}, []),
        ({"choices": None, "error": None}, []),
        ({"usage": {}}, []),
    ],
)
def test_chunks_are_kept_and_their_text_is_shown(frame, deltas):
    assert read(DIALECT, frame) == [Mark.KEEP, *deltas]


def test_endings_and_errors():
    assert read(DIALECT, "[DONE]") == [Ended(None, {})]
    assert read(DIALECT, {"object": "ping"}) == [Mark.UNKNOWN]
    assert read(DIALECT, {"error": "No."}) == [Errored({"error": "No."})]
    choice = {"finish_reason": "error"}
    broke_off = Errored({"message": "the server broke off the response: error", "error": None})
    assert read(DIALECT, {"choices": [choice]}) == [broke_off]


@pytest.mark.parametrize(
    "frame", ["[]", {"choices": [5]}, chunk(content=5), chunk(refusal=5), chunk(reasoning=5)]
)
def test_malformed_chunks(frame):
    with pytest.raises(MALFORMED):
        read(DIALECT, frame)


def test_deltas_join_into_one_message():
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 7,
        "prompt_tokens_details": {"cached_tokens": 5},
        "completion_tokens_details": {"reasoning_tokens": 3},
    }
    assembled = assemble(
        DIALECT,
        chunk(reasoning_content="H", extra_content={"a": 1}) | {"id": "r1"},
        chunk(reasoning_content="m", content="H", extra_content={"b": 2}),
        {"choices": [], "usage": usage},
        chunk("stop", content="i"),
    )
    item = {"content": "Hi", "reasoning_content": "Hm", "extra_content": {"a": 1, "b": 2}}
    response = Response("r1", "completed", "Hi", None, Usage(9, 7, 5, 3))
    assert assembled == Assembled(response, [{"role": "assistant", **item}])


def test_the_habits_of_clones():
    groq = chunk() | {"x_groq": {"usage": {"prompt_tokens": 9}}}
    assert assemble(DIALECT, groq).response == Response("", "completed", "", usage=Usage(9))


def test_reasoning_that_must_go_back_is_kept():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    assert message(chunk(content=THINKING))["content"] == [thinking, {"type": "text", "text": "AB"}]
    calling = chunk(tool_calls=[fragment(0, "a", "f", "{}")])
    assert message(chunk(content=THINKING[:1]), calling)["content"] == [thinking]
    assert message(chunk(reasoning_content=""), calling)["reasoning_content"] == ""
    assert "reasoning_content" not in message(chunk(reasoning_content=None), calling)


@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_an_early_stop_cuts_the_last_call(finish):
    assembled = assemble(DIALECT, chunk(finish, content="Hi"), chunk())
    assert (assembled.response, assembled.cut_calls) == (
        Response("", "incomplete", "Hi", finish),
        1,
    )


def test_a_refusal_is_the_text_and_the_reason():
    assembled = assemble(DIALECT, chunk("stop", refusal="No."))
    assert assembled.response == Response("", "completed", "No.", "refusal")
    assert assembled.items == [{"role": "assistant", "content": "No.", "refusal": "No."}]


def test_a_call_keeps_what_must_be_replayed():
    first = fragment(0, "a", "f", "{") | {"extra_content": {"signature": "s"}}
    function = {"name": "f", "arguments": "{}"}
    joined = {"id": "a", "type": "function", "function": function}
    assert message(chunk(tool_calls=[first, {"index": 0}, fragment(0, arguments="}")])) == {
        "role": "assistant",
        "content": None,
        "tool_calls": [joined | {"extra_content": {"signature": "s"}}],
    }


# Each is the fragments as (index, id, name, arguments), and the calls that they make.
CALLS = {
    "interleaved": (
        [(0, "a", "f", "{"), (1, "b", "g", "["), (0, None, None, "}"), (1, None, None, "]")],
        [("a", "f", "{}"), ("b", "g", "[]")],
    ),
    "no index": (
        [(0, "a", "f", "{}"), (1, "b", "f", "{"), (None, None, None, "}"), (None, "c", "f", "{}")],
        [("a", "f", "{}"), ("b", "f", "{}"), ("c", "f", "{}")],
    ),
    "never an index": ([(None, "a", "f", "{"), (None, None, None, "}")], [("a", "f", "{}")]),
    "index held at 0, new id": ([(0, "a", "f"), (0, "b", "f")], [("a", "f", ""), ("b", "f", "")]),
    "index held at 0, new name": ([(0, "", "f"), (0, "", "g")], [("", "f", ""), ("", "g", "")]),
    "the same call twice": ([(0, "a", "f", "{}")] * 2, [("a", "f", "{}")] * 2),
    "a second call without an id": (
        [(0, "", "f", "{"), (0, "", None, "}"), (0, "", "f"), (0, "", None, "{}")],
        [("", "f", "{}")] * 2,
    ),
    "id and name on every fragment": (
        [(0, "a", "f", piece) for piece in ("", '{"a":', "{}", "}", "")],
        [("a", "f", '{"a":{}}')],
    ),
    "name on every fragment": ([(0, "a", "f", "{}"), (0, "", "f", " ")], [("a", "f", "{} ")]),
    "a late name": ([(0, "a"), (0, None, "f", "{}")], [("a", "f", "{}")]),
    "a late id": ([(0, None, "f"), (0, "a", "f", "{}")], [("a", "f", "{}")]),
    "cumulative": (
        [(0, "a", "f", piece) for piece in ('{"a', '{"a":{}', '{"a":{}}')],
        [("a", "f", '{"a":{}}')],
    ),
    "fragments, then all of them": (
        [(0, "a", "f", '{"a"'), (0, None, None, ": 1}"), (0, None, None, '{"a":1}')],
        [("a", "f", '{"a": 1}')],
    ),
    "different arguments stay unreadable": (
        [(0, "a", "f", '{"a":1}'), (0, None, None, '{"a":2}')],
        [("a", "f", '{"a":1}{"a":2}')],
    ),
    "a repeat without its id": ([(0, "a", "f", "{}"), (0, "", "f", "{}")], [("a", "f", "{}")] * 2),
    "no name": ([(0, "a")], [("a", "", "")]),
    "arguments as an object": ([(0, "a", "f", {"n": 1})], [("a", "f", '{"n":1}')]),
}


@pytest.mark.parametrize(("fragments", "calls"), CALLS.values(), ids=CALLS)
def test_fragments_join_into_calls(fragments, calls):
    joined = message(*(chunk(tool_calls=[fragment(*each)]) for each in fragments))["tool_calls"]
    assert [(each["id"], *each["function"].values()) for each in joined] == calls


@pytest.mark.parametrize(
    ("calls", "kept"),
    [
        ([("a", "f", '{"x":1,"y":2}'), ("a", "f", '{"y": 2, "x": 1}')], [0]),
        ([("a", "f", ""), ("a", "f", '{"x":1}')], [1]),
        ([("a", "f", "{}"), ("b", "f", "{}"), ("a", "g", "{}"), ("a", "f", "{}")], [0, 1, 2]),
        ([("a", "f", '{"x":1}'), ("a", "f", '{"x":true}')], [0, 1]),
        ([("", "f", "{}")] * 2, [0, 1]),
    ],
)
def test_the_same_id_name_and_arguments_are_one_call(calls, kept):
    given = message(chunk(tool_calls=[fragment(n, *call) for n, call in enumerate(calls)]))
    [once] = DIALECT.without_repeats([given])
    assert once["tool_calls"] == [given["tool_calls"][n] for n in kept]


def test_reasoning_blocks_keep_their_signatures():
    text, summary = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.summary", "index": 1},
    )
    sealed = {"type": "reasoning.encrypted", "data": "x"}
    fragments = [
        text | {"text": "H", "signature": "", "format": None},
        text | {"text": "m", "signature": "s"},
        text | {"text": None, "signature": None},
        text | {"text": "Next", "index": 1},
        summary | {"summary": "In "},
        summary | {"summary": "short"},
        sealed,
        sealed,
    ]
    assert message(chunk(reasoning_details=fragments))["reasoning_details"] == [
        text | {"text": "Hm", "signature": "s", "format": None},
        text | {"text": "Next", "index": 1},
        summary | {"summary": "In short"},
        sealed,
        sealed,
    ]


def test_what_a_tool_message_cannot_hold_follows_in_a_user_message():
    def label(call_id):
        return {"type": "text", "text": f"Attached to the result of call {call_id}:"}

    said = {"a": "Failed.", "b": "Look.", "c": " "}
    tools = [{"role": "tool", "tool_call_id": key, "content": said[key]} for key in said]
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
    assert DIALECT.answer(RESULTS[:1]) == tools[:1]
    assert DIALECT.answer(RESULTS) == [*tools, user([label("b"), picture, label("c"), FILE])]
